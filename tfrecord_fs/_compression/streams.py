"""bz2, xz and zstd, which are read and written from start to end only."""

import importlib
import sys
from collections.abc import Iterator
from typing import Any

from tfrecord_fs._compression.inflate import skip_zeros, unfinished
from tfrecord_fs._config import KIB
from tfrecord_fs._framing.cursor import Break, Cursor

_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
# Module, decompressor, compressor, and the error for damaged input.
_LIBRARIES = {
    "bz2": ("bz2", "BZ2Decompressor", "BZ2Compressor", None),
    "xz": ("lzma", "LZMADecompressor", "LZMACompressor", "LZMAError"),
    "zstd": (_ZSTD, "ZstdDecompressor", "ZstdCompressor", "ZstdError"),
}
_LEVEL_ARGUMENTS = {"xz": "preset", "zstd": "level"}
# A call that fails gives none of its output, so each is asked for little.
_STEP_IN, _STEP_OUT, _STEPS_IN_A_CHUNK = 16 * KIB, 8 * KIB, 64


def compressor(codec: str, level: int | None) -> Any:
    """An object with `compress(data)` and `flush()`."""
    module, _, name, _ = _LIBRARIES[codec]
    create = getattr(importlib.import_module(module), name)
    if level is None:
        return create()
    return (
        create(**{_LEVEL_ARGUMENTS[codec]: level}) if codec in _LEVEL_ARGUMENTS else create(level)
    )


def decompress(cursor: Cursor, codec: str) -> Iterator[bytes | Break]:
    """The output of all the joined streams from the cursor."""
    held: list[bytes] = []
    for step in _steps(cursor, codec):
        if isinstance(step, Break):
            yield from (b"".join(held), step)
            held = []
        else:
            held.append(step)
        if len(held) == _STEPS_IN_A_CHUNK:
            yield b"".join(held)
            held = []
    yield b"".join(held)


def _steps(cursor: Cursor, codec: str) -> Iterator[bytes | Break]:
    module_name, name, _, error_name = _LIBRARIES[codec]
    module = importlib.import_module(module_name)
    damage = getattr(module, error_name) if error_name else OSError
    while cursor.peek():
        decompressor = getattr(module, name)()
        while not decompressor.eof:
            data = cursor.read(_STEP_IN) if decompressor.needs_input else b""
            if decompressor.needs_input and not data:
                yield Break(unfinished(codec), truncated=True)
                return
            try:
                output = decompressor.decompress(data, _STEP_OUT)
            except damage as error:
                yield Break(
                    f"the {codec} data is damaged before stored byte {cursor.offset:,} ({error}); "
                    "the rest of the file is lost"
                )
                return
            yield output
        cursor.unread(decompressor.unused_data)
        if hole := skip_zeros(cursor, codec):
            yield hole
