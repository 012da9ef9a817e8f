"""`format_1/` is a bucket's content as the first release stored it. Never regenerate it."""

from pathlib import Path

import numpy as np
import pytest

import tfrecord_fs as tfr
from tests.support.samples import framed
from tfrecord_fs._shards.index.container import Container, Page, pack
from tfrecord_fs._shards.index.format import PAGE_RECORDS, Index, IndexWriter, Summary
from tfrecord_fs._storage.local import LOCAL
from tfrecord_fs._storage.store import File

FIXTURE = Path(__file__).parent / "format_1"


def test_format_1_still_opens(s3, cache):
    for path in FIXTURE.rglob("*"):
        if path.is_file():
            s3.put(path.relative_to(FIXTURE).as_posix(), path.read_bytes())
    dataset = tfr.open_dataset(s3.url("*"), **s3.options)
    assert (len(dataset), len(s3.requests())) == (19_000, 2)  # the listing and the manifest
    for number in (0, 49, *range(50, 2000, 150), 1999):
        assert tfr.decode_example(dataset[number])["id"] == [number]
    assert dataset.locate(18_999)[1:] == (16_999, 16 * 16_999, 16)
    assert dataset[18_999] == b""
    keyed = tfr.open_dataset(s3.url("[ab]*"), key="id", **s3.options)
    assert keyed.lookup(1234) == dataset[1234]
    assert not cache.exists()  # Nothing had to be built again.


def test_what_a_later_release_adds_is_ignored_and_kept(local):
    url = local.put("a", framed([b"one", b"two"]))
    tfr.build_index(url)
    old = Container(url, "index", local.get("_tfrindex/a.tfri"))
    sections = old.sections() | {"later": [Page.of(0, b"a section")]}
    local.put("_tfrindex/a.tfri", pack("index", old.facts | {"later": 1}, sections))
    local.put("a", framed([b"one", b"two"]))
    assert tfr.build_index(url, adopt=True)[0].action == "adopted"
    new = Container(url, "index", local.get("_tfrindex/a.tfri"))
    assert (new.facts["later"], new.page("later", 0)) == (1, b"a section")
    assert tfr.open_dataset(url)[1] == b"two"


@pytest.mark.parametrize("page_bytes", [2**32 - 1, 2**32, 2**32 + 1])
def test_offsets_are_exact_in_pages_of_about_4_gib(page_bytes):
    sizes = np.full(PAGE_RECORDS, 100)
    sizes[-1] += page_bytes - sizes.sum()
    sizes = np.tile(sizes, 3)
    bounds = np.append(0, sizes.cumsum())
    writer = IndexWriter()
    writer.add(sizes - 16)
    index = Index.from_bytes(writer.finish(File(LOCAL, "a", 3 * page_bytes, "1"), "none"), "a")
    assert np.array_equal(index.frames(np.arange(len(sizes))), [bounds[:-1], bounds[1:]])
    for number in (0, PAGE_RECORDS - 1, PAGE_RECORDS, len(sizes) - 1):
        start, end = bounds[number : number + 2].tolist()
        assert index.frame(number) == (start, end)
        assert index.first_frame_from(start) == (number, start)
        assert index.first_frame_from(end - 1) == (number + 1, end)


def test_an_empty_digest_matches_nothing():
    summary = Summary(size=16, version="1", digest="", codec="none", records=1, plain_size=16)
    assert summary.describes(File(LOCAL, "a", 16, "1", ""))
    assert not summary.describes(File(LOCAL, "a", 16, "2", ""))
