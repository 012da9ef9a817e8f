"""Numbers the records of many files consecutively, counting only the files that it needs."""

import bisect
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tfrecord_fs._shards.index.format import Int64s


class Numbering:
    """`counts` is None for an uncounted file. `count` is called to fill in some of those."""

    def __init__(
        self, counts: Iterable[int | None], count: Callable[[list[int]], None] | None = None
    ) -> None:
        self.counts = list(counts)
        self._count = count
        self._known: tuple[list[int], Int64s] = [0], np.zeros(1, np.int64)

    def _extend(self, records: int | None) -> tuple[list[int], Int64s]:
        """Count files until they hold `records`. Returns `starts` as a list and as an array."""
        starts, array = self._known
        files = len(self.counts)
        while len(starts) <= files and (records is None or starts[-1] < records):
            done = len(starts) - 1
            stop = files if records is None else min(done + max(done // 2, 1), files)
            if unknown := [number for number in range(done, stop) if self.counts[number] is None]:
                assert self._count
                self._count(unknown)
            counted: Iterable[Any] = itertools.takewhile(lambda n: n is not None, self.counts)
            starts = list(itertools.accumulate(counted, initial=0))
            self._known = starts, array = starts, np.array(starts)
        return starts, array

    def starts(self, records: int | None = None) -> list[int]:
        """Each file's first record, then the total, for enough files to hold so many records."""
        return self._extend(records)[0]

    def length(self, up_to: int | None = None) -> int:
        """The number of records, or `up_to` if that is less."""
        total = self.starts(up_to)[-1]
        return total if up_to is None else min(total, up_to)

    def find(self, number: int) -> tuple[int, int]:
        """The file that holds a record, and the record's number there."""
        starts = self.starts(number + 1)
        file = bisect.bisect_right(starts, number) - 1
        return file, number - starts[file]

    def find_all(self, numbers: Int64s) -> tuple[Int64s, Int64s]:
        """Like `find`, for numbers in any order."""
        starts = self._extend(int(numbers.max()) + 1)[1]
        files = np.searchsorted(starts, numbers, "right") - 1
        return files, numbers - starts[files]

    def by_file(self, numbers: Int64s) -> dict[int, Int64s]:
        """Rising record numbers, as numbers within each file that has some."""
        starts, array = self._extend(int(numbers.max()) + 1)
        if len(starts) == 2:
            return {0: numbers}
        first, last = (np.searchsorted(array, numbers[[0, -1]], "right") - 1).tolist()
        cuts = np.append(np.searchsorted(numbers, array[first : last + 1]), len(numbers))
        return {
            first + n: numbers[cuts[n] : cuts[n + 1]] - starts[first + n]
            for n in np.flatnonzero(np.diff(cuts)).tolist()
        }


def distinct(numbers: Int64s) -> Int64s:
    """`np.unique` for numbers that are at least 0, without its slow hash table (NumPy 2.3)."""
    numbers = np.sort(numbers)
    return numbers[np.diff(numbers, prepend=-1) > 0]


def runs_of(numbers: Int64s) -> tuple[Int64s, Int64s]:
    """The start and the stop of each run of consecutive numbers. There is at least one number."""
    ends = np.flatnonzero(np.diff(numbers) != 1)
    return numbers[np.append(0, ends + 1)], numbers[np.append(ends, -1)] + 1


def as_array(numbers: range | Int64s) -> Int64s:
    if isinstance(numbers, range):
        return np.arange(numbers.start, numbers.stop, dtype=np.int64)
    return numbers
