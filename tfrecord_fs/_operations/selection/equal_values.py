"""Hashes the values of any column, and finds the rows whose values are equal, by sorting."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tfrecord_fs._formats.example.arrays import (
    is_bytes,
    is_list,
    numpy_of,
    split_lists,
    unwrap,
    valid_flags,
)
from tfrecord_fs._operations.statistics.hashing import Hasher, Hashes
from tfrecord_fs._query.schemas.flattening import plain_array, plain_type
from tfrecord_fs._shards.sources.permutation import mix

_ROWS_AT_ONCE = 1 << 18
_NULL = np.uint64(0x9E3779B97F4A7C15)
_SALT = 0xD1B54A32D192ED03


def value_hashes(hasher: Hasher, array: pa.Array) -> Hashes:
    """A hash of each row. `random_split` promises that it never changes.

    It depends on the values and not on their type's width, on whether bytes are text, or on
    whether a single value is in a list.
    """
    array = plain_array(array)
    if is_list(array.type):
        offsets, items = split_lists(array)
        hashes = hasher.lists(_item_words(hasher, items), offsets)
    else:
        hashes = hasher.singles(_item_words(hasher, array))
    if (valid := valid_flags(array)) is not None:
        hashes[:, ~valid] = _NULL
    return hashes


def _item_words(hasher: Hasher, array: pa.Array) -> Hashes:
    """For each item, the bits of a number or else a hash."""
    array = unwrap(array)
    data_type = array.type
    if is_list(plain_type(data_type)):
        return value_hashes(hasher, array)
    if pa.types.is_struct(data_type):
        words = np.zeros((hasher.lanes, len(array)), np.uint64)
        for field in array.flatten():
            words = hasher.singles(words) + value_hashes(hasher, field)
    elif is_bytes(data_type) or pa.types.is_decimal(data_type):
        text = array if is_bytes(data_type) else array.cast(pa.string())
        words = hasher.byte_strings(text.cast(pa.binary()))
    elif pa.types.is_floating(data_type):
        floats = numpy_of(array).astype(np.float64) + 0.0  # Adding 0 turns -0.0 into 0.0.
        words = np.where(np.isnan(floats), np.nan, floats).view(np.uint64)
    else:
        words = (
            np.zeros(len(array), np.uint64) if pa.types.is_null(data_type) else integer_words(array)
        )
    valid = valid_flags(array)
    return words if valid is None else np.where(valid, words, _NULL)


def integer_words(array: pa.Array) -> NDArray[np.uint64]:
    """The bits of integers, bools or times, as 64-bit words."""
    if pa.types.is_temporal(array.type):
        array = array.view(pa.int32() if array.type.bit_width == 32 else pa.int64())
    return numpy_of(array).astype(np.int64, copy=False).view(np.uint64)


def first_equal_rows(words: Hashes, salt: int = 1) -> NDArray[Any]:
    """For each row, the first row that has the same words in every lane. It may be the row itself.

    Sorting plain numbers is many times as fast as `argsort`. So each row's number is packed below
    the upper bits of a hash, and the sorted order brings together the rows that may be equal.
    """
    count = words.shape[1]
    low_bits = np.uint64(max(count - 1, 1).bit_length())
    low_mask = (np.uint64(1) << low_bits) - np.uint64(1)
    packed = np.empty(count, np.uint64)
    for start in range(0, count, _ROWS_AT_ONCE):
        part = words[:, start : start + _ROWS_AT_ONCE]
        hashes = np.full(part.shape[1], salt * _SALT % 2**64, np.uint64)
        for lane in part:
            hashes = mix(hashes + lane)
        rows = np.arange(start, start + len(hashes), dtype=np.uint64)
        packed[start : start + len(hashes)] = (hashes & ~low_mask) | rows
    packed.sort()
    firsts = np.arange(count, dtype=np.int32 if count < 2**31 else np.int64)
    unsettled, start = [], 0
    while start < count:
        last = packed[min(start + _ROWS_AT_ONCE, count) - 1]
        part = packed[start : (start := int(packed.searchsorted(last | low_mask, "right")))]
        is_later = np.append(False, (part[1:] ^ part[:-1]) <= low_mask)
        later = np.flatnonzero(is_later)
        leaders = np.maximum.accumulate(np.where(is_later, 0, np.arange(len(part))))[later]
        own, first = (
            (part[later] & low_mask).view(np.int64),
            (part[leaders] & low_mask).view(np.int64),
        )
        is_equal = np.logical_and.reduce([lane.take(own) == lane.take(first) for lane in words])
        firsts[own[is_equal]] = first[is_equal]
        unsettled.append(own[~is_equal])
    del packed
    # These rows share only the upper bits with their first. Another hash tells them apart.
    if len(rest := np.sort(np.concatenate([np.empty(0, np.int64), *unsettled]))):
        firsts[rest] = rest[first_equal_rows(words[:, rest], salt + 1)]
    return firsts
