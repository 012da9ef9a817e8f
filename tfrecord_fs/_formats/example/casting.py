"""Gives decoded arrays the Arrow type that was inferred or asked for, or says what does not fit."""

import bisect
import functools
import math
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from tfrecord_fs._formats.example.arrays import (
    BINARY_TYPES,
    STRING_TYPES,
    Offsets,
    is_bytes,
    is_list,
    split_lists,
    split_values,
    valid_flags,
)

CAST_ERRORS = (ValueError, pa.ArrowNotImplementedError, pa.ArrowTypeError)


class Misfit(Exception):
    """A row's value does not fit a type."""

    def __init__(self, row: int, reason: str) -> None:
        super().__init__(reason)
        self.row = row


_Cast = Callable[[pa.Array, pa.DataType], pa.Array]


def conform(array: pa.Array, target: pa.DataType, cast: _Cast | None = None) -> pa.Array:
    """The same values in the target type. Raises `Misfit` for the first row that does not fit."""
    cast = cast or _cast
    try:
        return cast(array, target)
    except CAST_ERRORS:
        fault = functools.partial(_fault, cast, array, target)
        row = bisect.bisect(range(len(array)), False, key=lambda row: bool(fault(row)))
        raise Misfit(row, fault(row)) from None


def is_utf8(array: pa.Array) -> bool:
    """Whether all values of an array of bytes, or of lists of them, are text."""
    while is_list(array.type):
        array = array.flatten()
    try:
        array.view(pa.string()).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _fault(cast: _Cast, array: pa.Array, target: pa.DataType, row: int) -> str:
    """Why the rows up to this one do not fit, or nothing if they do."""
    try:
        cast(array[: row + 1], target)
    except CAST_ERRORS as error:
        return str(error)[:200]
    return ""


