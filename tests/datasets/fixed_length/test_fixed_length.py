"""Fixed-length records as a dataset."""

import bz2
import gzip
import hashlib
import io
import os
import pickle
import random
import shutil
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tfrecord_fs as tfr
from tests.support.processes import peak_mib
from tests.support.samples import COMPRESS, flip, framed, noise, records
from tests.support.sweeps import sweep
from tfrecord_fs._datasets.fixed_length.layout import Layout
from tfrecord_fs._formats.framing.cursor import Cursor

TEXT = b"".join(records(3000, 2000))[:3_000_000]


def cut(data, record, header=0, footer=0, hop=0):
    starts = range(header, len(data) - footer - record + 1, hop or record)
    return [data[start : start + record] for start in starts]


def layouts(count, seed=0):
    """Returns the sizes of a layout, and the content of some files with that layout."""
    rng = random.Random(seed)
    for _ in range(count):
        record, header, footer = rng.randint(1, 20), rng.choice([0, 3, 25]), rng.choice([0, 1, 30])
        hop = rng.choice([0, 0, rng.randint(1, 40)])
        sizes = [
            rng.randrange(300) if hop else header + footer + record * rng.randrange(12)
            for _ in range(rng.randint(1, 3))
        ]
        yield (record, header, footer, hop), list(map(rng.randbytes, sizes))


@pytest.mark.parametrize("codec", COMPRESS)
@pytest.mark.sweep
def test_streaming_and_random_access_follow_any_layout(memory, codec):
    for sizes, contents in layouts(50):
        urls = [memory.put(f"{i}", COMPRESS[codec](data)) for i, data in enumerate(contents)]
        expected = [record for data in contents for record in cut(data, *sizes)]
        assert [*iter(tfr.open_fixed_length(urls, *sizes))] == expected
        assert list(map(bytes, tfr.open_fixed_length(urls, *sizes).to_numpy())) == expected
        dataset = tfr.open_fixed_length(urls, *sizes)
        assert [dataset[i] for i in range(len(dataset))] == expected
        assert dataset.take(range(len(expected))[::-1]) == expected[::-1]


def test_records_do_not_depend_on_how_the_bytes_arrive():
    for sizes, (data, *_) in layouts(100, seed=1):
        for size in (1, 7, 64):
            cursor = Cursor(data[at : at + size] for at in range(0, len(data), size))
            found = [record for batch in Layout(*sizes).cut(cursor) for record in batch]
            assert (found, cursor.offset) == (cut(data, *sizes), len(data))


@pytest.mark.parametrize("codec", COMPRESS)
@pytest.mark.parametrize(
    "sizes", [(1000, 0, 0, 0), (5000, 7, 400_000, 3001), (1_100_000, 1, 0, 900_000)]
)
@pytest.mark.sweep
def test_large_files_are_read_across_chunks_and_restart_points(local, codec, sizes):
    dataset = tfr.open_fixed_length(local.put("data", COMPRESS[codec](TEXT)), *sizes)
    expected = cut(TEXT, *sizes)
    picks = random.Random(0).choices(range(len(expected)), k=40)
    assert list(dataset) == expected
    assert dataset.take(picks) == [expected[i] for i in picks]


@pytest.mark.sweep
def test_mixed_files_are_one_dataset_with_views_on_every_store(store):
    parts = [TEXT[i * 1004 :][:1004] for i in range(3)]
    urls = [
        store.put(name, COMPRESS[name](part)) for name, part in zip(COMPRESS, parts, strict=True)
    ]
    dataset = tfr.open_fixed_length(urls, record_bytes=10, header_bytes=4, **store.options)
    expected = [record for part in parts for record in cut(part, 10, 4)]
    assert list(dataset) == expected
    assert dataset[-1] == expected[-1]
    assert list(dataset[250:20:-7].shard(1, 2).map(bytes.upper)) == [
        record.upper() for record in expected[250:20:-7][1::2]
    ]
    assert sorted(dataset.shuffle(3)) == sorted(expected)
    assert dataset.locate(102)[1:] == (2, 24, 10)
    assert list(pickle.loads(pickle.dumps(dataset[90:110]))) == expected[90:110]
    with pytest.raises(IndexError):
        dataset[300]


def test_a_plain_record_is_one_request_and_no_index(remote, cache):
    dataset = tfr.open_fixed_length(remote.put("data", TEXT), 1000, **remote.options)
    remote.requests()
    assert (len(dataset), dataset[1234]) == (3000, TEXT[1_234_000:1_235_000])
    assert [request.bytes for request in remote.requests()] == [1000]
    assert dataset.take([7, 5, 6]) == [TEXT[i * 1000 :][:1000] for i in (7, 5, 6)]
    assert [request.bytes for request in remote.requests()] == [3000]
    assert not cache.exists()


