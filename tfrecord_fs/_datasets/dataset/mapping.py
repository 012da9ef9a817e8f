"""Passes a dataset's items through the functions that were given to `map`."""

from collections.abc import Callable
from typing import Any, TypeAlias

from tfrecord_fs._formats.example.mappings import decode_in_bulk

Functions: TypeAlias = tuple[Callable[[Any], Any], ...]


def apply(functions: Functions, item: Any) -> Any:
    """Pass one item through each function in turn."""
    try:
        for function in functions:
            item = function(item)
    except StopIteration as error:  # A caller's loop would take it for the end of the data.
        raise RuntimeError("a function given to map() raised StopIteration") from error
    return item


def apply_all(functions: Functions, items: list[Any], are_payloads: bool) -> list[Any]:
    """Like `apply` for many items. If the first function is our decoder, it takes all at once."""
    if functions and are_payloads:
        decoded = decode_in_bulk(functions[0], items)
        if decoded is not None:
            items, functions = decoded, functions[1:]
    return [apply(functions, item) for item in items] if functions else items
