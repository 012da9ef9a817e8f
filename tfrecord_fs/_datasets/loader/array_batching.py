"""Makes batches of arrays: by columns where a dataset is a table, and otherwise from its items."""

import abc
import contextlib
import functools
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfrecord_fs._base.errors import SchemaError, report
from tfrecord_fs._base.nesting import Keys
from tfrecord_fs._datasets.batches.arrays import BatchFormat, Columns, DamagedPicture, Shaping
from tfrecord_fs._datasets.batches.choosing import (
    ItemColumns,
    TableColumns,
    cheapest_steps,
    item_columns,
    table_columns,
)
from tfrecord_fs._datasets.batches.filling import fill_for
from tfrecord_fs._datasets.batches.stacking import Stacker
from tfrecord_fs._datasets.dataset.base import is_mapped, items_of, needed_records, view_of
from tfrecord_fs._datasets.loader.batching import Batches, Batching, one_ahead
from tfrecord_fs._datasets.loader.buffer import PayloadBuffer, Reading
from tfrecord_fs._datasets.loader.chunks import Chunk, ChunkBuffer
from tfrecord_fs._datasets.loader.tickets import numbers_of
from tfrecord_fs._formats.example.arrays import offsets_of
from tfrecord_fs._formats.example.payloads import RecordRef
from tfrecord_fs._operations.steps.packing import PackedRows
from tfrecord_fs._query.arrow.numpy_columns import Column, columns_of
from tfrecord_fs._query.schemas.options import checked_names
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.index.ranges import FEW_BYTES

_Made = tuple[Any, list[SchemaError]]  # a batch, and the errors of the records left out of it


@dataclass
class ArrayBatching(Batching):
    shaping: Shaping

    def widened(self) -> "ArrayBatching":
        if self.shaping.format != "numpy":
            raise ValueError(f'to_tf needs batch_format="numpy", not "{self.shaping.format}"')
        return replace(self, shaping=replace(self.shaping, wider_by=1))

    @abc.abstractmethod
    def items_at(self, numbers: Int64s) -> list[Any]:
        """What would be stacked for these rising records, in any epoch."""

    def stacked(
        self, stacker: Stacker, items: Sequence[Any], tickets: Int64s, shaping: Shaping
    ) -> _Made:
        if not (items or stacker.has_keys):  # An empty batch has the keys of the first item.
            first = view_of(self.dataset).resolve(np.zeros(1, np.int64))
            stacker.columns(self.items_at(first), self.locator(first))
        locate = self.locator(tickets)
        return Columns(stacker.columns(items, locate), shaping, locate).batch(0, len(items), True)

    def handed_out(self, made: Generator[_Made, None, None]) -> Batches:
        on_damage = view_of(self.dataset).records.on_damage
        with contextlib.closing(made):
            for batch, errors in made:
                report(errors, on_damage)
                yield self.collated(batch)


@dataclass
class ByItems(ArrayBatching):
    """Stacks the items of any dataset."""

    chosen: ItemColumns

    def batches(self, reading: Reading, counts: Iterable[int], seed: int, epoch: int) -> Batches:
        stacker, records = Stacker(self.chosen.layouts), view_of(self.dataset).records
        is_plain = not (self.transform or self.chosen.names or is_mapped(self.dataset))
        if isinstance(records, PackedRows) and is_plain:
            return self.handed_out(one_ahead(self._packed, self._payloads(reading, counts)))

        def make(job: tuple[list[Any], Int64s]) -> _Made:
            items, tickets = self.chosen.of(job[0], numbers_of(job[1])), job[1]
            job[0].clear()
            if self.transform:
                items = self.transformed(items.__getitem__, tickets, seed, epoch)
            return self.stacked(stacker, items, tickets, self.shaping)

        return self.handed_out(_first_then_ahead(make, self.item_lists(reading, counts)))

    def items_at(self, numbers: Int64s) -> list[Any]:
        payloads = needed_records(self.dataset).take_any(numbers)
        items = self.chosen.of(items_of(self.dataset, payloads, numbers)[0], numbers)
        return self.transformed(items.__getitem__, numbers, 0, 0) if self.transform else items

    def _payloads(self, reading: Reading, counts: Iterable[int]) -> Iterator[tuple[Any, Int64s]]:
        with contextlib.closing(PayloadBuffer(view_of(self.dataset).records, reading)) as buffer:
            yield from map(buffer.take, counts)

    def _packed(self, job: tuple[Any, Int64s]) -> _Made:
        """Packed rows are made as a batch, so they need no stacking."""
        records = view_of(self.dataset).records
        assert isinstance(records, PackedRows)
        arrays = records.stacked(job[0], numbers_of(job[1]))
        columns = {keys: Column(array) for keys, array in arrays.items()}
        return Columns(columns, self.shaping, self.locator(job[1])).batch(0, len(job[1]), True)


class _Rows:
    """Decoded rows, of which several batches are cut."""

    def __init__(self, batch: pa.RecordBatch, tickets: Int64s, batching: "ByColumns") -> None:
        self.batch, self.tickets, self._batching = batch, tickets, batching

    @functools.cached_property
    def columns(self) -> Columns:
        batching = self._batching
        columns = batching.chosen.columns(self.batch)
        return Columns(columns, batching.shaping, batching.locator(self.tickets))


class _Cut(NamedTuple):
    rows: _Rows
    start: int
    stop: int


