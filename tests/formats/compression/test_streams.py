"""The codecs that only stream: what their formats allow is read, and the rest is reported."""

import gc
import io
import lzma
import sys
import tracemalloc

import pyarrow as pa
import pytest

import tfrecord_fs as tfr
from tests.support.samples import flip, framed, records

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

RECORDS = records(2000)
DATA = framed(RECORDS)
SKIPPABLE = b"\x5a\x2a\x4d\x18\x04\0\0\0note"


def read(data, **options):
    return list(tfr.read_records(io.BytesIO(data), **options))


def arrow_lz4(data):
    sink = pa.BufferOutputStream()
    with pa.CompressedOutputStream(sink, "lz4") as stream:
        stream.write(data)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize("compress", [arrow_lz4, zstd.compress])
def test_joined_and_skippable_frames_are_read(compress):
    assert read(compress(DATA)) == RECORDS
    assert read(SKIPPABLE + compress(DATA[:999]) + SKIPPABLE + compress(DATA[999:])) == RECORDS


@pytest.mark.parametrize("count", [0, 2000])
def test_arrow_reads_our_lz4(local, count):
    with tfr.RecordWriter(local.url("a.lz4")) as writer:
        writer.write_many(RECORDS[:count])
    stream = pa.CompressedInputStream(pa.BufferReader(local.get("a.lz4")), "lz4")
    assert stream.read() == framed(RECORDS[:count])
    assert read(local.get("a.lz4")) == RECORDS[:count]


def test_lz4_that_is_cut_anywhere_or_damaged_is_an_error():
    whole = arrow_lz4(framed(RECORDS[:2]))
    for size in range(4, len(whole)):
        with pytest.raises(tfr.TruncatedError):
            read(whole[:size])
    with pytest.raises(tfr.CorruptRecordError, match="lz4 data is damaged"):
        read(flip(whole, 5, 4))


def test_damaged_lz4_leaves_no_memory_behind():
    def held_after(reads):
        for _ in range(reads):
            with pytest.raises(tfr.TruncatedError):
                read(arrow_lz4(DATA[:100])[:-6])
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before = held_after(5)
        assert held_after(200) - before < 200 * 4096
    finally:
        tracemalloc.stop()


def test_a_store_that_fails_under_lz4_is_no_damage():
    class Failing(io.RawIOBase):
        parts = iter([arrow_lz4(DATA)[:1000]])

        def read(self, size=-1):
            if part := size and next(self.parts, None):
                return part
            if size:
                raise ConnectionError("the link is down")
            return b""

    with pytest.raises(ConnectionError, match="the link is down"):
        list(tfr.read_records(Failing(), on_error="skip"))


def test_xz_padding_is_no_damage():
    stream = lzma.compress(framed(RECORDS[:5]))
    assert read(stream + bytes(4) + stream + bytes(48)) == RECORDS[:5] * 2
    for size in (100, 4096, 10240 - len(stream)):
        with pytest.warns(UserWarning, match="read as xz padding"):
            assert read(stream + bytes(size)) == RECORDS[:5]
    with pytest.raises(tfr.CorruptRecordError, match="zero-filled"):
        read(stream + bytes(5))


@pytest.mark.parametrize("window_log", [28, 31])
def test_a_long_zstd_window_is_read_up_to_the_limit(window_log):
    compressor = zstd.ZstdCompressor()
    frame = compressor.compress(DATA) + compressor.flush()
    frame = frame[:5] + bytes([window_log - 10 << 3]) + frame[6:]
    assert read(frame) == RECORDS
    with (
        tfr.configure(max_record_bytes=1 << 20),
        pytest.raises(tfr.LimitError, match=r"zstd window.*max_record_bytes"),
    ):
        read(frame, on_error="skip")
