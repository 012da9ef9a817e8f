import bz2
import gzip
import io
import lzma
import os
import pickle
import sys
import tarfile
import zipfile
import zlib

import pytest

import tfrecord_fs as tfr
from tests.support.processes import peak_mib, python
from tests.support.samples import COMPRESS, flip, framed, header, noise, records

RECORDS = records(4000, 200)
DATA = framed(RECORDS)


def read_until_error(source, error, match, **options):
    seen = []
    with pytest.raises(error, match=match) as caught:
        seen.extend(tfr.read_records(source, **options))
    return seen, caught.value


@pytest.mark.parametrize("codec", COMPRESS)
def test_records_stream_from_every_store(store, codec):
    store.put("a", COMPRESS[codec](DATA))
    store.put("b", b"")
    store.put("c", COMPRESS[codec](framed([b"", b"last"])))
    assert list(tfr.read_records(store.url(), **store.options)) == [*RECORDS, b"", b"last"]


@pytest.mark.parametrize(
    ("name", "codec"), [("a.gz", "none"), ("a-gzip", "zlib"), ("a.zz", "gzip")]
)
def test_content_decides_and_not_the_name(local, name, codec):
    assert list(tfr.read_records(local.put(name, COMPRESS[codec](DATA)))) == RECORDS


@pytest.mark.parametrize("length", [35_615, 559_903, 376, 24_184, 40_056, 55_928, 0x685A42])
def test_a_first_length_that_looks_like_magic_is_plain(local, length):
    assert list(tfr.read_records(local.put("a", framed([bytes(length)])))) == [bytes(length)]


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress, bz2.compress, lzma.compress])
def test_joined_streams_give_all_their_records(local, compress):
    joined = compress(b"") + compress(DATA[:1001]) + compress(b"") + compress(DATA[1001:])
    assert list(tfr.read_records(local.put("a", joined))) == RECORDS


@pytest.mark.parametrize("wbits", [31, 15])
def test_a_stream_without_its_end_gives_every_record_and_then_says_so(local, wbits):
    deflater = zlib.compressobj(wbits=wbits)
    url = local.put("a", deflater.compress(DATA) + deflater.flush(zlib.Z_SYNC_FLUSH))
    assert read_until_error(url, tfr.TruncatedError, "writer was not closed")[0] == RECORDS


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress, bz2.compress, lzma.compress])
@pytest.mark.sweep
def test_a_stream_cut_anywhere_is_an_error(local, compress):
    whole = compress(framed(RECORDS[:3]))
    for size in range(1, len(whole)):
        seen, _ = read_until_error(local.put("a", whole[:size]), tfr.CorruptRecordError, "data/a")
        assert seen == RECORDS[: len(seen)]


@pytest.mark.parametrize(("codec", "at"), [("gzip", -6), ("gzip", -2), ("zlib", -2)])
def test_a_wrong_trailer_comes_after_every_record(local, codec, at):
    url = local.put("a", flip(COMPRESS[codec](DATA), at))
    assert read_until_error(url, tfr.CorruptRecordError, "trailer")[0] == RECORDS


def test_garbage_after_gzip_is_an_error_after_all_records(local):
    url = local.put("a", gzip.compress(DATA) + b"garbage")
    assert read_until_error(url, tfr.CorruptRecordError, "not the start of a gzip")[0] == RECORDS


@pytest.mark.parametrize("kept", [1, 11, 12, 13, 30])
def test_a_cut_file_names_the_record(store, kept):
    start = len(framed(RECORDS[:7]))
    url = store.put("a", DATA[: start + kept])
    seen, error = read_until_error(url, tfr.TruncatedError, "cut short", **store.options)
    assert (seen, error.url, error.offset, error.record) == (RECORDS[:7], url, start, 7)