@dataclass
class ByColumns(ArrayBatching):
    """Decodes the columns of an unmapped dataset, with no Python object for a record or number."""

    chosen: TableColumns

    def batches(self, reading: Reading, counts: Iterable[int], seed: int, epoch: int) -> Batches:
        stacker = Stacker(self.chosen.layouts)

        def transform(cut: _Cut) -> _Made:
            def item_at(row: int) -> Any:
                try:
                    return cut.rows.columns.item(cut.start + row)
                except DamagedPicture as error:
                    return error

            tickets = cut.rows.tickets[cut.start : cut.stop]
            made = self.transformed(item_at, tickets, seed, epoch)
            is_kept = np.array([not isinstance(x, DamagedPicture) for x in made], bool)
            items = [item for item, kept in zip(made, is_kept, strict=True) if kept]
            errors: list[SchemaError] = [x for x in made if isinstance(x, DamagedPicture)]
            shaping = replace(self.shaping, pictures={})
            return self.stacked(stacker, items, tickets[is_kept], shaping)[0], errors

        def arrays(cut: _Cut) -> _Made:
            return cut.rows.columns.batch(cut.start, cut.stop)

        cuts = self._cuts(reading, counts)
        if self.transform:
            return self.handed_out(_first_then_ahead(transform, cuts))
        if self.shaping.format == "arrow":
            return self.handed_out((self._record_batch(cut), []) for cut in cuts)
        is_heavy = bool(self.shaping.pictures)
        return self.handed_out(one_ahead(arrays, cuts) if is_heavy else (arrays(x) for x in cuts))

    def items_at(self, numbers: Int64s) -> list[Any]:
        reader = self.chosen.reader
        rows, _ = reader.read(numbers, 1, FEW_BYTES)
        every = np.arange(len(rows.numbers))
        rows, _ = reader.decoded([rows.take(every)], every)
        columns = _Rows(rows.batch, rows.numbers, self).columns
        return self.transformed(columns.item, rows.numbers, 0, 0)

    def _cuts(self, reading: Reading, counts: Iterable[int]) -> Generator[_Cut, None, None]:
        """The rows of each batch. Those of one that spans several chunks are joined."""
        reader = self.chosen.reader
        with (
            contextlib.closing(ChunkBuffer(reader, reading)) as buffer,
            contextlib.closing(buffer.chunks()) as chunks,
        ):
            rows, done, size = _Rows(reader.joined([]), np.zeros(0, np.int64), self), 0, 0
            row_at = np.zeros(1, np.int64)  # for each ticket of the chunk, the kept rows before it
            for count in counts:
                parts = []
                while True:
                    stop = min(done + count, size)
                    parts.append(_Cut(rows, int(row_at[done]), int(row_at[stop])))
                    count, done = count - (stop - done), stop
                    if not count:
                        break
                    chunk: Chunk = next(chunks)
                    rows = _Rows(chunk.batch, chunk.tickets[chunk.kept], self)
                    row_at, done, size = offsets_of(chunk.kept), 0, len(chunk.kept)
                yield parts[0] if len(parts) == 1 else self._joined(parts)

    def _joined(self, parts: list[_Cut]) -> _Cut:
        batch = self.chosen.reader.joined([x.rows.batch[x.start : x.stop] for x in parts])
        tickets = np.concatenate([x.rows.tickets[x.start : x.stop] for x in parts])
        return _Cut(_Rows(batch, tickets, self), 0, len(tickets))

    def _record_batch(self, cut: _Cut) -> pa.RecordBatch:
        """A copy of the rows, since a slice would keep the whole chunk alive."""
        rows = cut.rows.batch[cut.start : cut.stop]
        copies = [pa.concat_arrays([column]) for column in rows.columns]
        batch = pa.RecordBatch.from_arrays(copies, schema=rows.schema)
        if self.shaping.fill is None:
            return batch
        arrays = map(self._filled, batch.schema.names, batch.columns)
        return pa.RecordBatch.from_arrays(list(arrays), schema=batch.schema)

    def _filled(self, name: str, array: pa.Array) -> pa.Array:
        if not array.null_count or array.type.num_fields or isinstance(array, pa.ExtensionArray):
            return array
        found: Iterator[tuple[Keys, Column]] = columns_of((name,), array)
        keys, column = next(found)
        if column.levels or (fill := fill_for(self.shaping.fill, keys, column)) is None:
            return array
        return column.filled(fill).to_arrow().cast(array.type)


def array_batching(
    lists: Batching, batch_format: BatchFormat, columns: Iterable[str] | None, fill: Any
) -> Batching:
    """The way to give the items of `lists` as arrays."""
    names = None if columns is None else checked_names("columns", columns)
    shared, shaping = (
        (lists.dataset, lists.transform, lists.collate_fn),
        Shaping(batch_format, fill, has_transform=lists.transform is not None),
    )
    if (table := table_columns(lists.dataset, names)) is None:
        leaves_files = lists.transform is None and batch_format != "arrow"
        dataset, pictures = cheapest_steps(lists.dataset, names, leaves_files)
        shaping = replace(shaping, pictures=pictures)
        return ByItems(dataset, *shared[1:], shaping, item_columns(dataset, names))
    batching = ByColumns(*shared, replace(shaping, pictures=table.pictures), table)
    if lists.transform is None:  # A mistake in `fill` is reported now.
        Columns(table.columns(table.reader.joined([])), batching.shaping, RecordRef)
    return batching


def _first_then_ahead(work: Any, jobs: Generator[Any, None, None]) -> Generator[_Made, None, None]:
    """The first batch settles the keys and dtypes, so no other is stacked beside it."""
    with contextlib.closing(jobs):
        if (first := next(jobs, None)) is not None:
            yield work(first)
            del first
            yield from one_ahead(work, jobs)
