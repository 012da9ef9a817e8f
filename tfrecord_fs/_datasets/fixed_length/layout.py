"""Computes where fixed-length records are in a file, and cuts them from its bytes, without I/O."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any, TypeVar

import numpy as np

from tfrecord_fs._base.config import KIB, MIB, settings
from tfrecord_fs._base.errors import CorruptRecordError, LimitError, TruncatedError
from tfrecord_fs._formats.framing.cursor import Cursor
from tfrecord_fs._formats.framing.kernels import kernels
from tfrecord_fs._shards.index.format import Int64s

Numbers = TypeVar("Numbers", int, Int64s)

_LARGEST = 1 << 60  # so that offsets fit in 64 bits
_BATCH_BYTES, _BATCH_RECORDS = MIB, 16384
_JOINED_BYTES = 256 * KIB


@dataclass(frozen=True, slots=True)
class Layout:
    """The sizes that place the records in each file. They count decompressed bytes."""

    record_bytes: int
    header_bytes: int = 0
    footer_bytes: int = 0
    hop_bytes: int = 0  # from one record's start to the next's; 0 for records back to back

    def __post_init__(self) -> None:
        for field in fields(self):
            given, least = getattr(self, field.name), int(field.name == "record_bytes")
            if isinstance(given, bool) or not hasattr(given, "__index__"):
                raise TypeError(f"{field.name} must be an integer, not {given!r}")
            if not least <= (size := operator.index(given)) < _LARGEST:
                raise ValueError(
                    f"{field.name} must be at least {least} and below 2**60, not {size}"
                )
            object.__setattr__(self, field.name, size)
        if self.record_bytes > settings.max_record_bytes:
            raise LimitError(
                f"record_bytes is {self.record_bytes:,}, past the limit of "
                f"{settings.max_record_bytes:,}; if that is right, raise max_record_bytes with "
                "tfr.configure()"
            )

    @property
    def stride(self) -> int:
        return self.hop_bytes or self.record_bytes

    def offset(self, numbers: Numbers) -> Numbers:
        return self.header_bytes + numbers * self.stride

    def count(self, size: int) -> int:
        """The number of whole records in a file of this size."""
        return max((self._body(size) - self.record_bytes) // self.stride + 1, 0)

    def fills(self, size: int) -> bool:
        """Whether the last record of a file of this size ends right at the footer."""
        spare = self._body(size) - self.record_bytes
        return spare >= 0 and not spare % self.stride

    def misfit(self, size: int, url: str) -> CorruptRecordError | None:
        """The error for a file of this size if it has leftover bytes, which a hop allows."""
        body, count = self._body(size), self.count(size)
        leftover = body - count * self.record_bytes
        if self.hop_bytes or not leftover:
            return None
        margins = f"header_bytes={self.header_bytes} and footer_bytes={self.footer_bytes}"
        cause = "a size is wrong, or the file was cut short"
        if body < 0:
            message = f"{url}: its {size} bytes are too few for {margins}: {cause}"
            return TruncatedError(message, url, 0, 0, size)
        message = (
            f"{url}: of its {size} bytes, with {margins}, {leftover} are left over after {count} "
            f"records of record_bytes={self.record_bytes}: {cause}. To ignore them, pass "
            f"hop_bytes={self.record_bytes}"
        )
        return TruncatedError(message, url, self.offset(count), count, leftover)

    def _body(self, size: int) -> int:
        """The number of bytes between the header and the footer."""
        return size - self.header_bytes - self.footer_bytes

    def cut(self, cursor: Cursor, joined: bool = False) -> Iterator[list[Any]]:
        """Yield a file's records in lists, and leave the cursor at the end of its bytes.

        With `joined`, a list has one buffer of many records, which is valid until the next list.
        """
        # Bytes are a record, and not part of the footer, only if `footer_bytes` more follow them.
        needed = self.record_bytes + self.footer_bytes
        # Peeking across a chunk boundary copies bytes. If we peek further than we advance, take
        # enough for many records, or else every record would cause another copy.
        wanted = needed if needed <= self.stride else needed + max(needed, _JOINED_BYTES)
        most = max(min(_BATCH_BYTES // self.record_bytes, _BATCH_RECORDS), 1)
        cursor.skip(self.header_bytes)
        while len(view := cursor.peek()) >= needed or len(view := cursor.peek(wanted)) >= needed:
            count = min((len(view) - needed) // self.stride + 1, most)
            if joined:
                rows = np.ndarray((count, self.record_bytes), np.uint8, view, 0, (self.stride, 1))
                yield [np.ascontiguousarray(rows).data]
            else:
                starts = np.arange(count, dtype=np.int64) * self.stride
                yield kernels.slices(view, starts, starts + self.record_bytes)
            cursor.skip(count * self.stride)
        cursor.skip(needed)
