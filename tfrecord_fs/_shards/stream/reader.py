"""Reads fragments as blocks of records, and downloads again before it reports damage."""

import contextlib
import functools
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from tfrecord_fs._base.errors import (
    CorruptRecordError,
    OnDamage,
    StaleIndexError,
    TFRecordError,
    TruncatedError,
)
from tfrecord_fs._base.progress import Advance, no_progress
from tfrecord_fs._formats.compression.codecs import (
    HEAD_BYTES,
    Codec,
    decompress,
    detect,
    detect_despite_damage,
    diagnose,
)
from tfrecord_fs._formats.framing.block import RecordBlock
from tfrecord_fs._formats.framing.cursor import Break, Cursor
from tfrecord_fs._formats.framing.kernels import claimed_length
from tfrecord_fs._formats.framing.layout import Buffer
from tfrecord_fs._formats.framing.scanner import FrameScanner, Item
from tfrecord_fs._shards.stream.decoding import CheckedPrefix, clip, inflate_spans, naming
from tfrecord_fs._shards.stream.fragment import Fragment
from tfrecord_fs._shards.stream.lookahead import LookAhead
from tfrecord_fs._shards.stream.replay import DeliveredRecords
from tfrecord_fs._storage.downloads import Download, downloads
from tfrecord_fs._storage.store import File

Decoder: TypeAlias = Callable[[File, Cursor, Codec], Iterable[Buffer | Break]]

_MOST_REFETCHES = 3
_FOLDER_HINT = "; if it is not data, name the data files with a glob instead of their folder"


def _decode(file: File, cursor: Cursor, codec: Codec) -> Iterable[Buffer | Break]:
    return decompress(cursor, codec)


@dataclass(frozen=True, slots=True)
class FragmentReader:
    """Downloads, decompresses and verifies fragments.

    Attributes:
        on_damage: Receives each damaged range while reading goes on. With None, damage is raised.
        checksums: Whether to verify the frames' checksums, or only follow their lengths.
        advance: Receives the number of stored bytes read.
        concurrent_readers: How many readers run side by side and share the read-ahead.
        decode: Decompresses a file that is read from its start.
        salvage: Whether a length that the file cannot hold is damage, and not a `LimitError`.
        keep_large: Whether blocks hold the payloads of large records. See `FrameScanner`.
        most_ahead: A limit on the bytes that are downloaded ahead, below that of the settings.
    """

    on_damage: OnDamage | None = None
    checksums: bool = True
    advance: Advance = no_progress
    concurrent_readers: int = 1
    decode: Decoder = _decode
    salvage: bool = False
    keep_large: bool = True
    most_ahead: int | None = None

    def blocks(self, fragments: Sequence[Fragment]) -> Generator[RecordBlock, None, None]:
        """The fragments' records, in order. Downloads run ahead from one fragment into the next."""
        with self._downloads(fragments) as sources:
            for fragment, download in zip(fragments, sources, strict=True):
                if fragment.file_records is None:
                    yield from OpenFragment(self, fragment, download).blocks()
                else:
                    yield from self._counted(fragment, download)

    def _counted(self, fragment: Fragment, download: Download) -> Iterator[RecordBlock]:
        """Scan a file from its start, and yield only the fragment's records."""
        start, stop = fragment.first_record, fragment.first_record + (fragment.records or 0)
        whole = Fragment(fragment.file, fragment.codec, records=fragment.file_records)
        reached, doubts = 0, list[TFRecordError]()

        def report(error: TFRecordError) -> None:
            assert self.on_damage
            self.on_damage(error)
            # Damage may hide any number of records, so counting cannot find a bound beyond it.
            if reached < start or stop != fragment.file_records:
                doubts.append(error)

        reader = replace(self, on_damage=report) if self.on_damage else self
        for block in OpenFragment(reader, whole, download).blocks():
            if doubts:
                first, url = max(reached, start), fragment.file.url
                message = (
                    f"{url}: records {first:,} to {stop - 1:,} of the slice are skipped, since "
                    "they cannot be numbered after the damage; choose whole shards to read them"
                )
                report(CorruptRecordError(message, url, record=first))
                return
            reached = block.first + len(block)
            first, after = max(start - block.first, 0), min(stop - block.first, len(block))
            if first < after:
                yield block.cut(first, after)
            # A fragment that ends with its file reads on, so that the declared length is checked.
            if reached >= stop != fragment.file_records:
                return
            del block

    @contextlib.contextmanager
    def open(self, fragment: Fragment) -> Iterator["OpenFragment"]:
        """Start to read one fragment, for a caller that wants its codec as well as its records."""
        with self._downloads([fragment]) as sources:
            yield OpenFragment(self, fragment, next(sources))

    def _downloads(
        self, fragments: Sequence[Fragment]
    ) -> contextlib.closing[Generator[Download, None, None]]:
        byte_ranges = [fragment.byte_range for fragment in fragments]
        return contextlib.closing(
            downloads(byte_ranges, self.advance, self.concurrent_readers, self.most_ahead)
        )


