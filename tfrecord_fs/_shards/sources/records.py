"""Random access by record number, as an interface that each record format implements."""

import abc
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrecord_fs._base.errors import OnDamage
from tfrecord_fs._formats.example.payloads import Locate, Needed, Payloads, RecordRef, pack
from tfrecord_fs._formats.framing.kernels import kernels
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.index.numbering import Numbering
from tfrecord_fs._shards.index.ranges import FEW_REQUESTS, Merging, Restarts
from tfrecord_fs._shards.sources.blocks import Origins
from tfrecord_fs._storage.store import File


class Location(NamedTuple):
    """Where a record is. In a compressed file, `offset` and `size` count decompressed bytes.

    Attributes:
        url: Its file.
        record: Its number in that file.
        offset: Where its frame starts.
        size: The size of its frame.

    Example:
        >>> _ = tfr.write_table({"label": [7, 0]}, "train.tfrecord")
        >>> tfr.open_dataset("train.tfrecord").locate(1).record
        1
    """

    url: str
    record: int
    offset: int
    size: int


class Records(abc.ABC):
    """All the records of some files, numbered from 0. Picklable, and shared by threads."""

    files: Sequence[File]
    numbering: Numbering
    on_damage: OnDamage | None  # what iteration does at damage; None raises
    is_cut = False  # whether some are steps or packed rows
    sharing = 1  # how many neighbouring records hold each value that is fetched
    fewest_in_block = 1  # A loader fetches at least so many neighbours together.

    @abc.abstractmethod
    def take(
        self, numbers: Int64s, concurrent_readers: int = 1, merging: Merging = FEW_REQUESTS
    ) -> list[bytes]:
        """The records of these numbers, which exist and are in strictly rising order.

        `merging` says which gaps between them are read through, to save requests.
        """

    @abc.abstractmethod
    def sizes(self, numbers: Int64s) -> Int64s:
        """The bytes that each of these records takes. The numbers are as in `take`."""

    @abc.abstractmethod
    def locate(self, number: int) -> Location: ...

    @abc.abstractmethod
    def restarts(self, files: Sequence[int]) -> list[Restarts | None]:
        """For the files of these rising numbers, where reading can start; None for a plain file."""

    def reference(self, number: int) -> RecordRef:
        """A record, as an error names it."""
        file, record = self.numbering.find(number)
        return RecordRef(record, self.files[file].url)

    def locator(self, numbers: Sequence[int] | Int64s) -> Locate:
        """Names each of these records by its row among them."""
        return lambda row: self.reference(int(numbers[row]))

    def origins(self, numbers: Int64s) -> Origins:
        return Origins(self.files, *self.numbering.find_all(numbers), numbers)

    def aliases(self, number: int) -> list[int]:
        """All numbers of one stored record. Joined sources may each have it."""
        return [number]

    def identity(self) -> list[object]:
        """What decides the records apart from the files, for a loader's state."""
        return []

    def only(self, needed: Needed | None) -> "Records":
        """Records with the same numbers, whose payloads may lack all but the needed features."""
        return self

    def take_packed(
        self, numbers: Int64s, concurrent_readers: int = 1, merging: Merging = FEW_REQUESTS
    ) -> list[Payloads]:
        """Like `take`, with the payloads in a few buffers."""
        return [pack(self.take(numbers, concurrent_readers, merging))]

    def get(self, number: int) -> bytes:
        return self.take(np.array([number]))[0]

    def take_any(
        self, numbers: Int64s, concurrent_readers: int = 1, merging: Merging = FEW_REQUESTS
    ) -> list[bytes]:
        """Like `take`, for numbers in any order. A number that repeats is fetched once."""
        if not len(numbers):
            return []
        if np.all(numbers[1:] > numbers[:-1]):
            return self.take(numbers, concurrent_readers, merging)
        distinct, inverse = np.unique(numbers, return_inverse=True)
        payloads = self.take(distinct, concurrent_readers, merging)
        return kernels.pick(payloads, inverse.astype(np.int64, copy=False))

    def lookup(self, value: object) -> tuple[int, int, bytes]:
        """The file, the number in it and the payload of the record with this key."""
        raise _no_key()

    def lookup_many(self, values: Sequence[object]) -> tuple[Int64s, list[bytes]]:
        """The numbers and the payloads of the records with these keys."""
        raise _no_key()


def _no_key() -> ValueError:
    return ValueError("this dataset has no key; open it with open_dataset(..., key=FEATURE)")


class CutRecords(Records):
    """Items that are cut from stored records, such as steps. Their payloads are opaque objects."""

    is_cut = True

    @abc.abstractmethod
    def items(self, payloads: list[Any], numbers: Int64s) -> list[Any]:
        """The item for each payload that `take` gave."""
