"""Whether a file of fixed-length records is compressed.

Its first record can start with any bytes, a codec's mark among them, and has no checksum to rule
that out. So a mark counts only once the name, or decompressing, bears it out.
"""

import contextlib
from collections.abc import Iterable

from tfrecord_fs._compression.codecs import (
    HEAD_BYTES,
    Codec,
    by_magic,
    codec_for_writing,
    decompress,
)
from tfrecord_fs._config import KIB
from tfrecord_fs._errors import NotSeekableError
from tfrecord_fs._fixed_length.layout import Layout
from tfrecord_fs._framing.cursor import Break, Cursor
from tfrecord_fs._framing.layout import Buffer
from tfrecord_fs._storage.downloads import ByteRange, downloads
from tfrecord_fs._storage.store import File

TRIAL_BYTES = 128 * KIB  # more than a stored deflate block, inside which nothing can go wrong


def sniff(file: File, layout: Layout) -> Codec | None:
    """The codec of a file that is not empty, or None if it can only be streamed."""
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
    """The codec of a file whose first `TRIAL_BYTES`, or all of whose bytes, are `head`."""
    codec = by_magic(head)
    if codec in ("none", _by_name(file)):
        return codec
    more = len(head) >= TRIAL_BYTES and len(head) != file.size
    produced, failure = _trial([head], codec)
    # After zlib's short mark, almost any bytes pass as a block of fixed Huffman codes.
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
    # Either a damaged stream, which must be reported, or a record that holds compressed data.
    derailed = failure.loses_data and not failure.truncated
    return "none" if codec == "zlib" and derailed and layout.fills(file.size or 0) else codec


def _by_name(file: File) -> Codec:
    return codec_for_writing("infer", file.url)


def _trial(chunks: Iterable[Buffer], codec: Codec) -> tuple[bool, Break | None]:
    """Whether decompressing gives any bytes, and what stops it before the end."""
    produced = False
    for output in decompress(Cursor(chunks), codec):
        if isinstance(output, Break):
            return produced, output
        produced = produced or bool(output)
    return produced, None
