"""The first step of the shuffle: it reorders blocks of neighbouring records."""

import math
from typing import NamedTuple

import numpy as np

from tfrecord_fs._base.config import KIB
from tfrecord_fs._datasets.loader.stored_order import StoredOrder
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.sources.permutation import Permutation, random_bits, random_order, seed_of

_BLOCK_BYTES = 128 * KIB  # A smaller request costs nearly as much.
FEWEST_BLOCKS, _MOST_BLOCKS = 32, 512  # in a window
_MOST_LISTED_BLOCKS = 1 << 21
# In another tool's gzip a block's last record reaches into the next span, which must be fetched
# whole to be verified. Blocks of several spans keep that a small part of the bytes.
_FEWEST_SPANS, _MOST_SPANS = 2, 8
_FEWEST_LONG_BLOCKS = 16  # in a window, before they get more than the fewest spans
_FEWEST_COMPRESSED_BLOCKS = 10.5  # With fewer in a window, mixing counts for more than bytes.
_MOST_COLUMNS, _FEWEST_ROWS = 32, 4


class Shape(NamedTuple):
    """What the size and the order of blocks are fitted to.

    Attributes:
        is_share: Whether one window holds all of a reader's records.
        version: The version of the order.
    """

    window_records: int
    window_bytes: int
    readers: int
    is_share: bool
    version: int


class Spread:
    """A permutation of blocks in which any few neighbours come evenly from all of the data.

    The blocks are divided into columns of consecutive blocks. Each round takes one block from every
    column, at a random row. Nothing is stored for each block.
    """

    def __init__(self, count: int, readers: int, seed: int, epoch: int) -> None:
        bits = min(max(count // _FEWEST_ROWS, 1), _MOST_COLUMNS).bit_length() - 1
        columns = 1 << bits
        self._rows, longer = divmod(count, columns)
        self._readers, self._seed = readers, seed_of(seed, epoch, "blocks")
        # In bit-reversed order, a part of a round is evenly spread too.
        self._visits = np.array([int(f"{n:0{bits}b}"[::-1], 2) for n in range(columns)])
        self._heights = np.full(columns, self._rows)
        self._heights[self._visits[:longer]] += 1
        self._firsts = np.cumsum(self._heights) - self._heights
        # Each column's rows are rotated. The rotations are evenly spaced, and so are their changes
        # from one epoch to the next. With few blocks, that keeps a block's position in the
        # epoch unrelated to its row and to its position in the previous epoch. Chance would not.
        turns = random_order(columns, seed_of(seed, "columns")) * ((2 * epoch + 1) % columns)
        jitter = random_bits(np.arange(columns), self._seed) % self._heights.astype(np.uint64)
        self._turns = (turns % columns * self._heights + jitter.astype(np.int64)) // columns

    def blocks(self, positions: Int64s) -> Int64s:
        count = len(self._visits)
        rounds, visits = np.divmod(positions, count)
        # Each reader starts its rounds at another column, so that ranks do not move in step.
        phases = random_bits(rounds * self._readers // self._rows, seed_of(self._seed))
        phases = np.where(rounds < self._rows, (phases % np.uint64(count)).astype(np.int64), 0)
        columns = (self._visits[visits] + phases) % count
        heights, rows = self._heights[columns], np.empty_like(rounds)
        for height in (self._rows, self._rows + 1):
            chosen = heights == height
            rows[chosen] = Permutation(height, self._seed, 0).many(rounds[chosen])
        return self._firsts[columns] + (rows + self._turns[columns]) % heights


class BlockOrder:
    """The records of a `StoredOrder`, block by block in a random order."""

    def __init__(self, stored: StoredOrder, shape: Shape, seed: int, epoch: int) -> None:
        self._stored = stored
        aim = max(_BLOCK_BYTES, shape.window_bytes // _MOST_BLOCKS) // stored.record_bytes
        aim = max(aim, stored.fewest_in_block)
        self._size = max(min(aim, shape.window_records // FEWEST_BLOCKS, stored.length), 1)
        # The rotation makes each epoch end with other records, which `drop_last` leaves out.
        self._rotation = seed_of(seed, epoch, "rotation") % stored.length
        if stored.compressed:
            cuts = _cuts(stored, self._size, shape)
            spread = Spread(len(cuts) - 1, shape.readers, seed, epoch)
            order = spread.blocks(np.arange(len(cuts) - 1))
            self._ends = np.cumsum(np.diff(cuts)[order])
            self._shifts = cuts[order + 1] - self._ends
        else:
            self._spread = Spread(stored.length // self._size, shape.readers, seed, epoch)

    def numbers(self, positions: Int64s) -> Int64s:
        length = self._stored.length
        if self._stored.compressed:
            positions = (positions + self._rotation % self._ends[0]) % length
            shifts = self._shifts[np.searchsorted(self._ends, positions, "right")]
            return self._stored.tickets(positions + shifts)
        # Plain files are cut into equal blocks, which need no list. A short last block stays last.
        slots = positions // self._size
        firsts = np.flatnonzero(np.append(len(slots) > 0, slots[1:] != slots[:-1]))
        blocks = slots[firsts]
        whole = blocks < length // self._size
        blocks[whole] = self._spread.blocks(blocks[whole])
        shifts = (blocks - slots[firsts]) * self._size + self._rotation
        shifted = np.repeat(shifts, np.diff(firsts, append=len(positions)))
        shifted += positions
        np.subtract(shifted, length, out=shifted, where=shifted >= length)  # a faster `%`
        return self._stored.tickets(shifted)


def _cuts(stored: StoredOrder, size: int, shape: Shape) -> Int64s:
    """The bounds of blocks of about `size` records, moved to restart points in compressed files."""
    cuts = np.arange(0, stored.length, max(size, stored.length // _MOST_LISTED_BLOCKS))
    moved = cuts.copy()
    longest = shape.window_records / _FEWEST_COMPRESSED_BLOCKS if shape.version > 1 else math.inf
    for allowed, is_aligned in stored.compressed:
        span = int(np.median(np.diff(allowed)))
        if shape.is_share and span > longest:
            # Each block then costs a whole span, but the reader has only these few blocks.
            allowed = np.append(np.arange(allowed[0], allowed[-1], int(longest) or 1), allowed[-1])
        elif not is_aligned:
            spans = shape.window_records // _FEWEST_LONG_BLOCKS // span
            spans = min(max(spans, _FEWEST_SPANS), _MOST_SPANS)
            allowed = _thinned(allowed, max(min(spans * span, longest), span))
        inside = slice(*np.searchsorted(cuts, allowed[[0, -1]]))
        moved[inside] = allowed[np.searchsorted(allowed, cuts[inside])]
    return np.unique(np.append(moved, stored.length))


def _thinned(cuts: Int64s, size: float) -> Int64s:
    """The cuts that divide one file into about equal blocks of this size."""
    length = int(cuts[-1] - cuts[0])
    blocks = max(round(length / size), 1)
    even = cuts[0] + np.arange(blocks + 1) * length // blocks
    return np.unique(cuts[np.searchsorted(cuts[:-1] + cuts[1:], 2 * even)])
