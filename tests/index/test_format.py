"""`format_1/` is a bucket's content as the first release stored it. Never regenerate it."""

from pathlib import Path

import tfrecord_fs as tfr

FIXTURE = Path(__file__).parent / "format_1"


def test_format_1_still_opens(s3, cache):
    for path in FIXTURE.rglob("*"):
        if path.is_file():
            s3.put(path.relative_to(FIXTURE).as_posix(), path.read_bytes())
    dataset = tfr.open_dataset(s3.url("*"), **s3.options)
    assert (len(dataset), len(s3.requests())) == (19_000, 2)  # the listing and the manifest
    for number in (0, 49, 50, 777, 1500, 1999):
        assert tfr.decode_example(dataset[number])["id"] == [number]
    assert dataset.locate(18_999)[1:] == (16_999, 16 * 16_999, 16)
    assert dataset[18_999] == b""
    keyed = tfr.open_dataset(s3.url("[ab]*"), key="id", **s3.options)
    assert keyed.lookup(1234) == dataset[1234]
    assert not cache.exists()  # Nothing had to be built again.
