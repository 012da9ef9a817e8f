"""Stored files to blocks of records: download, decompress, scan. Every reader comes this way."""

import collections
import contextlib
import functools
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from tfrecord_fs._compression.codecs import (
    HEAD_BYTES,
    Codec,
    by_magic,
    decompress,
    detect,
    detect_despite_damage,
)
from tfrecord_fs._compression.inflate import RestartPoint, inflate
from tfrecord_fs._errors import (
    CorruptRecordError,
    LimitError,
    OnDamage,
    StaleIndexError,
    TruncatedError,
)
from tfrecord_fs._framing.block import RecordBlock
from tfrecord_fs._framing.cursor import Break, Cursor
from tfrecord_fs._framing.diagnosis import other_format
from tfrecord_fs._framing.echoes import without_echoes
from tfrecord_fs._framing.kernels import claimed_length, kernels
from tfrecord_fs._framing.layout import Buffer
from tfrecord_fs._framing.replay import DeliveredRecords
from tfrecord_fs._framing.scanner import FrameScanner
from tfrecord_fs._progress import Advance, no_progress
from tfrecord_fs._storage.downloads import ByteRange, Download, downloads
from tfrecord_fs._storage.store import File

Decoder: TypeAlias = Callable[[File, Cursor, Codec], Iterable[Buffer | Break]]

_MOST_REFETCHES = 3
_FOLDER_HINT = "; if it is not data, name the data files with a glob instead of their folder"


@dataclass(frozen=True, slots=True)
class Fragment:
    """Consecutive records of one file that can be read on their own; by default, all of them.

    Attributes:
        codec: None to detect it from the content.
        stored_start, stored_end: The bytes to download.
        points: In a compressed file, the restart points at both ends and any between them.
        plain_start, plain_end: Where the records are in the decompressed bytes.
        first_record: The number of the first record in its file.
        records: How many there are, if that is known. A scan that finds another number raises.
    """

    file: File
    codec: Codec | None = None
    stored_start: int = 0
    stored_end: int | None = None
    points: Sequence[RestartPoint] = ()
    plain_start: int = 0
    plain_end: int | None = None
    first_record: int = 0
    records: int | None = None

    @property
    def stored_bytes(self) -> int:
        end = self.file.size or 0 if self.stored_end is None else self.stored_end
        return end - self.stored_start

    @property
    def byte_range(self) -> ByteRange:
        return ByteRange(self.file, self.stored_start, self.stored_end)


def _decode(file: File, cursor: Cursor, codec: Codec) -> Iterable[Buffer | Break]:
    return decompress(cursor, codec)


@dataclass(frozen=True, slots=True)
class FragmentReader:
    """Downloads, decompresses and verifies fragments, and refetches before it reports damage."""

    on_damage: OnDamage | None = None  # receives damage, and reading goes on; None raises it
    checksums: bool = True
    advance: Advance = no_progress  # receives the number of stored bytes read
    concurrent_readers: int = 1  # how many scans run side by side and split the read-ahead
    decode: Decoder = _decode
    salvage: bool = False  # whether an impossible length is damage to report, too

    def blocks(self, fragments: Sequence[Fragment]) -> Generator[RecordBlock, None, None]:
        """The fragments' records, in order."""
        byte_ranges = [fragment.byte_range for fragment in fragments]
        with contextlib.closing(
            downloads(byte_ranges, self.advance, self.concurrent_readers)
        ) as sources:
            for fragment, download in zip(fragments, sources, strict=True):
                yield from self._fragment(fragment, download)

    def _fragment(self, fragment: Fragment, download: Download) -> Iterator[RecordBlock]:
        """Scan one fragment. Damage counts only once the store has given the same bytes twice."""
        expected = None if fragment.records is None else fragment.first_record + fragment.records
        reached, refetches, delivered = fragment.first_record, 0, DeliveredRecords(self.checksums)
        with contextlib.ExitStack() as exits:
            codec, items = self._scan(fragment, download)
            while (item := next(items, None)) is not None:
                if isinstance(item, RecordBlock):
                    download.confirm()
                    reached, refetches = item.first + len(item), 0
                    if codec != "none" and fragment.file.store.concurrent:
                        delivered.add(item)
                    yield item
                    del item
                elif refetches < _MOST_REFETCHES and download.was_garbled():
                    refetches += 1
                    if codec == "none" and item.offset:
                        start, first = item.offset, item.record or 0
                        fragment = replace(
                            fragment,
                            codec=codec,
                            stored_start=start,
                            plain_start=start,
                            first_record=first,
                        )
                    exits.close()
                    again = downloads([fragment.byte_range], concurrent_readers=2)
                    download = next(exits.enter_context(contextlib.closing(again)))
                    codec, items = self._scan(fragment, download)
                    if codec != "none":  # It has to be inflated from where it began.
                        items = delivered.rest_of(items, fragment.file.url)
                elif self.on_damage is None:
                    raise item
                else:
                    expected = None
                    delivered.reports += 1
                    self.on_damage(item)
        if expected not in (None, reached):
            self._wrong_count(fragment, reached)

    def _wrong_count(self, fragment: Fragment, found: int) -> None:
        """The expected count came from an index or, for a whole file, from TFDS metadata."""
        url, declared = fragment.file.url, fragment.records or 0
        if fragment.plain_end is not None:
            raise StaleIndexError(f"{url}: its records are not where its index says")
        kind = TruncatedError if found < declared else CorruptRecordError
        message = f"{url}: it holds {found:,} records, but dataset_info.json declares {declared:,}"
        error = kind(message, url, record=min(found, declared))
        if self.on_damage is None:
            raise error
        self.on_damage(error)

    def _scan(
        self, fragment: Fragment, download: Download
    ) -> tuple[Codec, Iterator[RecordBlock | CorruptRecordError]]:
        file, cursor = fragment.file, Cursor(download, fragment.stored_start)
        head = cursor.peek(HEAD_BYTES)
        doubtful = self.on_damage and not fragment.stored_start
        found = detect_despite_damage(head, file.url) if doubtful else detect(head)
        codec = fragment.codec or found
        if not fragment.stored_start and (wrong := _wrong_codec(file, head, codec, found)):
            return codec, iter([wrong])
        chunks: Iterable[Buffer | Break]
        if fragment.points:
            spans = (
                _inflate_span(cursor, codec, fragment, *x)
                for x in itertools.pairwise(fragment.points)
            )
            chunks = itertools.chain.from_iterable(spans)
        elif codec == "none":
            chunks = self.decode(file, cursor, codec)
        else:
            chunks = clip(naming(file, self.decode(file, cursor, codec)), 0, fragment)
        scanner = FrameScanner(
            chunks,
            file.url,
            offset=fragment.plain_start,
            first=fragment.first_record,
            size=download.end if codec == "none" else None,
            recover=self.on_damage is not None,
            salvage=self.salvage,
            checksums=self.checksums,
            diagnose=functools.partial(_diagnose, codec),
            hint=_FOLDER_HINT if file.in_folder else "",
        )
        may_echo = self.on_damage and codec in ("gzip", "zlib")
        return codec, without_echoes(scanner) if may_echo else iter(scanner)


