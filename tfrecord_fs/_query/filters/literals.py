"""SQL literals, which take the type of the column that they are compared with.

A condition is parsed before the types are known. So a literal is a struct of a default value and
its text, from which the expression reads the default until `typed` replaces it.
"""

import contextlib
import math
from decimal import Decimal
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Value: TypeAlias = Decimal | str | bytes

_DEFAULT, _TEXT = "default", "sql_literal"
_PAST_INTEGERS = Decimal(2**64)


def untyped(value: Value) -> pc.Expression:
    """A literal that by default suits the types that features have."""
    if isinstance(value, Decimal):
        default = _integer(value, pa.int64())
        if pa.types.is_decimal(default.type):
            default = _float(value, pa.float32())
    else:
        try:
            default = pa.scalar(value)
        except UnicodeEncodeError:  # The command line had bytes that are not UTF-8.
            default = pa.scalar(str(value).encode(errors="surrogateescape"))
    if default.type == pa.binary():
        return pc.scalar(default)
    arrays = [pa.repeat(default, 1), pa.array([str(value)])]
    return pc.struct_field(pc.scalar(pa.StructArray.from_arrays(arrays, [_DEFAULT, _TEXT])[0]), 0)


def typed(literal: pa.Scalar, column: pa.DataType | None) -> pa.Scalar | None:
    """The value of `untyped`'s struct beside a column of this type. None for any other literal."""
    if not pa.types.is_struct(literal.type) or list(literal) != [_DEFAULT, _TEXT]:
        return None
    default, text = literal[_DEFAULT], literal[_TEXT].as_py()
    if column is None:
        return default
    column = column.value_type if pa.types.is_dictionary(column) else column
    # A literal that does not convert keeps its default, and the comparison reports the mismatch.
    with contextlib.suppress(ArithmeticError, ValueError, pa.ArrowException):
        if pa.types.is_integer(column):
            return _integer(Decimal(text), pa.uint64() if column == pa.uint64() else pa.int64())
        if pa.types.is_floating(column):
            return _float(Decimal(text), column)
        if pa.types.is_decimal(column):
            return pa.scalar(Decimal(text))
        if default.type == pa.string() and pa.types.is_temporal(column):
            return _moment(default, column)
    return default


def _integer(number: Decimal, data_type: pa.DataType) -> pa.Scalar:
    """A scalar that compares with every integer as `number` does."""
    number = min(max(number, -_PAST_INTEGERS), _PAST_INTEGERS)
    whole = math.floor(number)
    if whole == number:
        with contextlib.suppress(OverflowError, pa.ArrowInvalid):
            return pa.scalar(whole, data_type)
    return pa.scalar(whole + Decimal("0.5"), pa.decimal128(21, 1))


def _float(number: Decimal, data_type: pa.DataType) -> pa.Scalar:
    """The nearest value of the type. A number too large or too small for it stays a double."""
    with np.errstate(over="ignore"):
        rounded = np.dtype(f"f{data_type.byte_width}").type(float(number))
    return pa.scalar(rounded if np.isfinite(rounded) and (rounded or not number) else float(number))


def _moment(text: pa.Scalar, column: pa.DataType) -> pa.Scalar:
    """A date or a time. A timestamp without an offset is in its column's time zone."""
    with contextlib.suppress(pa.ArrowInvalid):
        return text.cast(column)
    naive, zone = text.cast(pa.timestamp("us")), getattr(column, "tz", None)
    return pc.assume_timezone(naive, zone) if zone else naive
