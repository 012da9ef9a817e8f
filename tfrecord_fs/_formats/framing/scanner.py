"""The one scanner: chunks of bytes in, blocks of verified records and errors out."""

import io
from array import array
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

from tfrecord_fs._base.config import MIB, settings
from tfrecord_fs._base.errors import CorruptRecordError, LimitError, TruncatedError
from tfrecord_fs._formats.framing.block import RecordBlock
from tfrecord_fs._formats.framing.cursor import Break, Cursor
from tfrecord_fs._formats.framing.diagnosis import other_format, unset_checksum
from tfrecord_fs._formats.framing.false_headers import (
    AMBIGUOUS_LENGTH,
    header_is_payload,
    payload_is_header,
)
from tfrecord_fs._formats.framing.kernels import checksum, claimed_length, kernels
from tfrecord_fs._formats.framing.layout import (
    CHECK_BOTH,
    CHECK_NONE,
    FOOTER,
    FOOTER_BYTES,
    HEADER,
    HEADER_BYTES,
    OVERHEAD,
    Buffer,
    mask,
)
from tfrecord_fs._formats.framing.recovery import Recovery, Skip

Item: TypeAlias = RecordBlock | CorruptRecordError

LARGE_RECORD = MIB  # counting its frame
_WITHOUT_CHECKSUMS = "read_records(..., checksums=False) reads it, and `repair --no-checksums` too"


class PayloadNeededError(Exception):
    """A large record that was not kept is damaged, and finding the next one needs its bytes."""


def check_length(length: int, url: str, record: int) -> None:
    """Refuse a payload length that is past the limit."""
    if length > settings.max_record_bytes:
        raise LimitError(
            f"{url}: record {record:,} has a length of {length:,} bytes, past the limit of "
            f"{settings.max_record_bytes:,}; if that is right, raise max_record_bytes with "
            "tfr.configure()"
        )


