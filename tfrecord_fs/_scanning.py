"""Stored files to batches of records: download, decompress, scan. Every reader comes this way."""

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
from tfrecord_fs._errors import CorruptRecordError, LimitError, Report, StaleIndexError
from tfrecord_fs._framing.batch import Batch
from tfrecord_fs._framing.cursor import Break, Cursor
from tfrecord_fs._framing.diagnosis import other_format
from tfrecord_fs._framing.echoes import without_echoes
from tfrecord_fs._framing.kernels import claimed_length, kernels
from tfrecord_fs._framing.layout import Buffer
from tfrecord_fs._framing.replay import Given
from tfrecord_fs._framing.scanner import Scanner
from tfrecord_fs._progress import Advance, no_progress
from tfrecord_fs._storage.downloads import Download, Stretch, downloads
from tfrecord_fs._storage.store import File

Decoder: TypeAlias = Callable[[File, Cursor, Codec], Iterable[Buffer | Break]]

_MOST_REFETCHES = 3
_FOLDER_HINT = "; if it is not data, name the data files with a glob instead of their folder"


@dataclass(frozen=True, slots=True)
class Piece:
    """A run of records in one file; by default, all of them."""

    file: File
    codec: Codec | None = None  # None to tell it from the content
    start: int = 0  # the stored bytes that hold the records
    end: int | None = None
    points: Sequence[RestartPoint] = ()  # of a compressed part: at its ends, and any to resume at
    offset: int = 0  # the decompressed bytes that the records are
    stop: int | None = None
    first: int = 0  # the number of the first record in its file
    count: int | None = None

    @property
    def stored_bytes(self) -> int:
        return (self.file.size or 0 if self.end is None else self.end) - self.start


def _decode(file: File, cursor: Cursor, codec: Codec) -> Iterable[Buffer | Break]:
    return decompress(cursor, codec)


@dataclass(frozen=True, slots=True)
class Scan:
    """How to scan."""

    report: Report | None = None  # receives damage, and reading goes on; None raises it
    checksums: bool = True
    advance: Advance = no_progress  # receives the number of stored bytes read
    share: int = 1  # how many scans run side by side and split the read-ahead
    decode: Decoder = _decode
    salvage: bool = False  # whether an impossible length is damage to report, too

    def batches(self, pieces: Sequence[Piece]) -> Generator[Batch, None, None]:
        """The pieces' records, in order."""
        stretches = [Stretch(piece.file, piece.start, piece.end) for piece in pieces]
        with contextlib.closing(downloads(stretches, self.advance, self.share)) as sources:
            for piece, download in zip(pieces, sources, strict=True):
                yield from self._piece(piece, download)

    def _piece(self, piece: Piece, download: Download) -> Iterator[Batch]:
        """Scan one piece. Damage counts only once the store has given the same bytes twice."""
        expected = None if piece.count is None else piece.first + piece.count
        reached, refetches, given = piece.first, 0, Given(self.checksums)
        with contextlib.ExitStack() as exits:
            codec, items = self._scan(piece, download)
            while (item := next(items, None)) is not None:
                if isinstance(item, Batch):
                    download.confirm()
                    reached, refetches = item.first + len(item), 0
                    if codec != "none" and piece.file.store.concurrent:
                        given.add(item)
                    yield item
                    del item
                elif refetches < _MOST_REFETCHES and download.was_garbled():
                    refetches += 1
                    if codec == "none" and item.offset:
                        start, first = item.offset, item.record or 0
                        piece = replace(piece, codec=codec, start=start, offset=start, first=first)
                    exits.close()
                    again = downloads([Stretch(piece.file, piece.start, piece.end)], share=2)
                    download = next(exits.enter_context(contextlib.closing(again)))
                    codec, items = self._scan(piece, download)
                    if codec != "none":  # It has to be inflated from where it began.
                        items = given.rest_of(items, piece.file.url)
                elif self.report is None:
                    raise item
                else:
                    expected = None
                    given.reports += 1
                    self.report(item)
        if expected not in (None, reached):
            raise StaleIndexError(f"{piece.file.url}: its records are not where its index says")

    def _scan(
        self, piece: Piece, download: Download
    ) -> tuple[Codec, Iterator[Batch | CorruptRecordError]]:
        file, cursor = piece.file, Cursor(download, piece.start)
        head = cursor.peek(HEAD_BYTES)
        doubtful = self.report and not piece.start
        found = detect_despite_damage(head, file.url) if doubtful else detect(head)
        codec = piece.codec or found
        if not piece.start and (wrong := _wrong_codec(file, head, codec, found)):
            return codec, iter([wrong])
        chunks: Iterable[Buffer | Break]
        if piece.points:
            spans = (
                _inflate_span(cursor, codec, piece, *x) for x in itertools.pairwise(piece.points)
            )
            chunks = itertools.chain.from_iterable(spans)
        elif codec == "none":
            chunks = self.decode(file, cursor, codec)
        else:
            chunks = clip(naming(file, self.decode(file, cursor, codec)), 0, piece)
        scanner = Scanner(
            chunks,
            file.url,
            offset=piece.offset,
            first=piece.first,
            size=download.end if codec == "none" else None,
            recover=self.report is not None,
            salvage=self.salvage,
            checksums=self.checksums,
            diagnose=functools.partial(_diagnose, codec),
            hint=_FOLDER_HINT if file.in_folder else "",
        )
        may_echo = self.report and codec in ("gzip", "zlib")
        return codec, without_echoes(scanner) if may_echo else iter(scanner)


class Summed:
    """Passes chunks on. `crc` is the CRC-32C of those so far, continued from a first value."""

    def __init__(self, chunks: Iterable[Buffer], crc: int = 0) -> None:
        self._chunks, self.crc = iter(chunks), crc

    def __iter__(self) -> Iterator[Buffer]:
        for chunk in self._chunks:
            self.crc = kernels.crc32c(chunk, self.crc)
            yield chunk


def _stored_until(cursor: Cursor, bit: int) -> Iterator[Buffer]:
    yield from cursor.pieces(bit // 8 - cursor.offset)
    if bit % 8:  # The byte that it divides is left for the next span too.
        yield cursor.peek()[:1]


def _inflate_span(
    cursor: Cursor, codec: Codec, piece: Piece, point: RestartPoint, limit: RestartPoint
) -> Iterator[Buffer | Break]:
    """A piece's bytes between two points, whose checksums stand in for the file's trailer."""
    start, broken = point.bit // 8, None
    stored = Summed(_stored_until(cursor, limit.bit), point.crc_before)
    wanted = replace(piece, stop=min(piece.stop or 0, limit.offset))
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


def clip(chunks: Iterable[Buffer | Break], position: int, piece: Piece) -> Iterator[Buffer | Break]:
    """Of chunks that start at `position`, the piece's part. Nothing past its end is asked for."""
    for chunk in chunks:
        if isinstance(chunk, Break):
            if position >= piece.offset or piece.stop is not None:
                yield chunk
            continue
        stop = None if piece.stop is None else piece.stop - position
        yield memoryview(chunk)[max(piece.offset - position, 0) : stop]
        position += len(chunk)
        if piece.stop is not None and position >= piece.stop:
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
