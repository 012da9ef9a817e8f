"""Filters the steps or packed rows of a view, also where it joins several datasets."""

from collections.abc import Iterator

import numpy as np

from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._operations.steps.numbering import Items
from tfrecord_fs._operations.steps.packing import PackedRows
from tfrecord_fs._query.filters.filters import filter_names, matching_rows
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.index.numbering import distinct, runs_of
from tfrecord_fs._shards.sources.joined import JoinedRecords, rows_by_label
from tfrecord_fs._shards.sources.keywords import Filters
from tfrecord_fs._shards.sources.ranges_view import Ranges
from tfrecord_fs._shards.sources.records import Records
from tfrecord_fs._shards.sources.views import Selected, Shuffled, View

_POSITIONS_AT_ONCE, _ITEMS_AT_ONCE, _ROWS_BYTES = 1 << 22, 1 << 17, 32 * MIB
_SHORTEST_MEAN_RUN = 16  # A range takes about the memory of so many numbers.


def matching_view(view: View, filters: Filters) -> View:
    """The items that match, in their order. Long runs of them take no memory for each."""
    names, runs = filter_names(filters), [np.empty((2, 0), np.int64)]
    for numbers in positions_of(view):
        rising = distinct(numbers)
        is_match = np.zeros(len(rising), bool)
        for items, rows, own in by_source(view.records, rising):
            table = items.table(own, names)
            if unknown := [name for name in names if name not in table.schema.names]:
                raise SchemaError(
                    f"the filter names {unknown[0]!r}, but a row has {table.schema.names}"
                )
            is_match[rows[matching_rows(filters, table, items.files[0].url)]] = True
        if len(kept := numbers[is_match[np.searchsorted(rising, numbers)]]):
            runs.append(np.array(runs_of(kept)))
    starts, stops = np.concatenate(runs, axis=1)
    sizes = stops - starts
    if sizes.sum() >= _SHORTEST_MEAN_RUN * len(sizes) > 0:
        return Ranges(view.records, tuple(map(range, starts.tolist(), stops.tolist())))
    shifts = np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)
    return Selected(view.records, np.arange(len(shifts)) + shifts)


def positions_of(view: View, keeps_order: bool = True) -> Iterator[Int64s]:
    """The view's numbers, some at a time."""
    while isinstance(view, Shuffled) and not keeps_order:
        view = view.parent
    return view.numbers_by(_POSITIONS_AT_ONCE)


def by_source(records: Records, rising: Int64s) -> Iterator[tuple[Items, Int64s, Int64s]]:
    """Each dataset that has some of these items, with a few of their rows and numbers in it."""
    if isinstance(records, JoinedRecords):
        for source, rows in rows_by_label(records.source_of(rising)):
            for items, own, numbers in by_source(
                records.sources[source], rising[rows] - records.offsets[source]
            ):
                yield items, rows[own], numbers
        return
    if not isinstance(records, Items):
        raise TypeError(
            "the dataset joins steps with whole records; filter each before joining them"
        )
    size = _ITEMS_AT_ONCE
    if isinstance(records, PackedRows):
        size = _ROWS_BYTES // int(records.sizes(rising[:1])[0]) + 1
    for start in range(0, len(rising), size):
        yield (
            records,
            np.arange(start, min(start + size, len(rising))),
            rising[start : start + size],
        )
