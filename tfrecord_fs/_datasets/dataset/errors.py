"""Errors whose base classes make Python's own protocols treat a dataset correctly."""

from tfrecord_fs._base.errors import CorruptRecordError, TruncatedError


class NotATableError(TypeError, AttributeError):
    """An `AttributeError` too, so that `hasattr` and `inspect` can look at any dataset."""


class UncountableError(CorruptRecordError, TypeError):
    """A `TypeError` too, which `list(dataset)` takes to mean that it must iterate instead."""


class UncountableTruncatedError(UncountableError, TruncatedError):
    """The same, for a file that was cut short."""


def without_length(error: CorruptRecordError) -> UncountableError:
    """What `len` raises for damage that iteration would skip."""
    kind = UncountableTruncatedError if isinstance(error, TruncatedError) else UncountableError
    message = f"{error}; a damaged file has no length, but it can be iterated or repaired"
    return kind(message, error.url, error.offset, error.record, error.size, error.unsure)
