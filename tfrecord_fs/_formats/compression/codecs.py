"""The names of the codecs, and telling them from a suffix or from content."""

import re
from collections.abc import Callable, Iterator
from typing import Literal, TypeAlias, cast, get_args

from tfrecord_fs._base.errors import LimitError
from tfrecord_fs._formats.compression import snappy, streams
from tfrecord_fs._formats.compression.inflate import Restarts, inflate
from tfrecord_fs._formats.framing.cursor import Break, Cursor
from tfrecord_fs._formats.framing.diagnosis import other_format
from tfrecord_fs._formats.framing.kernels import claimed_length, kernels
from tfrecord_fs._formats.framing.layout import Buffer

Codec: TypeAlias = Literal["none", "gzip", "zlib", "bz2", "xz", "zstd", "lz4", "snappy"]

SEEKABLE: tuple[Codec, ...] = ("none", "gzip", "zlib")
SUFFIXES: dict[str, Codec] = {
    ".gz": "gzip",
    ".gzip": "gzip",
    ".zz": "zlib",
    ".zlib": "zlib",
    ".deflate": "zlib",
    ".bz2": "bz2",
    ".xz": "xz",
    ".zst": "zstd",
    ".zstd": "zstd",
    ".lz4": "lz4",
    ".snappy": "snappy",
}
_MAGIC: dict[bytes, Codec] = {
    b"\x1f\x8b\x08": "gzip",
    b"BZh": "bz2",
    b"\xfd7zXZ\x00": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x04\x22\x4d\x18": "lz4",
}
# zstd and lz4 share the skippable frame, with which parallel compressors start a file.
_SKIPPABLE_FRAME = re.compile(rb"[\x50-\x5f]\x2a\x4d\x18(.{4})", re.DOTALL)
HEAD_BYTES = 64


def parse_codec(compression: str | None) -> Codec | None:
    """The codec that a `compression` argument names, or None for "infer"."""
    name = str(compression or "none").lower()
    if name == "infer":
        return None
    if name not in get_args(Codec):
        choices = ", ".join(map(repr, ("infer", *get_args(Codec))))
        raise ValueError(f"compression must be None or one of {choices}, not {compression!r}")
    return cast(Codec, name)


def split_suffix(name: str) -> tuple[str, str]:
    """A name without its compression suffix, and that suffix, which may be empty."""
    suffix = next((suffix for suffix in SUFFIXES if name.lower().endswith(suffix)), "")
    return name[: len(name) - len(suffix)], name[len(name) - len(suffix) :]


def codec_for_writing(compression: str | None, url: str) -> Codec:
    name = url.partition("::")[0]
    return parse_codec(compression) or SUFFIXES.get(split_suffix(name)[1].lower(), "none")


def by_magic(head: Buffer) -> Codec:
    """The codec whose magic number these bytes start with, if any."""
    head = bytes(head[:HEAD_BYTES])
    if other_format(head):  # Text can start with "BZh" or with a valid zlib header.
        return "none"
    if skippable := _SKIPPABLE_FRAME.match(head):
        following = head[skippable.end() + int.from_bytes(skippable[1], "little") :]
        return "lz4" if by_magic(following) == "lz4" else "zstd"
    for magic, codec in _MAGIC.items():
        if head.startswith(magic):
            return codec
    marked = len(head) >= 2 and head[0] & 0x8F == 8 and not head[1] & 0x20
    # Two bytes are weak evidence against a small length whose checksum is damaged or left out.
    is_length = head[3:8] == bytes(5) and head[2:3] != b"\x03"  # which is an empty zlib stream
    return "zlib" if marked and int.from_bytes(head[:2]) % 31 == 0 and not is_length else "none"


def detect(head: Buffer) -> Codec:
    """The codec of a TFRecord file. A valid header decides first: lengths can look like magic."""
    if claimed_length(head) is not None:
        return "none"
    if snappy.holds_records(bytes(head[:HEAD_BYTES])):
        return "snappy"
    return by_magic(head)


def detect_despite_damage(head: Buffer, name: str) -> Codec:
    """Like `detect`, where the file's first bytes may be the damaged ones."""
    codec = detect(head)
    if codec == "snappy" or claimed_length(head) is not None or other_format(bytes(head[:512])):
        return codec
    if _holds_records(head, codec):
        return codec
    named = codec_for_writing("infer", name)
    if codec != "none" and codec == named:
        return codec
    if kernels.find(head, 0) >= 0:
        return "none"
    return named if named in SEEKABLE and codec == "none" else codec


def _holds_records(head: Buffer, codec: Codec) -> bool:
    """Whether these first bytes of a file decompress to a valid header."""
    try:
        start = next(decompress(Cursor([head]), codec), b"")
    except LimitError:  # The scan raises it again, with the file's name.
        return True
    return not isinstance(start, Break) and claimed_length(start) is not None


def diagnose(outer: Codec, head: bytes) -> str | None:
    """What a file is, if its decompressed bytes start with `head` and not with a record."""
    inner = "none" if outer == "none" else by_magic(head)
    # One in two thousand random starts is a valid zlib header, so that alone proves nothing.
    if inner == "none" or (inner == "zlib" and not _holds_records(head, inner)):
        return other_format(head)
    return f"it was compressed twice ({inner}, then {outer}); decompress it once"


def decompress(
    cursor: Cursor, codec: Codec, restarts: Restarts | None = None
) -> Iterator[Buffer | Break]:
    """The decompressed chunks. With `restarts`, gzip and zlib go on after damage."""
    if codec in ("gzip", "zlib"):
        return inflate(cursor, codec, restarts=restarts)
    readers: dict[Codec, Callable[[], Iterator[Buffer | Break]]] = {
        "none": lambda: cursor.chunks(1 << 63),
        "snappy": lambda: snappy.decompress(cursor),
    }
    return readers.get(codec, lambda: streams.decompress(cursor, codec))()
