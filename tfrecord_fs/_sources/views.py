"""Which records a dataset shows, and in what order. A view holds nothing for each record."""

import abc
import functools
from dataclasses import dataclass
from typing import TypeVar

from tfrecord_fs._index.format import Int64s
from tfrecord_fs._sources.permutation import Permutation
from tfrecord_fs._sources.records import Records

Positions = TypeVar("Positions", int, Int64s)


class View(abc.ABC):
    @abc.abstractmethod
    def length(self, up_to: int | None = None) -> int:
        """The length, or `up_to` if that is less, which may need fewer files counted."""

    @abc.abstractmethod
    def resolve(self, positions: Positions) -> Positions:
        """The numbers in the whole data set of the records at these positions, which exist."""

    @abc.abstractmethod
    def position_of(self, number: int) -> int | None:
        """Where the view shows a record of the whole data set, if it does."""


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


@dataclass(frozen=True)
class Sliced(View):
    parent: View
    start: int | None
    stop: int | None
    step: int

    def __str__(self) -> str:
        bounds = ":".join("" if bound is None else str(bound) for bound in (self.start, self.stop))
        return f"{self.parent}[{bounds}{'' if self.step == 1 else f':{self.step}'}]"

    def _range(self, up_to: int | None) -> range:
        needed = None
        if min(self.start or 0, self.stop or 0, self.step) >= 0:  # It does not depend on the end.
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


@dataclass(frozen=True)
class Evened(View):
    """Without the last records that keep the length from being a multiple of `count`."""

    parent: View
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
class Shuffled(View):
    parent: View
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
