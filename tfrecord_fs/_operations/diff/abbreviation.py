"""Shortens a feature's values for people: long text, long lists, and bytes that are not text."""

from typing import Any

from tfrecord_fs._base.wording import human_size
from tfrecord_fs._formats.media.content import TEXTUAL, content_of

_LONG_TEXT, _LONG_BYTES, _TEXT_START = 1000, 48, 200


def abbreviate(value: Any, longest_list: int) -> Any:
    """The value with what is long replaced by a note in angle brackets.

    A list that is cut keeps at most `longest_list` values, also counting those in inner lists.
    """
    if isinstance(value, list):
        kept: list[Any] = []
        room = longest_list
        for item in value:
            if room <= 0:
                unit = "steps" if isinstance(item, list) else "values"
                return [*kept, f"<{len(value):,} {unit} in all>"]
            kept.append(abbreviate(item, room))
            room -= max(len(item), 1) if isinstance(item, list) else 1
        return kept
    if not isinstance(value, bytes) or len(value) <= _LONG_BYTES:
        return value
    content = content_of(value)
    note = f"<{content.name}, {human_size(len(value))}>"
    if content.family not in TEXTUAL:
        return note
    if len(value) <= _LONG_TEXT:
        return value
    text = value.decode(errors="replace")
    return value if len(text) <= _LONG_TEXT else text[:_TEXT_START] + note
