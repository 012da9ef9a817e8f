"""Counts the commonest and the distinct values of a stream in a fixed amount of memory.

The sketch takes a whole sorted array at a time. Those of Apache DataSketches cost 100 to 500 ns a
value from Python, which is many times what decoding that value costs.
"""

import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfrecord_fs._example.arrays import Offsets
from tfrecord_fs._looking.hashing import bits_of, mix

_CACHED_VALUES = 1 << 16
_REGISTERS = 1 << 14  # The standard error is 1.04 / sqrt(2**14), or 0.8%.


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
        if self.ordered is None:
            return float((self.values.astype(np.float64) * self.counts).sum())
        return float(self.ordered.sum(dtype=np.float64))

    def between(self, edges: np.ndarray) -> Offsets:
        """How many values are below the first edge, between each two, and from the last on."""
        ends = np.empty(len(edges) + 2, np.int64)
        ends[0], ends[1:-1], ends[-1] = 0, self.each.searchsorted(edges), len(self.each)
        if self.ordered is None:
            ends = np.concatenate([[0], self.counts.cumsum()])[ends]
        return ends[1:] - ends[:-1]

    def commonest(self, capacity: int) -> tuple[np.ndarray | slice, int]:
        """The positions of at most so many values, and the largest count among the others."""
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


def _rank_hashes(values: np.ndarray) -> np.ndarray:
    """A hash of each value, as wide as the value. Floats are mixed as in MurmurHash3."""
    if values.dtype != np.float32:
        return mix(bits_of(values) + np.uint64(0x9E3779B97F4A7C15))
    hashes = (values + 0).view(np.uint32)  # Adding 0 turns -0.0 into 0.0, which has other bits.
    hashes += np.uint32(0x9E3779B9)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        hashes ^= hashes >> np.uint32(shift)
        hashes *= np.uint32(factor)
    return hashes


class Frequencies:
    """The commonest values, and the number of distinct ones.

    Both are exact until there are more than `capacity` values. From then on, the rarest values are
    dropped, and a HyperLogLog counts the distinct ones.

    Attributes:
        kept: The values that are still counted.
        labels: For each of those, whatever the caller gave to show in its place.
        error: No value occurred more than this many times beyond its count in `kept`.
    """

    __slots__ = ("_registers", "error", "kept", "labels")

    def __init__(self) -> None:
        self.kept: Counts | None = None
        self.labels: pa.Array | None = None
        self.error = 0
        self._registers: np.ndarray | None = None

    def add(self, new: Counts, capacity: int, labels: pa.Array | None = None) -> None:
        """Count more values. `labels` has one item for each of `new.commonest(capacity)`."""
        chosen, cut = new.commonest(capacity)
        if cut or self._registers is not None:
            self._register(new.each)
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
        if cut and self._registers is None:
            self._register(merged.values)
        self.error += cut
        self.kept = Counts(merged.values[chosen], merged.counts[chosen])
        if labels is not None:
            self.labels = pa.concat_arrays([self.labels, labels]).take(sources[chosen])

    def _register(self, values: np.ndarray) -> None:
        if self._registers is None:
            self._registers = np.zeros(_REGISTERS, np.uint8)
            if self.kept is not None:
                self._register(self.kept.values)
        for start in range(0, len(values), _CACHED_VALUES):
            part = values[start : start + _CACHED_VALUES]
            # A value's rank is one more than its hash's leading zeros. Once no register is below
            # some rank, most values cannot raise any, and are dropped after this first hash.
            hashes = _rank_hashes(part)
            bits = 8 * hashes.itemsize
            if lowest := int(self._registers.min()):
                rows = np.flatnonzero(hashes <= (2**bits - 1) >> lowest)
                part, hashes = part[rows], hashes[rows]
            ranks = (bits + 1 - np.frexp(hashes.astype(np.float64))[1]).astype(np.uint8)
            numbers = mix(bits_of(part + 0)) if bits == 32 else hashes
            np.maximum.at(self._registers, numbers.view(np.int64) & _REGISTERS - 1, ranks)

    def distinct(self) -> int:
        """The number of distinct values, by Ertl's estimator, which needs no bias table."""
        if self._registers is None:
            return 0 if self.kept is None else len(self.kept.values)
        empty, *ranked = np.bincount(self._registers).tolist()
        sigma = power = empty / _REGISTERS
        weight = 1
        while (power := power * power) > 1e-12:
            sigma, weight = sigma + power * weight, 2 * weight
        harmonic = _REGISTERS * sigma + sum(n / 2**rank for rank, n in enumerate(ranked, 1))
        return round(_REGISTERS**2 / (2 * math.log(2) * harmonic))
