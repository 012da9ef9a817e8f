"""Formats records and numbers as text for a terminal or a pipe."""

import json
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from tfrecord_fs._base.errors import CorruptRecordError
from tfrecord_fs._base.wording import human_size, width_of
from tfrecord_fs._formats.example.json_form import JsonStyle
from tfrecord_fs._formats.media.content import TEXTUAL, content_of
from tfrecord_fs._operations.diff.abbreviation import abbreviate

if TYPE_CHECKING:
    from tfrecord_fs._formats.payload_format import PayloadFormat

_LONGEST_LIST, _MOST_RAW_BYTES, _NAMES_IN_ERROR = 64, 1000, 20
PIPE_JSON = JsonStyle(is_ascii=True, has_decimal_numbers=True)
_TERMINAL_JSON = PIPE_JSON._replace(is_ascii=False)


def printable(text: str) -> str:
    """Escape unprintable characters as JSON does, so that data cannot control the terminal."""
    if text.isprintable():
        return text
    return "".join(
        c if c.isprintable() else json.dumps(c)[1:-1].replace("\x7f", "\\u007f") for c in text
    )


def aligned(cells: Iterable[tuple[str, int, bool]]) -> str:
    """A table's line, from each cell's text, its column's width, and whether it is flush right."""
    padded = ((x, " " * (width - width_of(x)), is_right) for x, width, is_right in cells)
    return "  ".join(pad + x if is_right else x + pad for x, pad, is_right in padded).rstrip()


def features_of(payload: bytes) -> dict[str, Any] | None:
    """Decode an Example or a SequenceExample. Return None for any other payload."""
    from tfrecord_fs._formats.example.format import EXAMPLES

    try:
        return EXAMPLES.decode_mapping(payload)
    except CorruptRecordError:
        return None


def brief(value: Any) -> Any:
    """Shorten long text and lists, and replace long binary values with their format and size."""
    return abbreviate(value, _LONGEST_LIST)


def print_record(record: Any, raw: bool) -> None:
    """Print a payload or its values as one line of JSON or, with `raw`, a payload as its bytes.

    On a terminal, long values and lists are shortened and raw bytes are escaped. A pipe gets both
    whole.
    """
    if raw:
        _print_bytes(record)
    elif isinstance(record, bytes):
        print_mapping(mapping_of(record))
    else:  # The JSON of a well-known message, such as a Timestamp, need not be an object.
        print_mapping(record if isinstance(record, dict) else {"value": record})


def mapping_of(payload: bytes) -> dict[str, Any]:
    """A record's features, or else its payload as `__record`."""
    features = features_of(payload)
    return {"__record": payload} if features is None else features


def print_feature(
    format: "PayloadFormat",
    records: Iterable[tuple[str, bytes]],
    name: str,
    item: int | None,
    raw: bool,
) -> None:
    """Print one feature of each record as JSON or, with `raw`, as the bytes of its one value.

    Args:
        records: Each payload, after the words that name it in an error. Nothing is printed
            unless every record has what is asked for.
        item: Which of the feature's values, counted across all steps, or None for all.
    """
    chosen = [_chosen_values(format, label, payload, name, item, raw) for label, payload in records]
    for values in chosen:
        print_record(values[0] if raw else {name: values}, raw)


def _chosen_values(
    format: "PayloadFormat", label: str, payload: bytes, name: str, item: int | None, raw: bool
) -> list[Any]:
    features = _field_of(format, payload, name) if format.message else features_of(payload)
    if features is None:
        raise ValueError(f"{label} is not an Example; --raw without --feature gives its bytes")
    if name not in features:
        names = ", ".join(sorted(features)[:_NAMES_IN_ERROR]) or "none"
        more = ", ..." * (len(features) > _NAMES_IN_ERROR)
        raise ValueError(f"{label} has no feature {name!r}; it has {names}{more}")
    if item is None and not raw:
        return features[name]
    values = [x for step in features[name] for x in (step if isinstance(step, list) else [step])]
    if raw and not all(isinstance(value, bytes) for value in values):
        raise ValueError(f"in {label}, {name!r} holds numbers, which have no raw form; drop --raw")
    if item is None and len(values) == 1:
        return values
    if item is not None and -len(values) <= item < len(values):
        return [values[item]]
    advice = f"; choose one with --item, from 0 to {len(values) - 1}" if values else ""
    raise ValueError(f"in {label}, {name!r} has {len(values):,} values{advice}")


def _field_of(format: "PayloadFormat", payload: bytes, name: str) -> dict[str, Any]:
    from tfrecord_fs._formats.message.message_type import as_json

    values = format.feature_values(payload, name) or []
    return {name: [as_json(x) if hasattr(x, "DESCRIPTOR") else x for x in values]}


def terminal_json(value: Any) -> str:
    """A value as JSON for a terminal, where text need not be ASCII."""
    return printable(_TERMINAL_JSON.text(value))


def print_mapping(mapping: dict[str, Any]) -> None:
    """Print one line of JSON. On a terminal, long values and lists are shortened."""
    if sys.stdout.isatty():
        print(terminal_json({name: brief(value) for name, value in mapping.items()}))
    else:
        print(PIPE_JSON.text(mapping))


def _print_bytes(value: bytes) -> None:
    if not sys.stdout.isatty():
        sys.stdout.buffer.write(value)
    elif len(value) > _MOST_RAW_BYTES and (content := content_of(value)).family not in TEXTUAL:
        print(f"<{content.name}, {human_size(len(value))}> (redirect the output to get the bytes)")
    else:
        print(printable(value.decode(errors="backslashreplace")))
