"""Turns the stored bytes of a compressed fragment into its decompressed chunks."""

import collections
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace

from tfrecord_fs._base.errors import LimitError, warn
from tfrecord_fs._formats.compression.codecs import Codec
from tfrecord_fs._formats.compression.inflate import RestartPoint, inflate
from tfrecord_fs._formats.framing.cursor import CHECKED, Break, Cursor, Notice
from tfrecord_fs._formats.framing.kernels import kernels
from tfrecord_fs._formats.framing.layout import Buffer
from tfrecord_fs._shards.stream.fragment import Fragment
from tfrecord_fs._storage.store import File


class RunningCrc:
    """Passes chunks on. `crc` is the CRC-32C of those so far, continued from a first value."""

    def __init__(self, chunks: Iterable[Buffer], crc: int = 0) -> None:
        self._chunks, self.crc = iter(chunks), crc

    def __iter__(self) -> Iterator[Buffer]:
        for chunk in self._chunks:
            self.crc = kernels.crc32c(chunk, self.crc)
            yield chunk


class CheckedPrefix:
    """Passes chunks on. `end` is the offset up to which a checksum of the codec has matched."""

    def __init__(self, chunks: Iterable[Buffer | Break], start: int) -> None:
        self._chunks, self.end = chunks, start

    def __iter__(self) -> Iterator[Buffer | Break]:
        position, unbroken = self.end, True
        for chunk in self._chunks:
            if isinstance(chunk, Break):
                unbroken = False
            elif chunk is CHECKED and unbroken:
                self.end = position
            else:
                position += len(chunk)
            yield chunk


def naming(file: File, chunks: Iterable[Buffer | Break]) -> Iterator[Buffer | Break]:
    """Pass a codec's output on, and add the file's name to its limit errors and notices."""
    try:
        for chunk in chunks:
            if isinstance(chunk, Notice):
                warn(f"{file.url}: {chunk.message}")
            yield chunk
    except LimitError as error:
        raise LimitError(f"{file.url}: {error}") from None


def clip(
    chunks: Iterable[Buffer | Break], position: int, fragment: Fragment
) -> Iterator[Buffer | Break]:
    """Keep the fragment's part of chunks that start at `position`, and stop at its end."""
    for chunk in chunks:
        if isinstance(chunk, Break):
            if position >= fragment.plain_start or fragment.plain_end is not None:
                yield chunk
            continue
        stop = None if fragment.plain_end is None else fragment.plain_end - position
        start = max(fragment.plain_start - position, 0)
        yield chunk if chunk is CHECKED else memoryview(chunk)[start:stop]
        position += len(chunk)
        if fragment.plain_end is not None and position >= fragment.plain_end:
            return


def inflate_spans(cursor: Cursor, codec: Codec, fragment: Fragment) -> Iterator[Buffer | Break]:
    """Inflate a fragment from each of its restart points to the next.

    Such a read never sees the whole gzip member, so the trailer cannot check it. The index's CRCs
    of the stored bytes do that instead.
    """
    for point, limit in itertools.pairwise(fragment.points):
        yield from _inflate_span(cursor, codec, fragment, point, limit)


def _inflate_span(
    cursor: Cursor, codec: Codec, fragment: Fragment, point: RestartPoint, limit: RestartPoint
) -> Iterator[Buffer | Break]:
    start, broken = point.bit // 8, None
    stored = RunningCrc(_stored_until(cursor, limit.bit), point.crc_before)
    wanted = replace(fragment, plain_end=min(fragment.plain_end or 0, limit.offset))
    if point.offset < limit.offset:
        for chunk in clip(inflate(Cursor(stored, start), codec, point), point.offset, wanted):
            if isinstance(chunk, Break):
                broken = chunk
                break
            if chunk is not CHECKED:  # A later member's trailer does not cover the span's start.
                yield chunk
    collections.deque(stored, 0)  # The CRC covers the whole span, so read the rest of it.
    if stored.crc != limit.crc_through:
        yield Break(
            f"stored bytes {start:,} to {limit.bit // 8:,} do not match the checksum in the "
            "index, so records from them may be missing or wrong",
            loses_data=broken is not None,
            unsure=True,
        )
    else:
        yield broken or CHECKED


def _stored_until(cursor: Cursor, bit: int) -> Iterator[Buffer]:
    yield from cursor.chunks(bit // 8 - cursor.offset)
    if bit % 8:  # Both spans need the byte that the point divides, so the cursor stays before it.
        yield cursor.peek()[:1]
