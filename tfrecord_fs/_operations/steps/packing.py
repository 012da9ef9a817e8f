"""Rows of equal length, cut from the joined lists of a view's records."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tfrecord_fs._base.arguments import check_count
from tfrecord_fs._base.errors import LimitError, SchemaError
from tfrecord_fs._base.nesting import Keys
from tfrecord_fs._formats.connectors.item_layouts import Layout
from tfrecord_fs._formats.connectors.layout import leaves
from tfrecord_fs._formats.connectors.tensors import typed
from tfrecord_fs._formats.example.arrays import arrow_of, numpy_of, offsets_of, split_lists
from tfrecord_fs._formats.example.casting import conform
from tfrecord_fs._formats.example.decoding import decode_payloads
from tfrecord_fs._formats.example.feature_types import LIST, Kind
from tfrecord_fs._formats.example.payloads import Needed
from tfrecord_fs._operations.steps.numbering import Counted, Items
from tfrecord_fs._operations.steps.values import Request, fetch_values
from tfrecord_fs._query.planner.query import Query
from tfrecord_fs._query.schemas.flattening import leaf_type
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.index.numbering import distinct, runs_of
from tfrecord_fs._shards.index.ranges import FEW_REQUESTS, Merging
from tfrecord_fs._shards.sources.fileset import FileSet
from tfrecord_fs._shards.sources.joined import rows_by_label
from tfrecord_fs._shards.sources.views import View

MOST_LENGTH = 1 << 26
_LONG_DOCUMENT = 1 << 16  # Of a longer one, only the parts that the rows need are fetched.


class PackedRows(Items):
    """Each item has a row of tokens, with their segment ids and positions."""

    def __init__(
        self, source: FileSet, view: View, name: str, length: int, eos: int | None
    ) -> None:
        check_count("length", "None" if length is None else length, 1)
        if length > MOST_LENGTH:
            raise LimitError(f"a row holds at most {MOST_LENGTH:,} tokens, not {length:,}")
        self._name, self._row = name, operator.index(length)
        self.values_per_item = self._row
        self._dtype = _declared_dtype(source, name)
        self._eos = None if eos is None else operator.index(eos)
        if self._eos is not None and not _holds(self._dtype, self._eos):
            raise ValueError(f"eos must fit the tokens' type {self._dtype}, unlike {eos}")
        counted = Counted(source, view)
        stored = counted.counts([name]).get(name)
        if stored is None and len(counted.numbers):
            raise SchemaError(f"{source.files[0].url}: no record has the feature {name!r}")
        stored = np.zeros(0, np.int64) if stored is None else stored
        if len(lists := np.flatnonzero(stored & 1)):
            place = counted.reference(lists[0])
            raise SchemaError(f"in {place}, {name!r} is a feature list, and not one list of tokens")
        sizes = (stored >> 1) + (eos is not None)
        super().__init__(counted, sizes, -(-int(sizes.sum()) // self._row))
        self._records = view.records.only(Needed(frozenset([name])))
        self._keys = name, f"{name}_segment_ids", f"{name}_positions"
        self.layouts = {(key,): Layout((self._row,)) for key in self._keys}

    def __str__(self) -> str:
        return f"{self.counted.view}.pack({self._name!r}, length={self._row})"

    def identity(self) -> list[object]:
        return [*super().identity(), self._name, self._row, self._eos]

    def sizes(self, numbers: Int64s) -> Int64s:
        return np.full(len(numbers), self._row * self._dtype.itemsize + 128)

    def take(
        self, numbers: Int64s, concurrent_readers: int = 1, merging: Merging = FEW_REQUESTS
    ) -> list[Any]:
        # Neighbouring rows make a run, which takes one slice of each of its documents.
        starts, stops = runs_of(numbers)
        positions, begins, sizes, _ = self._segments(starts * self._row, stops * self._row)
        counts = self.starts[positions + 1] - self.starts[positions]
        tokens = np.minimum(sizes, counts - (self._eos is not None) - begins)
        values, offsets = self._tokens(
            positions, begins, tokens, counts, concurrent_readers, merging
        )
        if self._eos is not None:  # It is the last of the values.
            offsets = np.stack([offsets, np.full(len(offsets), len(values) - 1)], axis=1).ravel()
            tokens = np.stack([tokens, sizes - tokens], axis=1).ravel()
        slices = pa.LargeListViewArray.from_arrays(
            arrow_of(offsets), arrow_of(tokens), arrow_of(values)
        )
        flat = numpy_of(slices.flatten())
        rows = [flat[start : start + self._row].copy() for start in range(0, len(flat), self._row)]
        rows[-1] = np.pad(rows[-1], (0, self._row - len(rows[-1])))
        return rows

    def stacked(self, payloads: list[Any], numbers: Int64s) -> dict[Keys, NDArray[Any]]:
        shape = len(numbers), self._row
        tokens = np.concatenate([np.empty(0, self._dtype), *payloads]).reshape(shape)
        _, _, sizes, rows = self._segments(numbers * self._row, (numbers + 1) * self._row)
        firsts = np.searchsorted(rows, np.arange(len(numbers) + 1))
        ids = np.arange(len(rows)) - firsts[rows] + 1
        # Each row ends in one more segment, with the id 0, which is its padding.
        padding = self._row - np.diff(offsets_of(sizes)[firsts])
        sizes, ids = np.insert(sizes, firsts[1:], padding), np.insert(ids, firsts[1:], 0)
        segment_ids = np.repeat(ids.astype(np.int32), sizes).reshape(shape)
        begins = (offsets_of(sizes)[:-1] % self._row).astype(np.int32)
        positions = np.repeat(begins, sizes).reshape(shape)
        np.subtract(np.arange(self._row, dtype=np.int32), positions, out=positions)
        for row in np.flatnonzero(padding).tolist():
            positions[row, -padding[row] :] = 0
        return dict(
            zip(((key,) for key in self._keys), (tokens, segment_ids, positions), strict=True)
        )

    def items(self, payloads: list[Any], numbers: Int64s) -> list[Any]:
        arrays = self.stacked(payloads, numbers)
        return [{key: x[row].copy() for (key,), x in arrays.items()} for row in range(len(numbers))]

    def table(self, numbers: Int64s, names: Sequence[str]) -> pa.RecordBatch:
        arrays = self.stacked(self.take(numbers) if len(numbers) else [], numbers)
        lists = (
            pa.FixedSizeListArray.from_arrays(arrow_of(x.ravel()), self._row)
            for x in arrays.values()
        )
        return pa.RecordBatch.from_arrays(list(lists), list(self._keys))

    def _segments(self, starts: Int64s, stops: Int64s) -> tuple[Int64s, Int64s, Int64s, Int64s]:
        """Cut ranges of all tokens at the documents' ends.

        Returns:
            For each piece: its document's position, its start there, its size, and its range.
        """
        stops = np.minimum(stops, self.starts[-1])
        firsts = self.positions_of(starts)
        counts = self.positions_of(stops - 1) + 1 - firsts
        ranges = np.repeat(np.arange(len(starts)), counts)
        positions = np.arange(len(ranges)) + (firsts - offsets_of(counts)[:-1])[ranges]
        begins = np.maximum(self.starts[positions], starts[ranges])
        sizes = np.minimum(self.starts[positions + 1], stops[ranges]) - begins
        pieces = positions, begins - self.starts[positions], sizes, ranges
        positions, begins, sizes, ranges = (x[sizes > 0] for x in pieces)
        return positions, begins, sizes, ranges

    def _tokens(
        self,
        positions: Int64s,
        begins: Int64s,
        sizes: Int64s,
        counts: Int64s,
        readers: int,
        merging: Merging,
    ) -> tuple[NDArray[Any], Int64s]:
        """An array that has these slices of documents and ends in `eos`, and where each starts."""
        records, offsets = self.counted.numbers[positions], np.zeros(len(positions), np.int64)
        is_long = (counts > _LONG_DOCUMENT) & (sizes > 0)
        chunks, total = [], 0
        if (is_short := ~is_long & (sizes > 0)).any():
            rising = distinct(records[is_short])
            bounds, values = self._documents(rising, readers, merging)
            found = np.searchsorted(rising, records[is_short])
            expected = counts[is_short] - (self._eos is not None)
            if len(wrong := np.flatnonzero(np.diff(bounds)[found] != expected)):
                raise self._misfit(rising[found[wrong[0]]], "it has changed since it was counted")
            offsets[is_short] = bounds[found] + begins[is_short]
            chunks, total = values, int(bounds[-1])
        groups = {x: np.flatnonzero(is_long)[y] for x, y in rows_by_label(records[is_long])}
        spans = {x: [range(begins[n], begins[n] + sizes[n]) for n in y] for x, y in groups.items()}
        requests = {number: Request({self._name: own}, {}) for number, own in spans.items()}
        fetched = fetch_values(self.counted, requests, (), readers, merging) if requests else {}
        for number, record in fetched.items():
            own = record.ranges.get(self._name) or [
                record.whole[self._name][x.start : x.stop] for x in spans[number]
            ]
            for row, tokens in zip(groups[number], own, strict=True):
                chunks.append(self._typed(tokens, number))
                offsets[row], total = total, total + len(tokens)
        return np.concatenate([*chunks, np.array([self._eos or 0], self._dtype)]), offsets

    def _documents(
        self, numbers: Int64s, readers: int, merging: Merging
    ) -> tuple[Int64s, list[Any]]:
        """The offsets of these records' lists among all their tokens, and those in some arrays."""
        lengths, chunks, done = [], [], 0
        for part in self._records.take_packed(numbers, readers, merging):
            own, done = numbers[done : done + part.rows], done + part.rows
            decoded = decode_payloads([part], self._records.locator(own), [self._name])
            found = decoded.types.get(self._name)
            if found and (found.kind not in (Kind.INT64, Kind.NONE) or found.depth > LIST):
                raise SchemaError(
                    f"in {found.place}, {self._name!r} is {found}, and tokens are integers"
                )
            array = decoded.arrays.get(self._name, pa.nulls(part.rows))
            bounds, values = split_lists(conform(array, pa.list_(pa.int64())))
            lengths.append(np.diff(bounds))
            tokens = numpy_of(values)
            if tokens.dtype != self._dtype and len(
                wrong := np.flatnonzero(tokens.astype(self._dtype) != tokens)
            ):
                self._typed(tokens[wrong[:1]], own[np.searchsorted(bounds, wrong[0], "right") - 1])
            chunks.append(tokens.astype(self._dtype, copy=False))
        return offsets_of(np.concatenate(lengths)), chunks

    def _typed(self, values: Any, number: int) -> NDArray[Any]:
        try:
            return typed(values, self._dtype)
        except ValueError as error:
            raise self._misfit(number, str(error)) from None

    def _misfit(self, number: int, cause: str) -> SchemaError:
        place = self.counted.view.records.reference(int(number))
        return SchemaError(f"in {place}, feature {self._name!r}: {cause}")


