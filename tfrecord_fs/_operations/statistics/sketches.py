"""Counts the commonest and the distinct values of a stream in a fixed amount of memory.

The sketches take a whole array at a time and merge it into what they hold. No library does both:
Apache DataSketches takes one value for each call from Python, and the estimates of DuckDB and
Polars cannot be merged. Arrow's `value_counts` and DuckDB's `approx_top_k` each take several times
as long as all of `describe`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfrecord_fs._formats.example.arrays import Offsets
from tfrecord_fs._shards.sources.permutation import mix

_CACHED_VALUES = 1 << 16  # Hashing is quickest for as many values as fit in the CPU's cache.
_KEPT_HASHES = 1 << 13  # The standard error of a distinct count is 1 / sqrt(2**13), or 1.1%.
_NO_HASHES = np.zeros(0, np.float32)


class Counts(NamedTuple):
    """Distinct values in rising order, and how often each occurs.

    Attributes:
        ordered: Every value with its repeats, if most values occur only once. `values` then has
            only the others, because a count for each would take longer than the sort did.
    """

    values: np.ndarray
    counts: Offsets
    ordered: np.ndarray | None = None

    @classmethod
    def of(cls, values: np.ndarray, capacity: int) -> "Counts":
        """Count values that are not NaN. Up to `capacity` distinct ones all get a count."""
        if values.dtype == np.int64 and len(values):
            low, high = int(values.min()), int(values.max())
            if high - low < 2 * len(values):
                low = 0 if 0 <= low <= len(values) else low
                counts = np.bincount(values - low if low else values)
                seen = np.flatnonzero(counts)
                return cls(seen + low, counts[seen])
        return cls.of_sorted(np.sort(values), capacity)

    @classmethod
    def of_sorted(cls, ordered: np.ndarray, capacity: int) -> "Counts":
        is_repeat = ordered[1:] == ordered[:-1]
        distinct = len(ordered) - int(np.count_nonzero(is_repeat))
        is_mostly_unique = distinct > max(capacity, len(ordered) // 2)
        counted = ordered[1:][is_repeat] if is_mostly_unique else ordered
        bounds = _bounds(counted)
        counts = bounds[1:] - bounds[:-1] + is_mostly_unique
        return cls(counted[bounds[:-1]], counts, ordered if is_mostly_unique else None)

    @property
    def each(self) -> np.ndarray:
        """Each value at least once, in rising order."""
        return self.values if self.ordered is None else self.ordered

    def total(self) -> float:
        """The sum of all values, with their repeats. That of integers is exact."""
        if self.values.dtype.kind == "f":
            with np.errstate(over="ignore", invalid="ignore"):  # A sum of float64 can overflow.
                return self._sum(self.each, np.float64)
        # Neither half of the bits can overflow an int64 in a sum of under 2**31 values.
        high, low = (x.view(np.int64) for x in (self.each >> 32, self.each & 0xFFFFFFFF))
        return self._sum(high, np.int64) * 2**32 + self._sum(low, np.int64)

    def _sum(self, each: np.ndarray, dtype: type) -> float:
        terms = each * self.counts if self.ordered is None else each
        return terms.sum(dtype=dtype).item()

    def between(self, edges: np.ndarray) -> Offsets:
        """How many values are below the first edge, between each two, and from the last on."""
        ends = np.empty(len(edges) + 2, np.int64)
        ends[0], ends[1:-1], ends[-1] = 0, self.each.searchsorted(edges), len(self.each)
        if self.ordered is None:
            ends = np.concatenate([[0], self.counts.cumsum()])[ends]
        return ends[1:] - ends[:-1]

    def commonest(self, capacity: int) -> tuple[np.ndarray | slice, int]:
        """The positions of the commonest values, and the largest count among the others."""
        if len(self.counts) <= capacity:
            return slice(None), int(self.ordered is not None)
        repeated = self.counts[self.counts > 1]
        cut = int(np.sort(repeated)[-capacity - 1]) if len(repeated) > capacity else 1
        return np.flatnonzero(self.counts > cut), cut


def _bounds(ordered: np.ndarray) -> Offsets:
    """Where each value first occurs in a sorted array, and then the array's length."""
    is_first = np.ones(len(ordered) + 1, bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_first[1:-1])
    return np.flatnonzero(is_first)


