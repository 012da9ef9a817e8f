"""Summaries of a stream of values that take a fixed amount of memory.

Each takes a whole array of distinct values with their counts. The sketch libraries take one value
a call, or cost over 100 ns a value, which is several times what decoding that value costs.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfrecord_fs._example.arrays import Offsets
from tfrecord_fs._looking.hashing import bits_of, mix

_REGISTER_BITS = 14  # The standard error is 1.04 / sqrt(2**14), or 0.8%.
_FINE_BINS, _SHOWN_BINS = 200, 20
_SMALLEST_EXPONENT = -46  # below the smallest float32


class Counts(NamedTuple):
    """Distinct values in rising order, and how often each occurs."""

    values: np.ndarray
    counts: Offsets

    @classmethod
    def of(cls, values: np.ndarray) -> "Counts":
        """Count values. NaNs come last, each as a value of its own."""
        if values.dtype == np.int64 and len(values):
            low, high = int(values.min()), int(values.max())
            if high - low < 2 * len(values):
                low = 0 if 0 <= low <= len(values) else low
                counts = np.bincount(values - low if low else values)
                seen = np.flatnonzero(counts)
                return cls(seen + low, counts[seen])
        ordered = np.sort(values)
        bounds = _bounds(ordered)
        if len(bounds) > len(ordered):
            return cls(ordered, np.ones(len(ordered), np.int64))
        return cls(ordered[bounds[:-1]], bounds[1:] - bounds[:-1])

    def commonest(self, capacity: int) -> tuple[np.ndarray | slice, int]:
        """The positions of at most so many values, and the largest count among the others."""
        if len(self.counts) <= capacity:
            return slice(None), 0
        repeated = self.counts[self.counts > 1]
        cut = int(np.sort(repeated)[-capacity - 1]) if len(repeated) > capacity else 1
        return np.flatnonzero(self.counts > cut), cut


def _bounds(ordered: np.ndarray) -> Offsets:
    """Where each value first occurs in a sorted array, and then the array's length."""
    is_first = np.ones(len(ordered) + 1, bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_first[1:-1])
    return np.flatnonzero(is_first)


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
            self._register(new.values)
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
            self._registers = np.zeros(1 << _REGISTER_BITS, np.uint8)
            if self.kept is not None:
                self._register(self.kept.values)
        hashes = mix(bits_of(values) + np.uint64(0x9E3779B97F4A7C15)).view(np.int64)
        # A float's exponent gives the position of the highest set bit among the 50 upper ones.
        upper = (hashes.view(np.uint64) >> np.uint64(_REGISTER_BITS)).view(np.int64) | 1
        ranks = 1023 + 64 - _REGISTER_BITS - (upper.astype(np.float64).view(np.int64) >> 52)
        np.maximum.at(self._registers, hashes & len(self._registers) - 1, ranks.astype(np.uint8))

    def distinct(self) -> int:
        """The number of distinct values, by Ertl's estimator, which needs no bias table."""
        if self._registers is None:
            return 0 if self.kept is None else len(self.kept.values)
        size = len(self._registers)
        empty, *ranked = np.bincount(self._registers).tolist()
        sigma = empty / size + sum((empty / size) ** 2**k * 2 ** (k - 1) for k in range(1, 32))
        harmonic = size * sigma + sum(count / 2**rank for rank, count in enumerate(ranked, 1))
        return round(size**2 / (2 * math.log(2) * harmonic))


class Bin(NamedTuple):
    """The number of values with `low <= value < high`."""

    low: float
    high: float
    values: int


class Histogram:
    """Exact counts in bins whose width is a power of ten, and grows with the values' range."""

    __slots__ = ("_counts", "_edges", "_exponent", "_first", "_is_integer", "high", "low")

    def __init__(self, first: Counts) -> None:
        self._is_integer = first.values.dtype == np.int64
        self.low, self.high = first.values[0].item(), first.values[-1].item()
        self._exponent = 0 if self._is_integer else _SMALLEST_EXPONENT
        self._first = 0
        self._edges: np.ndarray | None = None
        # One distinct value needs no bins yet, and most features of a very wide set have no more.
        self._counts: Offsets | int = 0
        self.add(first)

    def add(self, new: Counts) -> None:
        """Count more finite values."""
        low = min(self.low, new.values[0].item())
        high = max(self.high, new.values[-1].item())
        if low == high:
            self._counts += int(new.counts[0])
            return
        if (low, high) != (self.low, self.high) or self._edges is None:
            self._widen(low, high)
        assert self._edges is not None
        self.low, self.high = low, high
        before = np.concatenate([[0], new.counts.cumsum()])
        inner = before[new.values.searchsorted(self._edges)]
        self._counts += np.concatenate([inner, before[-1:]]) - np.concatenate([[0], inner])

    def _bin_of(self, value: float, exponent: int) -> int:
        top, bottom = value.as_integer_ratio()
        return top * 10**-exponent // bottom if exponent < 0 else top // (bottom * 10**exponent)

    def _widen(self, low: float, high: float) -> None:
        exponent = max(self._exponent, math.floor(math.log10((high - low) / _FINE_BINS)))
        while self._bin_of(high, exponent) - self._bin_of(low, exponent) >= _FINE_BINS:
            exponent += 1
        first = self._bin_of(low, exponent)
        size = self._bin_of(high, exponent) - first + 1
        if self._edges is not None and (exponent, size) == (self._exponent, len(self._edges) + 1):
            return
        counts = np.zeros(size, np.int64)
        if isinstance(self._counts, int):
            counts[self._bin_of(self.low, exponent) - first] = self._counts
        else:
            factor = 10 ** (exponent - self._exponent)
            numbers = range(self._first, self._first + len(self._counts))
            np.add.at(counts, [number // factor - first for number in numbers], self._counts)
        self._exponent, self._first, self._counts = exponent, first, counts
        self._edges = np.array([self._edge(number) for number in range(first + 1, first + size)])

    def _edge(self, number: int) -> float:
        exponent = self._exponent
        edge = number * 10**exponent if exponent >= 0 else number / 10**-exponent
        return edge if self._is_integer else float(edge)

    def bins(self) -> list[Bin]:
        """At most about 20 bins of one width: 1, 2 or 5 times a power of ten."""
        if isinstance(self._counts, int):
            after = self.low + 1 if self._is_integer else math.nextafter(self.low, math.inf)
            return [Bin(self.low, after, self._counts)]
        factor = next(n for n in (1, 2, 5, 10) if len(self._counts) <= n * _SHOWN_BINS)
        numbered = enumerate(self._counts.tolist(), self._first)
        return [
            Bin(self._edge(n * factor), self._edge((n + 1) * factor), sum(x[1] for x in group))
            for n, group in itertools.groupby(numbered, lambda pair: pair[0] // factor)
        ]
