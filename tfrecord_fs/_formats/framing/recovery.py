"""Finds the next record after damage."""

from dataclasses import dataclass

from tfrecord_fs._base.config import MIB, settings
from tfrecord_fs._base.errors import LimitError
from tfrecord_fs._formats.framing.cursor import Cursor
from tfrecord_fs._formats.framing.false_headers import header_is_payload
from tfrecord_fs._formats.framing.kernels import claimed_length, is_frame, kernels
from tfrecord_fs._formats.framing.layout import (
    ANY_LENGTH,
    CHECK_BOTH,
    FOOTER,
    FOOTER_BYTES,
    HEADER_BYTES,
    OVERHEAD,
    mask,
)

_LOOKAHEAD = 4 * MIB
_MOST_TRIES = 8
_ZERO_RUN = bytes(64)


@dataclass(frozen=True, slots=True)
class Skip:
    """What is known of the bytes that were stepped over."""

    unsure: bool  # the next record may be part of a payload that is itself TFRecord data
    zeros: bool = False


class Recovery:
    """Moves a cursor from a damaged frame to the next record, in time linear in the input."""

    def __init__(self, cursor: Cursor, url: str) -> None:
        self._cursor = cursor
        self._url = url
        self._start = self._furthest = cursor.offset
        self._searched = 0

    def after_bad_payload(self, size: int) -> Skip:
        """Pass a frame of `size` bytes whose header is valid, but whose payload is wrong or cut."""
        cursor = self._cursor
        view = self._peek(size + _LOOKAHEAD)
        zeros = _has_zeros(view[:size])
        ends_at_header = len(view) == size or claimed_length(view, size) is not None
        inner = self._swallowed_record(view, size, ends_at_header)
        if inner is None and not ends_at_header and header_is_payload(view, doubted=False):
            inner = HEADER_BYTES
        if inner is not None:
            cursor.skip(inner)
            return Skip(unsure=True, zeros=zeros)
        cursor.skip(size)
        if ends_at_header or len(view) < size:
            return Skip(unsure=False, zeros=zeros)
        searched = self._search()
        return Skip(searched.unsure, zeros or searched.zeros)

    def after_bad_header(self) -> Skip:
        """Pass a frame whose length is unknown."""
        view = self._peek(_LOOKAHEAD)[:_LOOKAHEAD]
        if end := self._proven_end(view):
            self._cursor.skip(end)
            return Skip(unsure=False)
        self._cursor.skip(1)
        return self._search()

    def _peek(self, size: int) -> memoryview:
        """Look ahead. Peeking further than asked saves a new copy for each damaged frame."""
        view = self._cursor.peek()
        return view if len(view) >= size else self._cursor.peek(size + _LOOKAHEAD)

    def _may_search(self, size: int) -> bool:
        """Charge `size` bytes to a budget that keeps the total search linear in the input."""
        self._furthest = max(self._furthest, self._cursor.offset + size)
        if self._searched > 8 * (self._furthest - self._start) + 16 * _LOOKAHEAD:
            return False
        self._searched += size
        return True

    def _swallowed_record(self, view: memoryview, size: int, ends_at_header: bool) -> int | None:
        """Where a record starts inside the claimed frame, because bytes before it were removed.

        Swallowed records follow each other up to the frame's claimed end, or across it. Records
        that are only part of the payload stop before the payload's checksum.
        """
        end = min(size, len(view))
        if not self._may_search(end):
            return None
        frame, at = view[:end], 1
        while at <= end and (at := kernels.find(view[: end + HEADER_BYTES - 1], at)) >= 0:
            if not self._may_search(1024):
                break
            stop = kernels.scan(frame, at, ANY_LENGTH, CHECK_BOTH)[2]
            length = claimed_length(view, stop)
            crosses = length is not None and stop + length + OVERHEAD > end
            if stop == end or (
                crosses and self._is_valid(view, stop, length or 0, not ends_at_header)
            ):
                return at
            self._searched += min(length or 0, len(view))
            at = stop + 1
        return None

    def _is_valid(self, view: memoryview, at: int, length: int, if_unseen: bool) -> bool:
        """Whether the frame at `at` is valid; `if_unseen` if it ends beyond the look-ahead."""
        end = at + length + OVERHEAD
        if end > len(view):
            return if_unseen and len(view) >= _LOOKAHEAD
        return is_frame(view, at)

    def _proven_end(self, view: memoryview) -> int | None:
        """The end of a frame whose header alone is damaged, or None.

        The frame ends at the first later header that the payload's valid checksum precedes.
        """
        at, summed, crc = HEADER_BYTES, HEADER_BYTES, 0
        for _ in range(_MOST_TRIES):
            if at > len(view):
                break
            found = kernels.find(view, at)
            end = len(view) if found < 0 else found
            if end >= OVERHEAD:
                crc = kernels.crc32c(view[summed : end - FOOTER_BYTES], crc)
                summed = end - FOOTER_BYTES
                if mask(crc) == FOOTER.unpack_from(view, summed)[0]:
                    return end
            at = kernels.scan(view, end, ANY_LENGTH, CHECK_BOTH)[2] + 1
            if not self._may_search(at):
                break
        return None

    def _search(self) -> Skip:
        """Move to the next valid header, or to the end."""
        cursor = self._cursor
        start, zeros = cursor.offset, False
        while len(view := cursor.peek(2 * HEADER_BYTES)) >= HEADER_BYTES:
            found = kernels.find(view, 0)
            step = found if found >= 0 else len(view) - HEADER_BYTES + 1
            zeros = zeros or _has_zeros(view[:step])
            cursor.skip(step)
            if found >= 0:
                if header_is_payload(self._peek(_LOOKAHEAD), doubted=True):
                    cursor.skip(HEADER_BYTES)
                return Skip(unsure=True, zeros=zeros)
            if cursor.offset - start > max(settings.max_record_bytes, 2048 * MIB):
                raise LimitError(
                    f"{self._url}: no record in the {cursor.offset - start:,} bytes after byte "
                    f"{start:,}; raise max_record_bytes with tfr.configure() to search further"
                )
        cursor.skip(len(view))
        return Skip(unsure=False, zeros=zeros)


def _has_zeros(view: memoryview) -> bool:
    return any(_ZERO_RUN in bytes(view[at : at + MIB]) for at in range(0, len(view), MIB))
