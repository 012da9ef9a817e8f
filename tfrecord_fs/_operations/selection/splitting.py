"""Divides a view's records at random, by their positions or by the value of a feature."""

import math
import numbers as abstract_numbers
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._formats.example.arrays import arrow_of, flags_of, is_list, numpy_of, split_lists
from tfrecord_fs._operations.selection.equal_values import value_hashes
from tfrecord_fs._operations.selection.reading import record_at, reduce_rows
from tfrecord_fs._operations.statistics.hashing import Hasher, Hashes
from tfrecord_fs._query.schemas.hive import folder_values, is_int64
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.sources.fileset import FileSet
from tfrecord_fs._shards.sources.permutation import Permutation
from tfrecord_fs._shards.sources.views import View

_SUM_TOLERANCE = 1e-6
_FRACTION_BITS = 53  # A float64 has so many.
_POSITIONS_AT_ONCE = 1 << 18


def checked_fractions(fractions: Iterable[float]) -> list[float]:
    if not isinstance(fractions, Iterable):
        raise TypeError(f"fractions is a list such as [0.9, 0.1], not {fractions!r}")
    listed = list(fractions)
    for fraction in listed:
        if not (isinstance(fraction, abstract_numbers.Real) and 0 <= float(fraction) <= 1):
            raise ValueError(f"each of the fractions must be from 0 to 1, not {fraction!r}")
    if abs((total := math.fsum(listed)) - 1) > _SUM_TOLERANCE:
        raise ValueError(f"the fractions must sum to 1, but {listed} sum to {total:g}")
    return list(map(float, listed))


def split_by_position(view: View, fractions: list[float], seed: int) -> list[Int64s]:
    """The numbers of each part's records, in the view's order. The sizes are exact."""
    length = view.length()
    if not length:
        return [np.empty(0, np.int64) for _ in fractions]
    permutation, ranks = Permutation(length, seed, 0), np.empty(length, np.int64)
    for start in range(0, length, _POSITIONS_AT_ONCE):
        positions = np.arange(start, min(start + _POSITIONS_AT_ONCE, length))
        ranks[positions] = permutation.many(positions)
    return _parts(view.resolve(np.arange(length)), ranks, fractions, length)


def split_by_value(
    source: FileSet, view: View, fractions: list[float], by: str, seed: int
) -> list[Int64s]:
    """The numbers of each part's records, in the view's order. Equal values stay together."""
    hasher = Hasher(lanes=1, seed=seed % 2**64)
    is_folder_key = any(by in folder_values(file) for file in source.files)

    def ranks_of(batch: pa.RecordBatch, numbers: Int64s) -> Hashes:
        values = batch.column(0)
        has_value = flags_of(values)
        if is_list(values.type):
            has_value = np.diff(split_lists(values)[0]) > 0
        if not has_value.all():
            place = record_at(view, numbers[has_value.argmin()])
            raise SchemaError(f"{place} has no value for {by!r}, so it cannot be split by that")
        hashes = value_hashes(hasher, values)
        rows, integers = _whole_numbers(values, is_folder_key)
        if len(rows):
            hashes[:, rows] = value_hashes(hasher, arrow_of(integers))
        return hashes >> np.uint64(64 - _FRACTION_BITS)

    numbers, (ranks,) = reduce_rows(source, view, [by], ranks_of, lanes=1)
    return _parts(numbers, ranks.view(np.int64), fractions, 1 << _FRACTION_BITS)


def _whole_numbers(values: pa.Array, is_folder_key: bool) -> tuple[Int64s, Int64s]:
    """The rows whose values are integers but for their type, which other records can change."""
    if pa.types.is_floating(values.type):
        floats = numpy_of(values).astype(np.float64)
        rows = np.flatnonzero((floats == np.rint(floats)) & (np.abs(floats) < 2**63))
        return rows, floats[rows].astype(np.int64)
    if not (is_folder_key and values.type == pa.string()):
        return np.empty(0, np.int64), np.empty(0, np.int64)
    encoded = values.dictionary_encode()
    texts, codes = encoded.dictionary.to_pylist(), numpy_of(encoded.indices)
    rows = np.flatnonzero(np.array(list(map(is_int64, texts)), bool)[codes])
    return rows, np.array([int(x) if is_int64(x) else 0 for x in texts], np.int64)[codes[rows]]


def _parts(numbers: Int64s, ranks: Int64s, fractions: list[float], scale: int) -> list[Int64s]:
    """Cut the ranks from 0 up to `scale` into ranges of these shares."""
    inner = (round(math.fsum(fractions[:n]) * scale) for n in range(1, len(fractions)))
    bounds = [0, *inner, scale]
    return [numbers[(ranks >= bounds[n]) & (ranks < bounds[n + 1])] for n in range(len(fractions))]
