"""The sequence of an epoch's records before it is divided among readers and shuffled in windows."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from tfrecord_fs._base.config import MIB
from tfrecord_fs._datasets.loader.blocks import FEWEST_BLOCKS, BlockOrder, Shape
from tfrecord_fs._datasets.loader.stored_order import RECORD_OVERHEAD, CompressedPart, StoredOrder
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.index.ranges import FEW_REQUESTS, Merging
from tfrecord_fs._shards.sources.joined import Mixed, rows_by_label
from tfrecord_fs._shards.sources.permutation import seed_of
from tfrecord_fs._shards.sources.views import Shuffled, Sliced, View

Numbers: TypeAlias = Callable[[Int64s], Int64s]  # from positions to record numbers

_MOST_WINDOW_RECORDS = 1 << 20  # This bounds the arrays that planning a window needs.
_UNSHUFFLED_WINDOW_BYTES = 32 * MIB
_SAMPLE_RECORDS = 64


class InOrder:
    """A view's records in the view's own order."""

    def __init__(self, view: View) -> None:
        self._view, self.length = view, view.length()
        self.record_bytes = RECORD_OVERHEAD
        self.compressed: list[CompressedPart] = []  # This order does not depend on restart points.
        if self.length:
            sample = view.resolve(np.arange(_SAMPLE_RECORDS) * self.length // _SAMPLE_RECORDS)
            self.record_bytes += int(view.records.sizes(np.unique(sample)).mean())

    def window_records(self, buffer_bytes: int) -> int:
        return _records_in(min(buffer_bytes // 4, _UNSHUFFLED_WINDOW_BYTES), self.record_bytes)

    def of_epoch(self, buffer_bytes: int, readers: int, seed: int, epoch: int) -> Numbers:
        return self._view.resolve

    def merging(self, buffer_bytes: int, readers: int) -> Merging:
        return FEW_REQUESTS


class InBlocks:
    """The records of a view that is not empty, in shuffled blocks.

    The sources of a mixture are shuffled separately and then interleaved record by record, so that
    every window has them in the exact proportions.
    """

    def __init__(self, view: View, offset: int = 0) -> None:
        while isinstance(view, Shuffled):
            view = view.parent
        self.length = view.length()
        self._mixed = view if isinstance(view, Mixed) else None
        self._passes: list[list[tuple[int, InBlocks]]] = []
        if self._mixed is None:
            self._stored = StoredOrder(view, offset)
            self.record_bytes: int = self._stored.record_bytes
            self._gap_bytes: int = self._stored.gap_bytes
            self.compressed: list[CompressedPart] = self._stored.compressed
            return
        counts = self._mixed.interleaving.counts(self.length)
        for part, shift, count in zip(self._mixed.parts, self._mixed.offsets, counts, strict=True):
            # A source gives some whole passes over its records, and then the start of another.
            rest = count % max(part.length(), 1)
            passes = (count - rest, part), (rest, Sliced(part, 0, rest, 1))
            self._passes.append([(n, InBlocks(x, offset + shift)) for n, x in passes if n])
        drawn = [pair for passes in self._passes for pair in passes]
        self.record_bytes = sum(n * x.record_bytes for n, x in drawn) // self.length
        self._gap_bytes = max(x._gap_bytes for _, x in drawn)
        self.compressed = [part for _, x in drawn for part in x.compressed]

    def window_records(self, buffer_bytes: int) -> int:
        # The rest of the buffer receives the next window, as does the room that this one frees.
        return _records_in(buffer_bytes * 4 // 5, self.record_bytes)

    def of_epoch(self, buffer_bytes: int, readers: int, seed: int, epoch: int) -> Numbers:
        return self._fitted(self._shape(buffer_bytes, readers), seed, epoch)

    def merging(self, buffer_bytes: int, readers: int) -> Merging:
        """Read through the gaps within a block, and not through the blocks of other windows.

        Blocks have gaps in a filtered view, and in a window that is resumed half used.
        """
        half_block = self._shape(buffer_bytes, readers).window_bytes // (2 * FEWEST_BLOCKS)
        return Merging(min(max(8 * self._gap_bytes, half_block), FEW_REQUESTS.gap_bytes))

    def _shape(self, buffer_bytes: int, readers: int) -> Shape:
        records = min(self.window_records(buffer_bytes), self.length // readers)
        return Shape(records, records * self.record_bytes, readers)

    def _fitted(self, shape: Shape, seed: int, epoch: int) -> Numbers:
        if self._mixed is None:
            return BlockOrder(self._stored, shape, seed, epoch).numbers
        interleaving = self._mixed.interleaving
        sources = [
            [(n, x.length, x._fitted(shape, seed_of(seed, source, n), epoch)) for n, x in passes]
            for source, passes in enumerate(self._passes)
        ]

        def numbers(positions: Int64s) -> Int64s:
            drawn, earlier = interleaving.draws(positions)
            found = np.empty_like(positions)
            for source, rows in rows_by_label(drawn):
                start = 0
                for count, length, resolve in sources[source]:
                    within = rows[(earlier[rows] >= start) & (earlier[rows] < start + count)]
                    found[within] = resolve((earlier[within] - start) % length)
                    start += count
            return found

        return numbers


def _records_in(size: int, record_bytes: int) -> int:
    return min(max(size // record_bytes, 1), _MOST_WINDOW_RECORDS)
