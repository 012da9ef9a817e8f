"""Shows the fields of a protobuf message whose definition is unknown, by their numbers."""

import itertools
import struct
from collections.abc import Iterator
from typing import Any

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from tfrecord_fs._datasets.html.text import scalar_text, shortened
from tfrecord_fs._formats.media.content import printable_text

_FIXED64, _DELIMITED, _GROUP, _FIXED32 = 1, 2, 3, 5  # protobuf's wire types
_DEEPEST, _LARGEST = 12, 4 << 20


def wire_lines(data: bytes, count: int) -> list[str] | None:
    """At most `count` lines for the message's fields, or None if the bytes are no message."""
    if not (fields := _fields(data)):
        return None
    lines = list(itertools.islice(_lines(fields, 0), count + 1))
    return lines if len(lines) <= count else [*lines[:count], "…"]


def _fields(data: bytes) -> Any:
    try:
        return UnknownFieldSet(Empty.FromString(data)) if len(data) <= _LARGEST else None
    except DecodeError:
        return None


def _lines(fields: Any, depth: int) -> Iterator[str]:
    indent = "  " * depth
    for field in fields:
        kind, value = field.wire_type, field.data
        inner = value if kind == _GROUP else None
        if kind == _DELIMITED and depth < _DEEPEST and not _is_plain_text(value):
            inner = _fields(value)
        if inner is None:
            yield f"{indent}{field.field_number}: {_value_text(kind, value)}"
        else:
            yield f"{indent}{field.field_number} {{"
            yield from _lines(inner, depth + 1)
            yield indent + "}"


def _is_plain_text(data: bytes) -> bool:
    """A message's first byte is often a newline or a tab, and a text's rarely is."""
    return printable_text(data) is not None and not data.startswith((b"\n", b"\t", b"\r"))


def _value_text(kind: int, value: Any) -> str:
    """The wire does not tell a float from a fixed-size integer. Floats are far more common."""
    if kind == _FIXED32:
        return scalar_text(struct.unpack("<f", struct.pack("<I", value))[0], 40)
    if kind == _FIXED64:
        return repr(struct.unpack("<d", struct.pack("<Q", value))[0])
    if kind == _DELIMITED:
        text = printable_text(value)
        return f"<{scalar_text(value, 48)}>" if text is None else repr(shortened(text, 200))
    return str(value)
