"""PNG files of every colour type and depth, built without an image library."""

import struct
import zlib

import numpy as np

_DEPTHS = {0: (1, 2, 4, 8, 16), 2: (8, 16), 3: (1, 4, 8), 4: (8, 16), 6: (8, 16)}
_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
_TRANSPARENT = {0: b"\0\1", 2: b"\0\1" * 3, 3: b"\7\x09"}


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(colour_type, bits, before=b"", after=b"", damage=lambda stream: stream, side=16):
    """Random pixels. `before` and `after` are chunks on either side of the palette."""
    rng = np.random.default_rng(0)
    row_bytes = side * _CHANNELS[colour_type] * bits // 8
    rows = [rng.bytes(row_bytes) for _ in range(side - 1)]
    rows.append(bytes(n // 24 * 101 % 256 for n in range(row_bytes)))  # Grey pixels.
    header = chunk(b"IHDR", struct.pack(">IIBB3x", side, side, bits, colour_type))
    palette = chunk(b"PLTE", rng.bytes(3 << bits)) if colour_type == 3 else b""
    pixels = chunk(b"IDAT", damage(zlib.compress(b"".join(b"\0" + row for row in rows))))
    return b"\x89PNG\r\n\x1a\n" + header + before + palette + after + pixels + chunk(b"IEND", b"")


def png_files(**options):
    for colour_type, depths in _DEPTHS.items():
        variants = {"plain": {}}
        if colour_type in _TRANSPARENT:
            variants["transparent"] = {"after": chunk(b"tRNS", _TRANSPARENT[colour_type])}
        if colour_type in (2, 3, 6):
            variants["sRGB"] = {"before": chunk(b"sRGB", b"\0")}
            for gamma in (55_556, 100_000):
                variants[f"gamma {gamma}"] = {"before": chunk(b"gAMA", struct.pack(">I", gamma))}
        for bits in depths:
            for name, chunks in variants.items():
                data = png(colour_type, bits, **chunks, **options)
                yield f"png type {colour_type}, {bits} bits, {name}", data
