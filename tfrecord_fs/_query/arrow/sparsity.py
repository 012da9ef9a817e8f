"""Warns before a table of mostly nulls grows far larger than the records that it comes from."""

import threading

import pyarrow as pa

from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.errors import warn

_HARMLESS_BYTES = 256 * MIB
_MOST_GROWTH = 64  # Dense columns take at most 8 bytes for each byte of a record.
_CELL_BYTES = 8


class SparsityWatch:
    """Compares a table's memory with its payloads' bytes while threads decode it."""

    def __init__(self, url: str) -> None:
        self.payload_bytes = 0
        self._url = url
        self._allocated = 0
        self._unwarned = threading.Lock()

    def allocate(self, size: int) -> pa.Buffer:
        """The decoder's allocator. One input can be enough to fill the memory."""
        self._allocated += size
        if self._allocated > _HARMLESS_BYTES:
            self._check(self._allocated)
        return pa.allocate_buffer(size)

    def check_shape(self, rows: int, columns: int) -> None:
        """Count the columns that an input lacks too: they are free in Arrow, but not in pandas."""
        self._check(rows * columns * _CELL_BYTES)

    def _check(self, size: int) -> None:
        is_large = size > _HARMLESS_BYTES + _MOST_GROWTH * self.payload_bytes
        if is_large and self._unwarned.acquire(blocking=False):
            warn(
                f"{self._url}: the table is mostly nulls, as its records have many different "
                f"features, so {self.payload_bytes:,} bytes of records become over {size // MIB:,} "
                "MiB; choose features with columns=[...], or use read_examples"
            )
