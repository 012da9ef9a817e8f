"""Reads a few columns of a view, each batch with the numbers of its records."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
import pyarrow as pa

from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._base.threads import MOST_STREAMING_WORKERS, map_on_cores
from tfrecord_fs._formats.example.arrays import is_list, numpy_of
from tfrecord_fs._formats.example.casting import Misfit, conform
from tfrecord_fs._operations.statistics.hashing import Hashes
from tfrecord_fs._query.filters.lists import named_column
from tfrecord_fs._query.planner.query import Query
from tfrecord_fs._query.schemas.options import INDEX
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.sources.fileset import FileSet
from tfrecord_fs._shards.sources.views import Sliced, View

T = TypeVar("T")


def numbered(source: FileSet, view: View) -> FileSet:
    """The source with a view under which each record keeps its number, also after damage.

    A stream that skips damage miscounts the records after it. A derived view is fetched instead.
    """
    return replace(source, view=Sliced(view, None, None, 1)) if source.options.on_damage else source


def reduce_rows(
    source: FileSet,
    view: View,
    names: Sequence[str],
    reduce: Callable[[pa.RecordBatch, Int64s], Hashes],
    lanes: int,
) -> tuple[Int64s, Hashes]:
    """The numbers of a view's records, and the words that `reduce` makes of their columns.

    `reduce` runs on threads. It takes a batch and its records' numbers, and gives `lanes` words a
    row. Records that `on_error` skips are left out.
    """
    query = Query(numbered(source, view), columns=[*names, INDEX])

    def work(batch: pa.RecordBatch) -> tuple[Int64s, Hashes]:
        numbers = numpy_of(batch[INDEX])
        return numbers, reduce(pa.record_batch({x: named_column(batch, x) for x in names}), numbers)

    def run() -> tuple[Int64s, Hashes]:
        with contextlib.closing(query.batches()) as batches:
            return collect_words(work, batches, view.length(), lanes)

    return query.retrying(run)


def collect_words(
    work: Callable[[T], tuple[Int64s, Hashes]], parts: Iterable[T], most_rows: int, lanes: int
) -> tuple[Int64s, Hashes]:
    """Run `work` on threads, and join the numbers and the words that it gives for each part."""
    numbers, words = np.empty(most_rows, np.int64), np.empty((lanes, most_rows), np.uint64)
    done = 0
    with contextlib.closing(map_on_cores(work, parts, MOST_STREAMING_WORKERS)) as results:
        for own_numbers, own_words in results:
            rows = slice(done, done := done + len(own_numbers))
            numbers[rows], words[:, rows] = own_numbers, own_words
    return numbers[:done], words[:, :done]


def single_values(array: pa.Array, name: str, place: Callable[[int], str]) -> pa.Array:
    """The one value of each row. `place` names the record of a row that has several."""
    try:
        return conform(array, array.type.value_type) if is_list(array.type) else array
    except Misfit as misfit:
        raise SchemaError(f"in {place(misfit.row)}, {name!r} is no key: {misfit}") from None


def record_at(view: View, number: int) -> str:
    """A record, as an error names it."""
    return str(view.records.reference(int(number)))