def test_restart_points_are_cached_and_serve_any_layout(s3):
    data = b"".join(noise(4, 1_000_000)) + TEXT
    url = s3.put("data.gz", gzip.compress(data, 1))
    assert len(tfr.open_fixed_length(url, 1000, **s3.options)) == 7000
    dataset = tfr.open_fixed_length(url, 500, **s3.options)
    s3.requests()
    assert dataset[11_000] == data[5_500_000:5_500_500]
    (request,) = s3.requests()
    assert request.bytes < 1 << 20
    assert s3.names() == ["data.gz"]


def test_restart_points_under_index_url_serve_another_machine(s3, cache):
    url = s3.put("data.gz", gzip.compress(TEXT, 1))
    options = {"index_url": s3.url("points"), "compression": "gzip", **s3.options}
    assert len(tfr.open_fixed_length(url, 1000, compression="gzip", **s3.options)) == 3000
    assert len(tfr.open_fixed_length(url, 1000, **options)) == 3000
    shutil.rmtree(cache)
    s3.requests()
    assert len(tfr.open_fixed_length(url, 500, **options)) == 6000
    assert [x.path for x in s3.requests() if x.bytes and "/points/" not in x.path] == []
    s3.put("data.gz", gzip.compress(TEXT[5000:], 1))
    assert tfr.open_fixed_length(url, 1000, **options)[-1] == TEXT[-1000:]


def test_stored_restart_points_of_format_1_are_used(s3, cache):
    fixture = Path(__file__).parent / "points_1"
    url = s3.put("data.gz", (fixture / "data.gz").read_bytes())
    name = hashlib.sha256(f'["restart points","gzip","{url}"]'.encode()).hexdigest()[:32]
    s3.put(f"points/{name}.tfri", (fixture / "points.tfri").read_bytes())
    options = {"index_url": s3.url("points"), "compression": "gzip", **s3.options}
    dataset = tfr.open_fixed_length(url, 250, **options)
    assert (len(dataset), dataset[7999]) == (8000, bytes(range(250)))
    assert not cache.exists()  # Nothing had to be built again.


def test_an_index_url_that_cannot_be_written_gives_a_warning(local, http):
    url = local.put("data.gz", gzip.compress(TEXT[:3000]))
    with pytest.warns(UserWarning, match="not kept under index_url.*read-only"):
        assert len(tfr.open_fixed_length(url, 1000, index_url=http.url("points"))) == 3


def test_the_data_cache_serves_a_second_read(s3, tmp_path):
    url, options = s3.put("data", TEXT), {"data_cache": tmp_path, **s3.options}
    assert b"".join(tfr.open_fixed_length(url, 1000, **options)) == TEXT
    s3.requests()
    assert b"".join(tfr.open_fixed_length(url, 1000, **options)) == TEXT
    assert sum(request.bytes for request in s3.requests()) == 0


def test_restart_points_are_never_taken_for_a_tfrecord_index(local):
    payloads = noise(5, 4)
    url = local.put("data.gz", gzip.compress(framed(payloads)))
    for _ in range(2):
        assert len(tfr.open_fixed_length(url, 10)) == 10
        assert tfr.open_dataset(url).take(range(5)) == payloads


@pytest.mark.parametrize("codec", ["none", "gzip"])
def test_a_replaced_file_is_noticed(local, codec):
    dataset = tfr.open_fixed_length(local.put("data", COMPRESS[codec](b"aabb")), 2)
    assert dataset[1] == b"bb"
    url = local.put("data", COMPRESS[codec](b"ccddee"))
    with pytest.raises(tfr.StaleIndexError):
        dataset[0]
    assert tfr.open_fixed_length(url, 2)[2] == b"ee"


def test_threads_share_a_dataset_whose_pickle_stays_small(local):
    dataset = tfr.open_fixed_length(local.put("data", gzip.compress(TEXT, 1)), 100_000)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(dataset.__getitem__, range(30))) == cut(TEXT, 100_000)
    assert len(pickle.dumps(dataset)) < 2000


