"""The tree of columns that a message type has, and their Arrow types."""

import functools
import itertools
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from google.protobuf.descriptor import FieldDescriptor

from tfrecord_fs._base.errors import LimitError, SchemaError
from tfrecord_fs._formats.field_metadata import ENUM_VALUES
from tfrecord_fs._formats.message.fields import is_map, is_repeated
from tfrecord_fs._formats.message.message_type import MessageType, no_field

MAX_DEPTH = 30  # A level can be a list and a struct, and Arrow exchanges at most 64 nested types.
MAX_FIELDS = 10_000
MAP_KEY = "#key"  # ends the name of the leaf that holds a map's keys

_NUMBER_TYPES = {
    FieldDescriptor.CPPTYPE_INT32: pa.int32(),
    FieldDescriptor.CPPTYPE_INT64: pa.int64(),
    FieldDescriptor.CPPTYPE_UINT32: pa.uint32(),
    FieldDescriptor.CPPTYPE_UINT64: pa.uint64(),
    FieldDescriptor.CPPTYPE_DOUBLE: pa.float64(),
    FieldDescriptor.CPPTYPE_FLOAT: pa.float32(),
    FieldDescriptor.CPPTYPE_BOOL: pa.bool_(),
    FieldDescriptor.CPPTYPE_ENUM: pa.int32(),
}
_TIME_TYPES = {
    "google.protobuf.Timestamp": pa.timestamp("ns", "UTC"),
    "google.protobuf.Duration": pa.duration("ns"),
}


@dataclass(frozen=True, eq=False)
class Column:
    """A field at one place in the tree.

    Attributes:
        field: Its descriptor.
        path: Its dotted name.
        children: The chosen fields of a message, or a map's key and value. A message that stays
            bytes has none.
        nullable: Whether an absent value is null, and not zero or empty.
        time_type: The type of a `Timestamp` or `Duration` that is chosen whole.
    """

    field: Any
    path: str
    children: tuple["Column", ...]
    nullable: bool
    time_type: pa.DataType | None = None

    @functools.cached_property
    def is_repeated(self) -> bool:
        return is_repeated(self.field)

    @functools.cached_property
    def is_map(self) -> bool:
        return is_map(self.field)

    @functools.cached_property
    def stored_type(self) -> pa.DataType:
        """The type of one value, while an enum is a number and a time is a struct."""
        if self.is_map:
            key, value = (child.arrow_field for child in self.children)
            return pa.struct([key.with_nullable(False), value])
        if self.children:
            return pa.struct([child.arrow_field for child in self.children])
        if self.field.type == FieldDescriptor.TYPE_STRING:
            return pa.string()
        return _NUMBER_TYPES.get(self.field.cpp_type, pa.binary())

    @functools.cached_property
    def enum_numbers(self) -> dict[str, int]:
        return {value.name: value.number for value in self.field.enum_type.values}

    @functools.cached_property
    def arrow_field(self) -> pa.Field:
        data_type, metadata = self.time_type or self.stored_type, None
        if self.field.enum_type:
            data_type, metadata = pa.string(), {ENUM_VALUES: json.dumps(self.enum_numbers)}
        if self.is_map:
            data_type = pa.map_(*data_type)
        elif self.is_repeated:
            data_type = pa.list_(data_type)
        return pa.field(self.field.name, data_type, metadata=metadata)


def arrow_schema(message: MessageType, names: Iterable[str] | None = None) -> pa.Schema:
    """The schema of all columns, or of those that these names choose, in order of first mention."""
    columns = choose_columns(message, None if names is None else tuple(names))
    return pa.schema([column.arrow_field for column in columns])


def leaf_names(message: MessageType, names: Iterable[str] | None) -> tuple[str, ...]:
    """The dotted name of each chosen field that has none below it, in the order of the schema."""
    return _leaf_names(message, None if names is None else tuple(names))


@functools.lru_cache(maxsize=256)
def _leaf_names(message: MessageType, names: tuple[str, ...] | None) -> tuple[str, ...]:
    def leaves(column: Column) -> list[str]:
        if column.is_map:
            return [column.path + MAP_KEY, *leaves(column.children[1])]
        if column.time_type or not column.children:
            return [column.path]
        return [name for child in column.children for name in leaves(child)]

    return tuple(name for column in choose_columns(message, names) for name in leaves(column))


@functools.lru_cache(maxsize=64)
def choose_columns(message: MessageType, names: tuple[str, ...] | None) -> tuple[Column, ...]:
    """The top columns. A dotted name keeps one branch, and passes through lists and map values."""
    branches = None if names is None else [name.split(".") for name in names]
    return _Tree(message.name).fields(message.descriptor, "", branches, ())


class _Tree:
    """Expands a message type, and counts its fields on the way."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._count: Iterator[int] = itertools.count(1)

    def fields(
        self, message: Any, path: str, branches: list[list[str]] | None, outer: tuple[str, ...]
    ) -> tuple[Column, ...]:
        """The columns of a message. `outer` names the types that enclose it."""
        chosen: dict[str, list[list[str]]] = {}
        for name, *rest in [[x.name] for x in message.fields] if branches is None else branches:
            if name not in message.fields_by_name:
                raise no_field(self._name, path + name, name, list(message.fields_by_name))
            chosen.setdefault(name, []).append(rest)
        fields = [message.fields_by_name[name] for name in chosen]
        if path:  # A struct has the same type, in whatever order its fields were named.
            fields.sort(key=lambda field: field.index)
        outer = (*outer, message.full_name)
        return tuple(
            self._column(x, path + x.name, chosen[x.name], outer, x.has_presence) for x in fields
        )

    def _column(
        self, field: Any, path: str, rests: list[list[str]], outer: tuple[str, ...], nullable: bool
    ) -> Column:
        if next(self._count) > MAX_FIELDS or len(outer) > MAX_DEPTH:
            excess = f"{MAX_DEPTH} levels" if len(outer) > MAX_DEPTH else f"{MAX_FIELDS:,} fields"
            raise LimitError(
                f"as a table, {self._name} has more than {excess}, at {path!r}; "
                "choose some of its fields with `columns`"
            )
        message, named = field.message_type, [rest for rest in rests if rest]
        if is_map(field):
            key, value = (message.fields_by_name[name] for name in ("key", "value"))
            entry = Column(key, path, (), False), self._column(value, path, rests, outer, False)
            return Column(field, path, entry, False)
        if not message or not message.fields or message.full_name in outer:
            if named:
                why = "is recursive and stays bytes" if message and message.fields else "has none"
                wanted = ".".join([path, *named[0]])
                raise SchemaError(f"{self._name} has no field {wanted!r}, as {path!r} {why}")
            return Column(field, path, (), nullable)
        children = self.fields(message, f"{path}.", named or None, outer)
        if named and not all(rests):  # The whole message wins over its branches.
            return self._column(field, path, [[]], outer, nullable)
        time_type = None if named else _TIME_TYPES.get(message.full_name)
        return Column(field, path, children, nullable, time_type)