def _declared_dtype(source: FileSet, name: str) -> np.dtype[Any]:
    description, url = source.description, source.files[0].url
    if description.format.message:
        raise TypeError(f"{url}: pack joins a feature of Examples, and these records are messages")
    if description.added and name in description.added.schema.names:
        raise ValueError(f"pack joins a stored feature, but {name!r} is an added column")
    root = description.connectors
    for leaf in leaves(root) if root else ():
        if leaf.path == name and not leaf.obstacle:
            tensor = leaf.connector
            if not (leaf.is_flat and len(leaf.stored_names) == 1 and tensor.dtype.kind in "iu"):  # type: ignore[attr-defined]
                raise ValueError(f"pack joins lists of integers, but {name!r} is {tensor!r}")
            return tensor.dtype  # type: ignore[attr-defined]
    declared = Query(source, columns=[name]).options.overrides.get(name)
    if declared is None or pa.types.is_null(item := leaf_type(declared)):
        return np.dtype(np.int64)
    if not pa.types.is_integer(item):
        raise ValueError(f"pack joins lists of integers, but {name!r} is {declared}")
    return numpy_of(pa.nulls(0, item)).dtype


def _holds(dtype: np.dtype[Any], number: int) -> bool:
    return np.iinfo(dtype).min <= number <= np.iinfo(dtype).max
