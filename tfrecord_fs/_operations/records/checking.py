"""Checks one file and its stored index for `verify`, without holding large records."""

import contextlib
import hashlib
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.errors import CorruptRecordError, LimitError, TFRecordError
from tfrecord_fs._base.progress import Advance, no_progress
from tfrecord_fs._formats.compression.codecs import Codec
from tfrecord_fs._formats.framing.cursor import Break, Cursor
from tfrecord_fs._formats.framing.layout import OVERHEAD, Buffer
from tfrecord_fs._formats.framing.scanner import PayloadNeededError
from tfrecord_fs._query.planner.stream import recovering
from tfrecord_fs._shards.index.container import BadIndexError
from tfrecord_fs._shards.index.fetching import RecordFetch, fetch
from tfrecord_fs._shards.index.finding import read_index
from tfrecord_fs._shards.index.format import Index
from tfrecord_fs._shards.index.locator import IndexPath
from tfrecord_fs._shards.sources.fileset import ReadOptions
from tfrecord_fs._shards.stream import Fragment, FragmentReader, RunningCrc
from tfrecord_fs._storage.store import File
from tfrecord_fs._writing.indexing import column_facts

IndexState = Literal["none", "sound", "stale", "damaged"]

_SAMPLE_RECORDS, _LARGEST_SAMPLE = 16, 8 * MIB


@dataclass(frozen=True, slots=True)
class FileReport:
    """What was found in one file.

    Attributes:
        url: The file.
        records: The number of intact records.
        errors: One error for each damaged range.
        index: The state of its stored index. A stale one is never used, so it is no damage.

    Example:
        >>> _ = tfr.write_table({"label": [7, 0]}, "train.tfrecord")
        >>> tfr.verify("train.tfrecord").files[0].records
        2
    """

    url: str
    records: int
    errors: list[TFRecordError]
    index: IndexState = "none"

    @property
    def ok(self) -> bool:
        """Whether the file has no damage.

        Returns:
            True if there are no errors.

        Example:
            >>> _ = tfr.write_table({"label": [7, 0]}, "train.tfrecord")
            >>> tfr.verify("train.tfrecord").files[0].ok
            True
        """
        return not self.errors


class _FileScan:
    """Reads a file to its end, and keeps what its index is compared with."""

    def __init__(self, reader: FragmentReader, fragment: Fragment) -> None:
        self.errors: list[TFRecordError] = []
        self.records = 0
        self.lengths = hashlib.sha256()  # of the payloads' lengths
        self.stored = RunningCrc(())  # of a compressed file's stored bytes
        reader = replace(reader, on_damage=self.errors.append, decode=self._decode)
        try:
            for block in reader.blocks([fragment]):
                self.records += len(block)
                self.lengths.update(np.subtract(block.ends, block.starts).tobytes())
                del block  # It may be one huge record, and the next is about to be read.
        except (LimitError, CorruptRecordError) as error:  # A damaged archive raises the latter.
            self.errors.append(error.with_traceback(None))  # Its frames would hold the buffers.

    def _decode(self, file: File, cursor: Cursor, codec: Codec) -> Iterable[Buffer | Break]:
        self.stored = RunningCrc(() if codec == "none" else cursor.chunks(1 << 63))
        return recovering(file, cursor if codec == "none" else Cursor(self.stored), codec)


def check_file(
    options: ReadOptions,
    advance: Advance,
    concurrent_readers: int,
    large_records: AbstractContextManager[object],
    fragment: Fragment,
) -> FileReport:
    """Check a whole file. A check holds large records only under the `large_records` lock."""
    file, found = fragment.file, None
    reader = FragmentReader(None, options.checksums, advance, concurrent_readers, salvage=True)
    if file.seekable:
        # Recovery from a damaged large record needs its bytes. The file is then read again.
        with contextlib.suppress(PayloadNeededError):
            found = _FileScan(replace(reader, keep_large=False), fragment)
        reader = replace(reader, advance=no_progress)
    if found is None:
        with large_records:
            found = _FileScan(reader, fragment)
    try:
        state = _check_index(file, options, found, large_records)
    except (BadIndexError, LimitError) as error:
        state = "damaged"
        found.errors.append(error.with_traceback(None))
    return FileReport(file.url, found.records, found.errors, state)


def _check_index(
    file: File,
    options: ReadOptions,
    found: _FileScan,
    large_records: AbstractContextManager[object],
) -> IndexState:
    index_path = options.locator.sidecar(file)
    if not index_path or not (index := read_index(index_path)):
        return "none"
    if not index.summary.describes(file):
        return "stale"
    index.check_all()
    _check_columns(index, index_path)
    if found.errors:  # Damaged data cannot show whether the index is right.
        return "sound"
    lengths = hashlib.sha256()
    for bounds in index.all_bounds():
        lengths.update((np.diff(bounds) - OVERHEAD).tobytes())
    fits = lengths.digest() == found.lengths.digest() and index.end.crc_through == found.stored.crc
    if not (fits and _samples_fetch(file, index, options.checksums, large_records)):
        raise BadIndexError(f"{index_path.url}: it does not fit its file; run `index --force`")
    return "sound"


def _check_columns(index: Index, index_path: IndexPath) -> None:
    """Check every byte of the stored columns. It is no damage if they were deleted."""
    if not (facts := column_facts(index)):
        return
    from tfrecord_fs._query.stored_columns.facts import columns_path
    from tfrecord_fs._query.stored_columns.parquet import is_intact

    path = columns_path(index_path)
    if not is_intact(index_path, facts, thoroughly=True) and path.store.stat(path.path):
        raise BadIndexError(f"{path.url}: it is damaged; run `index --force --columns`")


def _samples_fetch(
    file: File, index: Index, checksums: bool, large_records: AbstractContextManager[object]
) -> bool:
    """Whether records from all over the file can be fetched, which tries the restart points."""
    if index.summary.codec == "none" or not index.summary.records:
        return True
    numbers = np.unique(np.linspace(0, index.summary.records - 1, _SAMPLE_RECORDS, dtype=np.int64))
    starts, ends = index.frames(numbers)
    numbers = numbers[ends - starts <= _LARGEST_SAMPLE]
    is_small_file = index.summary.plain_size <= MIB
    try:
        for wanted in [numbers] if is_small_file else numbers.reshape(-1, 1):
            sample = RecordFetch(file, wanted, index, checksums)
            read = sample.reads[0]
            is_large = max(read.end - read.start, read.ends[-1] - read.starts[0]) > MIB
            with large_records if is_large else contextlib.nullcontext():
                fetch([sample])
    except CorruptRecordError:
        return False
    return True
