import gzip
import random
import zlib

import google_crc32c
import pytest

import tfrecord_fs as tfr
from tests.support.samples import framed, noise, records
from tfrecord_fs._formats.compression import libz, survey
from tfrecord_fs._formats.compression.inflate import inflate
from tfrecord_fs._formats.framing.cursor import Cursor

TEXT = b"".join(records(1500, 400))
PLAIN = TEXT + b"".join(noise(2, 70_000)) + bytes(200_000) + TEXT


def deflate(wbits, flush=None, every=50_000, **options):
    deflater = zlib.compressobj(wbits=wbits, **options)
    parts = []
    for at in range(0, len(PLAIN), every):
        parts += [
            deflater.compress(PLAIN[at : at + every]),
            deflater.flush(flush) if flush else b"",
        ]
    return b"".join(parts) + deflater.flush()


def members(compress, between=b""):
    return between.join(compress(PLAIN[at : at + 90_001]) for at in range(0, len(PLAIN), 90_001))


STREAMS = {
    "small blocks": ("gzip", lambda: deflate(31, memLevel=3)),
    "zlib": ("zlib", lambda: deflate(15)),
    "small window": ("zlib", lambda: deflate(9, memLevel=4)),
    "stored": ("gzip", lambda: deflate(31, level=0)),
    "fixed codes": ("gzip", lambda: deflate(31, strategy=zlib.Z_FIXED, memLevel=5)),
    "full flushes": ("gzip", lambda: deflate(31, zlib.Z_FULL_FLUSH)),
    "sync flushes": ("zlib", lambda: deflate(15, zlib.Z_SYNC_FLUSH, 3000)),
    "partial flushes": ("zlib", lambda: deflate(15, zlib.Z_PARTIAL_FLUSH, 3000)),
    "gzip members": ("gzip", lambda: members(gzip.compress, gzip.compress(b""))),
    "zlib members": ("zlib", lambda: members(zlib.compress)),
}


@pytest.fixture
def dense_points(monkeypatch):
    monkeypatch.setattr(survey, "_WINDOW_SPACING", 10_000)
    monkeypatch.setattr(survey, "_FLUSH_SPACING", 5_000)
    monkeypatch.setattr(survey, "_BUDGET_SHARE", 10)


def surveyed(data, codec, step):
    found = survey.Survey(Cursor(data[at : at + step] for at in range(0, len(data), step)), codec)
    assert b"".join(found) == PLAIN
    for point in found.points:
        assert point.crc_before == google_crc32c.value(data[: point.bit // 8])
        assert point.crc_through == google_crc32c.value(data[: -(-point.bit // 8)])
    *points, end = found.points
    assert (end.bit, end.offset) == (8 * len(data), len(PLAIN))
    return points


@pytest.mark.parametrize("step", [997, 1 << 20])
@pytest.mark.parametrize("name", STREAMS)
@pytest.mark.sweep
def test_inflating_from_each_point_gives_the_rest(dense_points, name, step):
    codec, make = STREAMS[name]
    data = make()
    points = surveyed(data, codec, step)
    assert len(points) > 5
    assert points[0].offset == 0
    for point in points:
        rest = inflate(Cursor([data[point.bit // 8 :]], point.bit // 8), codec, point)
        assert b"".join(rest) == PLAIN[point.offset :]
    if name == "small blocks":
        assert {point.bit % 8 for point in points} == set(range(8))
    if name == "full flushes":
        assert {point.offset for point in points if not point.window} >= {50_000, 100_000}


def test_the_systems_zlib_finds_the_same_points(dense_points, monkeypatch):
    data = deflate(31, memLevel=3)
    points = surveyed(data, "gzip", 1 << 20)
    monkeypatch.setattr(libz, "_library", libz._system_library)
    assert surveyed(data, "gzip", 1 << 20) == points


def test_flush_marks_inside_payloads_are_not_taken_for_points(local):
    rng = random.Random(0)
    inner = []
    for seed in range(40):
        deflater = zlib.compressobj(wbits=31)
        spans = (framed(noise(2, 9000, seed * 10 + i)) for i in range(4))
        inner.append(
            b"".join(deflater.compress(s) + deflater.flush(zlib.Z_FULL_FLUSH) for s in spans)
        )
    dataset = tfr.open_dataset(local.put("a", gzip.compress(framed(inner), 0)))
    order = rng.sample(range(40), 40)
    assert [dataset[i] for i in order] == [inner[i] for i in order]
