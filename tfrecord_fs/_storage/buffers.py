"""Lends read buffers, and reuses each one once no view of it is left.

A fresh megabyte costs more in page faults than reading into it does, wherever malloc returns large
blocks to the system. Dask starts its workers that way.
"""

import collections

_MOST_KEPT = 32
# A large block starts 16 bytes into a page, and on AMD processors the kernel copies a file's pages
# to such an address four times as slowly. This moves the start to the next cache line.
_LEAD = 48


class Buffers:
    """Lends views of buffers of one size, to one thread."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._lent = collections.deque[bytearray](maxlen=_MOST_KEPT)

    def lend(self) -> memoryview:
        reusable = self._lent and not _is_viewed(self._lent[0])
        buffer = self._lent.popleft() if reusable else bytearray(_LEAD + self.size)
        self._lent.append(buffer)
        return memoryview(buffer)[_LEAD:]


def _is_viewed(buffer: bytearray) -> bool:
    """Python refuses to resize a buffer for as long as any view of it is alive."""
    try:
        buffer.append(buffer.pop())
    except BufferError:
        return True
    return False
