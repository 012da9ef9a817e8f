"""Streaming, random access and indexing from a store across a link."""

import json
import math
import struct
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Iterator

import fsspec
import numpy as np

import tfrecord_fs as tfr
from benchmarks import data
from benchmarks.harness import Limit, Row, best, check_equal, in_turns
from benchmarks.slow_store import BYTES_A_SECOND, LATENCY, slow_store

CONNECTIONS, STREAM_RANGES = 128, 32


def rows() -> Iterator[Row]:
    data.written(data.images), data.written(data.big), data.written(data.table)
    with slow_store(data.FOLDER) as options:
        yield from store_rows(options, "the slow store", paced=True)
        yield _head(options)


def store_rows(options: dict, store: str, paced: bool) -> Iterator[Row]:
    """`paced` says that the store has the slow store's known latency and bandwidth."""
    images, big = "s3://bench/images.tfrecord", "s3://bench/big.tfrecord"
    size = data.written(data.images).stat().st_size

    def link(requests: int, size: float, at_once: int) -> Limit | None:
        seconds = math.ceil(requests / at_once) * (LATENCY + size / requests / BYTES_A_SECOND)
        return Limit(f"the link, {at_once} requests at once", LATENCY + seconds) if paced else None

    chunks = math.ceil(size / 2**21)
    yield _stream(images, options, store, link(chunks, size, STREAM_RANGES))
    yield _take(images, options, store, link(1000, size / 3, CONNECTIONS))
    work = f"index 330 MB of 110 KB records in {store}"
    yield _index(images, options, work, 3, link(chunks, size, STREAM_RANGES))
    work = f"index 1 GiB of 4 MiB records in {store}"
    yield _index(big, options, work, 4, link(256, 256 * 4096, 8))


def _record_loop(url: str, options: dict) -> Iterator[bytes]:
    with fsspec.open(url, **options) as file:
        while header := file.read(12):
            yield file.read(struct.unpack_from("<Q", header)[0])
            file.read(4)


def _seek_loop(url: str, options: dict) -> list[int]:
    offsets = []
    with fsspec.open(url, **options) as file:
        while header := file.read(12):
            offsets.append(file.tell() - 12)
            file.seek(struct.unpack_from("<Q", header)[0] + 4, 1)
    return offsets


def _stream(url: str, options: dict, store: str, limit: Limit | None) -> Row:
    work = f"stream 330 MB from {store}"
    check_equal(
        work, list(tfr.read_records(url, storage_options=options)), list(_record_loop(url, options))
    )
    ours = best(lambda: deque(tfr.read_records(url, storage_options=options), 0))
    theirs = best(lambda: deque(_record_loop(url, options), 0))
    return Row(work, ours, "a record loop over `fsspec.open`", theirs, 8, limit)


def _take(url: str, options: dict, store: str, limit: Limit | None) -> Row:
    work = f"`take` 1,000 records of 110 KB from {store}"
    dataset = tfr.open_dataset(url, storage_options=options)
    order = np.random.default_rng(0).permutation(len(dataset))[:1000].tolist()
    places = list(map(dataset.locate, order))
    starts = [place.offset + 12 for place in places]
    ends = [place.offset + place.size - 4 for place in places]
    fs = fsspec.filesystem("s3", **options)

    def theirs():
        return fs.cat_ranges([url] * len(order), starts, ends)

    check_equal(work, dataset.take(order), theirs())
    ours, peer = in_turns(lambda: dataset.take(order), theirs)
    return Row(work, ours, "s3fs's `cat_ranges`", peer, 8, limit)


def _index(url: str, options: dict, work: str, goal: float, limit: Limit | None) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        where = {"index_url": folder, "storage_options": options}
        ours = best(lambda: tfr.build_index(url, force=True, **where))
        dataset = tfr.open_dataset(url, **where)
        offsets = [dataset.locate(i).offset for i in range(len(dataset))]
    theirs = best(lambda: check_equal(work, offsets, _seek_loop(url, options)), 2)
    return Row(work, ours, "a seek loop over `fsspec.open`", theirs, goal, limit)


_TENSORFLOW_HEAD = """
import json, sys, tensorflow as tf
for record in tf.data.TFRecordDataset(sys.argv[1]).take(10):
    features = tf.train.Example.FromString(record.numpy()).features.feature
    print(json.dumps(list(features["int_7"].int64_list.value)))
"""


def _head(options: dict) -> Row:
    def run(*arguments):
        done = subprocess.run([sys.executable, *arguments], capture_output=True, check=True)
        return list(map(json.loads, done.stdout.splitlines()))

    flags = [f"--option={key}={value}" for key, value in options.items()]
    ours = ["-m", "tfrecord_fs", "head", "s3://bench/table.tfrecord", *flags]
    theirs = ["-c", _TENSORFLOW_HEAD, data.written(data.table)]
    work = "`head` of a file in the slow store, whole process"
    check_equal(work, [row["int_7"] for row in run(*ours)], run(*theirs))
    code = f"import s3fs; s3fs.S3FileSystem(**{options}).cat_file('bench/table.tfrecord', end=9)"
    limit = Limit("a process that reads one range with s3fs", best(lambda: run("-c", code), 5))
    peer = "the same in TensorFlow, local"
    return Row(work, best(lambda: run(*ours), 5), peer, best(lambda: run(*theirs)), 8, limit)
