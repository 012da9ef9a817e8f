"""Finds the records of a view that match a filter."""

from dataclasses import replace

import numpy as np

from tfrecord_fs._query.planner.query import Query
from tfrecord_fs._query.schemas.options import INDEX
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.sources.fileset import FileSet
from tfrecord_fs._shards.sources.keywords import Filters
from tfrecord_fs._shards.sources.views import Sliced, View

_WORTH_A_SCAN = 8  # Streaming everything beats fetching more than one record in this many.


def matching_numbers(source: FileSet, view: View, filters: Filters) -> Int64s:
    """The matches' numbers in the whole data set, in the view's order."""
    query = Query(source, filters, [INDEX])
    if source.options.on_damage:
        # A stream that skips damage miscounts the records after it, and a fetch does not.
        # Any derived view is fetched, whereas a slice of a split would be streamed.
        query = query.over(replace(source, view=Sliced(view, None, None, 1)))
    elif view.ranges() is None:
        total = view.records.numbering.length()
        if query.stored or view.length() * _WORTH_A_SCAN > total:
            shown = view.resolve(np.arange(view.length()))
            return shown[np.isin(shown, _indices(query.over(replace(source, view=None))))]
    return _indices(query)


def _indices(query: Query) -> Int64s:
    return np.asarray(query.table()[INDEX], np.int64)
