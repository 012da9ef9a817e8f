"""Formats records and numbers as text for a terminal or a pipe."""

import json
import sys
from collections.abc import Iterable
from typing import Any

from tfrecord_fs._errors import CorruptRecordError

_LONG_TEXT, _LONG_BYTES = 1000, 48
_KINDS = {
    b"\xff\xd8\xff": "JPEG",
    b"\x89PNG": "PNG",
    b"GIF8": "GIF",
    b"RIFF": "RIFF",
    b"fLaC": "FLAC",
    b"\x1f\x8b": "gzip",
}


def printable(text: str) -> str:
    """Escape unprintable characters as JSON does, so that data cannot control the terminal."""
    if text.isprintable():
        return text
    return "".join(
        c if c.isprintable() else json.dumps(c)[1:-1].replace("\x7f", "\\u007f") for c in text
    )


def human_size(size: float) -> str:
    for unit in ("bytes", "KB", "MB", "GB", "TB"):
        if size < 999.5 or unit == "TB":
            break
        size /= 1000
    return f"{size:.{0 if unit == 'bytes' or size >= 10 else 1}f} {unit}"


def features_of(payload: bytes) -> dict[str, Any] | None:
    """Decode an Example or a SequenceExample. Return None for any other payload."""
    from tfrecord_fs._example.mappings import decode_example

    try:
        return decode_example(payload)
    except CorruptRecordError:
        return None


def brief(value: Any) -> Any:
    """Shorten long text, and replace long binary values with their format and size."""
    if isinstance(value, list):
        return list(map(brief, value))
    if not isinstance(value, bytes) or len(value) <= _LONG_BYTES:
        return value
    try:
        text = value.decode()
    except UnicodeDecodeError:
        text = "\0"
    if "\0" not in text:
        return text if len(text) <= _LONG_TEXT else f"{text[:200]}<text, {human_size(len(value))}>"
    kind = next((kind for magic, kind in _KINDS.items() if value.startswith(magic)), "binary")
    return f"<{kind}, {human_size(len(value))}>"


def print_records(payloads: Iterable[bytes], raw: bool) -> None:
    """Print each record as one line of JSON or, with `raw`, as its bytes.

    On a terminal, long JSON values are shortened and raw bytes are escaped. A pipe gets both whole.
    """
    from tfrecord_fs._example.json_form import to_json_value

    terminal = sys.stdout.isatty()
    for payload in payloads:
        if raw and terminal:
            print(printable(payload.decode(errors="backslashreplace")))
        elif raw:
            sys.stdout.buffer.write(payload)
        else:
            features = features_of(payload)
            features = {"__record": payload} if features is None else features
            if terminal:
                features = {name: brief(value) for name, value in features.items()}
            print(printable(json.dumps(to_json_value(features), ensure_ascii=not terminal)))
