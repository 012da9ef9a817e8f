"""Reads an image's format and size from its header, so that it can be refused undecoded."""

import struct
from typing import NamedTuple

from tfrecord_fs._formats.media.content import HEAD_BYTES, content_of

_PNG_SIZE = struct.Struct(">8x4x4sIIBB")
PNG_HEADER_BYTES = _PNG_SIZE.size
_JPEG_FRAME = struct.Struct(">BHHB")
_PNG_PALETTE = 3
_SRGB_GAMMA, _VALID_GAMMAS = 45_455, range(16, 625_000_001)  # as in libpng
_PNG_CHANNELS = {0: 1, 2: 3, 4: 2, 6: 4}  # For each of the other colour types.
_JPEG_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_BARE_MARKERS = frozenset([0x00, 0x01, *range(0xD0, 0xDA)])  # These have no length field.


class ImageHeader(NamedTuple):
    format: str
    height: int
    width: int
    channels: int
    sample_bytes: int = 1
    frames: int = 1
    is_inverted: bool = False  # Adobe's CMYK JPEGs store the complement of each ink.
    has_palette: bool = False  # If so, the channels depend on more than a PNG's first bytes.


def read_header(data: bytes) -> ImageHeader:
    """The header of a PNG, JPEG, GIF, BMP or WebP file, or a `ValueError`."""
    if (read := _READERS.get(content_of(data[:HEAD_BYTES]).name)) is None:
        raise ValueError(
            f"it is not a PNG, JPEG, GIF, BMP or WebP image; it starts with {data[:12]!r}"
        )
    try:
        return read(data)
    except (struct.error, IndexError, KeyError):
        raise ValueError("the image's header is cut short or damaged") from None


def check_complete(data: bytes, header: ImageHeader) -> None:
    """Raise `ValueError` if a file is cut short. `read_header` has checked a JPEG or a GIF."""
    if header.format == "png":
        is_complete = data.rfind(b"\0\0\0\0IEND\xaeB`\x82") >= 0
    elif header.format == "webp":
        is_complete = len(data) >= int.from_bytes(data[4:8], "little") + 8
    elif header.format == "bmp":
        start, bits, compression = struct.unpack_from("<I14xHB", data.ljust(31), 10)
        row_bytes = (header.width * bits + 31) // 32 * 4
        is_run_length = compression in (1, 2)
        size = int.from_bytes(data[2:6], "little")
        is_complete = len(data) >= (size if is_run_length else start + header.height * row_bytes)
    else:
        return
    if not is_complete:
        raise ValueError(f"the {header.format.upper()} image is cut short")


def png_gamma(png: bytes) -> int | None:
    """The gamma that a PNG declares, times 100,000, or None."""
    chunks = _chunks_before_pixels(png)
    if b"sRGB" in chunks:
        return _SRGB_GAMMA
    gamma = int.from_bytes(chunks.get(b"gAMA", b""))
    return gamma if gamma in _VALID_GAMMAS else None


def _chunks_before_pixels(png: bytes) -> dict[bytes, bytes]:
    """The first four bytes of each chunk that precedes the pixel data, by the chunk's type."""
    chunks: dict[bytes, bytes] = {}
    at = 8
    while True:
        length, chunk = struct.unpack_from(">I4s", png, at)
        if chunk == b"IDAT":
            return chunks
        chunks.setdefault(chunk, png[at + 8 : at + 8 + min(length, 4)])
        at += length + 12


def _png(data: bytes) -> ImageHeader:
    chunk, width, height, bits, colour = _PNG_SIZE.unpack_from(data)
    if chunk != b"IHDR":
        raise ValueError("the PNG image does not start with its header")
    if colour == _PNG_PALETTE:
        channels = 4 if b"tRNS" in _chunks_before_pixels(data) else 3
        return ImageHeader("png", height, width, channels, has_palette=True)
    return ImageHeader("png", height, width, _PNG_CHANNELS[colour], 2 if bits > 8 else 1)


def _bmp(data: bytes) -> ImageHeader:
    width, height, bits = struct.unpack_from("<ii2xH", data, 18)
    return ImageHeader("bmp", abs(height), abs(width), 4 if bits == 32 else 3)


def _jpeg(data: bytes) -> ImageHeader:
    at = 2
    while (at := data.find(b"\xff", at)) >= 0 and (
        marker := data[at + 1]
    ) not in _JPEG_FRAME_MARKERS:
        if marker == 0xFF or marker in _JPEG_BARE_MARKERS:
            at += 1
        else:
            at += 2 + (data[at + 2] << 8 | data[at + 3])
    # The decoder would fill the rest of a truncated image with grey, and report nothing.
    if at < 0 or data.rfind(b"\xff\xd9", at) < 0:
        raise ValueError("the JPEG image is cut short")
    bits, height, width, channels = _JPEG_FRAME.unpack_from(data, at + 4)
    if bits != 8:
        raise ValueError(f"the JPEG image has {bits} bits a sample, not 8")
    is_inverted = channels == 4 and b"\xff\xee\x00\x0eAdobe" in data
    return ImageHeader("jpeg", height, width, channels, is_inverted=is_inverted)


def _gif(data: bytes) -> ImageHeader:
    """Only a walk over all blocks finds the number of frames and the largest of them."""

    def palette_bytes(flags: int) -> int:
        return 3 << (flags & 7) + 1 if flags & 0x80 else 0

    width, height, flags = struct.unpack_from("<HHB", data, 6)
    at, frames = 13 + palette_bytes(flags), 0
    while data[at] != 0x3B:
        if data[at] == 0x2C:
            left, top, columns, rows, flags = struct.unpack_from("<4HB", data, at + 1)
            width, height = max(width, left + columns), max(height, top + rows)
            at, frames = at + 11 + palette_bytes(flags), frames + 1
        else:
            at += 2
        while data[at]:
            at += data[at] + 1
        at += 1
    return ImageHeader("gif", height, width, 3, frames=frames)


def _webp(data: bytes) -> ImageHeader:
    if data[12:16] == b"VP8X":
        if data[20] & 0x02:
            raise ValueError("the WebP image is animated")
        width, height = (int.from_bytes(data[at : at + 3], "little") + 1 for at in (24, 27))
        return ImageHeader("webp", height, width, 4 if data[20] & 0x10 else 3)
    if data[12:16] == b"VP8L":
        (bits,) = struct.unpack_from("<I", data, 21)
        channels = 4 if bits >> 28 & 1 else 3
        return ImageHeader("webp", (bits >> 14 & 0x3FFF) + 1, (bits & 0x3FFF) + 1, channels)
    width, height = struct.unpack_from("<HH", data, 26)
    return ImageHeader("webp", height & 0x3FFF, width & 0x3FFF, 3)


_READERS = {"PNG": _png, "JPEG": _jpeg, "GIF": _gif, "BMP": _bmp, "WebP": _webp}
