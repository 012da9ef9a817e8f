"""Streaming, writing and random access on the local disk."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from zlib_ng import zlib_ng

import tfrecord_fs as tfr
from benchmarks import data
from benchmarks.harness import NEAR_LIMIT, Limit, Row, best, check_equal, in_turns
from tfrecord_fs._formats.compression.compressors import DEFAULT_LEVEL, SPAN_BYTES
from tfrecord_fs._formats.example.payloads import pack
from tfrecord_fs._formats.framing.kernels import kernels
from tfrecord_fs._storage.buffers import Buffers


def drain(items) -> None:
    deque(items, maxlen=0)


def rows() -> Iterator[Row]:
    import tensorflow as tf

    tf.get_logger().setLevel("ERROR")
    plain = data.written(data.table)
    records = list(tfr.read_records(plain))
    yield _stream(tf, records, plain, "", NEAR_LIMIT)
    yield _stream(tf, records, data.gzipped(data.table), "GZIP", 2)
    with tempfile.TemporaryDirectory(dir=data.FOLDER) as folder:
        yield _write(tf, records, Path(folder, "out"), "", 3)
        yield _write(tf, records, Path(folder, "out"), "GZIP", NEAR_LIMIT)
        yield _take(records, plain, Path(folder))


def _read_and_sum(path: Path) -> None:
    buffer = Buffers(1 << 20).lend()
    with path.open("rb", buffering=0) as file:
        while file.readinto(buffer):
            kernels.crc32c(buffer)


def _bare_records(path: Path, records: list[bytes], consume: Callable) -> Limit:
    """Reading and summing the file, and making the records' `bytes` from memory, on one core."""
    payloads = pack(records)
    making = best(lambda: consume(kernels.iter_slices(*payloads)))
    return Limit("`read`, CRC-32C and making `bytes`", best(lambda: _read_and_sum(path)) + making)


def bare_inflate(stored: bytes) -> None:
    inflater = zlib_ng.decompressobj(31)
    for at in range(0, len(stored), 1 << 17):
        inflater.decompress(stored[at : at + (1 << 17)])


def _stream(tf, records: list[bytes], path: Path, compression: str, goal: float) -> Row:
    def iterator():
        return tf.compat.v1.io.tf_record_iterator(str(path), tf.io.TFRecordOptions(compression))

    def batched():
        dataset = tf.data.TFRecordDataset(str(path), compression, buffer_size=8 << 20)
        return dataset.batch(4096).prefetch(tf.data.AUTOTUNE).as_numpy_iterator()

    work = f"stream small records, local{', gzip' if compression else ''}"
    check_equal(work, list(tfr.read_records(path)), list(iterator()))
    check_equal(work, records, [record for batch in batched() for record in batch])
    peers = {"`tf_record_iterator`": iterator, "batched `TFRecordDataset`": batched}
    readers = [lambda: tfr.read_records(path), *peers.values()]
    ours, *times = in_turns(*(lambda read=read: drain(read()) for read in readers))
    theirs, peer = min(zip(times, peers, strict=True))
    if compression:
        stored = path.read_bytes()
        limit = Limit("bare inflate", best(lambda: bare_inflate(stored)))
    else:
        limit = _bare_records(path, records, drain)
    return Row(work, ours, peer, theirs, goal, limit)


def write_limit(path: Path, compressed: bool) -> Limit:
    """What is left of writing the table once its frames are at hand."""
    frames = data.written(data.table).read_bytes()
    if not compressed:
        return Limit("one `write`", best(lambda: path.write_bytes(frames), output=path))
    spans = [memoryview(frames)[at : at + SPAN_BYTES] for at in range(0, len(frames), SPAN_BYTES)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        levels = [DEFAULT_LEVEL] * len(spans)
        seconds = best(lambda: drain(pool.map(zlib_ng.compress, spans, levels)))
    return Limit("bare deflate on all cores", seconds)


def _write(tf, records: list[bytes], path: Path, compression: str, goal: float) -> Row:
    def ours():
        with tfr.RecordWriter(path, compression=compression) as writer:
            writer.write_many(records)

    def theirs():
        with tf.io.TFRecordWriter(str(path), compression) as writer:
            for record in records:
                writer.write(record)

    work = f"write small records{', gzip' if compression else ''}"
    for write in (ours, theirs):
        write()
        check_equal(work, list(tfr.read_records(path)), records)
    limit = write_limit(path, bool(compression))
    seconds, peer_seconds = in_turns(ours, theirs, output=path)
    return Row(work, seconds, "`tf.io.TFRecordWriter`", peer_seconds, goal, limit)


def _take(records: list[bytes], path: Path, folder: Path) -> Row:
    from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter

    work = "`take` 50,000 small records, local"
    order = np.random.default_rng(0).permutation(len(records))[:50_000].tolist()
    expected = [records[i] for i in order]
    dataset = tfr.open_dataset(path)
    check_equal(work, dataset.take(order), expected)

    writer = ArrayRecordWriter(str(folder / "array"), "group_size:1,uncompressed")
    drain(map(writer.write, records))
    writer.close()
    reader = ArrayRecordReader(str(folder / "array"), "readahead_buffer_size:0")
    check_equal(work, reader.read(order), expected)
    ours, array_record = in_turns(lambda: dataset.take(order), lambda: reader.read(order))
    peers = [(array_record, "ArrayRecord"), (_tfr_reader(path, folder, order), "tfr-reader")]
    (theirs, peer), (slower, other) = sorted(peers)
    limit = _bare_records(path, expected, list)
    peer = f"{peer} ({other}: {slower:.2f} s)"
    return Row(work, ours, peer, theirs, NEAR_LIMIT, limit)


_TFR_READER = """
import sys, time, numpy as np, tfr_reader, tfrecord_fs as tfr
folder, order = sys.argv[1], np.load(sys.argv[1] + "/order.npy").tolist()
reader = tfr_reader.TFRecordDatasetReader.build_index_from_dataset_dir(folder)
ours = tfr.open_dataset(folder + "/table.tfrecord").map(tfr.decode_example).take(order[:500])
assert [reader[i]["int_7"].value for i in order[:500]] == [row["int_7"] for row in ours]
start = time.perf_counter()
[reader[i] for i in order]
print(time.perf_counter() - start)
"""


def _tfr_reader(path: Path, folder: Path, order: list[int]) -> float:
    """In a process of its own, as its protos clash with TensorFlow's. It always decodes too."""
    shutil.copy(path, folder / "table.tfrecord")
    np.save(folder / "order.npy", order)
    command = [sys.executable, "-c", _TFR_READER, folder]
    return float(subprocess.run(command, capture_output=True, check=True).stdout.split()[-1])
