"""The errors that the package raises, and the ways to report one and read on."""

import contextlib
import contextvars
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Literal, TypeAlias


class TFRecordError(Exception):
    """The root of this package's errors. Each names the file and the likely cause."""


class CorruptRecordError(TFRecordError):
    """Bytes that are not the record they should be.

    Attributes:
        url: The file.
        offset: Where the damage starts. In a compressed file it counts decompressed bytes.
        record: The number, in its file, of the record that was being read.
        size: How many bytes were skipped, when reading went on.
        unsure: Whether the place where reading went on could lie inside another record's payload.
    """

    def __init__(
        self,
        message: str,
        url: str | None = None,
        offset: int | None = None,
        record: int | None = None,
        size: int | None = None,
        unsure: bool = False,
    ) -> None:
        super().__init__(message)
        self.url = url
        self.offset = offset
        self.record = record
        self.size = size
        self.unsure = unsure


class TruncatedError(CorruptRecordError):
    """The file ends inside a record, or before its compressed stream does."""


class StaleIndexError(TFRecordError):
    """The object is no longer the version that was listed or indexed. Open it again."""


class SchemaError(TFRecordError):
    """Values do not fit the types that were inferred or asked for."""


class LimitError(TFRecordError):
    """Input is past one of the limits that `configure` sets."""


class NotSeekableError(TFRecordError, TypeError):
    """The file can be streamed, but its compression or its store rules out random access.

    It is a `TypeError` too, as for anything without a length, so that `list(dataset)` streams.
    """


OnError: TypeAlias = Literal["raise", "skip"] | Callable[[TFRecordError], object]
OnDamage: TypeAlias = Callable[[TFRecordError], object]


def damage_handler(on_error: OnError) -> OnDamage | None:
    """What to call with each error while reading goes on, or None if errors are to be raised."""
    if callable(on_error):
        return on_error
    if on_error == "skip":
        return _warn_of
    if on_error == "raise":
        return None
    raise ValueError(f"on_error must be 'raise', 'skip' or a callable, not {on_error!r}")


def _warn_of(error: TFRecordError) -> None:
    warn(str(error))


_held = contextvars.ContextVar[list[str] | None]("held", default=None)


@contextlib.contextmanager
def holding_warnings() -> Iterator[list[str]]:
    """Gather this thread's warnings instead, so that a worker can hand them to the user."""
    messages: list[str] = []
    token = _held.set(messages)
    try:
        yield messages
    finally:
        _held.reset(token)


def warn(message: str) -> None:
    """Warn at the line of the user's code that called into this package."""
    if (held := _held.get()) is not None:
        held.append(message)
        return
    package = os.path.dirname(__file__) + os.sep
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)
