"""bz2, xz, zstd and lz4, which are read and written from start to end only."""

import importlib
import sys
from collections.abc import Iterator
from typing import Any

from tfrecord_fs._base.config import KIB, settings
from tfrecord_fs._base.errors import LimitError
from tfrecord_fs._formats.compression import lz4
from tfrecord_fs._formats.compression.inflate import skip_zeros
from tfrecord_fs._formats.framing.cursor import CHECKED, Break, Cursor, Notice

_MODULES = {
    "bz2": "bz2",
    "xz": "lzma",
    "zstd": "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd",
}
# A call that fails gives none of its output, so each call is asked for little.
_STEP_IN, _STEP_OUT, _STEPS_IN_A_CHUNK = 16 * KIB, 8 * KIB, 64

_ZSTD_MAGIC, _ZSTD_HAS_CHECKSUM = b"\x28\xb5\x2f\xfd", 0x04
_ZSTD_USUAL_WINDOW_LOG, _ZSTD_LARGEST_WINDOW_LOG = 27, 31
_XZ_SMALLEST_STREAM = 52  # of those that hold any data
_XZ_PADDING_UNIT = 512


def compressor(codec: str, level: int | None) -> Any:
    """A bz2, xz or zstd compressor, which has `compress(data)` and `flush()`."""
    module = importlib.import_module(_MODULES[codec])
    if codec == "bz2":
        return module.BZ2Compressor(level or 9)
    if codec == "xz":
        return module.LZMACompressor(preset=level)
    # zstd leaves its checksum out by default, and only that shows a frame which damage has copied.
    names = module.CompressionParameter
    return module.ZstdCompressor(
        options={names.compression_level: level or 0, names.checksum_flag: 1}
    )


def decompress(cursor: Cursor, codec: str) -> Iterator[bytes | Break]:
    """The output of all the streams from the cursor on, which may be joined end to end."""
    held: list[bytes] = []
    for step in lz4.steps(cursor) if codec == "lz4" else _steps(cursor, codec):
        if isinstance(step, Break | Notice) or step is CHECKED:
            yield from (b"".join(held), step)
            held = []
        else:
            held.append(step)
        if len(held) == _STEPS_IN_A_CHUNK:
            yield b"".join(held)
            held = []
    yield b"".join(held)


def _steps(cursor: Cursor, codec: str) -> Iterator[bytes | Break]:
    while head := bytes(cursor.peek(8)[:8]):
        decompressor, damage = _decompressor(codec)
        while not decompressor.eof:
            data = cursor.read(_STEP_IN) if decompressor.needs_input else b""
            if decompressor.needs_input and not data:
                yield Break.unfinished(codec)
                return
            try:
                output = decompressor.decompress(data, _STEP_OUT)
            except damage as error:
                if codec == "zstd" and "too much memory" in str(error):
                    _refuse_window()
                yield Break.undecodable(codec, cursor.offset, str(error))
                return
            yield output
        cursor.unread(decompressor.unused_data)
        if _has_checksum(codec, head):
            yield CHECKED
        end = cursor.offset
        if zeros := skip_zeros(cursor, codec):
            yield _xz_padding(zeros, end, cursor.offset) if codec == "xz" else zeros


def _decompressor(codec: str) -> tuple[Any, type[Exception]]:
    """A decompressor for one stream, and the error that it raises for damaged input."""
    module = importlib.import_module(_MODULES[codec])
    if codec == "bz2":
        return module.BZ2Decompressor(), OSError
    if codec == "xz":
        return module.LZMADecompressor(), module.LZMAError
    options = {module.DecompressionParameter.window_log_max: _zstd_window_log()}
    return module.ZstdDecompressor(options=options), module.ZstdError


def _has_checksum(codec: str, head: bytes) -> bool:
    """Whether the stream that starts with these eight bytes has a checksum of its content."""
    if codec == "zstd":
        return head.startswith(_ZSTD_MAGIC) and bool(head[4] & _ZSTD_HAS_CHECKSUM)
    return codec == "bz2" or head[7] != 0


def _zstd_window_log() -> int:
    allowed = settings.max_record_bytes.bit_length() - 1
    return min(max(allowed, _ZSTD_USUAL_WINDOW_LOG), _ZSTD_LARGEST_WINDOW_LOG)


def _refuse_window() -> None:
    """Raise if a higher limit could help. zstd writes no window past 2 GiB, so that is damage."""
    if (log := _zstd_window_log()) < _ZSTD_LARGEST_WINDOW_LOG:
        raise LimitError(
            f"its zstd window is past the limit of {1 << log:,} bytes; "
            "raise max_record_bytes with tfr.configure()"
        )


def _xz_padding(as_damage: Break, start: int, end: int) -> bytes | Break:
    """Judge zeros after an xz stream, which the format allows in multiples of four bytes.

    A stream that was overwritten with zeros has such a length too. So zeros count as padding only
    if they are few or fill whole blocks, and they get a warning if a stream would fit in them.
    """
    size = end - start
    fills_blocks = size % _XZ_PADDING_UNIT == 0 or end % _XZ_PADDING_UNIT == 0
    if size % 4 or not (size <= 2 * _XZ_PADDING_UNIT or fills_blocks):
        return as_damage
    if size < _XZ_SMALLEST_STREAM:
        return b""
    return Notice(
        f"stored bytes {start:,} to {end:,} are zeros and were read as xz padding; "
        "a stream that was overwritten with zeros would look the same"
    )
