"""Finds or builds the parts of a source's files, and fetches them verified."""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tfrecord_fs._base.config import KIB
from tfrecord_fs._base.errors import CorruptRecordError, warn
from tfrecord_fs._base.progress import Advance, no_progress
from tfrecord_fs._formats.example.payloads import Payloads
from tfrecord_fs._formats.framing.kernels import kernels
from tfrecord_fs._formats.framing.layout import FOOTER_BYTES, HEADER_BYTES
from tfrecord_fs._shards.index.builder import build
from tfrecord_fs._shards.index.catalog import Catalog
from tfrecord_fs._shards.index.container import BadIndexError
from tfrecord_fs._shards.index.fetching import send_requests
from tfrecord_fs._shards.index.finding import cache_path, each_file, fresh_index
from tfrecord_fs._shards.index.format import Index, Int64s
from tfrecord_fs._shards.index.locator import IndexPath
from tfrecord_fs._shards.index.parts import SECTION, PartsWriter, ShardParts
from tfrecord_fs._shards.index.ranges import Merging, RangeRequest, plan
from tfrecord_fs._storage.store import File, changed

T = TypeVar("T")

_FIRST_READ_BYTES = 8 * KIB  # It has the facts and the counts of a shard of large records.
_MERGING = Merging(2 * KIB)


class Wanted(NamedTuple):
    """Some rows of `Large.parts`, of one record of one file."""

    file: int
    record: int
    parts: Int64s


