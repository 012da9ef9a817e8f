"""Decides which source each position of a mixture draws from, without storing the pattern."""

import bisect
import math
from dataclasses import dataclass

import numpy as np

from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.sources.permutation import random_bits, seed_of

# Sources are shuffled within this many positions. A strictly periodic pattern would give a stride
# such as `[3::4]` the records of one source only.
_STIRRED = 16
MOST_POSITIONS = 1 << 48  # Below this, float64 products count positions exactly.


@dataclass(frozen=True)
class Interleaving:
    """Interleaves sources so that every prefix has each in proportion to its weight.

    The sources are halved repeatedly, and each half gets its rounded share of the positions.
    """

    weights: tuple[float, ...]

    def _halves(self, first: int, after: int) -> tuple[int, float]:
        """Where some sources are divided, and the first half's share of their weight."""
        middle = (first + after) // 2
        left, right = (math.fsum(self.weights[a:b]) for a, b in ((first, middle), (middle, after)))
        return middle, left / (left + right) if left else 0.0

    def counts(self, length: int) -> list[int]:
        """How many of the first `length` positions each source gets."""

        def divide(first: int, after: int, count: int) -> list[int]:
            if after - first == 1:
                return [count]
            middle, share = self._halves(first, after)
            left = int(count * share + 0.5)
            return divide(first, middle, left) + divide(middle, after, count - left)

        return divide(0, len(self.weights), length)

    def longest(self, lengths: list[int]) -> int:
        """The most positions at which no source gives more records than its length."""

        def repeats(length: int) -> bool:
            return any(n > most for n, most in zip(self.counts(length), lengths, strict=True))

        return bisect.bisect_left(range(sum(lengths) + 1), True, key=repeats) - 1

    def draws(self, positions: Int64s) -> tuple[Int64s, Int64s]:
        """For each position, its source, and how many earlier positions that source got."""
        sources, earlier = np.empty_like(positions), np.empty_like(positions)

        def divide(first: int, after: int, rows: Int64s, at: Int64s) -> None:
            if after - first == 1 or not len(rows):
                sources[rows], earlier[rows] = first, at
                return
            middle, share = self._halves(first, after)
            before = (at * share + 0.5).astype(np.int64)
            is_left = ((at + 1) * share + 0.5).astype(np.int64) > before
            divide(first, middle, rows[is_left], before[is_left])
            divide(middle, after, rows[~is_left], (at - before)[~is_left])

        divide(0, len(self.weights), np.arange(len(positions)), positions)
        return sources, earlier

    def stirred_draws(self, positions: Int64s, length: int, seed: int) -> tuple[Int64s, Int64s]:
        """Like `draws`, with neighbouring positions shuffled. Each source keeps its own order."""
        rows, row_of = np.unique(positions // _STIRRED, return_inverse=True)
        grid = rows[:, None] * _STIRRED + np.arange(_STIRRED)
        sources, earlier = (x.reshape(grid.shape) for x in self.draws(grid.ravel()))
        keys = random_bits(grid, seed_of("mix", seed))
        keys[grid >= length] = np.iinfo(np.uint64).max  # Positions past the end stay there.
        stirred = np.take_along_axis(sources, keys.argsort(kind="stable"), 1)
        # A source's n-th position in the stirred row gets its n-th record of that row.
        by_source = np.take_along_axis(earlier, sources.argsort(kind="stable"), 1)
        np.put_along_axis(earlier, stirred.argsort(kind="stable"), by_source, 1)
        return stirred[row_of, positions % _STIRRED], earlier[row_of, positions % _STIRRED]
