"""Lends read buffers, and reuses each one once no view of it is left.

A fresh megabyte costs more in page faults than reading into it does, wherever malloc returns large
blocks to the system. Dask starts its workers that way.
"""

import collections
import contextlib
import ctypes
import mmap
import weakref

_MOST_KEPT = 16


class Buffers:
    """Lends views of buffers of one size. Any thread may borrow or drop them."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._free = collections.deque[mmap.mmap](maxlen=_MOST_KEPT)

    def lend(self) -> memoryview:
        try:
            memory = self._free.pop()  # The last to come back is the likeliest to be in the cache.
        except IndexError:
            memory = _pages(self.size)
        loan = (ctypes.c_ubyte * self.size).from_buffer(memory)  # Each view keeps this alive.
        give_back = weakref.finalize(loan, self._free.append, memory)
        give_back.atexit = False  # At exit, it would give back a buffer that is still in use.
        return memoryview(loan).cast("B")


def _pages(size: int) -> mmap.mmap:
    """Private memory, in huge pages where Linux has them: each costs one fault instead of 512."""
    memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    with contextlib.suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memory