class FrameScanner:
    """Iterates over the blocks in a stream, and the damage between them.

    Args:
        chunks: The stream's decompressed bytes, cut anywhere.
        url: Its name, for errors.
        offset: Where the first chunk is in its file.
        first: The number of the record there.
        size: The offset at which the stream will end, if that is known.
        recover: Whether to go on after damage. If not, the first error is the last item.
        salvage: Whether a length that no record can have is damage too, and no `LimitError`.
        checksums: Whether to verify them, or only follow the lengths.
        keep_large: False verifies a large record without holding it, and gives a block that has
            only its bounds. If that record is damaged, `PayloadNeededError` is raised.
        diagnose: Says what a stream is, from its first bytes, if it does not start with a record.
        hint: Added to the error in that case.
    """

    def __init__(
        self,
        chunks: Iterable[Buffer | Break],
        url: str,
        *,
        offset: int = 0,
        first: int = 0,
        size: int | None = None,
        recover: bool = False,
        salvage: bool = False,
        checksums: bool = True,
        keep_large: bool = True,
        diagnose: Callable[[bytes], str | None] = other_format,
        hint: str = "",
    ) -> None:
        self._cursor = Cursor(chunks, offset)
        self._url = url
        self._record = first
        self._size = size
        self._recovery = Recovery(self._cursor, url) if recover else None
        self._salvage = salvage
        self._checksums = checksums
        self._keep_large = keep_large
        self._diagnose = diagnose
        self._hint = hint
        self._resumed_at: int | None = None

    def __iter__(self) -> Iterator[Item]:
        while (item := self._next()) is not None:
            fatal = isinstance(item, CorruptRecordError) and not self._recovery
            yield item
            del item  # It may be one huge record, and the next is about to be read.
            if fatal:
                return

    def _next(self) -> Item | None:
        cursor = self._cursor
        view = cursor.peek()
        if not view:
            found = cursor.take_break()
            return self._broken(found, cursor.offset) if found else None
        checks = CHECK_BOTH if self._checksums else CHECK_NONE
        starts, ends, stop = kernels.scan(view, 0, settings.max_record_bytes, checks)
        # Zeros would pass as empty records if only lengths were followed.
        if not stop or (not self._checksums and bytes(OVERHEAD) == view[:OVERHEAD]):
            return self._one_frame()
        if not self._checksums:
            starts, ends, stop = _before_zeros(view, starts, ends, stop)
        elif _last_length(starts, ends) == AMBIGUOUS_LENGTH:
            # Only the bytes after this record can show that it is one, so it is read on its own.
            starts, ends, stop = starts[:-8], ends[:-8], stop - AMBIGUOUS_LENGTH - OVERHEAD
            if not stop:
                return self._one_frame()
        block = self._block(view, starts, ends, cursor.offset)
        cursor.skip(stop)
        return block

    def _block(self, data: Buffer, starts: bytes, ends: bytes, origin: int) -> RecordBlock:
        first = self._record
        self._record += len(starts) // 8
        bounds = memoryview(starts).cast("q"), memoryview(ends).cast("q")
        return RecordBlock(data, *bounds, self._url, first, origin)

    def _one_frame(self) -> Item:
        """Read a frame that the kernel stopped at: it spans chunks, or something is wrong."""
        cursor = self._cursor
        start = cursor.offset
        header = cursor.read(HEADER_BYTES)
        cursor.unread(header)  # A peek would copy both chunks that the header lies in.
        length = claimed_length(header)
        if length is None and not self._checksums and len(header) == HEADER_BYTES:
            unchecked = HEADER.unpack(header)[0]
            length = unchecked if any(header) and unchecked < 1 << 40 else None
        if length is None or (length > settings.max_record_bytes and self._is_false(length)):
            return self._bad_header(header)
        check_length(length, self._url, self._record)
        size = length + OVERHEAD
        if size >= LARGE_RECORD and not self._keep_large:
            return self._verify_unkept(length)
        if self._size is not None and start + size > self._size:
            return self._cut(size, self._size - start)
        if length == AMBIGUOUS_LENGTH and self._checksums and payload_is_header(cursor):
            skip = Skip(unsure=True) if self._recovery else None
            cursor.skip(HEADER_BYTES)
            return self._damage(CorruptRecordError, "bytes of it are missing", start, skip)

        # BytesIO grows with what really arrives, and gives its bytes up without a copy.
        cursor.skip(HEADER_BYTES)
        sink = io.BytesIO()
        sink.writelines(cursor.chunks(length))
        payload, footer = sink.getvalue(), cursor.read(FOOTER_BYTES)
        whole = len(footer) == FOOTER_BYTES
        if whole and (not self._checksums or FOOTER.unpack(footer)[0] == checksum(payload)):
            bounds = bytes(8), array("q", [length]).tobytes()
            return self._block(payload, *bounds, start + HEADER_BYTES)

        present = cursor.offset - start
        cursor.unread(header, payload, footer)
        if not whole:
            return self._cut(size, present)
        if any(footer):
            cause = "its payload does not match its checksum"
        elif any(payload[-8:]):
            cause = f"its checksum is zeros; if the writer left them out, {_WITHOUT_CHECKSUMS}"
        else:
            cause = "it ends in zero-filled bytes"
        skip = self._recovery.after_bad_payload(size) if self._recovery else None
        return self._damage(CorruptRecordError, cause, start, skip)

    def _verify_unkept(self, length: int) -> RecordBlock:
        cursor, crc = self._cursor, 0
        cursor.skip(HEADER_BYTES)
        origin = cursor.offset
        for chunk in cursor.chunks(length):
            crc = kernels.crc32c(chunk, crc)
        footer = cursor.read(FOOTER_BYTES)
        if len(footer) < FOOTER_BYTES or (self._checksums and footer != FOOTER.pack(mask(crc))):
            raise PayloadNeededError
        return self._block(FOOTER.pack(crc), bytes(8), array("q", [length]).tobytes(), origin)

    def _is_false(self, length: int) -> bool:
        """Whether a valid header whose length is past the limit is to be taken as damage."""
        if not self._recovery:
            return False
        cursor = self._cursor
        impossible = length >= 1 << 40 if self._size is None else length > self._size
        is_payload = header_is_payload(cursor.peek(2 * HEADER_BYTES), doubted=True)
        return is_payload or cursor.offset == self._resumed_at or (impossible and self._salvage)

    def _bad_header(self, header: bytes) -> CorruptRecordError:
        cursor = self._cursor
        start = cursor.offset
        other = self._diagnose(bytes(cursor.peek(512)[:512])) if start == 0 else None
        if other is None and len(header) < HEADER_BYTES:
            return self._cut(None, len(header))
        if other:
            cause = f"not a TFRecord file: {other}{self._hint}"
        elif (length := claimed_length(header)) is not None:
            cause = f"its length of {length:,} bytes cannot be right"
        elif not any(header):
            cause = "the bytes are zero-filled, as a crashed writer or unfinished download leaves"
        elif unset_checksum(header):
            cause = f"its checksum is zeros; if the writer left them out, {_WITHOUT_CHECKSUMS}"
        elif start == 0:
            cause = (
                "not a TFRecord file, or its first bytes are damaged (if it is compressed, "
                f"skipping damage then needs compression=){self._hint}"
            )
        else:
            cause = "its length does not match its checksum"
        skip = self._recovery.after_bad_header() if self._recovery else None
        return self._damage(CorruptRecordError, cause, start, skip)

    def _cut(self, size: int | None, present: int) -> CorruptRecordError:
        """Report a frame, or a header, of which only `present` bytes are there."""
        cursor = self._cursor
        start = cursor.offset
        skip = None
        if self._recovery:
            skip = self._recovery.after_bad_payload(size or HEADER_BYTES)
        if cursor.offset - start < present and skip:
            return self._damage(CorruptRecordError, "bytes of it are missing", start, skip)
        if found := cursor.take_break():
            return self._broken(found, start)
        part = f"its {size:,} bytes" if size else "its header's 12 bytes"
        cause = f"the file ends after {present:,} of {part}: it was cut short, "
        if start == 0 and not size:
            cause += f"its writer was not closed, or it is not a TFRecord file{self._hint}"
        else:
            cause += "or its writer was not closed"
        return self._damage(TruncatedError, cause, start, skip)

    def _broken(self, found: Break, start: int) -> CorruptRecordError:
        kind = TruncatedError if found.truncated else CorruptRecordError
        skip = Skip(found.unsure) if self._recovery else None
        return self._damage(kind, found.cause, start, skip, counts=found.loses_data)

    def _damage(
        self,
        kind: type[CorruptRecordError],
        cause: str,
        start: int,
        skip: Skip | None,
        counts: bool = True,
    ) -> CorruptRecordError:
        """The error for the bytes from `start` to the cursor, which use up a number if `counts`."""
        record = self._record
        message = f"{self._url}: record {record:,} at byte {start:,}: {cause}"
        if skip is None:
            return kind(message, self._url, start, record)
        size = self._cursor.offset - start
        if size:
            zeros = skip.zeros and "zero-filled" not in cause
            message += f"; skipped {size:,} bytes{', some zero-filled' if zeros else ''}"
        if skip.unsure:
            message += (
                "; unsure of the records that follow: if payloads hold TFRecord data, "
                "some may be from inside one"
            )
        self._record += counts
        self._resumed_at = self._cursor.offset
        return kind(message, self._url, start, record, size, skip.unsure)


def _last_length(starts: bytes, ends: bytes) -> int:
    return memoryview(ends).cast("q")[-1] - memoryview(starts).cast("q")[-1]


def _before_zeros(
    view: memoryview, starts: bytes, ends: bytes, stop: int
) -> tuple[bytes, bytes, int]:
    """Cut a scan's result short of the first frame that is nothing but zeros."""
    bounds = zip(memoryview(starts).cast("q"), memoryview(ends).cast("q"), strict=True)
    for i, (start, end) in enumerate(bounds):
        if start == end and not any(view[start - HEADER_BYTES : end + FOOTER_BYTES]):
            return starts[: 8 * i], ends[: 8 * i], start - HEADER_BYTES
    return starts, ends, stop
