"""The framing kernels in use: the C ones, or else their Python reference."""

import importlib
from typing import TYPE_CHECKING

from tfrecord_fs._formats import kernels as _kernels
from tfrecord_fs._formats.framing.layout import (
    ANY_LENGTH,
    CHECK_BOTH,
    HEADER,
    HEADER_BYTES,
    OVERHEAD,
    Buffer,
    mask,
)

__all__ = ["checksum", "claimed_length", "is_frame", "kernels"]

if TYPE_CHECKING:
    from tfrecord_fs._formats.framing import reference as kernels
else:
    kernels = _kernels.load("framing") or importlib.import_module(f"{__package__}.reference")


def checksum(data: Buffer) -> int:
    """The masked CRC that a frame stores for these bytes."""
    return mask(kernels.crc32c(data))


def claimed_length(data: Buffer, at: int = 0) -> int | None:
    """The payload length in the header at `at`, or None if no valid header is there."""
    if len(data) - at < HEADER_BYTES:
        return None
    length, stored = HEADER.unpack_from(data, at)
    return length if checksum(data[at : at + 8]) == stored else None


def is_frame(view: memoryview, at: int = 0) -> bool:
    """Whether a whole frame with two valid checksums starts at `at`."""
    length = claimed_length(view, at)
    if length is None or (end := at + length + OVERHEAD) > len(view):
        return False
    return kernels.scan(view[:end], at, ANY_LENGTH, CHECK_BOTH)[2] == end
