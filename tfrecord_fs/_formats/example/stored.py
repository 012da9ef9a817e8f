"""Reduces an Arrow array of any type to the three kinds of value that an Example stores."""

import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from tfrecord_fs._formats.example.arrays import (
    Flags,
    Offsets,
    is_bytes,
    is_list,
    numpy_of,
    split_lists,
    unwrap,
    valid_flags,
)
from tfrecord_fs._formats.example.feature_types import SEQUENCE, Kind
from tfrecord_fs._formats.example.rounding import check_array


class Level(NamedTuple):
    """The validity and the offsets of one level of list nesting."""

    valid: Flags | None
    offsets: Offsets


@dataclass(frozen=True)
class Stored:
    """A column reduced to int64, float32 or bytes values, ready to be encoded.

    `levels` is empty for scalars. It has one entry for lists, and two for lists of lists, which are
    written as feature lists.
    """

    kind: Kind
    levels: tuple[Level, ...]
    values: pa.Array  # int64, float32, large_binary or null
    is_rounded: bool  # whether converting float64 to float32 changed a value

    @property
    def has_kind(self) -> bool:
        """Whether a record will show the kind, which nulls and empty feature lists do not."""
        if not self.levels:
            return bool(self.kind) and self.values.null_count < len(self.values)
        valid, offsets = self.levels[-1]
        return bool(self.kind) and len(offsets) > 1 and (valid is None or bool(valid.any()))

    def to_pylist(self) -> list[Any]:
        items = self.values.to_pylist()
        for valid, offsets in reversed(self.levels):
            items = [
                items[start:end] if valid is None or valid[i] else None
                for i, (start, end) in enumerate(itertools.pairwise(offsets))
            ]
        return items


def store(array: pa.Array) -> Stored:
    """Reduce an Arrow array to a `Stored` column, or raise `ValueError` with the reason."""
    levels: list[Level] = []
    array, in_tensor = unwrap(array), False
    while is_list(array.type):
        is_fixed = pa.types.is_fixed_size_list(array.type)
        offsets, values = split_lists(array)
        if in_tensor and is_fixed:  # Nested fixed-size lists are a tensor, which is stored flat.
            _refuse_nulls(array)
            levels[-1] = levels[-1]._replace(offsets=levels[-1].offsets * array.type.list_size)
        else:
            levels.append(Level(valid_flags(array), offsets))
        array, in_tensor = unwrap(values), is_fixed
    if len(levels) > SEQUENCE:
        raise ValueError("its lists are nested more than two deep; flatten the inner ones")
    if levels:
        _refuse_nulls(array)
    if pa.types.is_floating(array.type):
        return Stored(Kind.FLOAT, tuple(levels), *as_float32(array))
    kind, values = _as_exact(array)
    return Stored(kind, tuple(levels), values, False)


def _refuse_nulls(items: pa.Array) -> None:
    if items.null_count:
        raise ValueError("a list holds a null, which an Example cannot; fill or drop it")


def _as_exact(array: pa.Array) -> tuple[Kind, pa.Array]:
    """Convert values other than floats to int64 or bytes, without loss."""
    data_type = array.type
    if pa.types.is_null(data_type):
        return Kind.NONE, array
    if pa.types.is_decimal(data_type):
        return Kind.BYTES, array.cast(pa.large_string()).cast(pa.large_binary())
    if is_bytes(data_type):
        return Kind.BYTES, array.cast(pa.large_binary())
    if pa.types.is_temporal(data_type) and not pa.types.is_interval(data_type):
        array = array.view(pa.int32() if data_type.bit_width == 32 else pa.int64())
    if pa.types.is_integer(array.type) or pa.types.is_boolean(data_type):
        return Kind.INT64, array if array.type == pa.int64() else array.cast(pa.int64())
    raise ValueError(f"an Example has no place for {data_type}; convert or drop it")


def as_float32(array: pa.Array, is_accepted: bool = False) -> tuple[pa.Array, bool]:
    """Cast floats to float32 as `check_array` allows, and say whether any was rounded."""
    if array.type == pa.float32():
        return array, False
    narrow = array.cast(pa.float32(), safe=False)
    before, after = (numpy_of(x.drop_null() if x.null_count else x) for x in (array, narrow))
    return narrow, check_array(before, after, is_accepted)
