"""Prepares Python objects for a message's map fields, whose type Arrow cannot infer."""

import sys
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from tfrecord_fs._formats.message.columns import Column, choose_columns
from tfrecord_fs._formats.message.message_type import MessageType


def with_map_entries(data: Any, message: MessageType) -> Any:
    """A frame or a mapping of columns, with each dict or list of pairs as a list of entries."""
    is_frame = "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame)
    if not (is_frame or isinstance(data, Mapping)):
        return data
    names = tuple(name for name in data if name in message.descriptor.fields_by_name)
    changed = {
        column.path: [_with_entries(column, value) for value in data[column.path]]
        for column in filter(_has_map, choose_columns(message, names))
        if _holds_objects(data[column.path])
    }
    return data.assign(**changed) if is_frame else {**data, **changed}


def _holds_objects(values: Any) -> bool:
    is_arrow = isinstance(values, pa.Array | pa.ChunkedArray)
    return not is_arrow and str(getattr(values, "dtype", "object")) == "object"


def _has_map(column: Column) -> bool:
    return column.is_map or any(map(_has_map, column.children))


def _with_entries(column: Column, value: Any, is_item: bool = False) -> Any:
    if not (_has_map(column) and hasattr(value, "__iter__")):
        return value
    if column.is_map:
        pairs = value.items() if isinstance(value, Mapping) else value
        return [_entry(column.children[1], pair) for pair in pairs]
    if column.is_repeated and not is_item:
        return [_with_entries(column, item, True) for item in value]
    if not isinstance(value, Mapping):
        return value
    children = {child.field.name: child for child in column.children}
    return {x: _with_entries(children[x], y) if x in children else y for x, y in value.items()}


def _entry(values: Column, pair: Any) -> dict[str, Any]:
    key, value = (pair["key"], pair["value"]) if isinstance(pair, Mapping) else pair
    return {"key": key, "value": _with_entries(values, value)}
