"""Counts and sizes as people read them, and the width of text."""

import unicodedata


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def human_size(size: float) -> str:
    """A number of bytes, such as "1.2 MB"."""
    for unit in ("bytes", "KB", "MB", "GB", "TB"):
        if size < 999.5 or unit == "TB":
            break
        size /= 1000
    return f"{size:.{0 if unit == 'bytes' or size >= 10 else 1}f} {unit}"


def width_of(text: str) -> int:
    """The number of cells that printable text takes in a font of fixed width."""
    if text.isascii():
        return len(text)
    spacing = (c for c in text if unicodedata.category(c) not in ("Mn", "Me"))
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in spacing)
