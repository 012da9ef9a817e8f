"""SQL literals, which take the type of the column that they are compared with."""

import contextlib
import functools
import math
from decimal import Decimal
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Value: TypeAlias = Decimal | str | pa.Scalar  # A scalar comes from a cast, and keeps its type.

_PAST_INTEGERS = Decimal(2**64)


@functools.lru_cache(maxsize=1024)
def cast_value(sql: str) -> Value:
    """The value that DuckDB gives a cast of a literal. Raises `ValueError` if it gives none."""
    import duckdb

    config = {"autoinstall_known_extensions": False, "enable_external_access": False, "threads": 1}
    try:
        with duckdb.connect(config=config) as database:  # type: ignore[arg-type]
            database.execute("set TimeZone = 'UTC'")
            value = pa.table(database.sql(f"select {sql}")).column(0)[0]
    except duckdb.Error as error:
        raise ValueError(f"{sql:.200} has no value: {str(error).splitlines()[0]}") from None
    if value.is_valid and (pa.types.is_integer(value.type) or pa.types.is_decimal(value.type)):
        return Decimal(value.as_py())
    if value.is_valid and value.type == pa.month_day_nano_interval():
        months, days, nanoseconds = value.as_py()  # DuckDB compares a month as 30 days.
        return pa.scalar(
            (months * 30 + days) * 86_400 * 10**6 + nanoseconds // 1000, "duration[us]"
        )
    return value.as_py() if value.is_valid and value.type == pa.string() else value


def typed(value: Value, column: pa.DataType) -> pa.Scalar:
    """A literal beside a column of this type."""
    if isinstance(value, pa.Scalar):
        is_moment = pa.types.is_date(value.type) or pa.types.is_timestamp(value.type)
        return _in_zone(value, column) if is_moment else value
    # A literal that does not convert keeps its own type, and the comparison reports the mismatch.
    with contextlib.suppress(ArithmeticError, ValueError, pa.ArrowException):
        if pa.types.is_integer(column):
            return _integer(Decimal(value), pa.uint64() if column == pa.uint64() else pa.int64())
        if pa.types.is_floating(column):
            return _float(Decimal(value), column)
        if pa.types.is_decimal(column):
            return pa.scalar(Decimal(value))
        if isinstance(value, str) and pa.types.is_temporal(column):
            return _moment(pa.scalar(value), column)
    if isinstance(value, Decimal):
        whole = _integer(value, pa.int64())
        return _float(value, pa.float64()) if pa.types.is_decimal(whole.type) else whole
    try:
        return pa.scalar(value)
    except UnicodeEncodeError:  # The command line had bytes that are not UTF-8.
        return pa.scalar(value.encode(errors="surrogateescape"))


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
    if not np.isfinite(rounded) or (number and not rounded):
        return pa.scalar(float(number))
    return pa.scalar(np.float32(rounded) if data_type == pa.float16() else rounded)


def _moment(text: pa.Scalar, column: pa.DataType) -> pa.Scalar:
    if pa.types.is_time(column) or pa.types.is_duration(column):
        quoted = text.as_py().replace("'", "''")
        return cast_value(f"'{quoted}'::{'time' if pa.types.is_time(column) else 'interval'}")
    with contextlib.suppress(pa.ArrowInvalid):
        return text.cast(column)
    return _in_zone(text.cast(pa.timestamp("us")), column)


def _in_zone(moment: pa.Scalar, column: pa.DataType) -> pa.Scalar:
    """A time without an offset is in its column's zone, and a column without a zone is in UTC."""
    zone, own = getattr(column, "tz", None), getattr(moment.type, "tz", None)
    if bool(zone) == bool(own):
        return moment
    naive = moment.cast(pa.timestamp(getattr(moment.type, "unit", "us")))
    return pc.assume_timezone(naive, zone) if zone else naive
