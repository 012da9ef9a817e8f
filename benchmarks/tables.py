"""Tables read and written, beside tf.data, Python protobuf, tfx-bsl and the tfrecord package.

The last two need a process of their own, and tfx-bsl an environment too. `TFX_BSL_PYTHON` and
`TFRECORD_PYTHON` name an interpreter that has each; a peer that has none is left out.
"""

import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import tensorflow as tf

import tfrecord_fs as tfr
from benchmarks import data
from benchmarks.harness import NEAR_LIMIT, Limit, Row, best, check_equal, in_turns
from benchmarks.records import write_limit

TF_DATA = "tuned tf.data"
TF_WRITER = "Python protobuf with tf.io.TFRecordWriter"
DTYPES = {pa.int64(): tf.int64, pa.float32(): tf.float32, pa.binary(): tf.string}


def shuffled_table() -> Iterator[bytes]:
    """The table, with the features in another order in each record."""
    rng = random.Random(5)
    for row in data.table():
        entries = [tfr.encode_example({name: value})[2:] for name, value in row.items()]
        rng.shuffle(entries)
        body = b"".join(entries)
        yield bytes([0x0A, len(body) & 0x7F | 0x80, len(body) >> 7]) + body


def table_tenth() -> Iterator[bytes]:
    return iter(tfr.open_dataset(data.written(data.table))[:30_000])


def indexed_table() -> Path:
    path = data.FOLDER / "table-indexed.tfrecord.gz"
    if not path.exists():
        path.write_bytes(data.gzipped(data.table).read_bytes())
    tfr.build_index(path)
    return path


def specs_for(table: pa.Table) -> dict:
    """The fastest spec that fits each column: dense wherever the length is constant."""
    specs = {}
    for field in table.schema:
        if not pa.types.is_list(field.type):
            specs[field.name] = tf.io.FixedLenFeature([], DTYPES[field.type])
            continue
        dtype = DTYPES[field.type.value_type]
        lengths = table[field.name].combine_chunks().value_lengths().unique().to_pylist()
        fixed = len(lengths) == 1
        specs[field.name] = (
            tf.io.FixedLenFeature(lengths, dtype) if fixed else tf.io.RaggedFeature(dtype)
        )
    return specs


def parse_with_tf(path: Path, specs: dict, batch_size: int) -> list[dict]:
    compression = "GZIP" if path.suffix == ".gz" else ""
    batches = tf.data.TFRecordDataset(str(path), compression, buffer_size=2**23).batch(batch_size)
    parsed = batches.map(lambda x: tf.io.parse_example(x, specs), tf.data.AUTOTUNE)
    return list(parsed.prefetch(tf.data.AUTOTUNE))


def same_values(table: pa.Table, batches: list[dict]) -> bool:
    def theirs(name: str) -> np.ndarray:
        parts = (getattr(batch[name], "flat_values", batch[name]) for batch in batches)
        return np.concatenate([part.numpy().ravel() for part in parts])

    def ours(name: str) -> np.ndarray:
        column = table[name].combine_chunks()
        return (column.flatten() if pa.types.is_list(column.type) else column).to_numpy(False)

    return all(np.array_equal(ours(name), theirs(name)) for name in table.column_names)


def read_limit(path: Path) -> Limit:
    return Limit("reading and checking the frames", best(lambda: tfr.read_table(path, columns=[])))


def read_row(work: str, path: Path, goal: float, batch_sizes: tuple[int, ...]) -> Row:
    table = tfr.read_table(path)
    specs = specs_for(table)
    check_equal(work, same_values(table, parse_with_tf(path, specs, batch_sizes[0])), True)
    del table
    peers = (lambda n=n: parse_with_tf(path, specs, n) for n in batch_sizes)
    ours, *theirs = in_turns(lambda: tfr.read_table(path), *peers)
    return Row(work, ours, TF_DATA, min(theirs), goal, read_limit(path))


