"""Reads a source's records by position, in whichever way gives them soonest.

Records near the start are streamed, so that they need no index. Others are fetched through the
indexes. A source that cannot have indexes, for its damage or its codec, is streamed throughout.
"""

import collections
import contextlib
import threading
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from typing import TypeAlias, TypeVar

import numpy as np

from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.errors import (
    CorruptRecordError,
    NotSeekableError,
    TFRecordError,
    is_foreign_payload,
)
from tfrecord_fs._base.halving import items_or_errors
from tfrecord_fs._base.progress import Advance
from tfrecord_fs._cli.viewer.jobs import Job
from tfrecord_fs._cli.viewer.notices import Notices
from tfrecord_fs._datasets.html.first_records import Beginning, Found, fetched, streamed
from tfrecord_fs._query.planner.planner import plan_scan
from tfrecord_fs._shards.index.catalog import Catalog
from tfrecord_fs._shards.sources.fileset import FileSet
from tfrecord_fs._shards.sources.tfrecords import TFRecords
from tfrecord_fs._shards.sources.views import rebased
from tfrecord_fs._storage.store import File

T = TypeVar("T")
Payload: TypeAlias = Found | CorruptRecordError

STREAMED_PAGES = 4  # So many pages are streamed while the indexes are not ready.
_PAGE_RECORDS, _PAGE_BYTES = 50, 16 * MIB
_CACHE_BYTES, _ENTRY_BYTES = 128 * MIB, 200
# Above this size, a damaged TFDS split is not streamed for each page. Its records keep their
# numbers, and those of the damaged shard show an error.
_LARGEST_RESTREAMED = 1024 * MIB
_READ_AHEAD = 8 * MIB  # The usual read-ahead would fetch many times a page's size.
_DAMAGE_MESSAGES = 3
_NO_INDEX = (CorruptRecordError, NotSeekableError)


class _WatchedCatalog(Catalog):
    """A catalog that notes how far each build is, and does not repeat one that cannot succeed."""

    def __init__(self, source: FileSet, notices: Notices) -> None:
        options = source.options
        arguments = options.locator, options.codec, False, source.counts, options.checksums
        super().__init__(source.files, *arguments)
        self.scanned = collections.Counter[File]()
        self._failures: dict[File, Exception] = {}
        self._notices = notices

    def _warn(self, message: str) -> None:
        with self._notices.collecting():
            super()._warn(message)

    def _scan(self, file: File, advance: Advance, concurrent_readers: int) -> bytes:
        if failure := self._failures.get(file):
            raise failure.with_traceback(None)
        self.scanned[file] = 0
        try:
            return super()._scan(file, lambda n: self.scanned.update({file: n}), concurrent_readers)
        except _NO_INDEX as error:
            self._failures[file] = error
            raise


