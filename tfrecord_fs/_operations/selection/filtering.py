"""Finds the records of a view that match a filter."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from tfrecord_fs._operations.selection.reading import numbered
from tfrecord_fs._query.planner.query import Query
from tfrecord_fs._query.schemas.options import INDEX
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.sources.fileset import FileSet
from tfrecord_fs._shards.sources.keywords import Filters
from tfrecord_fs._shards.sources.views import View

if TYPE_CHECKING:
    from tfrecord_fs._query.filters.filters import TypedFilter

_ROWS_AT_ONCE = 1 << 20
_WORTH_A_SCAN = 8  # Streaming everything beats fetching more than one record in this many.


def matching_numbers(source: FileSet, view: View, filters: Filters) -> Int64s:
    """The matches' numbers in the whole data set, in the view's order."""
    query = Query(source, filters, [INDEX])
    if (typed := query.filter_without_records()) is not None:
        return _matching_added(typed, view)
    if source.options.on_damage:
        query = query.over(numbered(source, view))
    elif view.ranges() is None:
        total = view.records.numbering.length()
        if query.stored or view.length() * _WORTH_A_SCAN > total:
            shown = view.resolve(np.arange(view.length()))
            return shown[np.isin(shown, _indices(query.over(replace(source, view=None))))]
    return _indices(query)


def _matching_added(typed: "TypedFilter", view: View) -> Int64s:
    """The matches of a filter on added columns, for which no file is read."""
    added, names = typed.schema.options.added, typed.schema.schema.names
    assert added
    matches = [np.empty(0, np.int64)]
    for numbers in view.numbers_by(_ROWS_AT_ONCE):
        (batch,) = added.take(numbers, names).cast(typed.schema.schema).to_batches()
        matches.append(numbers[typed.rows(batch)])
    return np.concatenate(matches)


def _indices(query: Query) -> Int64s:
    return np.asarray(query.table()[INDEX], np.int64)
