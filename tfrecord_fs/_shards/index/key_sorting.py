"""Sorts the keys of a data set into the pages of a key index, in bounded memory.

Keys are sorted in runs of a few megabytes. If there is more than one run, each is cut by the
leading bits of the hash into partitions in a temporary file, and each of those is sorted in the
same way by the bits that follow.
"""

import contextlib
import itertools
import threading
from collections.abc import Generator, Iterable, Iterator
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from tfrecord_fs._base.config import KIB, MIB
from tfrecord_fs._base.threads import map_on_cores
from tfrecord_fs._formats.example.arrays import (
    arrow_of,
    bytes_of,
    numpy_of,
    offsets_of,
    split_bytes,
)
from tfrecord_fs._formats.framing.kernels import kernels
from tfrecord_fs._shards.index.container import Page, PageSpool
from tfrecord_fs._shards.index.shard_keys import LEVEL, PAGE_KEYS, ShardKeys
from tfrecord_fs._storage.hash_partitions import LEVELS, PARTITIONS, HashPartitions

RUN_BYTES = 4 * MIB
_BATCH_OVERHEAD = 2 * KIB  # what Arrow's and Python's objects take for a batch of any size
_MOST_THREADS = 4  # More would only wait for the thread that sorts.
_SCHEMA = pa.schema(
    {"hash": pa.uint64(), "key": pa.large_binary(), "file": pa.uint64(), "record": pa.uint64()}
)


def _joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return pa.Table.from_batches(batches).combine_chunks().to_batches()[0]


def _repeats(rows: pa.RecordBatch, distance: int) -> npt.NDArray[np.int64]:
    """The sorted rows that have the same key as the row `distance` before them."""
    hashes, keys = numpy_of(rows["hash"]), rows["key"]
    ties = np.flatnonzero(hashes[distance:] == hashes[:-distance])
    if not len(ties):
        return ties
    is_same = pc.equal(keys.take(arrow_of(ties)), keys.take(arrow_of(ties + distance)))
    return ties[numpy_of(pc.indices_nonzero(is_same))] + distance


def _sorted(rows: pa.RecordBatch) -> pa.RecordBatch:
    """Sort by all columns, and keep each key's first two records, which an error can name."""
    hashes = numpy_of(rows["hash"])
    order = np.argsort(hashes)
    if np.diff(hashes[order]).all():
        return rows.take(arrow_of(order))
    rows = rows.sort_by([(name, "ascending") for name in _SCHEMA.names])
    return rows.take(arrow_of(np.delete(np.arange(len(rows)), _repeats(rows, 2))))


class _Sorter:
    """Sorts rows that were in one partition at each of so many levels."""

    def __init__(self, level: int = 0) -> None:
        self._level = level
        self._held: list[pa.RecordBatch] = []
        self._held_bytes = 0
        self._spilled = HashPartitions(min(level, LEVELS - 1))

    def add(self, rows: pa.RecordBatch) -> None:
        self._held.append(rows)
        self._held_bytes += rows.nbytes + _BATCH_OVERHEAD
        if self._held_bytes < RUN_BYTES:
            return
        run = self._take_run()
        if self._level < LEVELS:
            self._spill(run)
        else:  # The hashes cannot be divided again, so these rows repeat a very few keys.
            self._held.append(run)

    def _take_run(self) -> pa.RecordBatch:
        rows, self._held, self._held_bytes = _joined(self._held), [], 0
        return _sorted(rows)

    def _spill(self, run: pa.RecordBatch) -> None:
        def serialize(rows: npt.NDArray[np.intp]) -> Any:
            return run[rows[0] : rows[-1] + 1].serialize()  # The run is sorted by hash.

        self._spilled.add(numpy_of(run["hash"]), serialize)

    def finish(self) -> Iterator[pa.RecordBatch]:
        """Yield the rows in order. Rows with equal hashes are in one batch."""
        if not self._spilled.rows.any():
            if self._held:
                yield self._take_run()
            return
        if self._held:
            self._spill(self._take_run())
        for partition in range(PARTITIONS):
            with contextlib.closing(_Sorter(self._level + 1)) as inner:
                for data in self._spilled.read(partition):
                    inner.add(pa.ipc.read_record_batch(pa.py_buffer(data), _SCHEMA))
                yield from inner.finish()

    def close(self) -> None:
        self._spilled.close()


class KeySorter:
    """Takes the keys of all files, in any order and from any thread."""

    def __init__(self) -> None:
        self.records = self.keyless = 0
        self.repeated = 0  # the keys that several records have; `pages` counts them
        self._sorter, self._lock = _Sorter(), threading.Lock()

    def add(self, file: int, keys: ShardKeys) -> None:
        present = np.flatnonzero(keys.sizes).astype(np.int64)
        offsets = offsets_of(keys.sizes[present])
        hashes = kernels.hash_slices(keys.data, offsets[:-1], offsets[1:])
        columns = [
            arrow_of(np.frombuffer(hashes, np.uint64)),
            bytes_of(offsets, keys.data, pa.large_binary()),
            arrow_of(np.full(len(present), file, np.uint64)),
            arrow_of((present + keys.first).astype(np.uint64)),
        ]
        with self._lock:
            self.records += len(keys.sizes)
            self.keyless += len(keys.sizes) - len(present)
            if len(present):
                self._sorter.add(pa.RecordBatch.from_arrays(columns, schema=_SCHEMA))

    def pages(self) -> PageSpool:
        """Return the pages of the key index, which are compressed while later ones are sorted."""
        spool = PageSpool()
        for pages in map_on_cores(_compressed, self._rows_by_page(), _MOST_THREADS):
            for page in pages:
                spool.append(page)
        return spool

    def _rows_by_page(self) -> Generator[list[pa.RecordBatch], None, None]:
        """Cut the sorted rows into pages, a few at a time, and keep equal hashes together."""
        rest: list[pa.RecordBatch] = []
        for rows in self._sorter.finish():
            self.repeated += len(_repeats(rows, 1))
            rows = _joined([*rest, rows])
            hashes, cuts = numpy_of(rows["hash"]), [0]
            while (last := cuts[-1] + PAGE_KEYS - 1) < len(rows):
                cuts.append(int(hashes.searchsorted(hashes[last], "right")))
            yield [rows[start:end] for start, end in itertools.pairwise(cuts)]
            rest = [rows[cuts[-1] :]] if cuts[-1] < len(rows) else []
        yield rest

    def close(self) -> None:
        self._sorter.close()


def _compressed(pages: Iterable[pa.RecordBatch]) -> list[Page]:
    return [Page.of(int(numpy_of(x["hash"])[0]), _plain_page(x), level=LEVEL) for x in pages]


def _plain_page(rows: pa.RecordBatch) -> bytes:
    offsets, keys = split_bytes(rows["key"])
    count = np.array([len(rows)], np.uint64)
    parts = [
        count,
        numpy_of(rows["file"]),
        numpy_of(rows["record"]),
        np.diff(offsets).view(np.uint64),
    ]
    table = np.concatenate(parts, dtype="<u8")
    return b"".join([table.data, keys.data])
