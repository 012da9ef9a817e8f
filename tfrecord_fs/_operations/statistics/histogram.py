"""An exact histogram of a stream of numbers whose range is not known beforehand."""

import math
import sys
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from tfrecord_fs._formats.example.arrays import Offsets
from tfrecord_fs._operations.statistics.sketches import Counts

_FINE_BINS, _SHOWN_BINS = 200, 20
_EXACT_POWERS = 22  # A float64 holds the powers of ten up to this one exactly.
_SMALLEST_EXPONENTS = {"float32": -46, "float64": -324}  # below each type's smallest value


class Bin(NamedTuple):
    """The number of values with `low <= value < high`."""

    low: float
    high: float
    values: int


class Histogram:
    """Exact counts in bins whose width is a power of ten, and grows with the values' range."""

    __slots__ = ("_counts", "_dtype", "_edges", "_exponent", "_first", "_is_integer", "high", "low")

    def __init__(self, first: Counts) -> None:
        self._dtype = first.values.dtype
        self._is_integer = self._dtype.kind != "f"
        self.low, self.high = first.each[0].item(), first.each[-1].item()
        self._exponent = 0 if self._is_integer else _SMALLEST_EXPONENTS[self._dtype.name]
        self._first = 0
        self._edges: np.ndarray | None = None
        # One distinct value needs no bins yet, and most features of a very wide set have no more.
        self._counts: Offsets | int = 0
        self.add(first)

    def add(self, new: Counts) -> None:
        """Count more finite values."""
        low = min(self.low, new.each[0].item())
        high = max(self.high, new.each[-1].item())
        if low == high:
            self._counts += int(new.counts[0])
            return
        if (low, high) != (self.low, self.high) or self._edges is None:
            self._widen(low, high)
        assert self._edges is not None
        self.low, self.high = low, high
        self._counts += new.between(self._edges)

    def _bin_of(self, value: float, exponent: int) -> int:
        # The float64 0.3 is below 3 / 10, but equals the edge that stands for that number.
        top, bottom = (
            Decimal(repr(value)) if self._dtype == np.float64 else value
        ).as_integer_ratio()
        return top * 10**-exponent // bottom if exponent < 0 else top // (bottom * 10**exponent)

    def _widen(self, low: float, high: float) -> None:
        span = min(high - low, sys.float_info.max)
        exponent = max(self._exponent, math.floor(math.log10(span) - math.log10(_FINE_BINS)))
        if self._dtype == np.float64:  # Two edges must not be the same float.
            exponent = max(exponent, math.ceil(math.log10(math.ulp(max(-low, high)))))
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
            merged = self._merged(factor)
            start = self._first // factor - first
            counts[start : start + len(merged)] = merged
        self._exponent, self._first, self._counts = exponent, first, counts
        self._edges = self._inner_edges(range(first + 1, first + size))

    def _merged(self, factor: int) -> Offsets:
        """The counts in bins that are so many times as wide."""
        assert not isinstance(self._counts, int)
        return np.add.reduceat(
            self._counts, [0, *range(factor - self._first % factor, len(self._counts), factor)]
        )

    def _inner_edges(self, bins: range) -> np.ndarray:
        """These bins' edges in the values' own type, so that searching needs no cast."""
        if self._dtype in (np.float64, np.uint64):
            return np.array(list(map(self._edge, bins)), self._dtype)
        numbers = np.arange(bins.start, bins.stop, dtype=np.int64)
        if self._is_integer:
            return numbers * 10**self._exponent
        if -_EXACT_POWERS <= self._exponent <= 0:
            edges = numbers / float(10**-self._exponent)
        else:
            edges = np.array([self._edge(number) for number in numbers.tolist()])
        narrow = edges.astype(np.float32)
        return np.nextafter(narrow, np.float32(np.inf), out=narrow, where=narrow < edges)

    def _edge(self, number: int) -> float:
        exponent = self._exponent
        edge = number * 10**exponent if exponent >= 0 else number / 10**-exponent
        if self._is_integer:
            return edge
        return (
            float(edge) if abs(edge) <= sys.float_info.max else math.inf * (1 if edge > 0 else -1)
        )

    def bins(self) -> list[Bin]:
        """At most about 20 bins of one width: 1, 2 or 5 times a power of ten."""
        if isinstance(self._counts, int):
            after = self.low + 1 if self._is_integer else math.nextafter(self.low, math.inf)
            return [Bin(self.low, after, self._counts)]
        factor = next(n for n in (1, 2, 5, 10) if len(self._counts) <= n * _SHOWN_BINS)
        counts, first = self._merged(factor).tolist(), self._first // factor
        edges = [self._edge(n * factor) for n in range(first, first + len(counts) + 1)]
        return list(map(Bin, edges, edges[1:], counts))
