import bz2
import gc
import gzip
import itertools
import lzma
import os
import stat
import sys
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfrecord_fs as tfr
from tests.support.processes import python
from tests.support.samples import framed, noise, records

RECORDS = records(500)
LARGE = noise(20, 1_000_000)  # more than one part or chunk of an upload


@pytest.mark.parametrize(
    ("name", "decompress"),
    [
        ("a.tfrecord", bytes),
        ("a.gz", gzip.decompress),
        ("a.GZIP", gzip.decompress),
        ("a.zz", zlib.decompress),
        ("a.deflate", zlib.decompress),
        ("a.bz2", bz2.decompress),
        ("a.xz", lzma.decompress),
    ],
)
@pytest.mark.sweep
def test_the_suffix_chooses_an_ordinary_stream(writable, name, decompress):
    with tfr.RecordWriter(writable.url(name), **writable.options) as writer:
        writer.write(RECORDS[0])
        writer.write_many(iter(RECORDS[1:]))
        assert (writer.records_written, writer.bytes_written) == (500, len(framed(RECORDS)))
    assert decompress(writable.get(name)) == framed(RECORDS)
    assert writable.names() == [name]


@pytest.mark.parametrize("codec", [None, "", "none", "GZIP", "Zlib", "bz2", "xz", "zstd", "snappy"])
@pytest.mark.parametrize("payloads", [[], [b""], [*RECORDS, LARGE[0], b""]], ids=len)
@pytest.mark.sweep
def test_every_codec_reads_back(local, codec, payloads):
    with tfr.RecordWriter(local.url("a.gz"), compression=codec) as writer:
        writer.write_many(payloads)
    assert list(tfr.read_records(local.url("a.gz"))) == payloads
    assert list(tfr.read_records(local.url("a.gz"), compression=codec)) == payloads


@pytest.mark.sweep
def test_a_large_file_goes_up_in_parts(writable):
    with tfr.RecordWriter(writable.url("a"), **writable.options) as writer:
        writer.write_many(LARGE)
        assert "a" not in writable.names()
    assert writable.get("a") == framed(LARGE)
    assert not writable.unfinished_uploads()


def test_a_record_is_bytes_like_a_message_or_a_mapping(local):
    example = tfr.Example()
    example.features.feature["a"].int64_list.value.append(1)
    reused = bytearray(b"before")
    with tfr.RecordWriter(local.url("a")) as writer:
        writer.write_many(
            [reused, memoryview(b"abcd")[::2], np.array([1], "<u2"), example, {"a": 1}]
        )
        reused[:] = b"after"
    proto = bytes.fromhex("0a0c0a0a0a016112051a030a0101")
    assert list(tfr.read_records(local.url("a"))) == [b"before", b"ac", b"\1\0", proto, proto]


@pytest.mark.parametrize("record", ["text", 7, None, [b"a"], np.array([b"a"], object)], ids=repr)
def test_anything_else_is_refused_with_its_place(local, record):
    with (
        pytest.raises(TypeError, match="a: record 1: "),
        tfr.RecordWriter(local.url("a")) as writer,
    ):
        writer.write_many([b"fine", record])
    assert local.names() == []


def test_frames_match_the_known_vectors():
    assert tfr.frame_record(b"").hex() == "000000000000000029039807d8ea82a2"
    assert (
        tfr.frame_record(b"123456789").hex() == "090000000000000037f97139313233343536373839e5b08ac7"
    )
    assert tfr.framed_size(np.zeros(3, "i4")) == 28


@pytest.mark.parametrize("payloads", [RECORDS, LARGE], ids=["small", "large"])
def test_a_failed_writer_leaves_the_old_object(writable, payloads):
    url = writable.put("a", b"old")
    with pytest.raises(KeyboardInterrupt), tfr.RecordWriter(url, **writable.options) as writer:
        writer.write_many(payloads)
        raise KeyboardInterrupt
    assert (writable.names(), writable.get("a")) == (["a"], b"old")
    assert not writable.unfinished_uploads()


def test_abort_publishes_nothing_and_ends_the_writer(local):
    with tfr.RecordWriter(local.url("a")) as writer:
        writer.write(b"x")
        writer.abort()
        with pytest.raises(ValueError, match="closed"):
            writer.write(b"y")
    assert local.names() == []


def test_writing_after_close_is_refused(local):
    with tfr.RecordWriter(local.url("a")) as writer:
        writer.write(b"x")
    with pytest.raises(ValueError, match="closed"):
        writer.write(b"y")
    writer.close()
    assert (writer.records_written, local.get("a")) == (1, framed([b"x"]))


@pytest.mark.sweep
def test_a_dropped_writer_warns_and_publishes_nothing(writable):
    writer = tfr.RecordWriter(writable.url("a"), **writable.options)
    writer.write_many(LARGE)
    with pytest.warns(UserWarning, match="dropped without close"):
        del writer
        gc.collect()
    assert (writable.names(), list(writable.unfinished_uploads())) == ([], [])