@pytest.mark.parametrize(
    ("at", "cause"), [(1, "its length"), (9, "its length"), (20, "its payload")]
)
def test_a_bad_checksum_names_the_record(local, at, cause):
    start = len(framed(RECORDS[:3000]))
    url = local.put("a", flip(DATA, start + at))
    seen, error = read_until_error(url, tfr.CorruptRecordError, cause)
    assert type(error) is tfr.CorruptRecordError
    copy = pickle.loads(pickle.dumps(error))
    assert (seen, copy.url, copy.offset, copy.record) == (RECORDS[:3000], url, start, 3000)
    assert str(copy) == str(error)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"PAR1\x15\x04" + bytes(50), "Parquet"),
        (bytes.fromhex("83af70d10d884a3f") + bytes(56), "ArrayRecord"),
        (b"\n<!DOCTYPE html><html></html>", "HTML"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        (b"x,y\r\n1,2\r\n3,4\r\n", "text file"),
        (b"x^2,y\n1,2\n3,4\n5,6\n", "text file"),
        (gzip.compress(b'{"a": 1}\n{"a": 2}\n'), "JSON"),
        (tfr.encode_example({"label": 1, "text": "hello"}), "bare protobuf.*RecordWriter"),
        (tfr.encode_example({"a": 1}), "bare protobuf"),
        (gzip.compress(gzip.compress(DATA)), "twice"),
        (b'[{"a": 1}, {"a": 2}]', "JSON array"),
        (b"[INFO] the job has started\n", "text file"),
        (b"{name} is a template\n", "text file"),
        (b"<unk> 0\n<pad> 1\n", "text file"),
        (b"<?xml version='1.0'?><Error/>", "XML"),
        (b"\x02\x21\x4c\x18\x09\0\0\0" + bytes(9), "LZ4's legacy"),
        (b"\xff\xd8\xff" + bytes(5) + b"crc?" + bytes(99), "first bytes are damaged"),
        (b"\n\x02\n\xf0" + noise(1, 99)[0], "first bytes are damaged"),
        (gzip.compress(b"\x78\x9c" + noise(1, 99)[0]), "first bytes are damaged"),
        (bytes(4096), "zero-filled"),
        ((3).to_bytes(8, "little") + bytes(4) + b"abc" + bytes(4), "checksum is zeros"),
        (noise(1, 500)[0], "not a TFRecord file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_format_is_named(local, content, cause):
    _, error = read_until_error(local.put("a", content), tfr.CorruptRecordError, cause)
    assert local.url("a") in str(error)


@pytest.mark.parametrize(
    ("actual", "given", "cause"),
    [("gzip", None, "is gzip"), ("none", "GZIP", "not compressed"), ("zlib", "gzip", "is zlib")],
)
def test_the_wrong_compression_is_named(local, actual, given, cause):
    url = local.put("a", COMPRESS[actual](DATA))
    read_until_error(url, tfr.CorruptRecordError, f"compression=.*{cause}", compression=given)


def test_an_empty_file_has_no_records_under_any_compression(local):
    for compression in ("infer", None, "gzip", "zlib", "zstd", "snappy"):
        assert list(tfr.read_records(local.put("a", b""), compression=compression)) == []


@pytest.mark.parametrize(
    ("length", "codec", "error"),
    [
        (2**60, "none", tfr.LimitError),
        (2**31 + 1, "gzip", tfr.LimitError),
        (2**31, "none", tfr.TruncatedError),
        (2**31, "gzip", tfr.TruncatedError),
    ],
)
@pytest.mark.skipif(sys.platform != "linux", reason="caps memory with RLIMIT_AS")
@pytest.mark.sweep
def test_a_wild_length_is_refused_before_it_is_allocated(local, length, codec, error):
    url = local.put("a", COMPRESS[codec](header(length) + bytes(1000)))
    code = """
        import resource, sys, tfrecord_fs as tfr
        resource.setrlimit(resource.RLIMIT_AS, (500 << 20, 500 << 20))
        try:
            list(tfr.read_records(sys.argv[1]))
        except tfr.TFRecordError as error:
            print(type(error).__name__)
    """
    assert python(code, url) == error.__name__


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("count", "mib"), [(1000, 1), (3, 320)])
def test_streaming_holds_at_most_two_records(local, count, mib):
    url = local.put("a.gz", gzip.compress(framed([bytes(mib << 20)]), 1) * count)
    code = """
        import sys, tfrecord_fs as tfr
        for record in tfr.read_records(sys.argv[1]):
            pass
    """
    assert peak_mib(code, url) < 100 + 2 * mib


def test_an_open_file_is_read_from_where_it_stands():
    handle = io.BytesIO(b"skip" + gzip.compress(DATA))
    handle.read(4)
    assert list(tfr.read_records(handle)) == RECORDS
    assert not handle.closed


def test_a_pipe_streams():
    reading, writing = os.pipe()
    os.write(writing, gzip.compress(framed(RECORDS[:5])))
    os.close(writing)
    with open(reading, "rb") as pipe:
        assert list(tfr.read_records(pipe)) == RECORDS[:5]


def test_a_file_open_as_text_is_refused(local):
    with open(local.put("a", DATA)) as text, pytest.raises(TypeError, match="'rb'"):
        tfr.read_records(text)


@pytest.mark.slow
def test_chained_urls_reach_into_archives_and_caches(s3, tmp_path):
    with zipfile.ZipFile(zipped := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("d/a", DATA)
    with tarfile.open(tmp_path / "t.tar", "w") as archive:
        member = tarfile.TarInfo("d/a")
        member.size = len(DATA)
        archive.addfile(member, io.BytesIO(DATA))
    options = {"s3": s3.storage_options}
    for url, storage_options in [
        (f"zip://d/*::{s3.put('z.zip', zipped.getvalue())}", options),
        (f"tar://d::{tmp_path}/t.tar", None),
        (f"simplecache::{s3.put('plain', DATA)}", options),
    ]:
        (listed,) = tfr.list_files(url, storage_options=storage_options)
        assert list(tfr.read_records(listed, storage_options=storage_options)) == RECORDS
        dataset = tfr.open_dataset(url, storage_options=storage_options)
        assert dataset.take([3000, 5]) == [RECORDS[3000], RECORDS[5]]


def test_the_first_record_costs_one_small_request(remote):
    stream = tfr.read_records(remote.put("a", framed(noise(100, 50_000))), **remote.options)
    remote.requests()
    next(stream)
    assert [request.bytes for request in remote.requests()] == [256 << 10]


def test_examples_are_dictionaries_and_other_payloads_are_errors(local):
    url = local.put("a", framed([tfr.encode_example({"a": 1.5, "b": ["x"]}), b"\xff text"]))
    examples = tfr.read_examples(url)
    assert next(examples) == {"a": [1.5], "b": [b"x"]}
    with pytest.raises(tfr.CorruptRecordError, match="data/a: record 1 "):
        next(examples)
    errors = []
    assert len(list(tfr.read_examples(url, on_error=errors.append))) == 1
    assert [error.record for error in errors] == [1]


def test_wrong_arguments_fail_at_the_call(local):
    url = local.put("a", DATA)
    with pytest.raises(ValueError, match="on_error"):
        tfr.read_records(url, on_error="ignore")
    with pytest.raises(TypeError, match="no setting 'speed'"):
        tfr.configure(speed=1)
    with pytest.raises(ValueError, match="concurrency"):
        tfr.configure(concurrency=0)


def test_a_bar_is_shown_only_if_asked_for_outside_a_terminal(local, capsys):
    url = local.put("a", DATA)
    list(tfr.read_records(url))
    assert capsys.readouterr() == ("", "")
    list(tfr.read_records(url, progress=True))
    assert "100%" in capsys.readouterr().err


def test_importing_and_streaming_load_nothing_heavy(local):
    code = """
        import sys, tfrecord_fs as tfr
        list(tfr.read_records(sys.argv[1]))
        print({"numpy", "pyarrow", "pandas", "fsspec", "google.protobuf"} & set(sys.modules))
    """
    assert python(code, local.put("a", DATA)) == "set()"
