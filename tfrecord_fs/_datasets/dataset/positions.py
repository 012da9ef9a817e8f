"""Checks a user's indices, slices and masks, and turns them into record numbers and views."""

import operator
from collections.abc import Iterable
from typing import Any, SupportsIndex

import numpy as np

from tfrecord_fs._base.errors import CorruptRecordError
from tfrecord_fs._datasets.dataset.errors import without_length
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.sources.views import Selected, Sliced, View


def length_of(view: View) -> int:
    """What `len` gives for a dataset of this view."""
    try:
        return view.length()
    except CorruptRecordError as error:
        if view.records.on_damage is None:
            raise
        raise without_length(error) from None


def selected_by(view: View, item: Any) -> View | None:
    """The view that a slice, a list of indices or a mask selects. None for any other index."""
    if isinstance(item, slice):
        bounds = (item.start, item.stop, item.step)
        start, stop, step = (None if n is None else operator.index(n) for n in bounds)
        if step == 0:
            raise ValueError("slice step cannot be zero")
        return Sliced(view, start, stop, step or 1)
    # NumPy's arrays have `__index__` whatever their shape, so that does not mark a single index.
    if isinstance(item, list | range) or (hasattr(item, "__array__") and np.ndim(item) > 0):
        return Selected(view.records, numbers_at(view, _unmasked(view, item)))
    return None


def number_at(view: View, index: SupportsIndex) -> int:
    """The number in the whole data set of the record at an index of the view."""
    try:
        position = operator.index(index)
    except TypeError:
        kind = type(index).__name__
        raise TypeError(f"an index is an integer, not {kind}; take() gets many") from None
    wrapped = position + length_of(view) if position < 0 else position
    if wrapped < 0 or view.length(wrapped + 1) <= wrapped:
        raise IndexError(f"index {position:,} is out of range for {length_of(view):,} records")
    return view.resolve(wrapped)


def numbers_at(view: View, indices: Iterable[SupportsIndex]) -> Int64s:
    """Like `number_at`, for many indices."""
    listed: Any = indices if hasattr(indices, "__array__") else list(indices)
    positions = np.asarray(listed)
    if positions.shape == (0,):
        return np.zeros(0, np.int64)
    if positions.ndim != 1 or positions.dtype.kind == "b":
        raise TypeError("indices must be a flat sequence of integers, not a mask or a table")
    if positions.dtype.kind not in "iu":
        return np.array([number_at(view, index) for index in listed], np.int64)
    lowest, highest = int(positions.min()), int(positions.max())
    number_at(view, lowest)
    number_at(view, highest)
    positions = positions.astype(np.int64)
    if lowest < 0:
        positions[positions < 0] += length_of(view)
    return view.resolve(positions)


def _unmasked(view: View, selection: Any) -> Iterable[SupportsIndex]:
    """The positions that a list of indices, or a mask of booleans, selects."""
    listed = selection if hasattr(selection, "__array__") else list(selection)
    if (mask := np.asarray(listed)).dtype != bool:
        return listed
    if mask.shape != (length := length_of(view),):
        raise IndexError(f"a mask of shape {mask.shape} does not fit {length:,} records")
    return np.flatnonzero(mask)