@pytest.mark.slow
def test_a_writer_left_open_at_exit_neither_hangs_nor_leaves_parts(s3):
    python(f"""
        import tfrecord_fs as tfr
        writer = tfr.RecordWriter({s3.url("a")!r}, **{s3.options!r})
        writer.write(bytes(20_000_000))
    """)
    assert (s3.names(), s3.unfinished_uploads()) == ([], [])


def test_a_mistyped_bucket_is_not_created(s3):
    with pytest.raises(FileNotFoundError, match="s3://mistyped/a"):
        tfr.RecordWriter("s3://mistyped/a", **s3.options).close()
    assert not s3.fs.exists("mistyped")


def test_http_is_read_only(http):
    with pytest.raises(PermissionError, match="read-only"):
        tfr.RecordWriter(http.url("a"))


def test_replacing_a_local_file_keeps_its_mode_and_its_link(tmp_path):
    (tmp_path / "real").write_bytes(b"old")
    (tmp_path / "real").chmod(0o640)
    (tmp_path / "link").symlink_to("real")
    tfr.RecordWriter(tmp_path / "link").close()
    assert (tmp_path / "link").is_symlink()
    assert ((tmp_path / "real").read_bytes(), (tmp_path / "real").stat().st_mode & 0o777) == (
        b"",
        0o640,
    )


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    with tfr.RecordWriter(tmp_path / "pipe") as writer:
        writer.write(b"x")
    assert os.read(reader, 100) == framed([b"x"])
    assert stat.S_ISFIFO((tmp_path / "pipe").stat().st_mode)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"compression": "brotli"}, ValueError, "one of 'infer'"),
        ({"compression": "gzip", "level": 12}, ValueError, "0 to 9"),
        ({"compression": "xz", "build_index": True}, tfr.NotSeekableError, "cannot be indexed"),
    ],
)
def test_wrong_options_are_refused_before_anything_is_created(local, options, error, message):
    with pytest.raises(error, match=message):
        tfr.RecordWriter(local.url("a"), **options)
    assert local.names() == []


def test_a_record_past_the_limit_is_refused(local):
    with tfr.configure(max_record_bytes=10), tfr.RecordWriter(local.url("a")) as writer:
        writer.write(bytes(10))
        with pytest.raises(tfr.LimitError, match="record 1 "):
            writer.write(bytes(11))


def test_shards_roll_by_records_and_by_bytes(writable):
    payloads = [bytes(84)] * 5 + [bytes(1000)] + [b""] * 4
    pattern = writable.url("p-{shard:02d}.gz")
    with tfr.ShardedWriter(pattern, max_bytes=200, max_records=3, **writable.options) as writer:
        writer.write_many(payloads)
    assert writer.urls == [writable.url(f"p-{i:02d}.gz") for i in range(6)]
    shards = [list(tfr.read_records(url, **writable.options)) for url in writer.urls]
    assert list(map(len, shards)) == [2, 2, 1, 1, 3, 1]
    assert [record for shard in shards for record in shard] == payloads
    assert (writer.records_written, writer.bytes_written) == (10, len(framed(payloads)))


def test_a_refused_record_leaves_no_empty_shard(writable):
    with tfr.ShardedWriter(writable.url("{shard}"), max_records=1, **writable.options) as writer:
        writer.write(b"a")
        with tfr.configure(max_record_bytes=5), pytest.raises(tfr.LimitError):
            writer.write(bytes(6))
    assert (writable.names(), writer.urls) == (["0"], [writable.url("0")])
    assert writer.records_written == 1


def test_a_failed_rolling_writer_keeps_only_whole_shards(local):
    with pytest.raises(OSError), tfr.ShardedWriter(local.url("{shard}"), max_records=2) as writer:
        writer.write_many(RECORDS[:5])
        raise OSError
    assert local.names() == ["0", "1"]


@pytest.mark.parametrize("earlier", [(0, 1, 2), (1,), (0, 7, 12)])
def test_a_shorter_run_sets_the_rest_of_an_earlier_run_aside(writable, earlier):
    for number in earlier:
        writable.put(f"p-{number}", tfr.frame_record(b"old"))
    writer = tfr.ShardedWriter(writable.url("p-{shard}"), **writable.options)
    with pytest.warns(UserWarning, match="of the earlier run to"), writer:
        writer.write(b"new")
    assert list(tfr.read_records(writable.url(), **writable.options)) == [b"new"]
    assert len(writable.names()) == len({0, *earlier})


@pytest.mark.parametrize(
    "write",
    [
        lambda url, **options: tfr.RecordWriter(url("0"), **options).close(),
        lambda url, **options: tfr.ShardedWriter(url("{shard}"), **options).close(),
        lambda url, **options: tfr.write_table({"a": [1]}, url("0"), **options),
        lambda url, **options: tfr.write_table({"a": [1]}, url("0"), store_schema=True, **options),
        lambda url, **options: tfr.convert(url("in"), url("0"), **options),
        lambda url, **options: tfr.convert(url("in"), url("0"), target_format="jsonl", **options),
    ],
)
def test_only_an_explicit_false_protects_a_single_file(local, write):
    tfr.write_table({"a": [2]}, local.url("in"))
    write(local.url, overwrite=False)
    local.put("0", b"old")
    with pytest.raises(FileExistsError, match="/0 exists"):
        write(local.url, overwrite=False)
    assert local.get("0") == b"old"
    write(local.url)
    assert local.get("0") != b"old"


