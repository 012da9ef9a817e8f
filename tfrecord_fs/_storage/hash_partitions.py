"""Spreads rows over partitions by their hashes, in a temporary file."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
import numpy.typing as npt

from tfrecord_fs._base.threads import checkpoint
from tfrecord_fs._formats.framing.layout import Buffer
from tfrecord_fs._storage.spool import Spool

_BITS = 6
PARTITIONS, LEVELS = 1 << _BITS, 64 // _BITS


class HashPartitions:
    """Divides rows by the leading bits of their hashes, or at a deeper `level` by later bits."""

    def __init__(self, level: int, memory_bytes: int = 1) -> None:
        self.rows = np.zeros(PARTITIONS, np.int64)  # in each partition
        self._shift = np.uint64(64 - _BITS * (level + 1))
        self._spool = Spool(memory_bytes)
        self._bounds: list[npt.NDArray[np.int64]] = []  # of the partitions, for each `add`

    def add(
        self, hashes: npt.NDArray[np.uint64], serialize: Callable[[npt.NDArray[np.intp]], Buffer]
    ) -> None:
        """Add a few megabytes of rows. `serialize` gives the bytes of those at some positions."""
        numbers = (hashes >> self._shift).astype(np.uint8) % PARTITIONS
        counts = np.bincount(numbers, minlength=PARTITIONS)
        parts = np.split(numbers.argsort(kind="stable"), counts.cumsum()[:-1])
        ends = (self._spool.append(serialize(x) if len(x) else b"")[1] for x in parts)
        self._bounds.append(np.fromiter(itertools.chain([self._spool.size], ends), np.int64))
        self.rows += counts

    def read(self, partition: int) -> Iterator[bytes]:
        """Yield what was serialized for a partition, in order."""
        for start, end in (bounds[partition : partition + 2].tolist() for bounds in self._bounds):
            checkpoint()
            if start < end:
                yield self._spool.read(start, end)

    def close(self) -> None:
        self._spool.close()
