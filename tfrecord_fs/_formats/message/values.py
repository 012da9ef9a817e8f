"""Turns a column's stored values into those of its Arrow type: enum names, times and lists."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tfrecord_fs._formats.example.arrays import Flags, arrow_of, numpy_of, strings_of, valid_flags
from tfrecord_fs._formats.message.columns import Column

BILLION = 10**9


class BadValue(Exception):
    """A value that its field or column cannot hold. `position` counts in the array at hand."""

    def __init__(self, path: str, position: int, reason: str) -> None:
        super().__init__(reason)
        self.path = path
        self.position = position


def refuse(column: Column, wrong: Flags, reason: str) -> None:
    if wrong.any():
        raise BadValue(column.path, int(wrong.argmax()), reason)


@contextlib.contextmanager
def renumbering(outer_position: Callable[[int], Any]) -> Iterator[None]:
    """Make a `BadValue` count in the enclosing array."""
    try:
        yield
    except BadValue as error:
        error.position = int(outer_position(error.position))
        raise


def within_lists(offsets: Any) -> contextlib.AbstractContextManager[None]:
    return renumbering(lambda item: np.searchsorted(offsets, item, "right") - 1)


def finish_values(column: Column, stored: pa.Array) -> pa.Array:
    """From an array of the column's `stored_type`."""
    if column.time_type:
        return _times(column, stored)
    return _enum_names(column, stored) if column.field.enum_type else stored


def as_lists(column: Column, offsets: pa.Buffer, count: int, items: pa.Array) -> pa.Array:
    return pa.Array.from_buffers(column.arrow_field.type, count, [None, offsets], children=[items])


def _enum_names(column: Column, numbers: pa.Array) -> pa.Array:
    if numbers.null_count == len(numbers):
        return pa.nulls(len(numbers), pa.string())
    encoded = numbers.dictionary_encode()
    # Of several names for one number, the first counts.
    names = {number: name for name, number in reversed(column.enum_numbers.items())}
    texts = [names.get(x, str(x)) for x in encoded.dictionary.to_pylist()]
    return strings_of(texts).take(encoded.indices)


def _times(column: Column, parts: pa.Array) -> pa.Array:
    seconds, nanos = (numpy_of(parts.field(name)) for name in ("seconds", "nanos"))
    total = seconds * BILLION + nanos
    again = split_times(column, total)  # It differs after an overflow, and for invalid nanos.
    refuse(
        column,
        (again[0] != seconds) | (again[1] != nanos),
        "is invalid, or beyond the 292 years that 64 bits of nanoseconds hold; choose the columns "
        f"'{column.path}.seconds' and '{column.path}.nanos' instead",
    )
    return arrow_of(total, valid_flags(parts)).view(column.time_type)


def split_times(column: Column, nanoseconds: Any) -> tuple[Any, Any]:
    """Seconds and nanos. A `Timestamp`'s nanos are never negative, and a `Duration`'s may be."""
    seconds = nanoseconds // BILLION
    if pa.types.is_duration(column.time_type):
        seconds += (nanoseconds < 0) & (seconds * BILLION != nanoseconds)
    return seconds, nanoseconds - seconds * BILLION
