"""Reads records with their places, and the first ones of a view without building an index."""

import contextlib
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.errors import NotSeekableError
from tfrecord_fs._base.progress import Advance
from tfrecord_fs._query.planner.planner import plan_scan
from tfrecord_fs._shards.index.catalog import Catalog
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.sources.blocks import ScanBlock, between
from tfrecord_fs._shards.sources.fileset import FileSet
from tfrecord_fs._shards.sources.records import Records
from tfrecord_fs._shards.sources.tfrecords import TFRecords
from tfrecord_fs._shards.sources.views import Derived, Positions, View, Whole, rebased
from tfrecord_fs._storage.store import File

_MOST_BYTES = 4 * MIB  # No further record is read after so many bytes.
_MOST_INDEXES = 16


class Found(NamedTuple):
    """A payload, and its place, on which its partition columns and its added columns depend."""

    payload: bytes
    number: int  # in the whole data set
    file: File
    record: int  # its number in that file


def found_in(block: ScanBlock) -> Iterator[Found]:
    origins = block.origins
    for row, payload in enumerate(block.copies()):
        file = origins.files[0 if origins.file_numbers is None else origins.file_numbers[row]]
        yield Found(payload, int(origins.indices[row]), file, int(origins.records[row]))


def streamed(
    source: FileSet, most_ahead: int | None, start: int = 0
) -> Generator[Found, None, None]:
    """The records from a position on, read from the start with at most so many bytes ahead."""
    source = source.with_options(most_ahead=most_ahead)
    with contextlib.closing(plan_scan(source).blocks()) as blocks:
        for block in between(blocks, start, None):
            yield from found_in(block)


def fetched(records: Records, numbers: Int64s) -> list[Found]:
    """The records of these numbers, through the indexes."""
    places = [(number, *records.numbering.find(number)) for number in numbers.tolist()]
    return [
        Found(payload, number, records.files[file], record)
        for payload, (number, file, record) in zip(records.take_any(numbers), places, strict=True)
    ]


@dataclass
class Beginning:
    """The start of a stream. It is read as far as is asked, but not once it has `most_bytes`."""

    stream: Iterator[Found]
    most_bytes: int
    found: list[Found] = field(default_factory=list)
    size: int = 0
    is_whole: bool = False  # whether the stream has ended

    def read(self, count: int | None) -> bool:
        """Read so many records or all, and say whether the bytes sufficed for that."""
        while not self.is_whole and (count is None or len(self.found) < count):
            if self.size >= self.most_bytes:
                return False
            if (record := next(self.stream, None)) is None:
                self.is_whole = True
            else:
                self.found.append(record)
                self.size += len(record.payload) + 16
        return True


class NeedsIndexError(Exception):
    """The records cannot be found without reading much of the data set."""


class _ExistingIndexes(Catalog):
    """A catalog that only finds indexes, and only a few."""

    def load(self, numbers: Sequence[int]) -> None:
        if len(numbers) > _MOST_INDEXES:
            raise NeedsIndexError
        super().load(numbers)

    def _scan(self, file: File, advance: Advance, concurrent_readers: int) -> bytes:
        raise NeedsIndexError

    def _warn(self, message: str) -> None:
        """Give no warning that an index will be built, since this catalog builds none."""


@dataclass
class _Streamed(View):
    """All records, of which those near the start can be counted and read by streaming."""

    records: TFRecords
    beginning: Beginning

    def length(self, up_to: int | None = None) -> int:
        if None not in self.records.numbering.counts:
            return self.records.numbering.length(up_to)
        if up_to is None and self.records.source.stored_bytes > _MOST_BYTES:
            raise NeedsIndexError
        return self._read(up_to)

    def resolve(self, positions: Positions) -> Positions:
        return positions

    def position_of(self, number: int) -> int:
        return number

    def get(self, number: int) -> Found:
        self._read(number + 1)
        return self.beginning.found[number]

    def _read(self, count: int | None) -> int:
        if not self.beginning.read(count):
            raise NeedsIndexError
        return len(self.beginning.found[:count])


def first_records(view: View, records: TFRecords, count: int) -> Iterator[Found]:
    """Up to `count` first records, and fewer if they are large.

    Raises:
        NeedsIndexError: Not even the first is near the start of the files or in an existing index.
    """
    source = records.source.with_options(on_damage=None, progress=False, most_ahead=MIB)
    if not isinstance(view, Whole):
        # A file that has no index, or cannot have one, may still have the records near its start.
        with contextlib.suppress(NeedsIndexError, NotSeekableError):
            yield from _fetched(view, source, records.numbering.counts, count)
            return
    with contextlib.closing(streamed(source, MIB)) as stream:
        whole = _Streamed(records, Beginning(stream, _MOST_BYTES))
        view = _over(view, whole)
        for position in range(count):
            try:
                if view.length(position + 1) <= position:
                    return
                yield whole.get(view.resolve(position))
            except NeedsIndexError:
                if position == 0:
                    raise
                return


def _fetched(view: View, source: FileSet, counts: list[int | None], count: int) -> list[Found]:
    options = source.options
    arguments = options.locator, options.codec, False, counts, options.checksums
    records = TFRecords(source, catalog=_ExistingIndexes(source.files, *arguments))
    view = rebased(view, records)
    if not len(numbers := view.resolve(np.arange(view.length(count)))):
        return []
    distinct, inverse = np.unique(numbers, return_inverse=True)
    totals = np.cumsum(records.sizes(distinct)[inverse])
    return fetched(records, numbers[: np.searchsorted(totals, _MOST_BYTES) + 1])


def _over(view: View, whole: View) -> View:
    """The same view, with another in the place of the whole data set."""
    if isinstance(view, Derived):
        return replace(view, parent=_over(view.parent, whole))
    return whole if isinstance(view, Whole) else view
