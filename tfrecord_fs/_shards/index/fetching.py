"""Fetching records by their numbers, verified."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import numpy as np

from tfrecord_fs._base.config import settings
from tfrecord_fs._base.errors import CorruptRecordError, StaleIndexError
from tfrecord_fs._base.threads import checkpoint, map_ahead
from tfrecord_fs._formats.example.payloads import Payloads, unpack
from tfrecord_fs._formats.framing.kernels import kernels
from tfrecord_fs._formats.framing.layout import (
    ANY_LENGTH,
    CHECK_BOTH,
    FOOTER_BYTES,
    HEADER_BYTES,
    OVERHEAD,
)
from tfrecord_fs._formats.framing.scanner import check_length
from tfrecord_fs._shards.index.format import Index, Int64s
from tfrecord_fs._shards.index.ranges import FEW_REQUESTS, Merging, RangeRequest, plan
from tfrecord_fs._storage.fetcher import Fetcher
from tfrecord_fs._storage.store import File, changed

T = TypeVar("T")

_SPOT_CHECKS = 16


def send_requests(
    reads: list[RangeRequest], unpack: Callable[[int, bytes], T], concurrent_readers: int = 1
) -> Iterator[T]:
    """Make the requests side by side. `unpack` gets each one's number and bytes, in order."""
    waits = [len(reads) > 1 and read.file.store.concurrent for read in reads]
    with Fetcher(itertools.compress(reads, waits), concurrent_readers) as fetcher:

        def finish(job: tuple[int, bytes | None]) -> T:
            checkpoint()
            number, stored = job
            return unpack(number, reads[number].fetch() if stored is None else stored)

        jobs = enumerate(fetcher.take() if ahead else None for ahead in waits)
        # Readers that run side by side already overlap their reads of a disk.
        heavy = sum(x.is_heavy and not (x.parts and concurrent_readers > 1) for x in reads)
        if len(reads) > 1 and 2 * heavy > len(reads):
            yield from map_ahead(finish, jobs, settings.threads)
        else:
            yield from map(finish, jobs)


class RecordFetch:
    """Some records of one file, in rising order, and the requests that get them."""

    def __init__(
        self,
        file: File,
        numbers: Int64s,
        index: Index,
        verify: bool = True,
        merging: Merging = FEW_REQUESTS,
    ) -> None:
        starts, ends = index.frames(numbers)
        largest = int(np.argmax(ends - starts))
        check_length(int(ends[largest] - starts[largest]) - OVERHEAD, file.url, numbers[largest])
        self.numbers = numbers
        self.verify = verify  # whether to check the frames' own checksums
        self.checksums = index.checksums(numbers)
        self.reads = plan(file, index, starts, ends, merging)

    def unpack(self, read: RangeRequest, stored: bytes) -> list[bytes]:
        return kernels.slices(*self.verified(read, stored))

    def verified(self, read: RangeRequest, stored: bytes, tries: int = 2) -> Payloads:
        plain = read.plain(stored)
        starts, ends = read.places()
        whole = int(np.searchsorted(ends, len(plain), "right"))
        bad = kernels.first_bad_frame(plain, starts[:whole], ends[:whole]) if self.verify else -1
        if bad < 0 and whole == len(ends):
            payloads = Payloads(plain, (starts + HEADER_BYTES).data, (ends - FOOTER_BYTES).data)
            if self.checksums is not None:
                expected = self.checksums[read.first : read.first + payloads.rows]
                if list(map(kernels.crc32c, unpack([payloads]))) != expected.tolist():
                    raise changed(read.file)
            return payloads
        file = read.file
        if tries > 1:  # The fault may have been the network's.
            return self.verified(read, read.fetch(again=True), tries - 1)
        if self.checksums is not None:
            raise changed(file)
        bad = whole if bad < 0 else bad
        record, offset = int(self.numbers[read.first + bad]), int(read.starts[bad])
        fault = "does not match its checksums"
        if read.point and not plain:
            fault = f"is among stored bytes {read.start:,} to {read.end:,}, whose checksum is wrong"
        raise CorruptRecordError(
            f"{file.url}: record {record:,} at byte {offset:,} {fault}: "
            "the file is damaged, or the index is not its own; `tfrecord-fs verify` tells which",
            file.url,
            offset,
            record,
        )


def fetch(fetches: Iterable[RecordFetch], concurrent_readers: int = 1) -> list[bytes]:
    """The payloads, file after file."""
    lists = fetch_with(RecordFetch.unpack, fetches, concurrent_readers)
    return functools.reduce(list.__iadd__, lists, [])


def fetch_with(
    finish: Callable[[RecordFetch, RangeRequest, bytes], T],
    fetches: Iterable[RecordFetch],
    concurrent_readers: int,
) -> Iterator[T]:
    """What `finish` makes of each request's bytes."""
    jobs = [(records, read) for records in fetches for read in records.reads]
    reads = [read for _, read in jobs]
    return send_requests(reads, lambda n, stored: finish(*jobs[n], stored), concurrent_readers)


def fetch_one(file: File, record: int, index: Index, verify: bool = True) -> bytes:
    """One payload. A valid frame of a plain file is read directly, which skips the planning."""
    if record >= index.summary.records:
        raise StaleIndexError(f"{file.url}: it has no record {record:,}; index it again")
    stored = None
    if index.summary.codec == "none" and file.version:
        start, end = index.frame(record)
        check_length(end - start - OVERHEAD, file.url, record)
        stored = file.store.read(file, start, end)
        starts, _, stop = kernels.scan(stored, 0, ANY_LENGTH, CHECK_BOTH)
        if len(starts) == 8 and stop == len(stored):
            return stored[HEADER_BYTES:-FOOTER_BYTES]
    records = RecordFetch(file, np.array([record]), index, verify)
    return (fetch([records]) if stored is None else records.unpack(records.reads[0], stored))[0]


def spot_check(file: File, index: Index, verify: bool = True) -> None:
    """Fetch records from all over the file by this index, which raises if one is not there."""
    if records := index.summary.records:
        numbers = np.linspace(0, records - 1, _SPOT_CHECKS, dtype=np.int64)
        fetch([RecordFetch(file, np.unique(numbers), index, verify)])