def test_a_file_that_appears_during_the_write_is_protected_too(local):
    with pytest.raises(FileExistsError), tfr.RecordWriter(local.url("a"), overwrite=False):
        local.put("a", b"other")
    assert (local.names(), local.get("a")) == (["a"], b"other")


@pytest.mark.parametrize("pattern", ["part", "part-{}", "part-{number}"])
def test_a_pattern_needs_the_shard_field(local, pattern):
    with pytest.raises(ValueError, match="needs one field"):
        tfr.ShardedWriter(local.url(pattern))


def test_the_disk_is_waited_for_on_request(local, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(local.names()))
    tfr.RecordWriter(local.url("a")).close()
    with tfr.configure(fsync=True):
        tfr.RecordWriter(local.url("b")).close()
    (names,) = synced
    assert "b" not in names


WRITERS = pytest.mark.parametrize(
    "make",
    [
        lambda folder: tfr.RecordWriter(folder.url("a.gz"), build_index=True),
        lambda folder: tfr.ShardedWriter(folder.url("a-{shard:02d}"), max_records=1500),
    ],
    ids=["one file", "shards"],
)


@WRITERS
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_a_forked_child_is_refused_and_leaves_the_parents_file_alone(local, make):
    with make(local) as writer:
        writer.write(b"parent")
        if (pid := os.fork()) == 0:
            try:
                for use in (
                    lambda: writer.write(b"x"),
                    lambda: writer.write_many([b"x"]),
                    writer.close,
                ):
                    with pytest.raises(RuntimeError, match="another process"):
                        use()
                writer.abort()
                os._exit(0)
            finally:
                os._exit(1)
        assert os.waitpid(pid, 0)[1] == 0
    assert list(tfr.read_records(local.url())) == [b"parent"]


@pytest.fixture
def eager_threads():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(4) as pool:
        yield pool
    sys.setswitchinterval(interval)


@WRITERS
def test_threads_can_share_a_writer(local, make, eager_threads):
    lists = [[b"%d %05d" % (t, i) + bytes(900) for i in range(2000)] for t in range(4)]
    with make(local) as writer:
        jobs = [lists[0], *map(iter, lists[1:])]  # A list is written many records at a time.
        list(eager_threads.map(writer.write_many, jobs))
    written = list(tfr.read_records(local.url()))
    assert sorted(written, key=lambda record: record[0]) == [x for some in lists for x in some]
    assert writer.records_written == len(tfr.open_dataset(local.url())) == 8000


@pytest.mark.parametrize("limit", [{"max_records": 600}, {"max_bytes": 600 * 20}])
def test_threads_fill_each_shard_exactly_to_its_limit(local, limit, eager_threads):
    lists = [[b"%d%03d" % (t, i % 1000) for i in range(1500)] for t in range(4)]
    with tfr.ShardedWriter(local.url("{shard}"), **limit) as writer:
        list(eager_threads.map(writer.write_many, [*lists[:2], *map(iter, lists[2:])]))
    shards = [list(tfr.read_records(url)) for url in writer.urls]
    assert list(map(len, shards)) == [600] * 10
    assert sorted(itertools.chain(*shards)) == sorted(itertools.chain(*lists))


@WRITERS
def test_a_close_on_another_thread_loses_no_accepted_record(local, make, eager_threads):
    writer, accepted, busy = make(local), [], threading.Event()

    def write(thread):
        with pytest.raises(ValueError, match="closed"):
            for i in itertools.count():
                writer.write(record := b"%d %d" % (thread, i))
                accepted.append(record)
                if i == 500:
                    busy.set()

    jobs = [eager_threads.submit(write, thread) for thread in range(3)]
    busy.wait()
    writer.close()
    for job in jobs:
        job.result()
    assert set(accepted) <= set(tfr.read_records(local.url()))


@pytest.mark.parametrize(
    "lossy",
    [0.1, [0.5, 131071.99], np.full((2, 2), 0.1), [[0.5], [0.1]], (0.1,)],
    ids=repr,
)
def test_a_float_that_loses_digits_warns_once_for_each_feature(local, lossy):
    exact = {"a": [0.5, np.nan, np.inf], "b": np.float32(0.1), "c": 2**60 + 1, "d": "text"}
    with tfr.RecordWriter(local.url("a")) as writer:
        writer.write_many([exact, exact | {"steps": [[2**60 + 1]]}])
        with pytest.warns(UserWarning, match="loses digits") as caught:
            writer.write_many([exact | {"x": lossy}] * 3 + [{"x": lossy, "y": lossy}])
    assert [str(x.message).split("'")[1] for x in caught] == ["x", "y"]
