import gzip
import itertools
import random
import zlib

import pytest

import tfrecord_fs as tfr
from tests.support.samples import flip, framed, noise, records
from tfrecord_fs._shards.index import hopping

MIB = 1 << 20


def sizes(dataset):
    return [dataset.locate(i).size - 16 for i in range(len(dataset))]


@pytest.mark.parametrize("count", [1, 3, 70])
@pytest.mark.sweep
def test_large_records_are_indexed_from_under_five_percent(http, count):
    (block,) = noise(1, 5 * MIB)
    payloads = [block[: 4 * MIB + 1000 * (i % 7)] for i in range(count)]
    dataset = tfr.open_dataset(http.put("a", framed(payloads)))
    assert sizes(dataset) == list(map(len, payloads))
    assert http.proxy.bytes < 0.05 * 4 * MIB * count


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.sweep
def test_payloads_that_are_tfrecord_files_never_fool_the_segments(http, monkeypatch, seed):
    for name, value in {"_LARGE": 2000, "_PROBE_BYTES": 4000, "_SEGMENT_RECORDS": 1}.items():
        monkeypatch.setattr(hopping, name, value)
    rng = random.Random(seed)

    def nested():
        inner = framed(noise(rng.randint(3, 9), rng.choice([2500, 7000]), rng.random()))
        # Ending an inner frame where the outer one ends puts a false chain on a true boundary.
        return rng.choice([inner, inner[:-4], b"wrapped" + inner, b"small"])

    payloads = [bytes(40_000), *(nested() for _ in range(60))]
    hops = []
    monkeypatch.setattr(
        "tfrecord_fs._shards.index.builder.hop", lambda *a: hops.append(hopping.hop(*a)) or hops[-1]
    )
    assert tfr.open_dataset(http.put("a", framed(payloads)))[:].take(range(61)) == payloads
    assert hops[0].tolist() == list(map(len, payloads))


@pytest.mark.slow
def test_small_records_after_large_ones_take_few_requests(http):
    payloads = [*noise(2, MIB), *records(40_000)]
    assert len(tfr.open_dataset(http.put("a", framed(payloads)))) == len(payloads)
    assert len(http.requests()) < 20


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:-5], lambda data: data + b"x", lambda data: flip(data, len(data) // 2 + 2)],
)
@pytest.mark.parametrize("size", [100, 2 * MIB])
def test_a_damaged_file_is_not_indexed(local, cache, damage, size):
    url = local.put("a", damage(framed(noise(4, size))))
    with pytest.raises(tfr.CorruptRecordError, match="data/a: record"):
        tfr.build_index(url)
    with pytest.raises(tfr.CorruptRecordError):
        len(tfr.open_dataset(url))
    assert (local.names(), cache.exists()) == (["a"], False)


@pytest.mark.parametrize("damage", [lambda d: d[:-4], lambda d: flip(d, -6), lambda d: d + b"junk"])
def test_damaged_gzip_is_not_indexed(local, damage):
    with pytest.raises(tfr.CorruptRecordError, match="gzip"):
        tfr.build_index(local.put("a", damage(gzip.compress(framed(records(100))))))


def sync_flushed(payloads):
    deflater = zlib.compressobj()
    parts = [deflater.compress(framed([p])) + deflater.flush(zlib.Z_SYNC_FLUSH) for p in payloads]
    return b"".join(parts) + deflater.flush()


def repeats():
    """Nearly every byte of every window is in use, and none of it compresses."""
    rng, block = random.Random(0), bytearray(noise(1, 30_000)[0])
    for _ in range(600):
        for at in rng.sample(range(30_000), 900):
            block[at] = rng.randrange(256)
        yield bytes(block)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("payloads", "encode"),
    [
        (lambda: records(50_000), framed),
        (lambda: records(50_000), lambda p: gzip.compress(framed(p), 6)),
        (lambda: records(20_000), sync_flushed),
        (lambda: records(20_000), lambda p: b"".join(gzip.compress(framed([r])) for r in p)),
        (lambda: [bytes(MIB)] * 100, lambda p: gzip.compress(framed(p), 6)),
        (lambda: list(repeats()), lambda p: gzip.compress(framed(p), 6)),
    ],
    ids=["plain", "gzip", "sync flushes", "a member a record", "zeros", "full windows"],
)
def test_an_index_stays_within_its_size_bound(local, payloads, encode):
    payloads = payloads()
    data = encode(payloads)
    tfr.build_index(local.put("a", data))
    share = 0 if encode is framed else len(data) / 100
    assert len(local.get("_tfrindex/a.tfri")) <= 4096 + min(4 * len(payloads), 60_000) + share
    assert tfr.open_dataset(local.url("a"))[::97].take(range(len(payloads[::97]))) == payloads[::97]


@pytest.mark.sweep
def test_dali_text_has_each_frames_offset_and_size(writable):
    payloads = records(20_000, 20)
    writable.put("d/a", framed([b"a", b"bcd"]))
    writable.put("d/e/b", framed(payloads))
    urls = tfr.export_dali_index(writable.url("d"), writable.url("idx"), **writable.options)
    assert urls == [writable.url("idx/a.idx"), writable.url("idx/e/b.idx")]
    assert writable.get("idx/a.idx") == b"0 17\n17 19\n"
    offsets = itertools.accumulate((len(p) + 16 for p in payloads), initial=0)
    lines = [f"{offset} {len(p) + 16}" for offset, p in zip(offsets, payloads, strict=False)]
    assert writable.get("idx/e/b.idx").decode().splitlines() == lines


def test_dali_text_is_refused_for_a_compressed_file(local):
    with pytest.raises(ValueError, match="plain files only"):
        tfr.export_dali_index(local.put("a", gzip.compress(framed([b"a"]))), local.url("idx"))
