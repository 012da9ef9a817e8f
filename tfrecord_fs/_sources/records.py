"""The numbered records behind a dataset."""

import abc
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tfrecord_fs._errors import OnError
from tfrecord_fs._index.format import Int64s
from tfrecord_fs._index.numbering import Numbering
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
    numbering: Numbering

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
