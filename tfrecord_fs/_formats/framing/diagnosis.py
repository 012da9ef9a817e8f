"""Names the format of a file that does not start with a record, where its first bytes prove it."""

import re

from tfrecord_fs._formats.framing.layout import HEADER, HEADER_BYTES
from tfrecord_fs._formats.media.content import content_of, printable_text, starts_as_json

_MAGIC = {
    b"PAR1": "this is a Parquet file; `tfrecord-fs convert` turns it into TFRecord",
    b"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f": "this is a Riegeli file, such as ArrayRecord writes",
    b"version https://git-lfs": "this is a Git LFS pointer; `git lfs pull` fetches the real file",
    b"ARROW1": "this is an Arrow file",
    b"Obj\x01": "this is an Avro file",
    b"\x89HDF": "this is an HDF5 file",
    b"SQLite format 3": "this is an SQLite database",
    b"\x89TFRI": "this is a tfrecord-fs index",
    b"\x02\x21\x4c\x18": "this is LZ4's legacy format; decompress it with `lz4 -d`",
    b"\xff\x06\0\0sNaPpY": "this is snappy's own stream format; decompress it first",
}
_CAUSES = {  # by the name that `content_of` gives
    "ZIP": "this is a zip archive; read its members with a URL like zip://*::FILE",
    "HTML": "this is an HTML page, perhaps an error or log-in page saved in the file's place",
    "NumPy": "this is a NumPy array file",
    "PNG": "this is a PNG image",
    "JPEG": "this is a JPEG image",
    "PDF": "this is a PDF document",
}
_JSON_ARRAY = re.compile(rb'\[\s*(?:\[\s*)*(?:\{\s*"|"[^"]*"\s*,|-?[\d.]+\s*,)')


def other_format(head: bytes) -> str | None:
    """What a file that starts with `head` is, or None if it may be damaged records."""
    if _is_tar(head):
        return "this is a tar archive; read its members with a URL like tar://*::FILE"
    if head[4:8] == bytes(4):  # A record's length can spell a short magic number.
        return None
    for magic, cause in _MAGIC.items():
        if head.startswith(magic):
            return cause
    if (name := content_of(head).name) in _CAUSES:
        return _CAUSES[name]
    if _is_bare_example(head):
        return (
            "this looks like one bare protobuf message with no frame around it; "
            "parse its bytes directly, or write it with RecordWriter"
        )
    if _is_text(head):
        start = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
        if start.startswith((b"<?xml", b"<error>")):
            return "this is XML, perhaps a store's error message saved in the file's place"
        if _JSON_ARRAY.match(start):
            return "this is a JSON array"
        if starts_as_json(start):
            return "this is JSON; `tfrecord-fs convert` turns JSON Lines into TFRecord"
        return "this is a text file"
    return None


def unset_checksum(header: bytes) -> bool:
    """Whether a header has a plausible length and zeros where its checksum belongs."""
    if len(header) < HEADER_BYTES:
        return False
    length, stored = HEADER.unpack_from(header)
    return stored == 0 and 0 < length < 1 << 32


def _is_text(head: bytes) -> bool:
    # Every length under 2**56 has a zero byte, so a whole header is never text.
    return len(head) >= 8 and printable_text(head, is_whole=False) is not None


def _is_tar(head: bytes) -> bool:
    """Whether a tar header is here: its magic, after a mode that is written in octal digits."""
    return head[257:262] == b"ustar" and head[100:107].strip(b" \0").isdigit()


def _is_bare_example(head: bytes) -> bool:
    """Whether field 1 holds a field 1 that holds a field 1, which is how an Example begins."""
    at, remaining = 0, 1 << 31
    for _ in range(3):
        digits = re.match(rb"\n([\x80-\xff]{0,4}[\x00-\x7f])", head[at : at + 6])
        if not digits:
            return False
        length = sum((byte & 0x7F) << 7 * i for i, byte in enumerate(digits[1]))
        if length + digits.end() > remaining:
            return False
        at, remaining = at + digits.end(), length
    return not _is_text(head)
