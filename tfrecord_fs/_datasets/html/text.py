"""Formats numbers, text and unknown bytes as strings of bounded length."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

_CONTROLS = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f\x7f]")
_RARE_IN_TEXT = re.compile(r"[\x01-\x08\x0e-\x1a\x1c-\x1f\x7f]")  # not form feeds or escapes
_IDLE_DIGITS = re.compile(r"(?:\.0+|(\.\d*?[1-9])0+)(?=Z?$|[+-]\d+$)")  # of a time's fraction
_CHARACTERS_A_CONTROL = 20


def as_text(value: Any) -> str | None:
    """A string, or bytes of UTF-8 with no NUL and few controls, with a symbol for each control."""
    if isinstance(value, str):
        text = value.encode(errors="replace").decode()  # JSON and HTML have no lone surrogates.
    elif isinstance(value, bytes) and b"\0" not in value:
        try:
            text = value.decode()
        except UnicodeDecodeError:
            return None
        if len(_RARE_IN_TEXT.findall(text)) * _CHARACTERS_A_CONTROL > len(text):
            return None
    else:
        return None
    return _CONTROLS.sub(lambda found: chr(0x2400 + min(ord(found[0]), 0x21)), text)


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[:length] + "…"


def class_name(value: Any, names: Sequence[str]) -> str | None:
    is_class = isinstance(value, int | np.integer) and 0 <= value < len(names)
    return names[value] if is_class else None


def number_text(value: Any) -> str:
    """A number with all its digits. A float that float32 holds gets only the digits of that."""
    if type(value) is float and abs(value) < 3e38 and float(np.float32(value)) == value:
        return str(np.float32(value))
    return str(value)


def time_text(text: str) -> str:
    """Arrow's text for a time, without the zeros that end its fraction of a second."""
    return _IDLE_DIGITS.sub(r"\1", text)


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