class OpenFragment:
    """A fragment whose first bytes have arrived.

    Attributes:
        codec: The codec that the fragment names, or else the one that its content shows.
    """

    codec: Codec

    def __init__(self, reader: FragmentReader, fragment: Fragment, download: Download) -> None:
        self._reader = reader
        self._start(fragment, download)

    def blocks(self) -> Iterator[RecordBlock]:
        """The records. Damage counts only once the store has given the same bytes twice."""
        reader, fragment = self._reader, self._fragment
        expected = None if fragment.records is None else fragment.first_record + fragment.records
        reached, refetches = fragment.first_record, 0
        delivered = DeliveredRecords(reader.checksums)
        with contextlib.ExitStack() as second_download:
            items = self._scan()
            while (item := next(items, None)) is not None:
                if isinstance(item, RecordBlock):
                    self._download.confirm()
                    reached, refetches = item.first + len(item), 0
                    if self.codec != "none" and fragment.file.store.concurrent:
                        delivered.add(item)
                    yield item
                    del item  # It may be one huge record, and the next is about to be read.
                elif refetches < _MOST_REFETCHES and self._download.was_garbled():
                    refetches += 1
                    items = self._scan_again(item, delivered, second_download)
                elif reader.on_damage is None:
                    raise item
                else:
                    expected = None
                    delivered.errors += 1
                    reader.on_damage(item)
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
        if self._reader.on_damage is None:
            raise error
        self._reader.on_damage(error)

    def _start(self, fragment: Fragment, download: Download) -> None:
        self._fragment, self._download = fragment, download
        self._cursor = Cursor(download, fragment.stored_start)
        head = self._cursor.peek(HEAD_BYTES)
        if self._reader.on_damage and not fragment.stored_start:
            self._detected = detect_despite_damage(head, fragment.file.url)
        else:
            self._detected = detect(head)
        self.codec = fragment.codec or self._detected

    def _scan_again(
        self, error: CorruptRecordError, delivered: DeliveredRecords, exits: contextlib.ExitStack
    ) -> Iterator[Item]:
        """Download again: plain bytes from the failed frame, and compressed ones from the start."""
        fragment = self._fragment
        if self.codec == "none" and error.offset:
            fragment = replace(
                fragment,
                codec="none",
                stored_start=error.offset,
                plain_start=error.offset,
                first_record=error.record or 0,
            )
        exits.close()
        again = downloads([fragment.byte_range], concurrent_readers=2)
        self._start(fragment, next(exits.enter_context(contextlib.closing(again))))
        items = self._scan()
        return items if self.codec == "none" else delivered.rest_of(items, fragment.file.url)

    def _scan(self) -> Iterator[Item]:
        reader, fragment, cursor, codec = self._reader, self._fragment, self._cursor, self.codec
        file = fragment.file
        if wrong := self._wrong_codec():
            return iter([wrong])
        if codec == "none":
            return iter(self._scanner(reader.decode(file, cursor, codec), self._download.end))
        if fragment.points:
            chunks = inflate_spans(cursor, codec, fragment)
        else:
            chunks = clip(naming(file, reader.decode(file, cursor, codec)), 0, fragment)
        checked = CheckedPrefix(chunks, fragment.plain_start)
        recover = reader.on_damage is not None
        look_ahead = LookAhead(codec, checked, recover, reader.concurrent_readers)
        return look_ahead.filter(self._scanner(checked, None))

    def _scanner(self, chunks: Iterable[Buffer | Break], size: int | None) -> FrameScanner:
        reader, fragment = self._reader, self._fragment
        return FrameScanner(
            chunks,
            fragment.file.url,
            offset=fragment.plain_start,
            first=fragment.first_record,
            size=size,
            recover=reader.on_damage is not None,
            salvage=reader.salvage,
            checksums=reader.checksums,
            keep_large=reader.keep_large,
            diagnose=functools.partial(diagnose, self.codec),
            hint=_FOLDER_HINT if fragment.file.in_folder else "",
        )

    def _wrong_codec(self) -> CorruptRecordError | None:
        """The error for a `compression` argument that the file's first bytes contradict."""
        file, given, found = self._fragment.file, self.codec, self._detected
        if self._fragment.stored_start or found == given:
            return None
        if found == "none" and claimed_length(self._cursor.peek(HEAD_BYTES)) is None:
            return None  # The codec's magic number may be what is damaged.
        actual = "is not compressed" if found == "none" else f"is {found}"
        cause = f"compression={given!r} was given, but the file {actual}; leave it out"
        return CorruptRecordError(f"{file.url}: {cause}", file.url, 0, 0, file.size)
