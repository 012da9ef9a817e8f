"""The numbered records behind a dataset."""

import abc
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tfrecord_fs._errors import OnError
from tfrecord_fs._index.format import Int64s
from tfrecord_fs._storage.store import File


class Location(NamedTuple):
    """Where a record is. In a compressed file, `offset` and `size` count decompressed bytes."""

    url: str
    record: int  # its number in that file
    offset: int  # of its frame
    size: int  # of its frame


class Records(abc.ABC):
    """All the records of some files, numbered from 0. Picklable, and shared by threads."""

    files: Sequence[File]

    @abc.abstractmethod
    def starts(self, records: int | None = None) -> list[int]:
        """Each file's first record, then the total, for enough files to hold so many records."""

    def reach(self, wanted: int | None = None) -> int:
        """The number of records, or `wanted` if that is less."""
        total = self.starts(wanted)[-1]
        return total if wanted is None else min(total, wanted)

    def by_file(self, numbers: Int64s) -> dict[int, Int64s]:
        """Rising record numbers, as numbers within each file that has some."""
        starts = self.starts(int(numbers[-1]) + 1)
        if len(starts) == 2:
            return {0: numbers}
        owners = np.searchsorted(self._starts_array(starts), numbers, "right") - 1
        cuts = [0, *(np.flatnonzero(np.diff(owners)) + 1).tolist(), len(numbers)]
        files = owners[cuts[:-1]].tolist()
        spans = zip(files, cuts, cuts[1:], strict=False)
        return {file: numbers[i:j] - starts[file] for file, i, j in spans}

    def _starts_array(self, starts: list[int]) -> Int64s:
        """Converting the list costs time for each file, so it is done once."""
        known = vars(self).get("_array")
        if known is None or len(known) < len(starts):
            known = vars(self)["_array"] = np.array(starts)
        return known

    @abc.abstractmethod
    def take(self, numbers: Int64s) -> list[bytes]:
        """The records of these numbers, which exist and are in strictly rising order."""

    def get(self, number: int) -> bytes:
        return self.take(np.array([number]))[0]

    @abc.abstractmethod
    def locate(self, number: int) -> Location: ...

    @abc.abstractmethod
    def stream(self, on_error: OnError) -> Iterator[bytes]:
        """Every record in order, which needs no numbering."""

    def lookup(self, value: object) -> tuple[int, int, bytes]:
        """The file, the number in it and the payload of the record with this key."""
        raise ValueError("this dataset has no key; open it with open_dataset(..., key=FEATURE)")
