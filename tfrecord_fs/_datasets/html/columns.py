"""Turns the declared columns of some records into the values that are shown."""

import itertools
from typing import Any

import numpy as np
import pyarrow as pa

from tfrecord_fs._datasets.html.record import NULL, Spelled
from tfrecord_fs._datasets.html.text import time_text
from tfrecord_fs._formats.example.arrays import flags_of, is_list, numpy_of, split_lists, unwrap
from tfrecord_fs._query.schemas.flattening import SEPARATOR, flatten, leaf_type


def rows_of(batch: pa.RecordBatch, separator: str) -> list[dict[str, Any]]:
    """Each row's cells that are not null. A struct's fields are named by their paths."""
    rows: list[dict[str, Any]] = [{} for _ in range(batch.num_rows)]
    for column, array in zip(batch.schema.names, batch.columns, strict=True):
        if leaf_type(array.type) == pa.struct([]):
            continue
        for name, cells in flatten(column, array, exact=False):
            path = column + name[len(column) :].replace(SEPARATOR, separator)
            for row, cell in zip(rows, _items(cells), strict=True):
                if cell is not NULL:
                    row[path] = cell
    return rows


def _items(array: pa.Array) -> Any:
    """A NumPy array where the items are numbers of one shape, and otherwise a list."""
    shape = array.type.shape if isinstance(array.type, pa.FixedShapeTensorType) else None
    array = unwrap(array)
    types, data_type = pa.types, array.type
    if is_list(data_type):
        items = _lists(array, shape)
    elif types.is_integer(data_type) or types.is_floating(data_type) or types.is_boolean(data_type):
        items = numpy_of(array)
    elif types.is_temporal(data_type):
        unit = f" {data_type.unit}" if types.is_duration(data_type) else ""
        items = [Spelled(time_text(f"{x}{unit}")) for x in array.cast(pa.string()).to_pylist()]
    elif types.is_decimal(data_type):
        items = [Spelled(str(x)) for x in array.to_pylist()]
    else:
        items = array.to_pylist()
    if not array.null_count:
        return items
    return [x if is_valid else NULL for x, is_valid in zip(items, flags_of(array), strict=True)]


def _lists(array: pa.Array, shape: list[int] | None) -> Any:
    offsets, values = split_lists(array)
    items, lengths = _items(values), np.diff(offsets)
    is_even = len(array) and lengths[0] and (lengths == lengths[0]).all()
    if is_even and isinstance(items, np.ndarray):
        return items.reshape(len(array), *(shape or lengths[:1]), *items.shape[1:])
    lists = [_stacked(items[a:b]) for a, b in itertools.pairwise(offsets.tolist())]
    return [
        x.reshape(shape) if shape and isinstance(x, np.ndarray) and x.size else x for x in lists
    ]


def _stacked(items: Any) -> Any:
    """One list's items as an array, where only those of other lists had other shapes or nulls."""
    is_numeric = isinstance(items, list) and all(
        isinstance(x, np.ndarray | np.generic) and x.shape == items[0].shape for x in items
    )
    return np.array(items) if is_numeric and items else items
