"""Damage to compressed bytes that leaves a whole, valid frame in another's place."""

import gzip
import random
import zlib
from itertools import pairwise

import fsspec
import pytest

import tfrecord_fs as tfr
from tests.support.samples import flip, framed, records
from tfrecord_fs._shards.index.format import Index

RECORDS = [b"%06d" % i + bytes(94) for i in range(12_000)]
STORED = gzip.compress(framed(RECORDS), 0)  # Level 0 leaves the frames to be found and swapped.


def misplace(status, headers, body):
    return status, headers, body.replace(framed([RECORDS[100]]), framed([RECORDS[7]]))


def is_data(request):
    return request.range and request.range != "bytes=0-0" and not request.is_index


@pytest.mark.parametrize("indexed_by", ["writer", "builder"])
@pytest.mark.parametrize("name", ["a.gz", "a.zz"])
def test_no_flipped_bit_makes_a_fetch_give_another_record(memory, name, indexed_by):
    rng = random.Random(0)
    labels = [tfr.encode_example({"label": rng.randrange(10)}) for _ in range(2000)]
    with tfr.RecordWriter(memory.url(name), build_index=indexed_by == "writer") as writer:
        writer.write_many(labels)
    dataset = tfr.open_dataset(memory.url(name))
    assert dataset.take(range(2000)) == labels
    stored = fsspec.filesystem("memory").open(memory.url(name)).getbuffer()  # It rots in place.
    for _ in range(200):
        at, mask = rng.randrange(10, len(stored)), 1 << rng.randrange(8)
        stored[at] ^= mask
        with pytest.raises(tfr.CorruptRecordError, match="checksum is wrong"):
            dataset[2000 * at // len(stored)]
        stored[at] ^= mask


def test_a_misplaced_record_costs_only_its_span(http):
    url = http.put("a", STORED)
    dataset = tfr.open_dataset(url)
    assert len(dataset) == 12_000
    http.proxy.fault = lambda request: misplace
    with pytest.raises(tfr.CorruptRecordError, match=rf"{url}: record 100 .* stored bytes"):
        dataset[100]
    assert dataset[11_000] == RECORDS[11_000]


def test_a_file_read_in_pieces_is_checked_without_its_trailer(s3):
    url = s3.put("a", STORED)
    tfr.build_index(url, **s3.options)
    s3.proxy.fault = lambda request: misplace
    with (
        tfr.configure(threads=2),
        pytest.raises(tfr.CorruptRecordError, match="checksum in the index"),
    ):
        tfr.read_table(url, columns=["__record"], **s3.options)


def test_fixed_length_records_are_checked_by_their_restart_points(http):
    dataset = tfr.open_fixed_length(http.put("a.gz", STORED), 116)
    assert dataset[100] == framed([RECORDS[100]])
    http.proxy.fault = lambda request: misplace
    with pytest.raises(tfr.CorruptRecordError):
        dataset[100]


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_second_download_does_not_hide_a_wrong_record_of_the_first(http, on_error):
    faults = iter([misplace])  # Only the trailer shows it, and that is beyond the look-ahead.
    url = http.put("a", STORED)
    http.proxy.fault = lambda request: next(faults, None) if is_data(request) else None
    with pytest.raises(ConnectionError, match=r"are wrong; read the file again"):
        list(tfr.read_records(url, on_error=on_error))


def test_a_wrong_record_within_the_look_ahead_is_cured_by_a_second_download(http):
    faults = iter([lambda status, headers, body: misplace(status, headers, flip(body, 200_000))])
    url = http.put("a", STORED)
    http.proxy.fault = lambda request: next(faults, None) if is_data(request) else None
    assert list(tfr.read_records(url)) == RECORDS
    assert next(faults, "all used") == "all used"


@pytest.mark.parametrize("member", [0, 1])
@pytest.mark.parametrize("at", [3, 5, 9, 11], ids=["flags", "time", "system", "name"])
def test_a_gzip_header_that_is_garbled_once_does_not_spoil_the_index(http, member, at):
    head = bytes.fromhex("1f8b0808010203040003") + b"name\0"
    members = [head + gzip.compress(framed(RECORDS[i : i + 50]))[10:] for i in (0, 50)]
    url = http.put("a", b"".join(members))
    at += member * len(members[0])
    faults = iter([lambda status, headers, body: (status, headers, flip(body, at))])
    http.proxy.fault = lambda request: next(faults, None) if is_data(request) else None
    assert tfr.open_dataset(url).take([0, 99]) == [RECORDS[0], RECORDS[99]]
    assert next(faults, "all used") == "all used"


def test_real_damage_is_reported_once_though_the_file_is_downloaded_again(http):
    url = http.put("a", STORED.replace(RECORDS[100], bytes(100)))
    faults, errors = iter([None, None, "garble"]), []
    http.proxy.fault = lambda request: next(faults, None) if is_data(request) else None
    assert list(tfr.read_records(url, on_error=errors.append)) == RECORDS[:100] + RECORDS[101:]
    assert ["trailer" in str(error) for error in errors] == [False, True]
    assert next(faults, "all used") == "all used"


def test_a_second_download_is_no_error_where_the_writer_left_checksums_out(http):
    frames = (len(x).to_bytes(8, "little") + bytes(4) + x + bytes(4) for x in RECORDS)
    data = gzip.compress(b"".join(frames), 0)
    urls = [http.put(name, data) for name in "ab"]  # The second is cut into other chunks at first.
    faults = iter([lambda status, headers, body: (status, headers, flip(body, -6))])

    def at_the_end(request):
        return (
            is_data(request) and request.path.endswith("b") and str(len(data) - 1) in request.range
        )

    http.proxy.fault = lambda request: next(faults, None) if at_the_end(request) else None
    assert list(tfr.read_records(urls, checksums=False)) == RECORDS * 2
    assert next(faults, "all used") == "all used"


def test_verify_finds_an_index_that_was_built_from_a_garbled_download(s3):
    url = s3.put("a", STORED)
    s3.proxy.fault = lambda request: (
        (lambda status, headers, body: (status, headers, flip(body, 5)))  # gzip's time stamp
        if is_data(request) and request.range.startswith("bytes=0-")
        else None
    )
    tfr.build_index(url, **s3.options)
    s3.proxy.fault = lambda request: None
    assert tfr.verify(url, **s3.options).files[0].index == "damaged"
    tfr.build_index(url, force=True, **s3.options)
    assert tfr.verify(url, **s3.options).files[0].index == "sound"


@pytest.mark.slow
@pytest.mark.parametrize("writer", ["ours", "zlib"])
@pytest.mark.parametrize("damage", [b"\xff" * 4, bytes(4096)], ids=["ones", "zeros"])
def test_a_dask_partition_goes_on_at_the_next_restart_point(memory, writer, damage):
    payloads, url = records(30_000, 400), memory.url("a.gz")
    with tfr.RecordWriter(url) as ours:
        ours.write_many(payloads)
    if writer == "zlib":
        memory.put("a.gz", zlib.compress(framed(payloads), wbits=31))
    tfr.build_index(url)
    errors = []
    frame = tfr.read_dask(url, columns=["__record"], blocksize="6MiB", on_error=errors.append)
    assert frame.npartitions > 1
    assert frame.compute(scheduler="sync")["__record"].tolist() == payloads
    fsspec.filesystem("memory").open(url).getbuffer()[600_000 : 600_000 + len(damage)] = damage
    kept = frame.compute(scheduler="sync")["__record"].tolist()
    known = set(kept)
    assert kept == [payload for payload in payloads if payload in known]
    points = Index.from_bytes(memory.get("_tfrindex/a.gz.tfri"), url).points()
    start, end = next((a.offset, b.offset) for a, b in pairwise(points) if b.bit > 8 * 600_000)
    numbers = [i for i, payload in enumerate(payloads) if payload not in known]
    lost = map(tfr.open_dataset(url).locate, (numbers[0], numbers[-1]))
    assert all(start < x.offset + x.size and x.offset < end for x in lost)
    assert any("checksum in the index" in str(error) for error in errors)
    assert not any("not closed" in str(error) for error in errors)
