"""Targets for whole files of records, plain or compressed, where the true records are known."""

import functools
import gzip
import shutil
import zlib

import atheris
from harness import target
from inputs import MEMORY, write_records
from mutation import spliced

import tfrecord_fs as tfr
from tfrecord_fs._base.config import settings
from tfrecord_fs._datasets.fixed_length import dataset  # noqa: F401 - so that its coverage counts

CODECS = [None, "gzip", "zlib", "zstd", "lz4", "snappy", "bz2", "xz"]
RECORDS = [bytes([n]) * (n * n) for n in range(12)]


@functools.cache
def written(codec):
    return write_records(RECORDS, f"/records/{codec}", codec)


@target(lambda: [bytes([n]) for n in range(len(CODECS))], 600, tfr.TFRecordError, naming="input")
def damaged_file(data):
    """Only true records come out, in order, and a record before the last is never lost in silence.

    A file that is cut between two records is sound, so the last ones can be.
    """
    fuzz, damage = atheris.FuzzedDataProvider(data), []
    content = written(fuzz.PickValueInList(CODECS))
    for _ in range(fuzz.ConsumeIntInRange(0, 3)):
        content = spliced(content, fuzz)
    MEMORY.pipe_file("/records/input", content)
    records = list(tfr.read_records("memory://records/input", on_error=damage.append))
    assert records == [record for record in RECORDS if record in records]
    assert damage or records == RECORDS[: len(records)]


def fixed_length_seeds():
    for compression in range(3):
        yield bytes([3, 2, 1, 0, compression]) + bytes(range(23))
        yield bytes([3, 0, 0, 2, compression]) + b"\x78\x9c\x1f\x8b" * 4


@target(fixed_length_seeds, 200, tfr.CorruptRecordError, naming="memory://")
def fixed_length(data):
    """Five bytes give the four sizes and the compression, and the others are the content."""
    size, header, footer, hop, choice = (byte % 16 for byte in data[:5].ljust(5))
    size, content = size + 1, data[5:]
    name, compress = [("a.bin", bytes), ("a.gz", gzip.compress), ("a", zlib.compress)][choice % 3]
    shutil.rmtree(settings.cache_dir, ignore_errors=True)  # Each input would add restart points.
    MEMORY.pipe_file(f"/fixed/{name}", compress(content))
    codec = None if compress is bytes else "infer"  # Plain content may be a compressed stream.
    records = tfr.open_fixed_length(
        f"memory://fixed/{name}", size, header, footer, hop, compression=codec
    )
    starts = range(header, len(content) - footer - size + 1, hop or size)
    expected = [content[start : start + size] for start in starts]
    assert list(records) == expected and list(records[::-2]) == expected[::-2]
    assert hop or header + size * len(expected) + footer == len(content)


def compressed_seeds():
    return [written(codec) for codec in (None, "gzip", "zlib")]


@target(compressed_seeds, 200, tfr.TFRecordError, naming="memory://")
def fixed_length_codec(data):
    """Whatever codec is detected, streaming and fetching by number give the same records."""
    shutil.rmtree(settings.cache_dir, ignore_errors=True)
    MEMORY.pipe_file("/fixed/input", data)
    records = tfr.open_fixed_length("memory://fixed/input", 64, hop_bytes=100)
    assert list(records)[::-1] == list(records[::-1])
