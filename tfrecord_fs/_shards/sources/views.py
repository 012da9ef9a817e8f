"""Which records a dataset shows, and in what order.

A *position* counts the records of a view, and a *number* those of the whole data set. Only
`Selected` stores anything for each record.
"""

import abc
import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias, TypeVar

import numpy as np

from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.sources.permutation import Permutation
from tfrecord_fs._shards.sources.records import Records

Positions = TypeVar("Positions", int, Int64s)
NumberRange: TypeAlias = tuple[int, int | None]  # a start and a stop; None is the data set's end


class View(abc.ABC):
    """Its `str` is what follows the dataset's name in a `repr`."""

    records: Records

    @abc.abstractmethod
    def length(self, up_to: int | None = None) -> int:
        """The number of positions, or `up_to` if that is less, which may count fewer files."""

    @abc.abstractmethod
    def resolve(self, positions: Positions) -> Positions:
        """The numbers of the records at these positions, which exist."""

    @abc.abstractmethod
    def position_of(self, number: int) -> int | None:
        """A position at which the view shows this record, or None if there is none."""

    def ranges(self) -> list[NumberRange] | None:
        """The view as ranges of consecutive records, which can be streamed; None if scattered."""
        return None

    def numbers_by(self, size: int) -> Iterator[Int64s]:
        """The numbers of all the view's records in order, `size` at a time."""
        start = 0
        while (stop := self.length(start + size)) > start:
            yield self.resolve(np.arange(start, stop))
            start = stop


@dataclass(frozen=True)
class Whole(View):
    records: Records

    def __str__(self) -> str:
        return ""

    def length(self, up_to: int | None = None) -> int:
        return self.records.numbering.length(up_to)

    def resolve(self, positions: Positions) -> Positions:
        return positions

    def position_of(self, number: int) -> int | None:
        return number

    def ranges(self) -> list[NumberRange]:
        return [(0, None)]


@dataclass(frozen=True, eq=False)
class Selected(View):
    """The records of these numbers, in this order. Numbers may repeat."""

    records: Records
    numbers: Int64s

    def __str__(self) -> str:
        return f"[{len(self.numbers):,} selected]"

    def length(self, up_to: int | None = None) -> int:
        return len(self.numbers[:up_to])

    def resolve(self, positions: Positions) -> Positions:
        if isinstance(positions, int):
            return int(self.numbers[positions])
        return self.numbers[positions]

    def position_of(self, number: int) -> int | None:
        return next(map(int, np.flatnonzero(self.numbers == number)), None)


@dataclass(frozen=True)
class Derived(View):
    """A view of another view."""

    parent: View

    @property
    def records(self) -> Records:  # type: ignore[override]
        return self.parent.records


@dataclass(frozen=True)
class Sliced(Derived):
    start: int | None
    stop: int | None
    step: int

    def __str__(self) -> str:
        bounds = ":".join("" if bound is None else str(bound) for bound in (self.start, self.stop))
        return f"{self.parent}[{bounds}{'' if self.step == 1 else f':{self.step}'}]"

    @property
    def _is_from_start(self) -> bool:
        """Whether the slice's positions do not depend on the parent's length."""
        return min(self.start or 0, self.stop or 0, self.step) >= 0

    def _range(self, up_to: int | None) -> range:
        """The parent's positions that the slice shows: at least the first `up_to` of them."""
        needed = None
        if self._is_from_start:
            enough = up_to and (self.start or 0) + (up_to - 1) * self.step + 1
            needed = min((n for n in (enough, self.stop) if n is not None), default=None)
        return range(self.parent.length(needed))[self.start : self.stop : self.step]

    def length(self, up_to: int | None = None) -> int:
        return len(self._range(up_to)[:up_to])

    def resolve(self, positions: Positions) -> Positions:
        # A step past any length is used for one position at most, and must not overflow.
        step = max(min(self.step, 1 << 62), -1 << 62)
        return self.parent.resolve(self._range(1).start + positions * step)

    def position_of(self, number: int) -> int | None:
        position, shown = self.parent.position_of(number), self._range(None)
        return shown.index(position) if position is not None and position in shown else None

    def ranges(self) -> list[NumberRange] | None:
        if self.step != 1 or (outer := self.parent.ranges()) is None:
            return None
        if self._is_from_start:
            return _slice_ranges(outer, self.start or 0, self.stop)
        shown = self._range(None)
        return _slice_ranges(outer, shown.start, shown.stop)


def _slice_ranges(ranges: list[NumberRange], start: int, stop: int | None) -> list[NumberRange]:
    """The part of some ranges that lies between two positions."""
    kept: list[NumberRange] = []
    position = 0
    for first, after in ranges:
        ends = [end for end in (after, stop and first + stop - position) if end is not None]
        begin, end = first + max(start - position, 0), min(ends, default=None)
        if end is None or begin < end:
            kept.append((begin, end))
        position += (after or first) - first
    return kept


@dataclass(frozen=True)
class Evened(Derived):
    """The parent without its last few records, so that the length is a multiple of `count`."""

    count: int

    def __str__(self) -> str:
        return f"{self.parent}[multiple of {self.count}]"

    def length(self, up_to: int | None = None) -> int:
        length = self.parent.length(up_to and up_to + self.count - 1)
        length -= length % self.count
        return length if up_to is None else min(length, up_to)

    def resolve(self, positions: Positions) -> Positions:
        return self.parent.resolve(positions)

    def position_of(self, number: int) -> int | None:
        position = self.parent.position_of(number)
        return position if position is not None and position < self.length() else None


@dataclass(frozen=True)
class Shuffled(Derived):
    seed: int
    epoch: int

    def __str__(self) -> str:
        return f"{self.parent}.shuffle({self.seed}, epoch={self.epoch})"

    @functools.cached_property
    def _permutation(self) -> Permutation:
        return Permutation(self.parent.length(), self.seed, self.epoch)

    def length(self, up_to: int | None = None) -> int:
        return self.parent.length(up_to)

    def resolve(self, positions: Positions) -> Positions:
        if isinstance(positions, int):
            return self.parent.resolve(self._permutation.one(positions))
        return self.parent.resolve(self._permutation.many(positions))

    def position_of(self, number: int) -> int | None:
        position = self.parent.position_of(number)
        return None if position is None else self._permutation.inverse(position)


def rebased(view: View | None, records: Records) -> View:
    """The same view of the same files, opened again as `records`. None stands for all of them."""
    if view is None:
        return Whole(records)
    if isinstance(view, Derived):
        return replace(view, parent=rebased(view.parent, records))
    return replace(view, records=records)  # type: ignore[type-var]


def shows_all(view: View, numbers: Int64s) -> list[bool]:
    """For each record, whether a view has it at any position."""
    root = view
    while isinstance(root, Derived):
        root = root.parent
    if isinstance(root, Whole):
        return [view.position_of(number) is not None for number in numbers.tolist()]
    # A record may be selected several times, and a slice may keep any one of them.
    return np.isin(numbers, view.resolve(np.arange(view.length()))).tolist()
