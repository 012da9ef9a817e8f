"""The package's exceptions, the `on_error` policy, and its warnings."""

import contextlib
import contextvars
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, TypeAlias


class TFRecordError(Exception):
    """The base class of this package's errors. Each message names the file and the likely cause.

    Example:
        >>> try:
        ...     tfr.decode_example(b"not an Example")
        ... except tfr.TFRecordError as error:
        ...     print(type(error).__name__)
        CorruptRecordError
    """


class CorruptRecordError(TFRecordError):
    """Stored bytes are damaged, or are not the kind of record that was expected.

    Every argument but `message` is also an attribute. It is None where it is unknown.

    Args:
        message: What is wrong, and where.
        url: The file.
        offset: The byte at which the damage starts. In a compressed file it counts decompressed
            bytes.
        record: The number, within its file, of the record that was being read.
        size: How many bytes were skipped, if reading continued after the damage.
        unsure: True if the point at which reading continued could be inside another record's
            payload.

    Example:
        >>> from pathlib import Path
        >>> damaged = tfr.frame_record(b"second").replace(b"second", b"sekond")
        >>> _ = Path("data.tfrecord").write_bytes(tfr.frame_record(b"first") + damaged)
        >>> try:
        ...     list(tfr.read_records("data.tfrecord"))
        ... except tfr.CorruptRecordError as error:
        ...     print(error.record, error.offset)
        1 21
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


def foreign_payload(
    message: str, url: str | None, offset: int | None, record: int | None, size: int
) -> CorruptRecordError:
    """The error for a sound record whose payload does not have the source's format."""
    error = CorruptRecordError(message, url, offset, record, size)
    vars(error)["_is_foreign_payload"] = True
    return error


def is_foreign_payload(error: Exception) -> bool:
    return "_is_foreign_payload" in vars(error)


class TruncatedError(CorruptRecordError):
    """A file ends inside a record or before its compressed stream does, or a save is unfinished.

    Args:
        message: What is wrong, and where.
        url: The file.
        offset: The byte at which the incomplete data starts, counted after decompression.
        record: The number, within its file, of the record that was being read.
        size: How many bytes were skipped, if reading continued.
        unsure: As in `CorruptRecordError`.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("data.tfrecord").write_bytes(tfr.frame_record(b"payload")[:-1])
        >>> try:
        ...     list(tfr.read_records("data.tfrecord"))
        ... except tfr.TruncatedError as error:
        ...     print(error.record, error.offset)
        0 0
    """


class StaleIndexError(TFRecordError):
    """A file is no longer the version that was listed or indexed. Open the data set again.

    Example:
        >>> _ = tfr.write_table({"x": [1, 2]}, "s3://bucket/data.tfrecord")
        >>> dataset = tfr.open_dataset("s3://bucket/data.tfrecord")
        >>> len(dataset)
        2
        >>> _ = tfr.write_table({"x": [3, 4]}, "s3://bucket/data.tfrecord")
        >>> try:
        ...     dataset[1]
        ... except tfr.StaleIndexError as error:
        ...     print(error)
        s3://bucket/data.tfrecord: it was replaced or changed since it was opened
    """


class SchemaError(TFRecordError):
    """Values do not fit the types that were inferred or requested.

    Example:
        >>> payload = tfr.encode_example({"label": "cat"})
        >>> try:
        ...     tfr.parse_examples([payload], {"label": tfr.FixedLenFeature([], "int64")})
        ... except tfr.SchemaError as error:
        ...     print(error)
        in record 0, feature 'label' is a bytes_list, not an int64_list
    """


class LimitError(TFRecordError):
    """Input exceeds a limit: one that `configure` sets, or one of a format, such as 2 GiB.

    Example:
        >>> with tfr.configure(max_features=1):
        ...     try:
        ...         tfr.encode_example({"a": 1, "b": 2})
        ...     except tfr.LimitError as error:
        ...         print(error)
        there are more than 1 features; ...
    """


class NotSeekableError(TFRecordError, TypeError):
    """A file can be streamed, but its compression or its store does not allow random access.

    It is also a `TypeError`, which is what `len` raises for an object without a length. That makes
    `list(dataset)` fall back to streaming.

    Example:
        >>> import bz2
        >>> from pathlib import Path
        >>> _ = Path("data.bz2").write_bytes(bz2.compress(tfr.frame_record(b"payload")))
        >>> dataset = tfr.open_dataset("data.bz2")
        >>> try:
        ...     dataset[0]
        ... except tfr.NotSeekableError:
        ...     print(list(dataset))
        [b'payload']
    """


OnError: TypeAlias = Literal["raise", "skip"] | Callable[[TFRecordError], object]
OnDamage: TypeAlias = Callable[[TFRecordError], object]


def damage_handler(on_error: OnError) -> OnDamage | None:
    """Turn `on_error` into the function to call with each error, or None if errors are raised."""
    if callable(on_error):
        return on_error
    if on_error == "skip":
        return _warn_of
    if on_error == "raise":
        return None
    raise ValueError(f"on_error must be 'raise', 'skip' or a callable, not {on_error!r}")


def report(errors: Iterable[TFRecordError], on_damage: OnDamage | None) -> None:
    """Pass each error to the damage handler, or raise the first if there is none."""
    for error in errors:
        if on_damage is None:
            raise error from error.__cause__  # This hides any error that the caller is handling.
        on_damage(error)


class ReportOnce:
    """A damage handler for work that may be redone. After `redo`, it passes on only new errors."""

    def __init__(self, on_damage: OnDamage) -> None:
        self._on_damage = on_damage
        self._reported: list[str] = []
        self._earlier: set[str] = set()

    def redo(self) -> None:
        self._earlier.update(self._reported)

    def __call__(self, error: TFRecordError) -> None:
        if str(error) not in self._earlier:
            self._reported.append(str(error))
            self._on_damage(error)


def _warn_of(error: TFRecordError) -> None:
    warn(str(error))


_held = contextvars.ContextVar[list[str] | None]("held", default=None)


@contextlib.contextmanager
def holding_warnings() -> Iterator[list[str]]:
    """Collect this thread's warnings in a list, so that a worker can return them to the caller."""
    messages: list[str] = []
    token = _held.set(messages)
    try:
        yield messages
    finally:
        _held.reset(token)


def warn(message: str) -> None:
    """Issue a `UserWarning` that points at the user's line that called into this package."""
    if (held := _held.get()) is not None:
        held.append(message)
        return
    package = os.path.dirname(os.path.dirname(__file__)) + os.sep
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)


@contextlib.contextmanager
def needs_extra(name: str) -> Iterator[None]:
    """Say which extra to install if an import in the block fails."""
    try:
        yield
    except ImportError as error:
        raise ImportError(f'{error}; for this, run: pip install "tfrecord-fs[{name}]"') from error
