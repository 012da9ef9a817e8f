"""Converts feature values without loss to and from strict JSON, which has no bytes or NaN."""

import base64
import json
import math
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple

_NOT_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}


class JsonStyle(NamedTuple):
    """How values are printed. A decimal is a string, unless it is asked for as a number."""

    is_ascii: bool = False
    has_decimal_numbers: bool = False
    null: str = "null"  # for a null inside an Arrow list

    def text(self, value: Any) -> str:
        """The JSON of any Python value. One that JSON has no form for is its `str`."""
        encode = _ENCODERS[self.is_ascii]
        try:
            return encode(value)
        except (ValueError, TypeError):  # It is, or holds, a decimal or a float that is not finite.
            pass
        if isinstance(value, dict):
            return (
                "{" + ", ".join(f"{self.text(x)}: {self.text(y)}" for x, y in value.items()) + "}"
            )
        if isinstance(value, list | tuple):
            return "[" + ", ".join(map(self.text, value)) + "]"
        if isinstance(value, Decimal):
            return f"{value:f}" if self.has_decimal_numbers else f'"{value}"'
        return encode(to_json(value))


def _other_value(value: Any) -> Any:
    if isinstance(value, Decimal):
        raise TypeError("the style decides how a decimal is printed")
    return to_json(value) if isinstance(value, bytes) else str(value)


_ENCODERS = [
    json.JSONEncoder(ensure_ascii=x, allow_nan=False, default=_other_value).encode
    for x in (False, True)
]


def from_json_value(document: Mapping[str, Any]) -> dict[str, Any]:
    """Undo `to_json` for a record. Any other nested JSON object stays a mapping."""
    features = {}
    for name, value in document.items():
        try:
            features[name] = _from_json(value)
        except ValueError as error:
            raise ValueError(f"field {name!r}: {error}") from None
    return features


def to_json(value: Any) -> Any:
    """Convert any nesting of values to one that `json.dumps(..., allow_nan=False)` accepts.

    Bytes that are valid UTF-8 become a string, and other bytes become `{"base64": ...}`. A float
    that is not finite becomes `{"float": "NaN"}`, `{"float": "Infinity"}` or `{"float":
    "-Infinity"}`.
    """
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    if isinstance(value, dict):
        return {name: to_json(item) for name, item in value.items()}
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"}
    return value


def _from_json(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode()
    if isinstance(value, list):
        return [_from_json(item) for item in value]
    if not isinstance(value, dict):
        return value
    match value:
        case {"base64": str(text)} if len(value) == 1:
            return base64.b64decode(text, validate=True)
        case {"float": str(text)} if len(value) == 1 and text in _NOT_FINITE:
            return _NOT_FINITE[text]
    return {name: _from_json(item) for name, item in value.items()}