class Reader:
    """Reads and caches the records of one source. The threads of all requests share it.

    Attributes:
        source: The source, with options that raise at damage.
        counting: Finds the number of records, and builds the indexes that this takes.
        obstacle: Why the source can only be streamed, once that is known.
        damage: The messages of the first damaged places that were skipped.
        page_size: How many records a page has. `open` settles it.
        record_bytes: The mean size of the first page's records.
        prefers_indexes: Whether records are too large to stream past.
    """

    def __init__(self, source: FileSet, notices: Notices) -> None:
        options = replace(source.options, on_damage=None, progress=False)
        whole = replace(source, options=options, view=None)
        self._catalog = _WatchedCatalog(whole, notices)
        self._notices = notices
        self.view = rebased(source.view, TFRecords(whole, catalog=self._catalog))
        self.source = replace(whole, view=source.view and self.view)
        self.counting = Job(self._count)
        self.obstacle: Exception | None = None
        self.damage: dict[object, str] = {}
        self.page_size, self.record_bytes = _PAGE_RECORDS, 1
        self.prefers_indexes = False
        is_restreamable = source.counts is None or source.stored_bytes <= _LARGEST_RESTREAMED
        self._may_stream = source.view is None and is_restreamable
        self._cache = collections.OrderedDict[int, Found]()
        self._cache_bytes = 0
        self._end: int | None = None  # the number of records, if an intact stream has reached it
        self._lock = threading.RLock()

    @property
    def is_renumbered(self) -> bool:
        """Whether damage is skipped, so that positions count only the readable records."""
        return isinstance(self.obstacle, CorruptRecordError)

    def open(self) -> list[Found]:
        """Read the first page, and one record to show that there are more."""
        with contextlib.closing(self._stream(self.source)) as stream:
            first = Beginning(stream, _PAGE_BYTES)
            with contextlib.suppress(CorruptRecordError):
                if not first.read(_PAGE_RECORDS):
                    self.page_size = len(first.found)
                first.most_bytes = first.size + 1
                first.read(self.page_size + 1)
        for position, found in enumerate(first.found):
            self.remember(position, found)
        self._end = len(first.found) if first.is_whole else None
        self.record_bytes = first.size // max(len(first.found), 1) + 1
        return first.found[: self.page_size]

    def open_unread(self, record_bytes: int) -> None:
        """Take the place of `open` for large records, whose files are known to have indexes."""
        self.prefers_indexes, self.record_bytes = True, record_bytes
        self.page_size = min(-(-_PAGE_BYTES // record_bytes), _PAGE_RECORDS)

    def indexed_fraction(self) -> float:
        """How much of the source has been counted, by its stored bytes."""
        pairs = zip(self.source.files, self._catalog.numbering.counts, strict=True)
        scanned = self._catalog.scanned
        done = sum(scanned[file] if count is None else file.size or 0 for file, count in pairs)
        return min(done / max(self.source.stored_bytes, 1), 1)

    def read(self, positions: Sequence[int]) -> dict[int, Payload]:
        """The payload of each position that exists, or the error if its record is damaged."""
        found: dict[int, Payload] = {}
        is_indexed = self.prefers_indexes or (self.counting.is_done and self.source.counts is None)
        is_near = max(positions, default=0) <= STREAMED_PAGES * self.page_size

        def missing() -> list[int]:
            with self._lock:
                found.update({n: self._cache[n] for n in positions if n in self._cache})
            wanted = set(positions) - set(found)
            return sorted(n for n in wanted if self._end is None or n < self._end)

        if is_near and not (is_indexed or self.obstacle):
            with contextlib.suppress(CorruptRecordError):  # The indexes may lead past the damage.
                return self._pick(self.source, missing(), found)
        if not self.obstacle:
            try:
                return self._fetch(missing(), found)
            except _NO_INDEX as error:
                self._give_up_indexes(error)
                found.clear()
        return self._pick(self._tolerant(), missing(), found)

    def scan(self, run: Callable[[FileSet], T]) -> T:
        """Call `run` with the source. At damage, call it again with one that skips damage.

        That one also skips payloads of another format, which match no filter.
        """
        with self._notices.collecting():
            if not self.damage:
                try:
                    return run(self.source)
                except CorruptRecordError as error:
                    self._note(error)
            return run(self._skipping())

    def _skipping(self) -> FileSet:
        if self._may_stream and not self.obstacle:
            try:
                self._catalog.load(range(len(self.source.files)))
            except _NO_INDEX as error:
                self._give_up_indexes(error)
        # With indexes, fetching keeps the numbers of the records that follow a damaged one.
        return self._tolerant() if self.obstacle else replace(self._tolerant(), view=self.view)

    def remember(self, position: int, found: Found) -> None:
        """Keep a record for the requests that follow a page, such as those for its pictures."""
        with self._lock:
            if position not in self._cache:
                self._cache_bytes += len(found.payload) + _ENTRY_BYTES
            self._cache[position] = found
            self._cache.move_to_end(position)
            while self._cache_bytes > _CACHE_BYTES and len(self._cache) > 1:
                self._cache_bytes -= len(self._cache.popitem(last=False)[1].payload) + _ENTRY_BYTES

    def _count(self) -> int:
        if self._end is not None:
            return self._end
        if not self.obstacle:
            try:
                return self.view.length()
            except _NO_INDEX as error:
                self._give_up_indexes(error)
        return plan_scan(self._tolerant()).count()

    def _fetch(self, positions: list[int], found: dict[int, Payload]) -> dict[int, Payload]:
        length = self.view.length(positions[-1] + 1) if positions else 0
        if not (positions := [n for n in positions if n < length]):
            return found
        records, numbers = self.view.records, self.view.resolve(np.array(positions))
        if self._may_stream:  # A file that has no index fails here, and a damaged record below.
            self._catalog.load(np.unique(records.numbering.find_all(numbers)[0]).tolist())
        payloads = items_or_errors(
            lambda rows: fetched(records, numbers[rows]), len(numbers), CorruptRecordError
        )
        found.update(zip(positions, payloads, strict=True))
        with self._lock:  # Another thread may have renumbered the records during the fetch.
            for position in () if self.obstacle else positions:
                if isinstance(payload := found[position], Found):
                    self.remember(position, payload)
        return found

    def _pick(
        self, source: FileSet, positions: list[int], found: dict[int, Payload]
    ) -> dict[int, Payload]:
        """Stream from the start as far as the last of these rising positions."""
        if positions:
            wanted = set(positions)
            with contextlib.closing(self._stream(source, positions[0])) as stream:
                for position, record in zip(
                    range(positions[0], positions[-1] + 1), stream, strict=False
                ):
                    if position in wanted:
                        found[position] = record
                        self.remember(position, record)
        return found

    def _stream(self, source: FileSet, start: int = 0) -> Generator[Found, None, None]:
        # Without indexes, the page may lie far into the stream.
        return streamed(source, None if self.obstacle else _READ_AHEAD, start)

    def _tolerant(self) -> FileSet:
        return self.source.with_options(on_damage=self._note)

    def _note(self, error: TFRecordError) -> None:
        """Readers word the same damage differently, so its file and record tell repeats apart."""
        if len(self.damage) < _DAMAGE_MESSAGES and not is_foreign_payload(error):
            place = getattr(error, "url", None), getattr(error, "record", None)
            self.damage.setdefault(place, str(error))

    def _give_up_indexes(self, error: Exception) -> None:
        if not self._may_stream:
            raise error
        with self._lock:
            if self.obstacle:
                return
            # Positions now count the readable records, so those after the damage have moved.
            self.obstacle, self._cache_bytes = error, 0
            self._cache.clear()
        if isinstance(error, CorruptRecordError):
            self._note(error)
        self.counting.forget()
