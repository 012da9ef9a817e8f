"""One numbering over the records of many files, which counts no more files than it must."""

import bisect
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tfrecord_fs._index.format import Int64s


class Numbering:
    """`count` is given the numbers of files whose `counts` are needed, and fills those in."""

    def __init__(self, counts: Iterable[int | None], count: Callable[[list[int]], None]) -> None:
        self.counts = list(counts)
        self._count = count
        self._known: tuple[list[int], Int64s] = [0], np.zeros(1, np.int64)

    def _extend(self, records: int | None) -> tuple[list[int], Int64s]:
        """The starts, as a list for one look-up and as an array for many."""
        starts, array = self._known
        files = len(self.counts)
        while len(starts) <= files and (records is None or starts[-1] < records):
            done = len(starts) - 1
            stop = files if records is None else min(done + max(done // 2, 1), files)
            if unknown := [number for number in range(done, stop) if self.counts[number] is None]:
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

    def place(self, number: int) -> tuple[int, int]:
        """The file that holds a record, and the record's number there."""
        starts = self.starts(number + 1)
        file = bisect.bisect_right(starts, number) - 1
        return file, number - starts[file]

    def runs(self, numbers: Int64s) -> list[tuple[int, Int64s]]:
        """Each run of record numbers that lie in one file: the file, and their numbers there."""
        starts, array = self._extend(int(numbers.max()) + 1)
        if len(starts) == 2:
            return [(0, numbers)]
        owners = np.searchsorted(array, numbers, "right") - 1
        cuts = [0, *(np.flatnonzero(np.diff(owners)) + 1).tolist(), len(numbers)]
        spans = zip(owners[cuts[:-1]].tolist(), cuts, cuts[1:], strict=False)
        return [(file, numbers[i:j] - starts[file]) for file, i, j in spans]

    def by_file(self, numbers: Int64s) -> dict[int, Int64s]:
        """Rising record numbers, as numbers within each file that has some."""
        return dict(self.runs(numbers))