def _hashes(values: np.ndarray) -> np.ndarray:
    """A hash of each value, as wide as the value. Floats get the rounds of MurmurHash3."""
    if values.dtype != np.float32:
        values = values + 0 if values.dtype == np.float64 else values  # -0.0 becomes 0.0.
        return mix(values.view(np.uint64) + np.uint64(0x9E3779B97F4A7C15))
    hashes = (values + 0).view(np.uint32)  # Adding 0 turns -0.0 into 0.0, which has other bits.
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        hashes ^= hashes >> np.uint32(shift)
        hashes *= np.uint32(factor)
    return hashes


def _union(parts: Sequence[np.ndarray]) -> np.ndarray:
    """The distinct values of some arrays, in rising order. `np.unique` is several times slower."""
    ordered = np.sort(np.concatenate(parts))
    return ordered[_bounds(ordered)[:-1]]


def _smallest_hashes(smallest: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Add values to a "k minimum values" sketch: the smallest hashes, as fractions of their range.

    The more distinct values there are, the closer to 0 those hashes lie.
    """
    scale, waiting = 2 ** (8 * values.itemsize), []
    for start in range(0, len(values), _CACHED_VALUES):
        hashes = _hashes(values[start : start + _CACHED_VALUES])
        if len(smallest) == _KEPT_HASHES:
            hashes = hashes[hashes < int(float(smallest[-1]) * scale)]
        waiting.append(hashes.astype(np.float32) / np.float32(scale))
        if sum(map(len, waiting)) >= _KEPT_HASHES or start + _CACHED_VALUES >= len(values):
            smallest, waiting = _union([smallest, *waiting])[:_KEPT_HASHES].copy(), []
    return smallest


class Frequencies:
    """The commonest values, and the number of distinct ones.

    Both are exact until there are more than `capacity` values. From then on, the rarest values are
    dropped, and `count_distinct` gives an estimate.

    Attributes:
        kept: The values that are still counted.
        labels: For each of those, whatever the caller gave to show in its place.
        error: No value occurred more than this many times beyond its count in `kept`.
        hashes: The smallest hashes of all values, once some were dropped from `kept`.
    """

    __slots__ = ("error", "hashes", "kept", "labels")

    def __init__(self) -> None:
        self.kept: Counts | None = None
        self.labels: pa.Array | None = None
        self.error = 0
        self.hashes = _NO_HASHES

    def add(self, new: Counts, capacity: int, labels: pa.Array | None = None) -> None:
        """Count more values. `labels` has one item for each of `new.commonest(capacity)`."""
        chosen, cut = new.commonest(capacity)
        if cut or self.error:
            self.hashes = _smallest_hashes(self.all_hashes(), new.each)
        self.error += cut
        values, counts = new.values[chosen], new.counts[chosen]
        if self.kept is None:
            self.kept, self.labels = Counts(values, counts), labels
            return
        if not len(values):
            return
        values = np.concatenate([self.kept.values, values])
        order = values.argsort(kind="stable")
        firsts = _bounds(values[order])[:-1]
        totals = np.add.reduceat(np.concatenate([self.kept.counts, counts])[order], firsts)
        sources = order[firsts]
        merged = Counts(values[sources], totals)
        chosen, cut = merged.commonest(capacity)
        if cut and not self.error:
            self.hashes = _smallest_hashes(_NO_HASHES, merged.values)
        self.error += cut
        self.kept = Counts(merged.values[chosen], merged.counts[chosen])
        if labels is not None:
            self.labels = pa.concat_arrays([self.labels, labels]).take(sources[chosen])

    def all_hashes(self) -> np.ndarray:
        """The smallest hashes of all values, whether or not some were dropped."""
        if self.error or self.kept is None:
            return self.hashes
        return _smallest_hashes(_NO_HASHES, self.kept.values)


def count_distinct(parts: Sequence[Frequencies]) -> int:
    """The number of different values in some streams of one type, taken together."""
    if not any(part.error for part in parts):
        kept = [part.kept.values for part in parts if part.kept is not None]
        return len(_union(kept)) if len(kept) > 1 else sum(map(len, kept))
    hashes = _union([part.all_hashes() for part in parts])
    if len(hashes) < _KEPT_HASHES:
        return len(hashes)
    return round((_KEPT_HASHES - 1) / float(hashes[_KEPT_HASHES - 1]))
