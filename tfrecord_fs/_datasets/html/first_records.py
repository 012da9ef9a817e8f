"""Reads the first records of a view in a few requests, and never builds an index for that."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.errors import NotSeekableError
from tfrecord_fs._base.progress import Advance
from tfrecord_fs._query.planner.planner import plan_scan
from tfrecord_fs._shards.index.catalog import Catalog
from tfrecord_fs._shards.sources.fileset import FileSet
from tfrecord_fs._shards.sources.tfrecords import TFRecords
from tfrecord_fs._shards.sources.views import Derived, Positions, View, Whole, rebased
from tfrecord_fs._storage.store import File

_MOST_BYTES = 4 * MIB  # No further record is read after so many bytes.
_MOST_INDEXES = 16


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
    stream: Iterator[bytes]
    payloads: list[bytes] = field(default_factory=list)
    size: int = 0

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

    def get(self, number: int) -> bytes:
        self._read(number + 1)
        return self.payloads[number]

    def _read(self, count: int | None) -> int:
        while count is None or len(self.payloads) < count:
            if self.size > _MOST_BYTES:
                raise NeedsIndexError
            if (payload := next(self.stream, None)) is None:
                return len(self.payloads)
            self.payloads.append(payload)
            self.size += len(payload) + 16
        return count


def first_records(view: View, records: TFRecords, count: int) -> Iterator[tuple[int, bytes]]:
    """The number and the payload of up to `count` first records, and fewer if they are large.

    Raises:
        NeedsIndexError: Not even the first is near the start of the files or in an existing index.
    """
    options = replace(records.source.options, on_damage=None, progress=False, most_ahead=MIB)
    source = records.source.with_options(options)
    if not isinstance(view, Whole):
        # A file that has no index, or cannot have one, may still have the records near its start.
        with contextlib.suppress(NeedsIndexError, NotSeekableError):
            yield from _fetched(view, source, records.numbering.counts, count)
            return
    with contextlib.closing(plan_scan(source).payloads()) as stream:  # type: ignore[type-var]
        whole = _Streamed(records, stream)
        streamed = _over(view, whole)
        for position in range(count):
            try:
                if streamed.length(position + 1) <= position:
                    return
                number = streamed.resolve(position)
                yield number, whole.get(number)
            except NeedsIndexError:
                if position == 0:
                    raise
                return


def _fetched(
    view: View, source: FileSet, counts: list[int | None], count: int
) -> list[tuple[int, bytes]]:
    options = source.options
    arguments = options.locator, options.codec, False, counts, options.checksums
    records = TFRecords(source, catalog=_ExistingIndexes(source.files, *arguments))
    view = rebased(view, records)
    if not len(numbers := view.resolve(np.arange(view.length(count)))):
        return []
    distinct, inverse = np.unique(numbers, return_inverse=True)
    totals = np.cumsum(records.sizes(distinct)[inverse])
    numbers = numbers[: np.searchsorted(totals, _MOST_BYTES) + 1]
    return list(zip(numbers.tolist(), records.take_any(numbers), strict=True))


def _over(view: View, whole: View) -> View:
    """The same view, with another in the place of the whole data set."""
    if isinstance(view, Derived):
        return replace(view, parent=_over(view.parent, whole))
    return whole if isinstance(view, Whole) else view
