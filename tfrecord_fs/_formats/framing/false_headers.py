"""Tells a header from a payload of eight bytes.

A header is eight bytes and their checksum. So is a payload of eight bytes with the checksum that
ends its frame. Damage can therefore put either in the other's place, and no checksum fails.
"""

from tfrecord_fs._base.config import settings
from tfrecord_fs._formats.framing.cursor import Cursor
from tfrecord_fs._formats.framing.kernels import claimed_length, is_frame
from tfrecord_fs._formats.framing.layout import HEADER_BYTES, OVERHEAD

AMBIGUOUS_LENGTH = 8
_FRAME_BYTES = AMBIGUOUS_LENGTH + OVERHEAD


def header_is_payload(view: memoryview, doubted: bool) -> bool:
    """Whether the valid header at the start of `view` is really the end of an eight-byte record.

    It is if a true header follows it at once and no valid frame starts with it. A damaged payload
    that holds TFRecord data looks the same. So unless the header is already `doubted`, because a
    search found it or its length is past the limit, the next header must be for eight bytes too.
    """
    length, following = claimed_length(view), claimed_length(view, HEADER_BYTES)
    if length is None or following is None:
        return doubted and len(view) == HEADER_BYTES  # It ends the last record of the stream.
    if following == AMBIGUOUS_LENGTH:
        return not is_frame(view)
    can_tell = length + OVERHEAD <= len(view) or length > settings.max_record_bytes
    return doubted and can_tell and not is_frame(view)


def payload_is_header(cursor: Cursor) -> bool:
    """Whether the valid eight-byte record at the cursor is really two headers in a row.

    That is what remains when the twelve bytes after a header are removed. It shows in that a valid
    frame starts at the payload, and none starts after it. An intact file never passes this test.
    """
    view = cursor.peek(_FRAME_BYTES + 2 * HEADER_BYTES)
    if len(view) <= _FRAME_BYTES:
        return False
    if claimed_length(view, _FRAME_BYTES) is not None:
        # What follows is a header, or else the payload of the eight-byte record that starts here.
        if claimed_length(view, HEADER_BYTES) != AMBIGUOUS_LENGTH:
            return False
        after = _FRAME_BYTES + HEADER_BYTES
        if len(view) > after and claimed_length(view, after) is None:
            return False
        if _frame_follows(cursor, _FRAME_BYTES):
            return False
    return _frame_follows(cursor, HEADER_BYTES)


def _frame_follows(cursor: Cursor, distance: int) -> bool:
    length = claimed_length(cursor.peek(distance + HEADER_BYTES), distance)
    if length is None or length > settings.max_record_bytes:
        return False
    return is_frame(cursor.peek(distance + length + OVERHEAD), distance)