def test_to_numpy_reads_a_view_as_any_type(local):
    array = np.arange(24, dtype=">u2").reshape(4, 6)
    dataset = tfr.open_fixed_length(local.put("data", array.tobytes()), 12)
    assert dataset.to_numpy().shape == (4, 12) and dataset.to_numpy().flags.writeable
    assert dataset[::-2].to_numpy(">u2").tolist() == array[::-2].tolist()
    assert dataset.to_numpy((">u2", (2, 3))).tolist() == array.reshape(4, 2, 3).tolist()
    assert dataset.to_numpy((">u2", 2)).shape == (4, 3, 2)
    rows = dataset.to_numpy([("label", ">u2"), ("rest", ">u2", 5)])
    assert rows["label"].tolist() == [0, 6, 12, 18]
    assert dataset[:0].to_numpy("f4").shape == (0, 3)
    with pytest.raises(ValueError, match=r"12 bytes .* takes 8"):
        dataset.to_numpy("f8")
    with pytest.raises(TypeError, match="objects"):
        dataset.to_numpy(object)
    with pytest.raises(TypeError, match="before map"):
        dataset.map(len).to_numpy()


@pytest.mark.parametrize(
    ("sizes", "error", "cause"),
    [
        ((0,), ValueError, "record_bytes must be at least 1 .* not 0"),
        ((4, -1), ValueError, "header_bytes .* not -1"),
        ((4, 0, -2), ValueError, "footer_bytes .* not -2"),
        ((4, 0, 0, 2**70), ValueError, "hop_bytes"),
        ((4.0,), TypeError, "integer, not 4.0"),
        ((2**32,), tfr.LimitError, "max_record_bytes"),
    ],
)
def test_impossible_sizes_are_refused_before_any_file_is_sought(sizes, error, cause):
    with pytest.raises(error, match=cause):
        tfr.open_fixed_length("nowhere", *sizes)


@pytest.mark.parametrize("codec", COMPRESS)
@pytest.mark.parametrize("use", [len, lambda dataset: [*iter(dataset)]])
def test_leftover_bytes_are_an_error_with_the_numbers(local, codec, use):
    url = local.put("data", COMPRESS[codec](bytes(47)))
    with pytest.raises(tfr.TruncatedError, match=r"data: of its 47 .* 4 are left over after 4 rec"):
        use(tfr.open_fixed_length(url, 10, 2, 1))
    with pytest.raises(tfr.TruncatedError, match="47 bytes are too few for header_bytes=40"):
        use(tfr.open_fixed_length(url, 10, 40, 8))
    assert len(tfr.open_fixed_length(url, 10, hop_bytes=10)) == 4


@pytest.mark.parametrize("codec", COMPRESS)
def test_leftover_bytes_can_be_reported_once_and_skipped(local, codec):
    urls = [local.put(name, COMPRESS[codec](name.encode())) for name in ("aabbc", "dd")]
    errors = []
    assert list(tfr.open_fixed_length(urls, 2, on_error=errors.append)) == [b"aa", b"bb", b"dd"]
    assert [(error.url, error.offset, error.size) for error in errors] == [(urls[0], 4, 1)]


@pytest.mark.parametrize("codec", ["gzip", "zlib"])
@pytest.mark.parametrize("size", [5000, 1_000_000])
def test_a_damaged_stream_is_never_read_as_plain(local, codec, size):
    stored = COMPRESS[codec](TEXT[:size])
    for damaged, error in (
        (stored[:-9], tfr.TruncatedError),
        (flip(stored, -2), tfr.CorruptRecordError),
    ):
        dataset = tfr.open_fixed_length(local.put("data", damaged), 1)
        for use in (len, tfr.FixedLengthDataset.to_numpy):
            with pytest.raises(error, match=f"data: .*{codec}"):
                use(dataset)


def test_skipping_goes_on_with_the_file_after_a_damaged_stream(local):
    urls = [local.put("a.gz", gzip.compress(b"aabb")[:-8]), local.put("b", b"cc")]
    with pytest.warns(UserWarning, match="a.gz: at byte 4"):
        assert [*iter(tfr.open_fixed_length(urls, 2, on_error="skip"))] == [b"aa", b"bb", b"cc"]


@pytest.mark.parametrize(
    "start", sweep(["789c", "1f8b08", "081d", "085b", "0899", "08d7", "7801"], 2)
)
@pytest.mark.sweep
def test_data_that_only_starts_like_a_stream_is_plain(memory, start):
    bodies = [*noise(200, 3073), *(bytes([value]) * 3073 for value in range(256))]
    for body in [*bodies, b"\x33" * 3073 * 60, *noise(5, 3073 * 60)]:
        data = (bytes.fromhex(start) + body)[: len(body)]
        assert tfr.open_fixed_length(memory.put("data", data), 3073)[0] == data[:3073]


