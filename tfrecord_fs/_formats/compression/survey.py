"""One forward pass over a gzip or zlib file that finds its restart points."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator

import numpy as np
from zlib_ng import zlib_ng

from tfrecord_fs._base.config import KIB, MIB
from tfrecord_fs._formats.compression.inflate import (
    WINDOW_BYTES,
    RestartPoint,
    enter,
    explain,
    skip_zeros,
)
from tfrecord_fs._formats.compression.libz import BlockInflater
from tfrecord_fs._formats.framing.cursor import CHECKED, Break, Cursor
from tfrecord_fs._formats.framing.kernels import kernels

# A point that needs a window is costly to store; one at a flush is nearly free.
_WINDOW_SPACING = 448 * KIB
_FLUSH_SPACING = 32 * KIB
_PLAIN_SPACING = 8 * MIB
_POINT_BYTES = 32
# Headers that lie close together are read again in one request.
_HEADER_GAP, _HEADER_READ = 256 * KIB, 4 * MIB
_FIXED_HEADER_BYTES = {"gzip": 10, "zlib": 2}
_BUDGET_SHARE, _BUDGET_SLACK = 0.0095, 2 * KIB


def _apart(a: RestartPoint, b: RestartPoint, stored_bytes: int) -> bool:
    return b.bit - a.bit > 8 * stored_bytes or b.offset - a.offset > _PLAIN_SPACING


def thin(points: list[RestartPoint]) -> list[RestartPoint]:
    """Drop each point whose two neighbours are close together. The first and last are kept."""
    kept = points[:1]
    for point, following in itertools.pairwise(points[1:]):
        if _apart(kept[-1], following, _FLUSH_SPACING):
            kept.append(point)
    return kept + points[1:][-1:]


class Survey:
    """Iterates over a file's decompressed chunks. Then `points` has its restart points and end."""

    def __init__(self, cursor: Cursor, codec: str) -> None:
        self.points: list[RestartPoint] = []
        self._cursor = cursor
        self._codec = codec
        self._spent = 0
        self._flush: RestartPoint | None = None  # the latest, if it is not yet chosen
        self._chosen: list[RestartPoint] = []  # pending until their windows' use is known
        self._recent = bytearray()  # the last stored bytes, back to the oldest pending point
        self._crc = 0  # of the stored bytes before `_recent`
        self._headers: list[tuple[RestartPoint, RestartPoint]] = []  # ranges to read again
        self._first_header = b""

    def headers_match(self, read: Callable[[int, int], bytes]) -> bool:
        """After the pass, read the members' headers again, and say whether they are the same.

        No checksum of the file covers a header. One that was garbled in transit would go into the
        restart points' CRCs unnoticed, and those would then refuse the intact file.
        """
        return all(
            kernels.crc32c(read(start.bit // 8, end.bit // 8), start.crc_before) == end.crc_before
            for start, end in self._headers
        )

    def __iter__(self) -> Iterator[bytes | Break]:
        with contextlib.closing(BlockInflater(self._codec)) as inflater:
            try:
                yield from self._inflate(inflater)
            except (ValueError, zlib_ng.error) as error:
                yield Break(explain(self._codec, str(error), self._cursor.offset - inflater.unread))

    def _inflate(self, inflater: BlockInflater) -> Iterator[bytes | Break]:
        cursor, offset = self._cursor, 0
        while cursor.peek():
            if hole := skip_zeros(cursor, self._codec):
                yield hole
                return
            previous = offset  # of the boundary before, so that a member's start counts as a flush
            header = self._start_header(offset)
            while not inflater.ended:
                if not inflater.unread:
                    self._feed(inflater)
                starved = not inflater.unread
                output = inflater.step()
                offset += len(output)
                if output:
                    yield output
                elif starved and not inflater.ended and inflater.spare_bits is None:
                    yield Break.unfinished(self._codec)
                    return
                if (spare := inflater.spare_bits) is not None and not inflater.ended:
                    bit = 8 * (cursor.offset - inflater.unread) - spare
                    if header:
                        self._end_header(header, RestartPoint(bit, offset))
                        header = None
                    self._consider(RestartPoint(bit, offset), offset == previous, inflater)
                    previous = offset
                self._settle(offset - WINDOW_BYTES)
            self._end_member(inflater, offset)
            yield CHECKED
        self.points.append(self._summed(RestartPoint(8 * cursor.offset, offset)))

    def _start_header(self, offset: int) -> RestartPoint | None:
        """The start of the header at the cursor, or None if it only repeats the file's first."""
        size = _FIXED_HEADER_BYTES.get(self._codec, 0)
        fixed = bytes(self._cursor.peek(size)[:size])
        has_optional_fields = any(fixed[3:4])
        if fixed == self._first_header and not has_optional_fields:
            return None
        self._first_header = self._first_header or fixed
        return self._summed(RestartPoint(8 * self._cursor.offset, offset))

    def _end_header(self, start: RestartPoint, end: RestartPoint) -> None:
        if self._headers:
            first, last = self._headers[-1]
            if start.bit - last.bit < 8 * _HEADER_GAP and end.bit - first.bit < 8 * _HEADER_READ:
                start = self._headers.pop()[0]
        self._headers.append((start, self._summed(end)))

    def _feed(self, inflater: BlockInflater) -> None:
        waiting = [*self._chosen, *filter(None, [self._flush])]
        needed = self._cursor.offset - min((p.bit // 8 for p in waiting), default=1 << 62)
        unneeded = max(len(self._recent) - max(needed, 8), 0)
        self._crc = kernels.crc32c(self._recent[:unneeded], self._crc)
        del self._recent[:unneeded]
        data = bytes(next(self._cursor.chunks(64 * KIB), b""))
        self._recent += data
        inflater.feed(data)

    def _end_member(self, inflater: BlockInflater, offset: int) -> None:
        if unread := inflater.unread:
            self._cursor.unread(self._recent[-unread:])
            del self._recent[-unread:]
        inflater.feed(b"")
        inflater.next_member()
        self._choose_flush(RestartPoint(8 * self._cursor.offset, offset))
        self._settle(offset)
        if self._flush and self._flush.window:
            self._flush = None  # The next member's start serves better.

    def _consider(self, here: RestartPoint, flush: bool, inflater: BlockInflater) -> None:
        if not self._chosen and not self.points:
            self._chosen.append(here)
            return
        self._choose_flush(here)
        if flush:
            self._flush = dataclasses.replace(here, window=inflater.window())
            self._choose_flush(here)
        elif _apart((self._chosen or self.points)[-1], here, _WINDOW_SPACING):
            self._chosen.append(dataclasses.replace(here, window=inflater.window()))

    def _choose_flush(self, here: RestartPoint) -> None:
        if self._flush and _apart((self._chosen or self.points)[-1], here, _FLUSH_SPACING):
            self._chosen.append(self._flush)
            self._flush = None

    def _settle(self, offset: int) -> None:
        """Keep or drop the chosen points up to `offset`, whose windows' use is now known."""
        while self._chosen and self._chosen[0].offset <= offset:
            point = self._sparse(self._chosen.pop(0))
            cost = _POINT_BYTES
            if point.window:
                cost += len(zlib_ng.compress(point.window))
                affordable = self._spent + cost <= _BUDGET_SLACK + _BUDGET_SHARE * point.bit / 8
                if not (affordable and _apart(self.points[-1], point, _WINDOW_SPACING)):
                    continue
            self._spent += cost
            self.points.append(self._summed(point))

    def _summed(self, point: RestartPoint) -> RestartPoint:
        at = len(self._recent) - (self._cursor.offset - point.bit // 8)
        before = kernels.crc32c(self._recent[:at], self._crc)
        through = kernels.crc32c(self._recent[at : at + 1], before) if point.bit % 8 else before
        return dataclasses.replace(point, crc_before=before, crc_through=through)

    def _sparse(self, point: RestartPoint) -> RestartPoint:
        """The point with only those bytes of its window that later output copies.

        Inflating with two dictionaries that spell out each position shows where bytes come from.
        """
        if not point.window:
            return point
        data = self._recent[point.bit // 8 - self._cursor.offset :]
        low, high = (
            np.frombuffer(enter(point.bit, data[0], probe).decompress(data[1:], WINDOW_BYTES), "u1")
            for probe in _probes()
        )
        copied = low != high
        used = low[copied] | (high[copied] - low[copied] - 1).astype(np.intp) << 8
        if not len(used):
            return dataclasses.replace(point, window=b"")
        sparse = np.zeros(WINDOW_BYTES, np.uint8)
        sparse[used] = np.frombuffer(point.window.rjust(WINDOW_BYTES, b"\0"), np.uint8)[used]
        return dataclasses.replace(point, window=sparse[used.min() :].tobytes())


@functools.cache
def _probes() -> tuple[bytes, bytes]:
    position = np.arange(WINDOW_BYTES)
    return position.astype("u1").tobytes(), (position + 1 + (position >> 8)).astype("u1").tobytes()
