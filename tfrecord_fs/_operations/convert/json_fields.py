"""Infers the type of one field of JSON Lines from its values, and gives them that type."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._formats.example.arrays import flags_of, is_list, numpy_of, split_lists
from tfrecord_fs._formats.example.casting import conform
from tfrecord_fs._formats.example.feature_types import SEQUENCE, nest
from tfrecord_fs._formats.example.json_form import to_json
from tfrecord_fs._query.schemas.flattening import leaf_type, leaf_values
from tfrecord_fs._query.schemas.unifying import with_leaf_type

EXACT_INTEGERS = 2**53  # A float64 holds every integer up to this one.
_ARROW_TYPES: dict[type | None, pa.DataType] = {
    None: pa.null(),
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
    bytes: pa.binary(),
}
_NUMBERS, _TEXTS = (bool, int, float), (str, bytes)  # Each kind can hold those before it.


class SpelledFloat(float):
    """A number with its text, which a decimal needs in order to get every digit."""

    text: str

    def __init__(self, text: str) -> None:
        self.text = text


class Field:
    """What the lines so far have shown of one field. `wanted` is the type its values will get."""

    def __init__(self, name: str, is_exact: bool, wanted: pa.DataType | None) -> None:
        self._name, self._is_exact = name, is_exact
        self._decimal = wanted if wanted and pa.types.is_decimal(wanted) else None
        self._may_round = wanted == pa.float32()
        self._kind: type | None = None
        self._kind_location = ""
        self._depth = 0
        self._value_depths: set[int] = set()
        self._lowest = self._highest = 0  # of the integers
        self._range_location = ""  # of the last line that changed either
        self._long_integer: tuple[int, str] | None = None  # one that no float64 equals, and where

    @property
    def has_values(self) -> bool:
        return self._kind is not None

    @property
    def arrow_type(self) -> pa.DataType:
        if self._decimal and self.has_values:
            return nest(self._decimal, self._depth)
        is_unsigned = self._kind is int and self._highest >= 2**63
        return nest(pa.uint64() if is_unsigned else _ARROW_TYPES[self._kind], self._depth)

    def see(self, value: Any, location: str, depth: int = 0) -> None:
        """Widen the type to hold a value that is inside `depth` lists, or raise `SchemaError`."""
        if value is None:
            return
        if isinstance(value, list):
            self._depth = max(self._depth, depth + 1)
            if depth == SEQUENCE:
                raise self._error(location, "its lists are nested more than two deep")
            may_hold_null = self._is_exact or (
                not depth and all(isinstance(x, list | None) for x in value)
            )
            if not may_hold_null and None in value:
                raise self._error(location, "a list holds a null, which an Example cannot")
            for item in value:
                self.see(item, location, depth + 1)
        else:
            self._value_depths.add(depth)
            self._see_kind(value, location)
        if self._depth == SEQUENCE and not self._value_depths <= {SEQUENCE}:
            raise self._error(location, "it mixes lists of lists with plain values")

    def see_array(self, array: pa.Array, locate: Callable[[int], str]) -> None:
        """Like `see`, for a column of a known type, in which only the integers need a check."""
        if leaf_type(array.type) != pa.int64():
            return
        values = numpy_of(leaf_values(array))
        lowest, highest = max(self._lowest, -EXACT_INTEGERS), min(self._highest, EXACT_INTEGERS)
        if not len(values) or (lowest <= values.min() and values.max() <= highest):
            return
        rows = np.arange(len(array))
        while is_list(array.type):
            offsets, array = split_lists(array)
            rows = np.repeat(rows, np.diff(offsets))
        rows = rows[flags_of(array)]
        with np.errstate(invalid="ignore"):
            is_long = values.astype(np.float64).astype(np.int64) != values
        for at in sorted({is_long.argmax(), values.argmin(), values.argmax()}):
            self._see_kind(int(values[at]), locate(rows[at]))

    def _see_kind(self, value: Any, location: str) -> None:
        if self._decimal:
            try:
                pa.scalar(_as_decimal(value), self._decimal)
            except (ArithmeticError, ValueError, TypeError):
                shown = getattr(value, "text", None) or to_json(value)
                cause = f"{shown!s:.60} does not fit {self._decimal}, so nothing was published"
                raise self._error(location, cause) from None
            self._kind = Decimal
            return
        kind = self._kind_of(value)
        if kind is int and not self._lowest <= value <= self._highest:
            self._widen_range(value, location)
        if kind is int and float(value) != value:
            self._long_integer = self._long_integer or (value, location)
        if kind is self._kind:
            return
        family: tuple[type, ...] = _TEXTS if kind in _TEXTS else _NUMBERS
        if self._kind is not None and self._kind not in family:
            here, there = ("text", "a number") if kind in _TEXTS else ("a number", "text")
            raise self._error(location, f"it is {here}, but {there} in {self._kind_location}")
        if self._kind is None or family.index(kind) > family.index(self._kind):
            self._kind, self._kind_location = kind, location

    def _widen_range(self, value: int, location: str) -> None:
        """Only a stored schema can tell a uint64 from the int64 that holds its bits."""
        if not -(2**63) <= value < (2**64 if self._is_exact else 2**63):
            types = "an int64 or a uint64" if self._is_exact else "an int64"
            raise self._error(location, f"{value} does not fit in {types}")
        self._lowest, self._highest = min(self._lowest, value), max(self._highest, value)
        self._range_location = location

    def check_range(self) -> None:
        if self._kind is int and self._lowest < 0 and self._highest >= 2**63:
            cause = f"no type of integer holds both {self._lowest} and {self._highest}"
            raise self._error(self._range_location, cause)

    def check_rounding(self) -> None:
        """Refuse an integer that the field's floats would change."""
        if self._kind is float and self._long_integer and not self._may_round:
            value, location = self._long_integer
            cause = f"{value} loses digits as a float, which the field is in {self._kind_location}"
            raise self._error(
                location,
                f"{cause}; a decimal type in schema keeps both exactly, and "
                f"schema={{{self._name!r}: 'float32'}} accepts the rounding",
            )

    def _kind_of(self, value: Any) -> type:
        if isinstance(value, float):
            return float
        if not self._is_exact:
            return int if isinstance(value, bool) else type(value)
        return str if isinstance(value, bytes) and isinstance(to_json(value), str) else type(value)

    def shape(self, value: Any) -> Any:
        """The value in the field's type. In a field of lists, a bare value becomes a list."""
        if self._depth and not isinstance(value, list | None):
            value = [value]
        elif not self._depth and value == []:  # It stands for an empty list of objects.
            return None
        return self._convert(value)

    def shape_array(self, array: pa.Array) -> pa.Array:
        """Like `shape`, for a whole column."""
        target = self.arrow_type
        if array.type != target and not pa.types.is_null(leaf_type(array.type)):
            array = array.cast(with_leaf_type(array.type, leaf_type(target)), safe=False)
        return conform(array, target)

    def _convert(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._convert(item) for item in value]
        if value is None or self._kind is None or self._kind in _TEXTS:
            return value
        return _as_decimal(value) if self._decimal else self._kind(value)

    def _error(self, location: str, cause: str) -> SchemaError:
        return SchemaError(f"{location}: field {self._name!r}: {cause}")


def _as_decimal(value: Any) -> Decimal:
    if isinstance(value, bool):
        raise TypeError("a bool is no decimal")
    return Decimal(value.decode() if isinstance(value, bytes) else getattr(value, "text", value))
