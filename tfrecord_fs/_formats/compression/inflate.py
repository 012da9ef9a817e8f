"""Inflating gzip and zlib: from the start, from a restart point, and past damage."""

import contextlib
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from zlib_ng import zlib_ng

from tfrecord_fs._base.config import KIB
from tfrecord_fs._formats.framing.cursor import CHECKED, Break, Cursor

WINDOW_BYTES = 32 * KIB
WBITS = {"gzip": 31, "zlib": 15}
_TRAILER_BYTES = {"gzip": 8, "zlib": 4}
_TRAILER_COMPLAINTS = ("incorrect data check", "incorrect length check")
_STEP_IN, _STEP_OUT = 128 * KIB, 1024 * KIB

# Empty deflate blocks whose length in bits, modulo 8, is the index. Python's bindings cannot
# start at a bit offset, and shifting the input would break stored blocks, which are aligned.
_DYNAMIC = "04c081000000000010ffd5"
_PREFACES = [
    bytes.fromhex(blocks)
    for blocks in (
        "",
        _DYNAMIC + "1440000100",
        "0200",
        _DYNAMIC + "04",
        "020800",
        _DYNAMIC + "1400",
        "02082000",
        _DYNAMIC + "144000",
    )
]
_FLUSH_OR_MEMBER = {
    "gzip": re.compile(rb"\x00\x00\xff\xff|(?P<member>\x1f\x8b\x08[\x00-\x1f])"),
    "zlib": re.compile(rb"\x00\x00\xff\xff"),
}


@dataclass(frozen=True, slots=True)
class RestartPoint:
    """A block boundary at which inflating can begin, or the end of the file.

    Damaged deflate data can copy a whole record, checksums included, into another's place. So the
    stored bytes between any two points are checked too, by the running CRC-32C of the file.
    """

    bit: int  # the offset in the compressed file, in bits
    offset: int  # the offset in the decompressed bytes
    window: bytes = b""  # the output before it, with bytes that nothing refers to zeroed
    crc_before: int = 0  # of the stored bytes that lie wholly before `bit`
    crc_through: int = 0  # the same with the byte that `bit` divides, if it divides one


# Gives the points known from an index. It is called only once damage is met.
Restarts: TypeAlias = Callable[[], Sequence[RestartPoint]]


def enter(bit: int, first_byte: int, window: bytes) -> Any:
    """A raw inflater that has taken the byte which holds `bit`, and goes on with the next."""
    inflater = zlib_ng.decompressobj(-15, zdict=window) if window else zlib_ng.decompressobj(-15)
    preface = _PREFACES[bit % 8] or b"\0"
    last = preface[-1] | first_byte & 0xFF << bit % 8
    # Eight bits hold no whole symbol, so there is no output; an error comes again with more input.
    with contextlib.suppress(zlib_ng.error):
        inflater.decompress(preface[:-1] + bytes([last]))
    return inflater


def inflate(
    cursor: Cursor,
    codec: str,
    point: RestartPoint | None = None,
    restarts: Restarts | None = None,
) -> Iterator[bytes | Break]:
    """The output of all members from the cursor, which is at `point` or at the file's start.

    A `Break` is the last item, unless `restarts` is given.
    """
    inflater = None if point is None else _enter_at(cursor, point)
    lost: str | None = None
    while inflater is not None or cursor.peek():
        if inflater is None and (hole := skip_zeros(cursor, codec)):
            yield hole
            if restarts is None:
                return
            continue
        raw, start = inflater is not None, cursor.offset
        member = _inflate_member(inflater or zlib_ng.decompressobj(WBITS[codec]), cursor)
        inflater = None
        try:
            while True:
                output = next(member)
                if lost:
                    yield Break(f"{lost}; went on at stored byte {start:,}", unsure=True)
                    lost = None
                yield output
        except StopIteration as stop:
            ended = stop.value
        except zlib_ng.error as error:
            if str(error).endswith(_TRAILER_COMPLAINTS):
                yield Break(explain(codec, str(error), cursor.offset), loses_data=False)
                if restarts is None:
                    return
                cursor.skip(4 if codec == "gzip" and "data check" in str(error) else 0)
                continue
            lost = lost or explain(codec, str(error), cursor.offset)
            if restarts is None:
                yield Break(lost)
                return
            inflater, found = _resume(cursor, codec, restarts())
            if not found:
                break
            continue
        if ended and raw:
            ended = cursor.skip(_TRAILER_BYTES[codec]) == _TRAILER_BYTES[codec]
        if not ended and not lost:
            yield Break.unfinished(codec)
        elif ended and not raw:  # Only an inflater that saw the whole member checks its trailer.
            yield CHECKED
    if lost:
        yield Break(f"{lost}; no restart or flush point follows, so the rest of the file is lost")