def _cast(array: pa.Array, target: pa.DataType) -> pa.Array:
    if array.type == target:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), target)
    if isinstance(target, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(target, _cast(array, target.storage_type))
    if isinstance(array, pa.ExtensionArray):
        return _cast(array.storage, target)
    if is_list(target):
        return _to_lists(array, target)
    if is_list(array.type):
        return _cast(_only_values(array), target)
    if pa.types.is_dictionary(target):
        return _cast(array, target.value_type).dictionary_encode().cast(target)
    return _from_bytes(array, target) if is_bytes(array.type) else _from_numbers(array, target)


def _only_values(lists: pa.Array) -> pa.Array:
    """The one value of each list, and null for an empty one."""
    offsets, values = split_lists(lists)
    lengths = np.diff(offsets)
    if lengths.max() > 1:
        raise ValueError(f"it has {lengths.max()} values")
    return values if lengths.all() else values.take(pa.array(offsets[:-1], mask=lengths == 0))


def _to_lists(array: pa.Array, target: pa.DataType) -> pa.Array:
    (offsets, values), valid = split_values(array), valid_flags(array)
    mask = None if valid is None else pa.array(~valid)
    if pa.types.is_fixed_size_list(target):
        return _to_fixed_lists(offsets, values, mask, target)
    if len(values) and is_list(target.value_type) and not is_list(values.type):
        raise ValueError("it is a plain feature, not a feature list")
    values = _cast(values, target.value_type)
    if pa.types.is_list(target):
        return pa.ListArray.from_arrays(offsets.astype(np.int32), values, target, mask=mask)
    if pa.types.is_large_list(target):
        return pa.LargeListArray.from_arrays(offsets, values, target, mask=mask)
    views = pa.ListViewArray if pa.types.is_list_view(target) else pa.LargeListViewArray
    return views.from_arrays(offsets[:-1], np.diff(offsets), values, target, mask=mask)


def _to_fixed_lists(
    offsets: Offsets, values: pa.Array, mask: pa.Array | None, target: pa.FixedSizeListType
) -> pa.Array:
    """A tensor is stored flat, so flat values fill every fixed dimension of the target."""
    inner = 1 if is_list(values.type) else math.prod(_fixed_sizes(target.value_type))
    size = target.list_size * inner
    if not size:  # Arrow would divide by it, which ends the process.
        raise ValueError("a list of fixed size must hold at least one value")
    absent = np.zeros(len(offsets) - 1, bool) if mask is None else np.asarray(mask)
    lengths = np.diff(offsets)[~absent]
    if (lengths != size).any():
        raise ValueError(f"it has {lengths[lengths != size][0]} values, not {size}")
    if inner != 1:
        values = pa.FixedSizeListArray.from_arrays(values, inner)
    values = _cast(values, target.value_type)
    if mask is not None:  # A null row takes up as many slots as any other.
        slots = np.repeat(~absent, target.list_size)
        values = values.take(np.maximum(np.cumsum(slots) - 1, 0))
    return pa.FixedSizeListArray.from_arrays(values, type=target, mask=mask)


def _fixed_sizes(data_type: pa.DataType) -> list[int]:
    if not pa.types.is_fixed_size_list(data_type):
        return []
    return [data_type.list_size, *_fixed_sizes(data_type.value_type)]


def _from_bytes(array: pa.Array, target: pa.DataType) -> pa.Array:
    if target in BINARY_TYPES or pa.types.is_fixed_size_binary(target):
        return _cast_bytes(array, target)
    is_float = pa.types.is_floating(target)
    is_written_out = is_float or pa.types.is_timestamp(target) or pa.types.is_date(target)
    if not (target in STRING_TYPES or pa.types.is_decimal(target) or is_written_out):
        raise ValueError("it is a bytes_list")
    try:
        text = array.cast(pa.string())
    except pa.ArrowInvalid:
        raise ValueError("it is not UTF-8") from None
    return _parse_floats(text, target) if is_float else _cast_bytes(text, target)


def _cast_bytes(array: pa.Array, target: pa.DataType) -> pa.Array:
    cast = array.cast(target)
    # pyarrow 18 gives short views a null data buffer, and crashes when it exports that.
    if target in (pa.string_view(), pa.binary_view()) and any(
        x is None for x in cast.buffers()[2:]
    ):
        return pa.Array.from_buffers(target, len(cast), cast.buffers()[:2], offset=cast.offset)
    return cast


def _parse_floats(text: pa.Array, target: pa.DataType) -> pa.Array:
    """Decimal text as the nearest floats. A number out of the type's range is refused."""
    import pyarrow.compute as pc

    def refuse(wrong: pa.Array) -> None:
        if (row := wrong.index(True).as_py()) >= 0:
            raise ValueError(f"it is a bytes_list that holds {text[row].as_py()[:40]!r}")

    try:
        wide = text.cast(pa.float64())
    except pa.ArrowInvalid as error:
        raise ValueError(f"it is a bytes_list that holds no number: {error}") from None
    refuse(pc.and_(pc.is_inf(wide), pc.match_substring_regex(text, r"[0-9]")))
    refuse(pc.and_(pc.equal(wide, 0), pc.match_substring_regex(text, r"^[^eE]*[1-9]")))
    if target == pa.float64():
        return wide
    # A narrower float must keep the number: either exactly, or as the same shortest decimal.
    narrow = wide.cast(target, safe=False)
    printed = narrow.cast(pa.float32()).cast(pa.string()).cast(pa.float64())
    is_kept = pc.or_(pc.equal(narrow.cast(pa.float64()), wide), pc.equal(printed, wide))
    refuse(pc.invert(pc.or_(is_kept, pc.is_nan(wide))))
    return narrow


def _from_numbers(array: pa.Array, target: pa.DataType) -> pa.Array:
    if pa.types.is_integer(target):
        return array.cast(target)
    if pa.types.is_boolean(target) or pa.types.is_floating(target):
        result = array.cast(target, safe=False)
        before, after = (x.drop_null().to_numpy(zero_copy_only=False) for x in (array, result))
        with np.errstate(invalid="ignore"):
            changed = (after.astype(before.dtype) != before) & (before == before)
        if changed.any() or (pa.types.is_boolean(target) and np.isnan(before).any()):
            raise ValueError(f"it holds {before[changed.argmax()]}")
        return result
    if pa.types.is_temporal(target) and not pa.types.is_interval(target):
        result = array.cast(pa.int32() if target.bit_width == 32 else pa.int64()).view(target)
        result.validate(full=True)
        return result
    raise ValueError(f"it is {'a float' if pa.types.is_floating(array.type) else 'an int64'}_list")
