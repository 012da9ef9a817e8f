"""Tells what some bytes are, from their first bytes: an image, a sound, markup or text."""

import codecs
import re
from typing import NamedTuple

HEAD_BYTES = 512  # No signature looks further.


class Content(NamedTuple):
    """A kind of bytes.

    Attributes:
        name: What users are shown, such as "JPEG".
        family: "image", "audio", "video", "markup", "text" or "binary".
        media_type: Set only for the formats that a browser can show without running anything.
    """

    name: str
    family: str
    media_type: str | None = None


TEXT, BINARY = Content("text", "text"), Content("binary", "binary")
EMPTY = Content("empty", "text")
TEXTUAL = ("text", "markup")  # the families that people can read

_SPACE = r"[ \t\r\n]"
_PROLOGUE = rf"(?:\xef\xbb\xbf)?{_SPACE}*(?:<\?xml[^>]*>{_SPACE}*)?(?:<!--[^>]*>{_SPACE}*)*"
# Python's `re` and Arrow's RE2 both read these patterns, and no value matches two of them. A
# format whose mark is short also needs a plausible header, so that text and noise do not match.
SIGNATURES = {
    Content("JPEG", "image", "image/jpeg"): r"\xff\xd8\xff",
    Content("PNG", "image", "image/png"): r"\x89PNG",
    Content("GIF", "image", "image/gif"): r"GIF8[79]a",
    Content("WebP", "image", "image/webp"): r"RIFF....WEBP",
    Content("BMP", "image", "image/bmp"): r"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\x00{3}",
    Content("TIFF", "image"): r"II\*\x00|MM\x00\*",
    Content("AVIF", "image", "image/avif"): r"\x00\x00..ftypavi[fs]",
    Content("WAV", "audio", "audio/wav"): r"RIFF....WAVE",
    Content("MP3", "audio", "audio/mpeg"): (
        r"ID3[\x02-\x04]\x00|\xff[\xe2\xe3\xf2\xf3\xfa\xfb][\x10-\xeb].{93}"
    ),
    Content("FLAC", "audio", "audio/flac"): r"fLaC",
    Content("Ogg", "audio", "audio/ogg"): r"OggS\x00",
    Content("M4A", "audio", "audio/mp4"): r"\x00\x00..ftypM4A ",
    Content("MP4", "video", "video/mp4"): r"\x00\x00..ftyp(?:iso|mp4|avc1|M4V)",
    Content("WebM", "video", "video/webm"): r"\x1a\x45\xdf\xa3",
    Content("SVG", "markup"): rf"{_PROLOGUE}<(?i:(?:!doctype )?svg)[ \t\r\n>/]",
    Content("HTML", "markup"): rf"{_PROLOGUE}<(?i:!doctype html|html|head|body|script)[ \t\r\n>]",
    Content("PDF", "binary"): r"%PDF-",
    Content("gzip", "binary"): r"\x1f\x8b\x08",
    Content("ZIP", "binary"): r"PK\x03\x04",
    Content("NumPy", "binary"): r"\x93NUMPY",
    # A TensorProto has its dtype, and then a shape that is empty or starts with a dimension.
    Content("serialized tensor", "binary"): (
        r"\x08[\x01-\x17]\x12(?:\x00[\x22\x42]|[\x02-\x7f]\x12(?:\x00|[\x02-\x0a]\x08))"
    ),
}
# Every match starts with one of these. They let a scan rule out most values without a pattern.
PREFIXES = (
    *(b"\xff", b"\x89P", b"GI", b"RI", b"BM", b"II", b"MM", b"\0\0", b"ID", b"fL", b"Og", b"\x1aE"),
    *(b"<", b"\xef\xbb", b" ", b"\t", b"\r", b"\n", b"%P", b"\x1f\x8b", b"PK", b"\x93N"),
    b"\x08",
)
_CONTENTS = list(SIGNATURES)
_ANY = re.compile("|".join(f"({pattern})" for pattern in SIGNATURES.values()).encode(), re.DOTALL)
_JSON_OBJECT = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*["}][^\0]*')
_CONTROLS = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f\x7f]")


def content_of(value: bytes) -> Content:
    """What the value is. Without a known signature, it is text if it is UTF-8 and has no NUL."""
    if match := _ANY.match(value, 0, HEAD_BYTES):
        return _CONTENTS[(match.lastindex or 1) - 1]
    if not value:
        return EMPTY
    try:
        return BINARY if "\0" in value.decode() else TEXT
    except UnicodeDecodeError:
        return BINARY


def printable_text(value: bytes, is_whole: bool = True) -> str | None:
    """The value as a string, if it is UTF-8 with no control characters but tabs and line ends.

    Unless `is_whole`, the value may end in the middle of a character.
    """
    try:
        text, _ = codecs.utf_8_decode(value, "strict", is_whole)
    except UnicodeDecodeError:
        return None
    return None if _CONTROLS.search(text) else text


def starts_as_json(head: bytes) -> bool:
    """Whether these first bytes begin a JSON object. A frame's length has zero bytes in it."""
    return bool(_JSON_OBJECT.fullmatch(head))
