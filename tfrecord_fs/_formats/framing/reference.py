"""The framing kernels in Python: their specification, their oracle and their fallback."""

import hashlib
from array import array
from collections.abc import Iterator
from typing import Any

import google_crc32c

from tfrecord_fs._formats.framing.layout import (
    ANY_LENGTH,
    CHECK_BOTH,
    CHECK_HEADER,
    CHECK_PAYLOAD,
    FOOTER,
    HEADER,
    HEADER_BYTES,
    OVERHEAD,
    Buffer,
    mask,
)

CRC = "Python"


def crc32c(data: Buffer, crc: int = 0, /) -> int:
    """The CRC-32C of `data`, continuing from that of the bytes before it."""
    return google_crc32c.extend(crc, bytes(data))


def scan(data: Buffer, at: int, max_length: int, checks: int, /) -> tuple[bytes, bytes, int]:
    """The payloads' starts and ends (int64) for the valid frames from `at`, and where they stop."""
    starts, ends = array("q"), array("q")
    while len(data) - at >= OVERHEAD:
        length, checksum = HEADER.unpack_from(data, at)
        start, end = at + HEADER_BYTES, at + HEADER_BYTES + length
        if checks & CHECK_HEADER and mask(crc32c(data[at : at + 8])) != checksum:
            break
        if length > min(max_length, len(data) - at - OVERHEAD):
            break
        stored = FOOTER.unpack_from(data, end)[0]
        if checks & CHECK_PAYLOAD and mask(crc32c(data[start:end])) != stored:
            break
        starts.append(start)
        ends.append(end)
        at += length + OVERHEAD
    return starts.tobytes(), ends.tobytes(), at


def find(data: Buffer, start: int, /) -> int:
    """The first offset from `start` that holds a valid header for under 2**40 bytes, or -1."""
    for at in range(start, len(data) - HEADER_BYTES + 1):
        length, checksum = HEADER.unpack_from(data, at)
        if length < 1 << 40 and mask(crc32c(data[at : at + 8])) == checksum:
            return at
    return -1


def first_bad_frame(data: Buffer, starts: Any, ends: Any, /) -> int:
    """The number of the first slice that is not exactly one valid frame, or -1."""
    for i, part in enumerate(_cut(data, starts, ends)):
        found, _, stop = scan(part, 0, ANY_LENGTH, CHECK_BOTH)
        if len(found) != 8 or stop != len(part):
            return i
    return -1


def slices(data: Buffer, starts: Any, ends: Any, /) -> list[bytes]:
    """Each slice as bytes. `starts` and `ends` are buffers of int64."""
    return list(_cut(data, starts, ends))


def iter_slices(data: Buffer, starts: Any, ends: Any, /) -> Iterator[bytes]:
    """Like `slices`, as an iterator that threads can share and that has a length hint."""
    return iter(slices(data, starts, ends))


def pick(items: list[bytes], positions: Any, /) -> list[bytes]:
    """The items at these positions, which are a buffer of int64 and not negative."""
    return [items[i] for i in memoryview(positions).cast("B").cast("q")]


def hash_slices(data: Buffer, starts: Any, ends: Any, /) -> bytes:
    """Each slice's BLAKE2b digest of 8 bytes, read as a little-endian integer (uint64)."""
    digests = (hashlib.blake2b(part, digest_size=8).digest() for part in _cut(data, starts, ends))
    return array("Q", (int.from_bytes(digest, "little") for digest in digests)).tobytes()


def frame_slices(data: Buffer, starts: Any, ends: Any, /) -> bytes:
    """The frames of the payloads that these slices give."""
    return frame(slices(data, starts, ends))


def frame(payloads: list[bytes], /) -> bytes:
    """The frames of these payloads, back to back."""
    parts = []
    for payload in payloads:
        checksum = mask(crc32c(len(payload).to_bytes(8, "little")))
        parts += [HEADER.pack(len(payload), checksum), payload, FOOTER.pack(mask(crc32c(payload)))]
    return b"".join(parts)


def _cut(data: Buffer, starts: Any, ends: Any) -> Iterator[bytes]:
    data = data if isinstance(data, bytes) else memoryview(data)
    for start, end in zip(array("q", bytes(starts)), array("q", bytes(ends)), strict=True):
        if not 0 <= start <= end <= len(data):
            raise ValueError("a slice lies outside its buffer")
        yield bytes(data[start:end])
