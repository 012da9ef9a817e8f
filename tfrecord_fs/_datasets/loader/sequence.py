"""The sequence of an epoch's records before it is divided among readers and shuffled in windows."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from tfrecord_fs._base.config import MIB
from tfrecord_fs._datasets.loader.blocks import FEWEST_BLOCKS, BlockOrder, Shape
from tfrecord_fs._datasets.loader.stored_order import (
    RECORD_OVERHEAD,
    CompressedPart,
    StoredOrder,
    may_repeat,
)
from tfrecord_fs._datasets.loader.tickets import marked
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.index.ranges import FEW_REQUESTS, Merging
from tfrecord_fs._shards.sources.interleaving import Interleaving
from tfrecord_fs._shards.sources.joined import Combined, Concatenated, Mixed, rows_by_label
from tfrecord_fs._shards.sources.permutation import seed_of
from tfrecord_fs._shards.sources.views import Shuffled, Sliced, View

Numbers: TypeAlias = Callable[[Int64s], Int64s]  # from positions to tickets

_MOST_WINDOW_RECORDS = 1 << 20  # This bounds the arrays that planning a window needs.
_UNSHUFFLED_WINDOW_BYTES = 32 * MIB
_SAMPLE_RECORDS = 64
_PASS_MARK = 104_729  # A large prime keeps the marks of passes apart from those within a source.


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
        if not may_repeat(self._view):
            return self._view.resolve
        return lambda positions: marked(self._view.resolve(positions), positions)

    def merging(self, buffer_bytes: int, readers: int) -> Merging:
        return FEW_REQUESTS


class InBlocks:
    """The records of a view that is not empty, in shuffled blocks.

    The sources of a mixture are shuffled separately and then interleaved record by record, so that
    every window has them in the exact proportions.
    """

    def __init__(self, view: View, version: int, offset: int = 0) -> None:
        view = _unshuffled(view)
        self.length, self._version = view.length(), version
        self._interleaving = view.interleaving if isinstance(view, Mixed) else None
        if version > 1 and isinstance(view, Concatenated) and _has_mixture(view):
            self._interleaving = Interleaving(tuple(float(x.length()) for x in view.parts))
        self._passes: list[list[tuple[int, InBlocks]]] = []
        if self._interleaving is None:
            self._stored = StoredOrder(view, offset)
            self.record_bytes: int = self._stored.record_bytes
            self._gap_bytes: int = self._stored.gap_bytes
            self.compressed: list[CompressedPart] = self._stored.compressed
            return
        assert isinstance(view, Combined)
        counts = self._interleaving.counts(self.length)
        for part, shift, count in zip(view.parts, view.offsets, counts, strict=True):
            # A source gives some whole passes over its records, and then the start of another.
            # Since each epoch shuffles that pass anew, its start is another part of the source.
            rest = count % max(part.length(), 1)
            passes = (count - rest, part), (rest, part if version > 1 else Sliced(part, 0, rest, 1))
            self._passes.append([(n, InBlocks(x, version, offset + shift)) for n, x in passes if n])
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
        is_share = records < self.window_records(buffer_bytes)
        return Shape(records, records * self.record_bytes, readers, is_share, self._version)

    def _fitted(self, shape: Shape, seed: int, epoch: int) -> Numbers:
        if (interleaving := self._interleaving) is None:
            return BlockOrder(self._stored, shape, seed, epoch).numbers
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
                    tickets = resolve((earlier[within] - start) % length)
                    found[within] = marked(tickets, earlier[within] // length * _PASS_MARK)
                    start += count
            return found

        return numbers


def _unshuffled(view: View) -> View:
    return _unshuffled(view.parent) if isinstance(view, Shuffled) else view


def _has_mixture(view: View) -> bool:
    view = _unshuffled(view)
    if isinstance(view, Concatenated):
        return any(map(_has_mixture, view.parts))
    return isinstance(view, Mixed)


def _records_in(size: int, record_bytes: int) -> int:
    return min(max(size // record_bytes, 1), _MOST_WINDOW_RECORDS)
