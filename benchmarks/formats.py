"""Fixed-length records and saved tf.data data sets, beside TensorFlow's readers."""

import collections
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf

import tfrecord_fs as tfr
from benchmarks.data import FOLDER
from benchmarks.harness import Limit, Row, best, check_equal
from tfrecord_fs import tfdata

RECORD_BYTES, RECORDS = 3073, 50_000
BATCH = 256  # near TensorFlow's best
ELEMENTS = 10_000


def rows() -> Iterator[Row]:
    yield fixed_length()
    yield saved(numbers)
    yield saved(sentences)


def drain(items: Iterable) -> None:
    collections.deque(items, maxlen=0)


def cifar() -> Path:
    """A file of the size and layout of CIFAR-10's training set."""
    path = FOLDER / "cifar.bin"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        partial.write_bytes(np.random.default_rng(5).bytes(RECORD_BYTES * RECORDS))
        partial.rename(path)
    return path


def fixed_length() -> Row:
    work, path = f"iterate {RECORDS:,} fixed-length records of {RECORD_BYTES:,} bytes", cifar()
    batches = tf.data.FixedLengthRecordDataset(str(path), RECORD_BYTES).batch(BATCH)
    check_equal(
        work,
        [zlib.crc32(record) for record in tfr.open_fixed_length(path, RECORD_BYTES)],
        [zlib.crc32(record) for batch in batches.as_numpy_iterator() for record in batch],
    )

    def read() -> None:
        with path.open("rb", buffering=0) as file:
            drain(iter(lambda: file.read(1 << 20), b""))

    return Row(
        work,
        best(lambda: drain(tfr.open_fixed_length(path, RECORD_BYTES))),
        "FixedLengthRecordDataset, batched",
        best(lambda: drain(batches)),
        goal=2,
        limit=Limit("reading the file", best(read)),
    )


def numbers() -> Iterator[dict]:
    """Tensors of one size each."""
    rng = np.random.default_rng(6)
    return ({"label": i % 10, "x": rng.random(16, np.float32)} for i in range(ELEMENTS))


def sentences() -> Iterator[dict]:
    """Strings, and tensors that differ in size."""
    rng = np.random.default_rng(7)
    for i in range(ELEMENTS):
        tokens = rng.integers(0, 50_000, rng.integers(1, 32))
        yield {"label": i % 10, "name": f"sentence {i}", "tokens": tokens}


def saved(elements: Callable[[], Iterator[dict]]) -> Row:
    work = f"load {ELEMENTS:,} saved elements ({elements.__name__})"
    path = FOLDER / f"saved-{elements.__name__}-{ELEMENTS}"
    if not (path / "snapshot.metadata").exists():
        tfdata.save(elements(), path)
    theirs = tf.data.Dataset.load(str(path))

    def listed(loaded: Iterable[dict]) -> list[dict]:
        return [{k: np.asarray(v).tolist() for k, v in element.items()} for element in loaded]

    check_equal(work, listed(tfdata.load(path)), listed(theirs.as_numpy_iterator()))
    ours = best(lambda: drain(tfdata.load(path)))
    limit = Limit("reading the records", best(lambda: drain(tfr.read_records(path / "*/*.shard"))))
    return Row(work, ours, "tf.data.Dataset.load", best(lambda: drain(theirs)), 5, limit)