def explain(codec: str, complaint: str, offset: int) -> str:
    """Reword an error message of zlib for the user."""
    complaint = complaint.rpartition(": ")[2]
    if complaint in _TRAILER_COMPLAINTS:
        return f"the {codec} trailer does not match the data"
    if "header" in complaint or "method" in complaint or "window size" in complaint:
        return f"the stored bytes at {max(offset - 2, 0):,} are not the start of a {codec} stream"
    return f"the {codec} data is damaged near stored byte {offset:,} ({complaint})"


def _enter_at(cursor: Cursor, point: RestartPoint) -> Any:
    return enter(point.bit, (cursor.read(1) or b"\0")[0], point.window)


def skip_zeros(cursor: Cursor, codec: str) -> Break | None:
    """Step over zeros after a member. They are damage, since other members may have been there."""
    start = cursor.offset
    while start and (view := cursor.peek()) and not view[0]:
        chunk = bytes(view[:_STEP_IN])
        cursor.skip(len(chunk) - len(chunk.lstrip(b"\0")))
    if cursor.offset == start:
        return None
    return Break(
        f"stored bytes {start:,} to {cursor.offset:,}, after the end of one {codec} stream, are "
        "zero-filled: they are padding, or more streams were there and are lost"
    )


def _inflate_member(inflater: Any, cursor: Cursor) -> Generator[bytes, None, bool]:
    """Inflate one member, and return whether it ended. All output before an error is given."""
    step, failing = 4 * KIB, False
    while not inflater.eof:
        data = cursor.peek()[:step]
        before = inflater.copy()
        try:
            output = inflater.decompress(data, _STEP_OUT)
        except zlib_ng.error:
            if len(data) <= 1:
                cursor.skip(1)
                raise
            # The failed call's output is gone, so close in on the bad byte by halves.
            inflater, step, failing = before, len(data) // 2, True
            continue
        left = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
        cursor.skip(len(data) - len(left))
        if output:
            yield output
        elif not data:
            break
        if not failing:
            step = min(4 * step, _STEP_IN)
    return inflater.eof


def _resume(cursor: Cursor, codec: str, points: Sequence[RestartPoint]) -> tuple[Any, bool]:
    """Move to the next restart point, flush or member.

    Returns the inflater for it (None at a new member), and whether one was found.
    """
    point = next((point for point in points if point.bit // 8 >= cursor.offset), None)
    if point is not None:
        cursor.skip(point.bit // 8 - cursor.offset)
        return _enter_at(cursor, point), True
    # A payload can hold these marks too, which is why what follows is reported as unsure.
    while len(view := cursor.peek(8)) >= 4:
        if mark := _FLUSH_OR_MEMBER[codec].search(view):
            if mark.lastgroup:
                cursor.skip(mark.start())
                return None, True
            cursor.skip(mark.end())
            return zlib_ng.decompressobj(-15, zdict=bytes(WINDOW_BYTES)), True
        cursor.skip(len(view) - 3)
    return None, False
