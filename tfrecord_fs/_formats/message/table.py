"""Writes a tree of columns as the table of fields that drives the kernel."""

import functools
from array import array
from collections.abc import Mapping
from typing import Any, NamedTuple

from google.protobuf.descriptor import FieldDescriptor

from tfrecord_fs._formats.message.columns import Column
from tfrecord_fs._formats.message.fields import is_repeated

# The flags of a `FieldSpec` in the kernel's `decode.h`.
_REPEATED, _NULLABLE, _STORED, _EXPANDED, _MAP, _SKIPPED = (1 << bit for bit in range(6))


class FieldTable(NamedTuple):
    specs: bytes
    enum_values: bytes
    rows: Mapping[Column, int]


@functools.lru_cache(maxsize=64)
def field_table(descriptor: Any, columns: tuple[Column, ...]) -> FieldTable:
    """The table for these top columns of a message."""
    specs = [[0, FieldDescriptor.TYPE_MESSAGE, _REPEATED | _STORED | _EXPANDED, 0, 0, 0]]
    enum_values = array("i")
    rows: dict[Column, int] = {}
    # A message that stays bytes is only checked, so each such type needs its rows only once.
    checked: dict[str, list[int]] = {}
    enums: dict[str, list[int]] = {}

    def enum_range(enum: Any) -> list[int]:
        if enum.full_name not in enums:
            numbers = sorted({value.number for value in enum.values}) if enum.is_closed else []
            enums[enum.full_name] = [len(enum_values), len(numbers)]
            enum_values.extend(numbers)
        return enums[enum.full_name]

    waiting: list[tuple[int, Any, tuple[Column, ...] | None]] = [(0, descriptor, columns)]
    while waiting:
        parent, message, children = waiting.pop()
        span = [len(specs), len(message.fields)]
        specs[parent][4:] = (
            checked.setdefault(message.full_name, span) if children is None else span
        )
        if children is None and checked[message.full_name] is not span:
            continue
        chosen = {child.field.number: child for child in children or ()}
        oneofs: dict[str, int] = {}
        for field in sorted(message.fields, key=lambda field: field.number):
            row, column, oneof = len(specs), chosen.get(field.number), field.containing_oneof
            flags = _REPEATED * is_repeated(field)
            if column:
                rows[column] = row
                flags |= _STORED | _NULLABLE * column.nullable
                flags |= _EXPANDED * bool(column.children) | _MAP * column.is_map
            elif children is not None:
                flags |= _SKIPPED
            has_rivals = children and oneof and len(oneof.fields) > 1
            first_member = oneofs.setdefault(oneof.name, row) if has_rivals else 0
            values = enum_range(field.enum_type) if field.enum_type else [0, 0]
            specs.append([field.number, field.type, flags, first_member, *values])
            if field.message_type and not flags & _SKIPPED:
                waiting.append((row, field.message_type, (column and column.children) or None))
    packed = array("I", [number for spec in specs for number in spec])
    return FieldTable(packed.tobytes(), enum_values.tobytes(), rows)
