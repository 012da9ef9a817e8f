"""The indexes of a source's files, each found or built when it is first needed."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.errors import StaleIndexError, warn
from tfrecord_fs._base.progress import Advance, no_progress
from tfrecord_fs._base.threads import checkpoint
from tfrecord_fs._formats.compression.codecs import Codec
from tfrecord_fs._shards.index.builder import build
from tfrecord_fs._shards.index.container import BadIndexError
from tfrecord_fs._shards.index.finding import cache_path, each_file, fresh_index, read_index
from tfrecord_fs._shards.index.format import Index
from tfrecord_fs._shards.index.locator import IndexLocator, IndexPath
from tfrecord_fs._shards.index.manifest import manifest_summaries
from tfrecord_fs._shards.index.numbering import Numbering
from tfrecord_fs._storage.store import File

T = TypeVar("T")

_HELD_BYTES = 16 * MIB  # The indexes of further files are read a page at a time.


class Catalog:
    """The indexes and the numbering of some files. It is thread-safe, and pickles only counts."""

    def __init__(
        self,
        files: Sequence[File],
        locator: IndexLocator,
        codec: Codec | None = None,
        progress: bool | None = None,
        counts: Sequence[int | None] | None = None,
        checksums: bool = True,
    ) -> None:
        self.files, self.locator, self.codec, self.progress = files, locator, codec, progress
        self.checksums = checksums
        known = counts or [0 if file.size == 0 else None for file in files]
        self.numbering = Numbering(known, self._count)
        self._counts = self.numbering.counts
        self._indexes: dict[int, Index] = {}
        self._from_store: set[int] = set()
        self._manifests_read = False
        self._locks: dict[object, threading.Lock] = {}
        self._warned = False
        self._room = _HELD_BYTES

    def __reduce__(self) -> tuple[Any, ...]:
        options = self.locator, self.codec, self.progress
        return type(self), (self.files, *options, self._counts, self.checksums)

    @contextlib.contextmanager
    def once(self, key: object) -> Iterator[None]:
        """Let one thread at a time do the work that `key` stands for."""
        # The process is in the key, since a lock that was held at a fork stays held in the child.
        lock = self._locks.setdefault((os.getpid(), key), threading.Lock())
        while not lock.acquire(timeout=0.1):
            checkpoint()
        try:
            yield
        finally:
            lock.release()

    def _count(self, unknown: list[int]) -> None:
        if len(self.files) > 1:
            self._read_manifests()
        self.load([number for number in unknown if self._counts[number] is None])

    def _read_manifests(self) -> None:
        with self.once("manifests"):
            if self._manifests_read:
                return
            for number, summary in enumerate(manifest_summaries(self.files, self.locator)):
                if summary and self._counts[number] is None:
                    self._counts[number] = summary.records
            self._manifests_read = True

    def load(self, numbers: Sequence[int]) -> None:
        """Have the indexes of these files at hand, fetching or building them side by side."""
        if missing := [number for number in numbers if number not in self._indexes]:
            files = [self.files[number] for number in missing]
            each_file(files, self.progress, "indexing", lambda n, *x: self._index(missing[n], *x))

    def stored_index(self, number: int) -> Index | None:
        """A file's index, if it is loaded and the store has no other."""
        return self._indexes.get(number) if number in self._from_store else None

    def use(self, number: int, question: Callable[[Index], T]) -> T:
        """Call `question` with a file's index. An index with a damaged page is built again."""
        if number not in self._indexes:
            self.load([number])
        try:
            return question(self._indexes[number])
        except BadIndexError as error:
            self._warn(f"{error}; building it again in the local cache")
            return question(self._accept(number, self._build(self.files[number], no_progress, 1)))

    def _index(self, number: int, advance: Advance, concurrent_readers: int) -> None:
        file = self.files[number]
        with self.once(number):
            if number in self._indexes:
                return
            index = fresh_index(file, self._cache_path(file))
            if index is None:
                index = self._stored(file)
                self._from_store.add(number)
            if index:
                advance(file.size or 0)
            self._accept(number, index or self._build(file, advance, concurrent_readers))

    def _stored(self, file: File) -> Index | None:
        try:
            index = read_index(self.locator.sidecar(file))
        except BadIndexError as error:
            self._warn(f"{error}; building it again in the local cache")
            return None
        if index is None or index.summary.describes(file):
            return index
        self._warn(
            f"{file.url}: its index is for another version of the file, so a new one is being "
            "built in the local cache. Store new ones with `tfrecord-fs index`, or, if the files "
            "are exact copies of the indexed ones, vouch for that with `tfrecord-fs index --adopt`"
        )
        return None

    def _build(self, file: File, advance: Advance, concurrent_readers: int) -> Index:
        data = self._scan(file, advance, concurrent_readers)
        if file.version and self.checksums:  # Strict readers share the cache.
            self._cache_path(file).put_if_possible(data)
        return Index.from_bytes(data, file.url)

    # A catalog of another record format replaces these two, and `_stored`.
    def _scan(self, file: File, advance: Advance, concurrent_readers: int) -> bytes:
        return build(file, self.codec, advance, concurrent_readers, self.checksums)

    def _cache_path(self, file: File) -> IndexPath:
        return cache_path(file)

    def note_count(self, number: int, found: int) -> None:
        """Enter a file's number of records, which must be the one that is known, if one is."""
        if (expected := self._counts[number]) not in (None, found):
            raise StaleIndexError(
                f"{self.files[number].url}: it holds {found:,} records, not the {expected:,} "
                "recorded for it, so the data set's numbering cannot be trusted"
            )
        self._counts[number] = found

    def _accept(self, number: int, index: Index) -> Index:
        self.note_count(number, index.summary.records)
        self._room -= index.release_beyond(self._room)
        self._indexes[number] = index
        return index

    def _warn(self, message: str) -> None:
        """Warn once for the whole data set, since its files usually share the fault."""
        if not self._warned:
            self._warned = True
            warn(message)
