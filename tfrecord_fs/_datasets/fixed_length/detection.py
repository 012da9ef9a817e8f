"""Detects whether a file of fixed-length records is compressed.

The first record can start with any bytes, including a codec's magic bytes, and has no checksum that
could identify it as a record. So magic bytes count only if the file's suffix or a trial
decompression confirms them.
"""

import contextlib
from collections.abc import Iterable

from tfrecord_fs._base.config import KIB
from tfrecord_fs._base.errors import NotSeekableError
from tfrecord_fs._datasets.fixed_length.layout import Layout
from tfrecord_fs._formats.compression.codecs import (
    HEAD_BYTES,
    Codec,
    by_magic,
    codec_for_writing,
    decompress,
)
from tfrecord_fs._formats.framing.cursor import Break, Cursor
from tfrecord_fs._formats.framing.layout import Buffer
from tfrecord_fs._storage.downloads import ByteRange, downloads
from tfrecord_fs._storage.store import File

# A trial must read past the largest stored deflate block, inside which any bytes are valid.
TRIAL_BYTES = 128 * KIB


def sniff(file: File, layout: Layout) -> Codec | None:
    """Read the start of a file to detect its codec. Return None if it can only be streamed."""
    if not file.size or not file.seekable:
        return None
    try:
        head = file.store.read(file, 0, min(file.size, HEAD_BYTES))
    except NotSeekableError:
        return None
    codec = by_magic(head)
    if codec in ("none", _by_name(file)):
        return codec
    return detect(file, file.store.read(file, 0, min(file.size, TRIAL_BYTES)), layout)


def detect(file: File, head: Buffer, layout: Layout) -> Codec:
    """Detect the codec from `head`, the file's first `TRIAL_BYTES` or all of a shorter file."""
    codec = by_magic(head)
    if codec in ("none", _by_name(file)):
        return codec
    more = len(head) >= TRIAL_BYTES and len(head) != file.size
    produced, failure = _trial([head], codec)
    # zlib's header has only two bytes, and almost any bytes after it decode as a block of fixed
    # Huffman codes. Such a start is weak evidence, so the whole file has to decompress.
    weak = codec == "zlib" and len(head) > 2 and head[2] & 0b110 == 0b010
    if more and (failure is None or failure.truncated):
        if not (weak and file.seekable):
            return codec
        with contextlib.closing(downloads([ByteRange(file)])) as whole:
            produced, failure = _trial(next(whole), codec)
    if failure is None:
        return codec
    if weak or not produced:
        return "none"
    # Decompression started and then failed. This is either a damaged stream, which must be
    # reported, or an uncompressed file whose first record holds compressed data. Assume the
    # latter only for zlib, and only if the file's size fits the layout.
    derailed = failure.loses_data and not failure.truncated
    return "none" if codec == "zlib" and derailed and layout.fills(file.size or 0) else codec


def _by_name(file: File) -> Codec:
    return codec_for_writing("infer", file.url)


def _trial(chunks: Iterable[Buffer], codec: Codec) -> tuple[bool, Break | None]:
    """Decompress the chunks. Return whether there was any output, and the failure if any."""
    produced = False
    for output in decompress(Cursor(chunks), codec):
        if isinstance(output, Break):
            return produced, output
        produced = produced or bool(output)
    return produced, None
