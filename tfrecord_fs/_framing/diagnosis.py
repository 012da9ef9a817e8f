"""What a file that does not start with a record is likely to be."""

import codecs

from tfrecord_fs._framing.layout import HEADER, HEADER_BYTES

_MAGIC = {
    b"PAR1": "this is a Parquet file; `tfrecord-fs convert` turns it into TFRecord",
    b"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f": "this is an ArrayRecord (Riegeli) file",
    b"version https://git-lfs": "this is a Git LFS pointer; `git lfs pull` fetches the real file",
    b"PK\x03\x04": "this is a zip archive; read its members with a URL like zip://*::FILE",
    b"ARROW1": "this is an Arrow file",
    b"Obj\x01": "this is an Avro file",
    b"\x89HDF": "this is an HDF5 file",
    b"\x93NUMPY": "this is a NumPy array file",
    b"\x89PNG": "this is a PNG image",
    b"\xff\xd8\xff": "this is a JPEG image",
    b"%PDF": "this is a PDF document",
    b"SQLite format 3": "this is an SQLite database",
    b"\x89TFRI": "this is a tfrecord-fs index",
}


def other_format(head: bytes) -> str | None:
    """The likely nature of a file that starts with `head`, or None if it may be damaged records."""
    for magic, cause in _MAGIC.items():
        if head.startswith(magic):
            return cause
    if head[257:262] == b"ustar":
        return "this is a tar archive; read its members with a URL like tar://*::FILE"
    if _is_bare_example(head):
        return (
            "this looks like one bare protobuf message with no frame around it; "
            "parse its bytes directly, or write it with RecordWriter"
        )
    if _is_text(head):
        start = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
        if start.startswith((b"<!doctype html", b"<html", b"<head")):
            return "this is an HTML page, perhaps an error or log-in page saved in the file's place"
        if start.startswith(b"<"):
            return "this is XML, perhaps a store's error message saved in the file's place"
        if start.startswith((b"{", b"[")):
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
    try:
        text = codecs.getincrementaldecoder("utf-8-sig")().decode(head)
    except UnicodeDecodeError:
        return False
    return len(head) >= 8 and all(c.isprintable() or c.isspace() for c in text)


def _is_bare_example(head: bytes) -> bool:
    """Field 1 of some length, which itself starts with field 1: how every Example begins."""
    after_length = next((i + 1 for i in range(1, min(len(head), 6)) if head[i] < 0x80), 0)
    looks_framed = head[5:8] == b"\0\0\0"
    return head[:1] == b"\n" == head[after_length : after_length + 1] and not (
        after_length == 0 or looks_framed or _is_text(head)
    )
