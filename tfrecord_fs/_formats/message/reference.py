"""Builds columns from messages that protobuf parsed. It is the kernel's oracle and fallback."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from google.protobuf.unknown_fields import UnknownFieldSet

from tfrecord_fs._formats.example.arrays import offsets_of
from tfrecord_fs._formats.message.columns import Column
from tfrecord_fs._formats.message.message_type import canonical
from tfrecord_fs._formats.message.values import as_lists, finish_values, refuse, within_lists


def column_of(column: Column, messages: Sequence[Any]) -> pa.Array:
    """One field of each message, where None stands for an absent message."""
    values = [_field_of(column, message) for message in messages]
    if not column.is_repeated:
        return _array(column, values)
    offsets = offsets_of([len(items or ()) for items in values]).astype(np.int32)
    with within_lists(offsets):
        items = _array(column, [item for items in values for item in items or ()])
    return as_lists(column, pa.py_buffer(offsets), len(values), items)


def has_known(message: Any) -> bool:
    return any(not field.is_extension for field, _ in message.ListFields())


def has_unknown(columns: Sequence[Column], message: Any) -> bool:
    """Whether the message, or one of its structs among the columns, has undeclared fields."""
    if len(UnknownFieldSet(message)) or any(x.is_extension for x, _ in message.ListFields()):
        return True
    for column in columns:
        if column.children and (value := _field_of(column, message)) is not None:
            inner = column.children[1].children if column.is_map else column.children
            items = (
                [x for _, x in value] if column.is_map else value if column.is_repeated else [value]
            )
            if inner and any(has_unknown(inner, item) for item in items):
                return True
    return False


def _field_of(column: Column, message: Any) -> Any:
    if message is None or (column.nullable and not message.HasField(column.field.name)):
        return None
    value = getattr(message, column.field.name)
    return _entries(column, value) if column.is_map else value


def _entries(column: Column, mapping: Any) -> list[tuple[Any, Any]]:
    # A key that is not UTF-8 comes as bytes, and cannot be looked up. `_array` refuses it.
    keys = sorted(mapping, key=lambda key: key.encode() if isinstance(key, str) else key)
    return [(key, None if isinstance(key, bytes) else mapping[key]) for key in keys]


def _array(column: Column, values: list[Any]) -> pa.Array:
    if column.is_map:
        key, value = column.children
        children = [_array(key, [x for x, _ in values]), _array(value, [x for _, x in values])]
        return pa.StructArray.from_arrays(children, fields=list(column.stored_type))
    if column.children:
        children = [column_of(child, values) for child in column.children]
        mask = pa.array([value is None for value in values], pa.bool_())
        stored = pa.StructArray.from_arrays(children, fields=list(column.stored_type), mask=mask)
        return finish_values(column, stored)
    if column.field.message_type:
        values = [x if x is None else canonical(x) for x in values]
    elif column.stored_type == pa.string():  # proto2 does not check its strings.
        is_bytes = np.array([isinstance(value, bytes) for value in values], bool)
        refuse(column, is_bytes, "is not UTF-8; declare the field as bytes to read it")
    return finish_values(column, pa.array(values, column.stored_type))
