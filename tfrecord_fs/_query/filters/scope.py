"""Gives the names in a condition their types, and derives the columns that Arrow cannot compute."""

import difflib
import json
from collections.abc import Callable, Container, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tfrecord_fs._formats.example.arrays import is_list
from tfrecord_fs._formats.field_metadata import CLASS_NAMES, ENUM_VALUES
from tfrecord_fs._query.filters import lists
from tfrecord_fs._query.schemas.flattening import plain_type

Path = tuple[str, ...]  # a column, and the fields below it


class Unfit(Exception):
    """A condition does not fit its columns. The message says what to write instead."""


class Derived(NamedTuple):
    """A column that a function computes from some expressions' arrays and some constants."""

    function: Callable[..., pa.Array]
    inputs: tuple[pc.Expression, ...]
    constants: tuple[Hashable, ...]


@dataclass(frozen=True, eq=False)
class Computation:
    """An expression, and the derived columns that it refers to. It can be pickled."""

    expression: pc.Expression
    derived: Mapping[str, Derived]

    def __call__(self, table: pa.Table) -> pa.Array:
        for name, (function, inputs, constants) in self.derived.items():
            arrays = (lists.evaluate(table, expression) for expression in inputs)
            table = table.append_column(name, function(*arrays, *constants))
        return lists.evaluate(table, self.expression)


@dataclass(frozen=True, eq=False)
class Operand:
    """A part of a condition, with its type.

    Attributes:
        numbers: The number of each name, if the values are class labels or enums.
        path: The name of the column or field that it is, if it is one.
    """

    expression: pc.Expression
    type: pa.DataType
    numbers: Mapping[str, int] | None = None
    path: Path = ()

    @property
    def is_list(self) -> bool:
        """Whether it is a list, a tensor or a map."""
        return is_list(plain_type(self.type))

    def number_of(self, name: str) -> int:
        assert self.numbers
        if name in self.numbers:
            return self.numbers[name]
        if name.removeprefix("-").isdecimal() and not any(map(str.isdecimal, self.numbers)):
            return int(name)
        raise Unfit(f"no value is named {name!r}; {_suggestion(name, list(self.numbers))}")


def innermost(field: pa.Field) -> pa.Field:
    """The field with the type of the values inside its lists, tensors and maps."""
    if pa.types.is_map(field.type):
        return innermost(field.type.item_field)
    inner = field.with_type(plain := plain_type(field.type))
    return innermost(field.with_type(plain.value_type)) if is_list(plain) else inner


class Scope:
    """The columns of one term. Without a schema every type is null, and it only gathers names.

    Args:
        single: The lists that give their only value where a value is compared, or None for all.
        prefix: Starts the names of derived columns.

    Attributes:
        paths: What the term names, and `list_paths` those of them that it uses as lists.
    """

    def __init__(
        self, schema: pa.Schema | None = None, single: Container[Path] | None = (), prefix: str = ""
    ) -> None:
        self._schema, self._single, self._prefix = schema, single, prefix
        self._known: dict[Hashable, Operand] = {}
        self.derived: dict[str, Derived] = {}
        self.paths: dict[Path, None] = {}
        self.list_paths: set[Path] = set()

    def for_items(self) -> "Scope":
        """A scope for a condition on the items of a list."""
        return Scope(None if self._schema is None else pa.schema([]))

    def column(self, path: Path) -> Operand:
        """A column or a field. A name with dots is split, unless a column has that name."""
        if self._schema is None:
            self.paths[path] = None
            return Operand(pc.field(*path), pa.null(), None, path)
        names, (name, *inner) = self._schema.names, path
        if name not in names and name.partition(".")[0] in names:
            name, *inner = *name.split("."), *inner
        if name not in names:
            raise Unfit(f"there is no column {name!r}; {_suggestion(name, names)}")
        self.paths[name, *inner] = None
        field = self._schema.field(name)
        operand = Operand(pc.field(name), field.type, _numbers(field), (name,))
        for name in inner:
            operand = self.field(operand, name)
        return operand

    def field(self, outer: Operand, name: str) -> Operand:
        """A field of a struct, or the list of them in a list of structs."""
        struct, path = innermost(pa.field("", outer.type)).type, outer.path and (*outer.path, name)
        if pa.types.is_null(struct):
            return replace(outer, path=path)
        names = [field.name for field in struct] if pa.types.is_struct(struct) else []
        if name not in names:
            hint = _suggestion(name, names) if names else "a name with a dot needs double quotes"
            raise Unfit(f"{'.'.join(outer.path) or struct} has no field {name!r}; {hint}")
        inner = self.derive(lists.field_of, [outer], name)
        return replace(inner, numbers=_numbers(struct.field(name)), path=path)

    def as_list(self, operand: Operand) -> Operand:
        self.list_paths.add(operand.path)
        return operand if is_list(operand.type) else self.derive(lists.as_lists, [operand])

    def as_value(self, operand: Operand) -> Operand:
        if operand.is_list and (self._single is None or operand.path in self._single):
            return self.derive(lists.only_value, [operand])
        return operand

    def as_number(self, operand: Operand) -> Operand:
        """A bool or an enum as an integer, and a float16 as a float32, which Arrow can compare."""
        if operand.numbers and pa.types.is_string(plain_type(operand.type)):
            return self.derive(lists.enum_numbers, [operand], tuple(operand.numbers.items()))
        if pa.types.is_boolean(operand.type):
            return self.derive(lists.converted, [operand], pa.int8())
        if pa.types.is_float16(operand.type):  # Its literals are still rounded to float16.
            return replace(self.derive(lists.converted, [operand], pa.float32()), type=operand.type)
        return operand

    def derive(
        self, function: Callable[..., pa.Array], inputs: list[Operand], *constants: Any
    ) -> Operand:
        """A column computed by a function of `lists`. It keeps the first input's class names."""
        expressions = tuple(operand.expression for operand in inputs)
        key = (function, *(operand.path or operand for operand in inputs), *constants)
        if key not in self._known:
            name = f"#{self._prefix}:{len(self.derived)}"
            self.derived[name] = Derived(function, expressions, constants)
            data_type = pa.null()
            if self._schema is not None:
                data_type = function(*(pa.nulls(0, x.type) for x in inputs), *constants).type
            self._known[key] = Operand(pc.field(name), data_type, inputs[0].numbers)
        return self._known[key]


def _numbers(field: pa.Field) -> dict[str, int] | None:
    metadata = innermost(field).metadata or {}
    if CLASS_NAMES in metadata:
        return {name: number for number, name in enumerate(json.loads(metadata[CLASS_NAMES]))}
    return json.loads(metadata[ENUM_VALUES]) if ENUM_VALUES in metadata else None


def _suggestion(name: str, names: list[str]) -> str:
    if close := difflib.get_close_matches(name, names, 1):
        return f"did you mean {close[0]!r}?"
    return f"there are {', '.join(map(repr, names[:20]))}{' and more' * (len(names) > 20)}"