def write_with_tf(table: pa.Table, path: Path) -> None:
    lists = {pa.int64(): "int64_list", pa.float32(): "float_list", pa.binary(): "bytes_list"}
    fields = [(x.name, lists[getattr(x.type, "value_type", x.type)]) for x in table.schema]
    with tf.io.TFRecordWriter(str(path), "GZIP" if path.suffix == ".gz" else "") as writer:
        for row in zip(*table.to_pydict().values(), strict=True):
            example = tf.train.Example()
            features = example.features.feature
            for (name, kind), value in zip(fields, row, strict=True):
                values = getattr(features[name], kind).value
                (values.extend if type(value) is list else values.append)(value)
            writer.write(example.SerializeToString())


def write_row(work: str, table: pa.Table, folder: Path, suffix: str, goal: float) -> Row:
    ours, theirs = folder / f"ours{suffix}", folder / f"theirs{suffix}"
    write_with_tf(table, theirs)
    tfr.write_table(table, ours)
    check_equal(work, tfr.read_table(ours), tfr.read_table(theirs))
    works = [lambda: tfr.write_table(table, ours), lambda: write_with_tf(table, ours)]
    writing, seconds = in_turns(*works, output=ours)
    return Row(work, writing, TF_WRITER, seconds, goal, write_limit(ours, bool(suffix)))


def second_write_seconds(folder: Path) -> float:
    table = tfr.read_table(data.written(data.table))
    tfr.write_table(table, folder / "first")
    (folder / "first").unlink()  # As in the other rows, the page cache need not grow.
    start = time.perf_counter()
    tfr.write_table(table, folder / "second")
    return time.perf_counter() - start


def run_peer(variable: str, peer: str, source: Path, result: Path) -> list[float] | None:
    """The seconds that a function of `table_peers.py` reports, or None without its interpreter."""
    if variable not in os.environ:
        print(f"{peer} is left out: set {variable} to a Python that has it", file=sys.stderr)
        return None
    command = [os.environ[variable], "-m", "benchmarks.table_peers", peer, source, result]
    done = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True)
    return [float(word) for word in done.stdout.splitlines()[-1].split()]


def peer_rows(table: pa.Table, folder: Path) -> Iterator[Row]:
    path, result = data.written(data.table), folder / "result"
    if seconds := run_peer("TFX_BSL_PYTHON", "tfx_bsl", path, result):
        check_equal("tfx-bsl", table, tfr.read_table(result))
        ours = best(lambda: tfr.read_table(path))
        yield Row(
            "read_table, table", ours, "tfx-bsl's decoder, no I/O", seconds[0], 10, read_limit(path)
        )
        ours = best(lambda: tfr.write_table(table, result), output=result)
        limit = write_limit(result, compressed=False)
        yield Row("write_table, table", ours, "tfx-bsl's encoder, no I/O", seconds[1], 6, limit)
    path = data.written(table_tenth)
    if seconds := run_peer("TFRECORD_PYTHON", "tfrecord", path, result):
        theirs = pa.Table.from_pandas(pd.read_pickle(result)).to_pydict()
        check_equal("tfrecord", tfr.read_table(path).to_pydict(), theirs)
        ours = best(lambda: tfr.read_pandas(path))
        yield Row(
            "read_pandas, a tenth of the table", ours, "tfrecord", seconds[0], 100, read_limit(path)
        )


def rows() -> Iterator[Row]:
    small, large = (1024, 8192), (16, 128)
    yield read_row("read_table, table", data.written(data.table), 15, small)
    yield read_row("read_table, features in any order", data.written(shuffled_table), 4, small)
    yield read_row("read_table, tokens", data.written(data.tokens), 8, (256, 1024))
    yield read_row("read_table, images", data.written(data.images), 1.5, large)
    yield read_row("read_table, one indexed gzip file", indexed_table(), 6, small)
    table = tfr.read_table(data.written(data.table))
    with tempfile.TemporaryDirectory() as folder:
        yield (written := write_row("write_table, table", table, Path(folder), "", 60))
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            second = process.submit(second_write_seconds, Path(folder)).result()
        yield replace(written, work="write_table, the second call in a process", ours=second)
        yield write_row("write_table, table as gzip", table, Path(folder), ".gz", NEAR_LIMIT)
        yield from peer_rows(table, Path(folder))
