"""Formats numbers, text and unknown bytes as strings of bounded length."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrecord_fs._formats.media.content import printable_text


def as_text(value: Any) -> str | None:
    """A string, or bytes that are UTF-8 without control characters, as a string."""
    if isinstance(value, str):
        return value.encode(errors="replace").decode()  # JSON and HTML have no lone surrogates.
    return printable_text(value) if isinstance(value, bytes) else None


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[:length] + "…"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def class_name(value: Any, names: Sequence[str]) -> str | None:
    is_class = isinstance(value, int | np.integer) and 0 <= value < len(names)
    return names[value] if is_class else None


def number_text(value: Any) -> str:
    """A number with all its digits. A float that float32 holds gets only the digits of that."""
    if type(value) is float and abs(value) < 3e38 and float(np.float32(value)) == value:
        return str(np.float32(value))
    return str(value)


def scalar_text(value: Any, length: int, names: Sequence[str] = ()) -> str:
    """One value in about so many characters. A class's name takes the place of its number."""
    text = class_name(value, names) or as_text(value)
    if text is None and isinstance(value, bytes):
        text = value[:length].hex(" ")
    return shortened(number_text(value) if text is None else text, length)


def hex_dump(data: bytes) -> str:
    """Lines of an offset, 16 bytes, and those bytes as ASCII."""
    lines = []
    for offset in range(0, len(data), 16):
        row = data[offset : offset + 16]
        letters = "".join(chr(byte) if 32 <= byte < 127 else "·" for byte in row)
        lines.append(f"{offset:06x}  {row.hex(' '):47}  {letters}")
    return "\n".join(lines)
