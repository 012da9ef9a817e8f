"""Streams and fetches the records of fixed-length files, numbered across the files."""

import contextlib
import functools
import itertools
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tfrecord_fs._base.errors import (
    CorruptRecordError,
    NotSeekableError,
    OnDamage,
    OnError,
    damage_handler,
    report,
)
from tfrecord_fs._base.progress import progress_bar
from tfrecord_fs._datasets.fixed_length.detection import TRIAL_BYTES, detect
from tfrecord_fs._datasets.fixed_length.layout import Layout
from tfrecord_fs._datasets.fixed_length.restarts import RestartCatalog, stream_error
from tfrecord_fs._formats.compression.codecs import SEEKABLE, Codec, decompress
from tfrecord_fs._formats.framing.cursor import Cursor
from tfrecord_fs._formats.framing.kernels import kernels
from tfrecord_fs._shards.index.fetching import send_requests
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.index.numbering import Numbering
from tfrecord_fs._shards.index.ranges import (
    FEW_REQUESTS,
    Merging,
    RangeRequest,
    Restarts,
    plan,
    plan_plain,
)
from tfrecord_fs._shards.sources.records import Location, Records
from tfrecord_fs._shards.stream import naming
from tfrecord_fs._storage.downloads import ByteRange, downloads
from tfrecord_fs._storage.store import unseekable


class FixedLengthRecords(Records):
    """The records behind a `FixedLengthDataset`.

    `codecs` has each file's codec, or None if it can be detected only while the file is streamed.
    """

    def __init__(
        self,
        catalog: RestartCatalog,
        layout: Layout,
        codecs: Sequence[Codec | None],
        on_error: OnError,
        counts: Sequence[int | None] | None = None,
    ) -> None:
        self.files, self.layout = catalog.files, layout
        self.on_damage = damage_handler(on_error)
        self._catalog, self._codecs, self._on_error = catalog, codecs, on_error
        self.numbering = Numbering(counts or [None] * len(self.files), self._count)
        self._counts = self.numbering.counts
        for number, file in enumerate(self.files):
            if codecs[number] == "none" and file.size is not None and file.seekable:
                self._set_count(number, file.size, self.on_damage)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._catalog, self.layout, self._codecs, self._on_error, self._counts)

    def _set_count(self, number: int, size: int, on_damage: OnDamage | None) -> None:
        """Count a file's records from its decompressed size, reporting leftover bytes once."""
        if self._counts[number] is None:
            if error := self.layout.misfit(size, self.files[number].url):
                report([error], on_damage)
            self._counts[number] = self.layout.count(size)

    def _count(self, unknown: list[int]) -> None:
        self._prepare(unknown)
        for number in unknown:
            size = self._catalog.use(number, lambda index: index.summary.plain_size)
            self._set_count(number, size, self.on_damage)

    def _prepare(self, numbers: Sequence[int]) -> None:
        """Check that these files allow random access, and load their restart points."""
        for number in numbers:
            file, codec = self.files[number], self._codecs[number]
            if codec is None or file.size is None or not file.seekable:
                raise unseekable(file)
            if codec not in SEEKABLE:
                raise NotSeekableError(
                    f"{file.url}: {codec} files can be streamed but not read at random; "
                    "decompress it, or compress it with gzip instead"
                )
        self._catalog.load([number for number in numbers if self._codecs[number] != "none"])

    def locate(self, number: int) -> Location:
        file, record = self.numbering.find(number)
        offset = self.layout.offset(record)
        return Location(self.files[file].url, record, offset, self.layout.record_bytes)

    def get(self, number: int) -> bytes:
        file_number, record = self.numbering.find(number)
        file, start = self.files[file_number], self.layout.offset(record)
        if self._codecs[file_number] != "none" or not file.seekable:
            return super().get(number)
        return file.store.read(file, start, start + self.layout.record_bytes)

    def sizes(self, numbers: Int64s) -> Int64s:
        return np.full(len(numbers), self.layout.record_bytes)

    def restarts(self, files: Sequence[int]) -> list[Restarts | None]:
        self._prepare(files)
        return [None if self._codecs[file] == "none" else self._restarts(file) for file in files]

    def _restarts(self, file: int) -> Restarts:
        offsets = self._catalog.use(file, lambda index: [point.offset for point in index.points()])
        first, hop = self.layout.offset(0), self.layout.offset(1) - self.layout.offset(0)
        records = np.clip(-((first - np.array([0, *offsets])) // hop), 0, self._counts[file])
        return Restarts(records, is_aligned=False)

    def take(
        self, numbers: Int64s, concurrent_readers: int = 1, merging: Merging = FEW_REQUESTS
    ) -> list[bytes]:
        wanted = self.numbering.by_file(numbers)
        self._prepare(list(wanted))
        reads = [
            read
            for file_number, records in wanted.items()
            for read in self._plan(file_number, records, merging)
        ]
        batches = send_requests(
            reads, lambda number, stored: _unpack(reads[number], stored), concurrent_readers
        )
        return list(itertools.chain.from_iterable(batches))

    def _plan(self, file_number: int, records: Int64s, merging: Merging) -> Iterable[RangeRequest]:
        file, starts = self.files[file_number], self.layout.offset(records)
        ends = starts + self.layout.record_bytes
        if self._codecs[file_number] == "none":
            return plan_plain(file, starts, ends, merging)
        return self._catalog.use(
            file_number, functools.partial(plan, file, starts=starts, ends=ends)
        )

    def all_batches(self, joined: bool = False) -> Generator[list[Any], None, None]:
        """Every record in order, in the lists that `Layout.cut` gives."""
        byte_ranges = [ByteRange(file) for file in self.files]
        total = sum(file.size or 0 for file in self.files) or None
        with (
            progress_bar(self._catalog.progress, "reading", total) as advance,
            contextlib.closing(downloads(byte_ranges, advance)) as sources,
        ):
            for number, download in enumerate(sources):
                yield from self._batches(number, Cursor(download), joined)

    def _batches(self, number: int, stored: Cursor, joined: bool) -> Iterator[list[Any]]:
        """Yield one file's records in lists.

        Reading stops at damage, because without checksums no later record can be found or trusted.
        """
        file, layout, on_damage = self.files[number], self.layout, self.on_damage
        codec = self._codecs[number] or detect(file, stored.peek(TRIAL_BYTES)[:TRIAL_BYTES], layout)
        cursor = Cursor(naming(file, decompress(stored, codec)))
        yield from layout.cut(cursor, joined)
        if found := cursor.take_break():
            report(
                [stream_error(file, found, cursor.offset, layout.count(cursor.offset))], on_damage
            )
        else:
            self._set_count(number, cursor.offset, on_damage)


def _unpack(read: RangeRequest, stored: bytes) -> list[bytes]:
    """Decompress the bytes fetched for a request if necessary, and cut out its records."""
    plain, (starts, ends), file = read.plain(stored), read.places(), read.file
    if len(plain) < ends[-1]:
        offset = int(read.starts[0]) + len(plain)
        message = f"{file.url}: at byte {offset:,}: the data no longer inflates as it did before"
        raise CorruptRecordError(message, file.url, offset)
    return kernels.slices(plain, starts, ends)
