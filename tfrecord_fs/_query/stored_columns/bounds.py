"""The smallest and largest value of a column, and what they guarantee about its rows."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tfrecord_fs._formats.example.casting import Misfit, conform
from tfrecord_fs._formats.example.feature_types import Kind

_LONGEST_BOUND = 64


class Bounds(NamedTuple):
    """Stored as a JSON array, with bytes as Latin-1 text. Both ends are None if all is null."""

    low: Any
    high: Any
    has_nulls: bool


def bounds_of(values: pa.Array | pa.ChunkedArray) -> Bounds | None:
    """None where bounds could mislead (NaN), or would be large or not fit in JSON."""
    low, high = (end.as_py() for end in pc.min_max(values).values())
    if isinstance(low, float):
        if pc.any(pc.is_nan(values)).as_py() or not (math.isfinite(low) and math.isfinite(high)):
            return None
    elif isinstance(low, bytes):
        if max(len(low), len(high)) > _LONGEST_BOUND:
            return None
        low, high = low.decode("latin-1"), high.decode("latin-1")
    return Bounds(low, high, values.null_count > 0)


def check_bounds(bounds: Any, kinds: Mapping[str, tuple[Kind, int, bool, int]]) -> None:
    """Raise one of `facts.MALFORMED` unless stored JSON maps features to bounds of their kind."""
    if type(bounds) is not dict:
        raise ValueError("its bounds are malformed")
    for name, (low, high, has_nulls) in bounds.items():
        kind = kinds[name][0]
        is_valid = low is high is None or (
            _is_end(low, kind) and _is_end(high, kind) and low <= high
        )
        if not is_valid or type(has_nulls) is not bool:
            raise ValueError(f"its bounds of {name!r} are malformed")


def _is_end(value: object, kind: Kind) -> bool:
    if type(value) is int:
        return kind == Kind.INT64 and -(2**63) <= value < 2**63
    if type(value) is str:
        return kind == Kind.BYTES and max(value, default="") <= "\xff"
    return type(value) is float and kind == Kind.FLOAT


def union(parts: list[Bounds | None]) -> Bounds | None:
    """The bounds of several row groups together."""
    known = [part for part in parts if part]
    if len(known) < len(parts):
        return None
    low = min((part.low for part in known if part.low is not None), default=None)
    high = max((part.high for part in known if part.high is not None), default=None)
    return Bounds(low, high, any(part.has_nulls for part in known))


def guarantee_of(field: pa.Field, kind: Kind, bounds: Mapping[str, Any]) -> pc.Expression | None:
    """What the bounds say of a column that is read as `field`, if its type keeps their order."""
    if field.name not in bounds or not _keeps_order(kind, field.type):
        return None
    (low, high, has_nulls), column = bounds[field.name], pc.field(field.name)
    if low is None:
        return column.is_null()
    ends = [end.encode("latin-1") for end in (low, high)] if kind == Kind.BYTES else [low, high]
    try:
        low, high = conform(pa.array(ends, kind.arrow_type), field.type)
    except Misfit:
        return None
    if not has_nulls:
        return (column >= low) & (column <= high)
    # Arrow understands a guarantee that allows nulls only in this form.
    return ((column >= low) | column.is_null()) & ((column <= high) | column.is_null())


def _keeps_order(kind: Kind, target: pa.DataType) -> bool:
    if kind == Kind.INT64:
        return pa.types.is_signed_integer(target) or pa.types.is_temporal(target)
    return target == kind.arrow_type or (kind == Kind.BYTES and target == pa.string())
