"""Passes a dataset's items through the functions that were given to `map`."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeAlias

from tfrecord_fs._base.errors import CorruptRecordError, TFRecordError
from tfrecord_fs._formats.example.mappings import decode_in_bulk
from tfrecord_fs._formats.example.payloads import Locate, RecordRef

Functions: TypeAlias = tuple[Callable[[Any], Any], ...]


def apply(functions: Functions, item: Any, row: int, locate: Locate | None) -> Any:
    """Pass one item through each function in turn. An error names the record of the row."""
    try:
        try:
            for function in functions:
                item = function(item)
        except StopIteration as error:  # A caller's loop would take it for the end of the data.
            raise RuntimeError("a function for map or transform raised StopIteration") from error
    except Exception as error:
        if locate:
            _name_record(error, locate(row))
        raise
    return item


def apply_all(
    functions: Functions, items: list[Any], are_payloads: bool, locate: Locate
) -> list[Any]:
    """Like `apply` for many items. If the first function is our decoder, it takes all at once."""
    if functions and are_payloads:
        with contextlib.suppress(TFRecordError):  # Decoding one by one finds the record.
            if (decoded := decode_in_bulk(functions[0], items)) is not None:
                items, functions = decoded, functions[1:]
    return [apply(functions, x, row, locate) for row, x in enumerate(items)] if functions else items


def _name_record(error: Exception, record: RecordRef) -> None:
    """Add a record and its file to the error of a user's function, which keeps its type."""
    if not isinstance(error, TFRecordError) or len(error.args) != 1:
        error.add_note(f"This happened at {record}.")
        return
    error.args = (f"{record}: {error}",)
    if isinstance(error, CorruptRecordError) and error.url is None:
        error.url, error.record = record.url, record.record