def test_records_that_are_themselves_compressed_stay_as_they_are(local):
    blobs = [zlib.compress(TEXT[i:][:500]).ljust(600, b"\1") for i in range(3)]
    assert list(tfr.open_fixed_length(local.put("data", b"".join(blobs)), 600)) == blobs


def test_unusual_zlib_streams_are_recognised(local):
    for level, wbits, strategy in ((0, 15, 0), (6, 9, 0), (6, 15, zlib.Z_FIXED)):
        deflater = zlib.compressobj(level, wbits=wbits, strategy=strategy)
        url = local.put("data", deflater.compress(TEXT[:600_000]) + deflater.flush())
        assert tfr.open_fixed_length(url, 1)[-1] == TEXT[599_999:600_000]


def test_the_content_decides_unless_compression_is_given(local):
    stored = gzip.compress(b"abcd")
    assert list(tfr.open_fixed_length(local.put("plain.gz", b"abcd"), 2)) == [b"ab", b"cd"]
    assert tfr.open_fixed_length(local.put("a", stored), 4, compression="GZIP")[0] == b"abcd"
    assert tfr.open_fixed_length(local.url("a"), len(stored), compression=None)[0] == stored
    with pytest.raises(tfr.CorruptRecordError, match="not the start of a zlib stream"):
        len(tfr.open_fixed_length(local.url("a"), 4, compression="zlib"))


def test_empty_files_and_joined_streams_disturb_no_numbering(local):
    local.put("a", b"")
    local.put("b", gzip.compress(b""))
    local.put("c", gzip.compress(b"aab") + gzip.compress(b"bcc"))
    assert tfr.open_fixed_length(local.url(), 2).take([1, 2, 0]) == [b"bb", b"cc", b"aa"]


def test_other_codecs_stream_but_refuse_random_access(local):
    dataset = tfr.open_fixed_length(local.put("data", bz2.compress(b"aabb")), 2)
    assert list(dataset) == [b"aa", b"bb"]
    with pytest.raises(tfr.NotSeekableError, match="gzip instead"):
        dataset[0]


@pytest.mark.parametrize("codec", COMPRESS)
def test_an_open_file_is_a_dataset_and_a_pipe_streams(codec):
    stored = COMPRESS[codec](b"aabbcc")
    assert tfr.open_fixed_length(io.BytesIO(stored), 2)[-1] == b"cc"
    reading, writing = os.pipe()
    with open(writing, "wb") as pipe:
        pipe.write(stored)
    with open(reading, "rb") as pipe:
        assert list(tfr.open_fixed_length(pipe, 2, footer_bytes=2)) == [b"aa", b"bb"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
def test_iterating_takes_bounded_memory_however_records_overlap(local):
    url = local.put("data.gz", gzip.compress(bytes(1 << 20)) * 300)
    code = """
        import itertools, sys, tfrecord_fs as tfr
        assert sum(map(len, tfr.open_fixed_length(sys.argv[1], 1024))) == 300 << 20
        windows = tfr.open_fixed_length(sys.argv[1], 100_000, hop_bytes=1)
        assert sum(1 for _ in itertools.islice(windows, 20_000)) == 20_000
    """
    assert peak_mib(code, url) < peak_mib("from tfrecord_fs import open_fixed_length") + 30


def read_with_v1_reader(tf, urls, sizes, encoding):
    v1, found = tf.compat.v1, []
    with tf.Graph().as_default(), v1.Session() as session:
        queue = v1.FIFOQueue(len(urls), [tf.string], shapes=())
        _, value = v1.FixedLengthRecordReader(*sizes, encoding=encoding).read(queue)
        session.run(queue.enqueue_many([urls]))
        session.run(queue.close())
        try:
            while True:
                found.append(session.run(value))
        except tf.errors.OutOfRangeError:
            return found


@pytest.mark.tensorflow
@pytest.mark.parametrize("codec", COMPRESS)
def test_records_equal_those_of_both_of_tensorflows_readers(local, codec):
    import tensorflow as tf

    encoding = "" if codec == "none" else codec.upper()
    for sizes, contents in layouts(60, seed=2):
        urls = [local.put(f"{i}", COMPRESS[codec](data)) for i, data in enumerate(contents)]
        ours = list(tfr.open_fixed_length(urls, *sizes))
        assert ours == read_with_v1_reader(tf, urls, sizes, encoding)
        if not sizes[3]:
            theirs = tf.data.FixedLengthRecordDataset(urls, *sizes[:3], compression_type=encoding)
            assert ours == list(theirs.as_numpy_iterator())