class RunningCrc:
    """Passes chunks on. `crc` is the CRC-32C of those so far, continued from a first value."""

    def __init__(self, chunks: Iterable[Buffer], crc: int = 0) -> None:
        self._chunks, self.crc = iter(chunks), crc

    def __iter__(self) -> Iterator[Buffer]:
        for chunk in self._chunks:
            self.crc = kernels.crc32c(chunk, self.crc)
            yield chunk


def _stored_until(cursor: Cursor, bit: int) -> Iterator[Buffer]:
    yield from cursor.chunks(bit // 8 - cursor.offset)
    if bit % 8:  # The byte that it divides is left for the next span too.
        yield cursor.peek()[:1]


def _inflate_span(
    cursor: Cursor, codec: Codec, fragment: Fragment, point: RestartPoint, limit: RestartPoint
) -> Iterator[Buffer | Break]:
    """A fragment's bytes between two points, whose checksums stand in for the file's trailer."""
    start, broken = point.bit // 8, None
    stored = RunningCrc(_stored_until(cursor, limit.bit), point.crc_before)
    wanted = replace(fragment, plain_end=min(fragment.plain_end or 0, limit.offset))
    if point.offset < limit.offset:
        for chunk in clip(inflate(Cursor(stored, start), codec, point), point.offset, wanted):
            if isinstance(chunk, Break):
                broken = chunk
                break
            yield chunk
    collections.deque(stored, 0)
    if stored.crc != limit.crc_through:
        yield Break(
            f"stored bytes {start:,} to {limit.bit // 8:,} do not match the checksum in the "
            "index, so records from them may be missing or wrong",
            loses_data=broken is not None,
            unsure=True,
        )
    elif broken:
        yield broken


def naming(file: File, chunks: Iterable[Buffer | Break]) -> Iterator[Buffer | Break]:
    """A codec's output. A codec does not know the name of the file that is past a limit."""
    try:
        yield from chunks
    except LimitError as error:
        raise LimitError(f"{file.url}: {error}") from None


def clip(
    chunks: Iterable[Buffer | Break], position: int, fragment: Fragment
) -> Iterator[Buffer | Break]:
    """The fragment's part of chunks that start at `position`. Reading stops at its end."""
    for chunk in chunks:
        if isinstance(chunk, Break):
            if position >= fragment.plain_start or fragment.plain_end is not None:
                yield chunk
            continue
        stop = None if fragment.plain_end is None else fragment.plain_end - position
        yield memoryview(chunk)[max(fragment.plain_start - position, 0) : stop]
        position += len(chunk)
        if fragment.plain_end is not None and position >= fragment.plain_end:
            return


def _wrong_codec(file: File, head: Buffer, given: Codec, found: Codec) -> CorruptRecordError | None:
    if found == given or (found == "none" and claimed_length(head) is None):
        return None
    actual = "is not compressed" if found == "none" else f"is {found}"
    message = f"{file.url}: compression={given!r} was given, but the file {actual}; leave it out"
    return CorruptRecordError(message, file.url, 0, 0, file.size)


def _diagnose(outer: Codec, head: bytes) -> str | None:
    inner = by_magic(head)
    if outer == "none" or inner == "none":
        return other_format(head)
    return f"it was compressed twice ({inner}, then {outer}); decompress it once"
