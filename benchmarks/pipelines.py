"""Whole pipelines: a reduction on two Dask workers, and a shuffled epoch in PyTorch's loader."""

import math
import shutil
import tempfile
import zlib
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import dask
import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from distributed import Client, LocalCluster

import tfrecord_fs as tfr
from benchmarks import data
from benchmarks.harness import Limit, Row, best, check_equal, in_turns
from benchmarks.slow_store import BYTES_A_SECOND, LATENCY, slow_store

WORKERS, BATCH = 2, 64


def rows() -> Iterator[Row]:
    yield _epoch()
    yield from _reductions()


def _gigabyte() -> tuple[Path, Path]:
    """The table, repeated up to 1 GB, as one plain file and as one Parquet file."""
    table = data.written(data.table)
    plain, parquet = data.FOLDER / "gigabyte.tfrecord", data.FOLDER / "gigabyte.parquet"
    if not parquet.exists():
        with plain.open("wb") as file:
            for _ in range(math.ceil(1e9 / table.stat().st_size)):
                file.write(table.read_bytes())
        tfr.convert(plain, parquet)
    return plain, parquet


def _totals(frame: pd.DataFrame) -> pd.Series:
    """Each column as one number: the sum of its integers, its largest float, or its bytes."""
    totals = {}
    for name, series in frame.items():
        values = pa.array(series)
        if pa.types.is_list(values.type):
            values = pc.list_flatten(values)
        if pa.types.is_binary(values.type):
            values = pc.binary_length(values)
        totals[name] = (pc.max if pa.types.is_floating(values.type) else pc.sum)(values).as_py()
    return pd.Series([totals], dtype=object)


def _combine(parts: list[dict]) -> dict:
    columns = {name: [part[name] for part in parts] for name in parts[0]}
    return {name: (max if isinstance(x[0], float) else sum)(x) for name, x in columns.items()}


def _reduce(frame: dd.DataFrame) -> dict:
    return _combine(frame.map_partitions(_totals, meta=(None, object)).compute().tolist())


def _reduce_with_tf(path: Path, batch_size: int) -> dict:
    import tensorflow as tf

    from benchmarks.tables import specs_for

    specs = specs_for(tfr.read_table(path, limit=1000))

    def total(values):
        values = getattr(values, "flat_values", values)
        if values.dtype == tf.string:
            values = tf.strings.length(values)
        return tf.reduce_max(values) if values.dtype == tf.float32 else tf.reduce_sum(values)

    def totals(payloads):
        return {name: total(x) for name, x in tf.io.parse_example(payloads, specs).items()}

    batches = tf.data.TFRecordDataset(str(path), buffer_size=2**23).batch(batch_size)
    parts = batches.map(totals, tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE).as_numpy_iterator()
    return _combine([{name: x.item() for name, x in part.items()} for part in parts])


def _reductions() -> Iterator[Row]:
    plain, parquet = _gigabyte()
    work = "reduce every column of one 1 GB plain file with no index, 2 workers"
    with (
        tempfile.TemporaryDirectory() as folder,
        tfr.configure(cache_dir=Path(folder, "cache")),
        dask.config.set({"dataframe.convert-string": False}),
        LocalCluster(
            n_workers=WORKERS, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster),
    ):

        def indexed() -> dict:
            return _reduce(tfr.read_dask(plain, dtype_backend="pyarrow"))

        def ours() -> dict:
            shutil.rmtree(Path(folder, "cache"), ignore_errors=True)
            return indexed()  # This leaves the index in the cache.

        def from_parquet() -> dict:
            return _reduce(dd.read_parquet(parquet, dtype_backend="pyarrow", blocksize="64MiB"))

        expected = ours()
        check_equal(work, expected, from_parquet())
        check_equal(work, expected, indexed())
        seconds, indexed_seconds, parquet_seconds = in_turns(ours, indexed, from_parquet)
    decoding = best(lambda: deque(tfr.read_batches(plain), 0))
    limit, peer = (
        Limit("decoding alone, on threads", decoding),
        "`dd.read_parquet` on the same rows",
    )
    yield Row(work, seconds, peer, parquet_seconds, 0.6, limit)
    yield Row(
        work.replace("no index", "an index"), indexed_seconds, peer, parquet_seconds, 0.6, limit
    )
    check_equal(work, expected, _reduce_with_tf(plain, 8192))
    theirs = min(best(lambda n=n: _reduce_with_tf(plain, n), 1) for n in (1024, 8192))
    yield Row(work, seconds, "tuned tf.data", theirs, 3, limit)


class RangeReads:
    """The usual map-style data set over a bucket: known offsets, and one request an item."""

    def __init__(self, url: str, options: dict, places: list) -> None:
        self.url, self.options, self.places = url, options, places

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: int) -> bytes:
        start, size = self.places[index].offset, self.places[index].size
        fs = fsspec.filesystem("s3", **self.options)
        return fs.cat_file(self.url, start=start + 12, end=start + size - 4)


def _checksums(payloads: list[bytes]) -> list[int]:
    return list(map(zlib.crc32, payloads))


def _epoch() -> Row:
    from torch.utils.data import DataLoader

    work = "a shuffled epoch of 3,000 records of 110 KB from the slow store, 2 loader workers"
    size, url = data.written(data.images).stat().st_size, "s3://bench/images.tfrecord"

    def epoch(dataset) -> list[int]:
        loader = DataLoader(dataset, BATCH, num_workers=WORKERS, collate_fn=_checksums)
        return np.concatenate(list(loader)).tolist()

    with slow_store(data.FOLDER) as options:
        shuffled = tfr.open_dataset(url, storage_options=options).shuffle(seed=0)
        peer = RangeReads(url, options, list(map(shuffled.locate, range(len(shuffled)))))
        expected = epoch(shuffled)
        theirs = best(lambda: check_equal(work, expected, epoch(peer)), 1)
        ours = best(lambda: epoch(shuffled))
    rounds = math.ceil(len(peer) / BATCH / WORKERS)
    link = Limit(
        "the link, a batch at once", rounds * (LATENCY + size / len(peer) / BYTES_A_SECOND)
    )
    return Row(work, ours, "one s3fs range read a record", theirs, 5, link)
