"""Reads the fields of protobuf's JSON, such as TensorFlow Datasets writes."""

from collections.abc import Mapping
from typing import Any


def json_field(message: Mapping[str, Any], name: str) -> Any:
    """A field that may be spelled in camelCase or snake_case, or None if it is absent."""
    first, *others = name.split("_")
    return message.get(first + "".join(word.title() for word in others), message.get(name))
