"""Answers for the scattered records of a view from stored columns, a window at a time."""

import contextlib
from collections.abc import Generator, Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tfrecord_fs._base.config import MIB
from tfrecord_fs._formats.example.arrays import arrow_of
from tfrecord_fs._query.arrow.batches import decode_batches
from tfrecord_fs._query.arrow.inputs import INPUT_ROWS
from tfrecord_fs._query.arrow.schema import ResolvedSchema
from tfrecord_fs._query.planner.fetch import fetch_blocks
from tfrecord_fs._query.planner.routes import Blocks, Pushdown, Route
from tfrecord_fs._query.planner.stored import StoredPart, StoredReader
from tfrecord_fs._query.schemas.taking import take_rows
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.index.numbering import distinct
from tfrecord_fs._shards.sources.fileset import ReadOptions
from tfrecord_fs._shards.sources.views import Selected, View
from tfrecord_fs._shards.stream import Fragment
from tfrecord_fs._storage.store import File

# A shuffled window touches every row group, so a larger one means fewer passes over the columns.
_WINDOW_BYTES, _MOST_WINDOW_ROWS = 64 * MIB, 1 << 21


class StoredViewScan:
    """One run over a view. A window with a file whose columns do not suffice is fetched."""

    def __init__(self, view: View, pushdown: Pushdown, options: ReadOptions) -> None:
        self._view, self._pushdown, self._options = view, pushdown, options
        self._records = view.records

    def blocks(self) -> Blocks:
        """The matching records. Those that stored columns rule out are not fetched."""
        for numbers in self._windows(None):
            yield from self._fetched(numbers)

    def batches(self, schema: ResolvedSchema) -> Generator[pa.RecordBatch, None, None]:
        for numbers in self._windows(schema):
            if (table := self.stored_table(numbers, schema)) is not None:
                yield from filter(len, table.to_batches(INPUT_ROWS))
                del table
            else:
                yield from decode_batches(schema, self._fetched(numbers), self._options.on_damage)

    def stored_table(self, numbers: Int64s, schema: ResolvedSchema) -> pa.Table | None:
        """The matches among these records, in their order. None if a shard must be read."""
        is_rising = bool((numbers[1:] > numbers[:-1]).all())
        parts = self._parts(numbers if is_rising else distinct(numbers))
        routes = {self._pushdown.route(Fragment(file), schema) for file, _ in parts}
        if not routes <= {Route.COLUMNS, Route.SKIP}:
            return None
        found, batches = [np.empty(0, np.int64)], []
        for own, batch in self._matches([part for _, part in parts if part], schema):
            if batch is None:
                return None
            found.append(own)
            batches.append(batch)
        table = pa.Table.from_batches(batches, schema.schema)
        if is_rising or not batches:
            return table
        rows, is_match = _find(np.concatenate(found), numbers)
        if not table.num_columns:  # Arrow takes no rows from a table without columns.
            return pa.table({"": pa.nulls(int(is_match.sum()))}).select([])
        return take_rows(table, arrow_of(rows[is_match]))

    def row_bytes(self, schema: ResolvedSchema | None) -> int:
        """About the memory that one row takes."""
        reader = StoredReader(self._options, None, schema)
        return max(map(reader.row_bytes, self._pushdown.stored.values()), default=0)

    def _windows(self, schema: ResolvedSchema | None) -> Iterator[Int64s]:
        size = min(max(_WINDOW_BYTES // (self.row_bytes(schema) + 1), 1), _MOST_WINDOW_ROWS)
        return self._view.numbers_by(size)

    def _fetched(self, numbers: Int64s) -> Blocks:
        chosen = Selected(self._records, self._candidates(numbers))
        return self._pushdown.filtered(
            fetch_blocks(chosen, self._options.on_damage, self._options.needed), self._options
        )

    def _candidates(self, numbers: Int64s) -> Int64s:
        """The records that neither their folders nor their stored columns rule out."""
        if self._pushdown.filter is None:
            return numbers
        parts = self._parts(distinct(numbers))
        routes = [self._pushdown.route(Fragment(file), None) for file, _ in parts]
        asked = [
            x for (_, x), route in zip(parts, routes, strict=True) if x and route is Route.FETCH
        ]
        found = [np.empty(0, np.int64), *(own for own, _ in self._matches(asked, None))]
        decided = [
            file
            for (file, _), x in zip(parts, routes, strict=True)
            if x in (Route.FETCH, Route.SKIP)
        ]
        is_decided = np.fromiter(map(set(decided).__contains__, self._records.files), bool)
        files = self._records.numbering.find_all(numbers)[0]
        return numbers[~is_decided[files] | _find(np.concatenate(found), numbers)[1]]

    def _parts(self, rising: Int64s) -> list[tuple[File, StoredPart | None]]:
        """Each file that has some of these records, and its part if its columns may match."""
        pushdown, parts = self._pushdown, []
        starts = self._records.numbering.starts(int(rising[-1]) + 1)
        for number, records in self._records.numbering.by_file(rising).items():
            file, part = self._records.files[number], None
            verdict = pushdown.verdicts.get(file)
            if (facts := pushdown.stored.get(file)) and verdict is not False:
                first = starts[number]
                part = StoredPart(file, facts, range(facts.records), first, bool(verdict), records)
            parts.append((file, part))
        return parts

    def _matches(
        self, parts: list[StoredPart], schema: ResolvedSchema | None
    ) -> Iterator[tuple[Int64s, pa.RecordBatch | None]]:
        """The rising numbers of the candidates, with their rows if a schema is given."""
        if not parts:
            return
        reader = StoredReader(self._options, self._pushdown.filter, schema)
        with contextlib.closing(reader.matches(parts)) as found:
            yield from ((x.records + x.part.first_index, x.batch) for x in found)


def _find(rising: Int64s, numbers: Int64s) -> tuple[Int64s, NDArray[np.bool_]]:
    """Where each number is among the rising ones, and whether it is there."""
    if not len(rising):
        return np.zeros_like(numbers), np.zeros(len(numbers), bool)
    first, span = rising[0], rising[-1] - rising[0] + 1
    if span <= 8 * len(numbers):  # A lookup table is many times as fast as a search in no order.
        table = np.zeros(span, np.int64)
        table[rising - first] = np.arange(len(rising))
        rows = table.take(numbers - first, mode="clip")
    else:
        rows = np.minimum(np.searchsorted(rising, numbers), len(rising) - 1)
    return rows, rising[rows] == numbers
