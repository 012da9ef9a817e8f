"""Lets columns of any Arrow type be counted as integers, floats or bytes, and shown as they are."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from tfrecord_fs._formats.example.arrays import (
    flags_of,
    is_bytes,
    is_list,
    lists_of,
    split_lists,
    unwrap,
    valid_flags,
)
from tfrecord_fs._formats.example.feature_types import Kind
from tfrecord_fs._formats.example.mixed import Column
from tfrecord_fs._formats.field_metadata import CLASS_NAMES
from tfrecord_fs._query.filters.lists import as_lists, field_of
from tfrecord_fs._query.filters.scope import innermost
from tfrecord_fs._query.schemas.flattening import flatten, leaf_type, plain_type

_FLOAT_NAMES = {pa.float16(): "float16", pa.float32(): "float32", pa.float64(): "float64"}


@dataclass(frozen=True)
class DeclaredType:
    """The type that the description gives a feature, and the names of its classes if it has any."""

    type: pa.DataType
    class_names: bytes = b"[]"  # as JSON, since only the commonest classes are ever named

    @classmethod
    def of(cls, data_type: pa.DataType, field: pa.Field) -> Self:
        return cls(data_type, (field.metadata or {}).get(CLASS_NAMES, b"[]"))

    @property
    def name(self) -> str:
        return _type_name(self.type)

    @property
    def value_bytes(self) -> int:
        """The size of one number, or 0 for bytes."""
        leaf = leaf_type(self.type)
        return 0 if is_bytes(leaf) or pa.types.is_null(leaf) else max(leaf.bit_width // 8, 1)

    @property
    def is_list(self) -> bool:
        return is_list(plain_type(self.type))

    @property
    def is_temporal(self) -> bool:
        return bool(pa.types.is_temporal(leaf_type(self.type)))

    def shown(self, number: Any) -> Any:
        """A counted number as the value that it stands for: a bool, or a time as text."""
        leaf = leaf_type(self.type)
        if number is None or not (self.is_temporal or pa.types.is_boolean(leaf)):
            return number
        if pa.types.is_boolean(leaf):
            return bool(number)
        if pa.types.is_duration(leaf):
            return f"{round(number)} {leaf.unit}"
        bound = 2 ** (leaf.bit_width - 1) - 1  # The edge of a bin may lie past the type's range.
        stored = pa.array([max(min(round(number), bound), -bound)], f"int{leaf.bit_width}")
        return stored.view(leaf).cast(pa.string())[0].as_py()

    def class_name(self, number: Any) -> str | None:
        names = json.loads(self.class_names)
        return names[number] if isinstance(number, int) and 0 <= number < len(names) else None


def declared_columns(batch: pa.RecordBatch) -> Iterator[tuple[Column, DeclaredType]]:
    """Each feature of a batch, without its nulls. A struct has a feature `a/b` for each field."""
    for field, array in zip(batch.schema, batch.columns, strict=True):
        if leaf_type(field.type) == pa.struct([]):
            continue
        for name, cells in flatten(field.name, array, exact=False):
            yield _counted(name, cells, DeclaredType.of(cells.type, field))


def field_columns(batch: pa.RecordBatch) -> Iterator[tuple[Column, DeclaredType]]:
    """Like `declared_columns`, for messages: each field that has none below it, by dotted name."""

    def leaves(name: str, array: pa.Array) -> Iterator[tuple[str, pa.Array]]:
        inner = innermost(pa.field(name, array.type)).type
        if not pa.types.is_struct(inner):
            yield name, _without_maps(array)
        for field in inner if pa.types.is_struct(inner) else ():
            yield from leaves(f"{name}.{field.name}", field_of(array, field.name))

    for top, array in zip(batch.schema.names, batch.columns, strict=True):
        for name, cells in leaves(top, array):
            yield _counted(name, cells, DeclaredType(cells.type))


def _without_maps(array: pa.Array) -> pa.Array:
    """The array with the list of each map's values in place of the map, at any depth."""
    if not is_list(plain_type(array.type)):
        return array
    offsets, items = split_lists(as_lists(array))
    return lists_of(offsets, _without_maps(items), valid_flags(array))


def _counted(name: str, cells: pa.Array, declared: DeclaredType) -> tuple[Column, DeclaredType]:
    rows = np.flatnonzero(flags_of(cells := unwrap(cells)))
    kind, cells = _countable(cells)
    present = cells.take(rows) if len(rows) < len(cells) else cells
    return Column(name, kind, False, rows, present), declared


def _countable(array: pa.Array) -> tuple[Kind, pa.Array]:
    """The array with values of int64, uint64, float32, float64 or binary, in the same lists."""
    array = unwrap(array)
    data_type = array.type
    if is_list(data_type):
        offsets, items = split_lists(array)
        kind, items = _countable(items)
        return kind, lists_of(offsets, items, None)
    if pa.types.is_null(data_type):
        return Kind.NONE, array
    if is_bytes(data_type):
        return Kind.BYTES, array.cast(pa.binary())
    if data_type == pa.float64() or pa.types.is_decimal(data_type):
        return Kind.FLOAT, array.cast(pa.float64(), safe=False)
    if pa.types.is_floating(data_type):
        return Kind.FLOAT, array.cast(pa.float32())
    if pa.types.is_temporal(data_type):
        array = array.view(pa.int32() if data_type.bit_width == 32 else pa.int64())
    return Kind.INT64, array if data_type == pa.uint64() else array.cast(pa.int64())


def _type_name(data_type: pa.DataType) -> str:
    if isinstance(data_type, pa.FixedShapeTensorType):
        return f"{_type_name(data_type.value_type)}{list(data_type.shape)}"
    data_type = plain_type(data_type)
    if is_list(data_type):
        return f"list<{_type_name(data_type.value_type)}>"
    return _FLOAT_NAMES.get(data_type, str(data_type).removeprefix("large_"))