class PartsCatalog:
    """The parts of a catalog's files. It is thread-safe, and pickles only the catalog.

    Args:
        builds: Whether to build missing parts, which takes a pass over their file.
    """

    def __init__(self, catalog: Catalog, builds: bool) -> None:
        self.catalog, self._builds = catalog, builds
        self._found: dict[int, ShardParts | None] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.catalog, self._builds)

    def load(self, numbers: Sequence[int]) -> list[ShardParts | None]:
        """The parts of these files, or None for a file that has none."""
        if missing := [number for number in numbers if number not in self._found]:
            files = [self.catalog.files[number] for number in missing]
            shows = self.catalog.progress if self._builds else False
            each_file(files, shows, "indexing", lambda n, *x: self._load(missing[n], *x))
        return [self._found[number] for number in numbers]

    def of_files(self, numbers: Sequence[int]) -> "PartsCatalog":
        """A catalog of only these files, with the parts that are loaded."""
        whole = self.catalog
        files, counts = ([x[n] for n in numbers] for x in (whole.files, whole.numbering.counts))
        options = whole.locator, whole.codec, whole.progress, counts, whole.checksums
        some = PartsCatalog(Catalog(files, *options), self._builds)  # type: ignore[arg-type]
        some._found = dict(enumerate(self.load(numbers)))
        return some

    def is_loaded(self, number: int) -> bool:
        return number in self._found

    def use(self, number: int, question: Callable[[ShardParts], T]) -> T | None:
        """Ask about a file's parts. Damaged ones are built again, or else count as missing."""
        (parts,) = self.load([number])
        try:
            return question(parts) if parts else None
        except BadIndexError as error:
            warn(f"{error}; store them again with `tfrecord-fs index --force --parts`")
            self._found[number] = parts = (
                self._build(number, no_progress, 1) if self._builds else None
            )
            return question(parts) if parts else None

    def fetch(
        self, wanted: Sequence[Wanted], concurrent_readers: int = 1
    ) -> list[list[memoryview]]:
        """The bytes of each part of each request. No two requests share a part."""
        jobs: list[tuple[RangeRequest, Int64s]] = []
        firsts = np.cumsum([0, *(len(x.parts) for x in wanted)])
        by_file: dict[int, list[int]] = {}
        for position, request in enumerate(wanted):
            by_file.setdefault(request.file, []).append(position)
        for file, positions in by_file.items():
            rows = self._rows(file, [wanted[n] for n in positions], firsts[positions])
            index = self._index(file)
            reads = plan(self.catalog.files[file], index, rows[:, 0], rows[:, 1], _MERGING)
            jobs += ((read, rows[read.first : read.first + len(read.starts)]) for read in reads)
        found: list[Any] = [None] * firsts[-1]

        def finish(number: int, stored: bytes) -> None:
            read, rows = jobs[number]
            for place, data in zip(rows[:, 4].tolist(), _verified(read, stored, rows), strict=True):
                found[place] = data

        for _ in send_requests([read for read, _ in jobs], finish, concurrent_readers):
            pass
        return [found[start:stop] for start, stop in itertools.pairwise(firsts)]

    def _index(self, file: int) -> Index:
        parts = self._found[file]
        return parts.index if parts else self.catalog.use(file, lambda index: index)

    def _rows(self, file: int, wanted: list[Wanted], firsts: Int64s) -> Int64s:
        """Each part's start and end in the file, its CRC, its record and its place in a result."""
        records, counts = np.array([x.record for x in wanted]), [len(x.parts) for x in wanted]
        distinct, inverse = np.unique(records, return_inverse=True)
        starts, ends = (np.repeat(x[inverse], counts) for x in self._index(file).frames(distinct))
        parts = np.concatenate([x.parts for x in wanted])
        parts[:, :2] += starts[:, None] + HEADER_BYTES
        if (parts[:, 1] > ends - FOOTER_BYTES).any():
            raise self._index(file).container.bad("a part lies outside its record")
        places = np.arange(len(parts)) + np.repeat(firsts - (np.cumsum(counts) - counts), counts)
        rows = np.column_stack([parts, np.repeat(records, counts), places])
        return rows[np.argsort(rows[:, 0])]

    def _load(self, number: int, advance: Advance, readers: int) -> None:
        file = self.catalog.files[number]
        with self.catalog.once(("parts", number)):
            if number in self._found:
                return
            parts = self._at(file, cache_path(file)) or self._stored(number)
            if parts is None and self._builds:
                parts = self._build(number, advance, readers)
            else:
                advance(file.size or 0)
            if parts:
                self.catalog.note_count(number, parts.index.summary.records)
            self._found[number] = parts

    def _stored(self, number: int) -> ShardParts | None:
        file = self.catalog.files[number]
        if index := self.catalog.stored_index(number):
            return self._in(index)
        return self._at(file, self.catalog.locator.sidecar(file))

    def _at(self, file: File, path: IndexPath | None) -> ShardParts | None:
        index = fresh_index(file, path, _FIRST_READ_BYTES)
        return self._in(index) if index else None

    def _in(self, index: Index) -> ShardParts | None:
        with contextlib.suppress(BadIndexError):
            if index.has_section(SECTION):
                parts = ShardParts(index)
                return parts if parts.verified or not self.catalog.checksums else None
        return None

    def _build(self, number: int, advance: Advance, readers: int) -> ShardParts:
        catalog, file, writer = self.catalog, self.catalog.files[number], PartsWriter()
        reading = catalog.codec, advance, readers, catalog.checksums
        plain = build(file, *reading, lambda block: writer.add(Payloads.of(block)))
        index, sections = Index.from_bytes(plain, file.url), writer.finish(catalog.checksums)
        if file.version and catalog.checksums:  # Strict readers share the cache.
            with contextlib.suppress(OSError):
                cache_path(file).put(index.with_sections(file, *sections))
            if cached := self._at(file, cache_path(file)):
                return cached
        data = b"".join(index.with_sections(file, *sections))
        return ShardParts(Index.from_bytes(data, file.url))


def has_cached_parts(file: File) -> bool:
    """Whether `steps` or `pack` has left this file's parts in the local cache."""
    index = fresh_index(file, cache_path(file), _FIRST_READ_BYTES)
    return bool(index and index.has_section(SECTION))


def _verified(read: RangeRequest, stored: bytes, rows: Int64s, tries: int = 2) -> list[memoryview]:
    plain, (starts, ends) = memoryview(read.plain(stored)), read.places()
    found = [plain[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
    is_wrong = np.array(list(map(kernels.crc32c, found))) != rows[:, 2]
    if not (is_wrong := is_wrong | (ends > len(plain))).any():
        return found
    if tries > 1:  # The fault may have been the network's.
        return _verified(read, read.fetch(again=True), rows, tries - 1)
    if not read.file.version:
        raise changed(read.file)
    offset, _, _, record, _ = rows[is_wrong.argmax()].tolist()
    raise CorruptRecordError(
        f"{read.file.url}: the part of record {record:,} at byte {offset:,} does not match its "
        "checksum: the file is damaged; `tfrecord-fs verify` tells how badly",
        read.file.url,
        offset,
        record,
    )
