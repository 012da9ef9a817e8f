"""Folders named `key=value` as columns, by the rules of Spark and Hive."""

import re
from collections.abc import Callable, Iterable
from urllib.parse import unquote_to_bytes

import pyarrow as pa

from tfrecord_fs._storage.store import File, folder_of

NULL_VALUE = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"-?[0-9]{1,19}")


def folder_values(file: File) -> dict[str, str | None]:
    """The keys and values of all folders above a file. `folder_types` says which are columns."""
    return values_in(file.root) | values_in(file.name)


def values_in(path: str) -> dict[str, str | None]:
    pairs = (folder.partition("=") for folder in path.split("/")[:-1])
    return {
        _unescaped(key): None if value == NULL_VALUE else _unescaped(value)
        for key, equals, value in pairs
        if key and equals
    }


def _unescaped(text: str) -> str:
    """Bytes that are not UTF-8 become text like `\\xe9`, so that different folders stay apart."""
    if text.isascii() and "%" not in text:
        return text
    return unquote_to_bytes(text.encode(errors="surrogateescape")).decode(errors="backslashreplace")


def folder_types(
    files: Iterable[File], is_feature: Callable[[str], bool] = lambda key: False
) -> dict[str, pa.DataType]:
    """The keys that are columns: int64 if all values are integers, and otherwise string.

    A key below the folder that the source names is a column. One above it is a column if it tells
    the files apart, unless the records have a feature of that name.
    """
    by_folder = {(file.root, folder_of(file.name)): file for file in files}
    below = {key for _, folder in by_folder for key in values_in(folder)}
    folders = list(map(folder_values, by_folder.values()))
    types = {}
    for key in dict.fromkeys(key for values in folders for key in values):
        found = {values.get(key) for values in folders}
        if key in below or (len(found) > 1 and not is_feature(key)):
            texts = [text for text in found if text is not None]
            types[key] = pa.int64() if texts and all(map(is_int64, texts)) else pa.string()
    return types


def is_int64(text: str) -> bool:
    return bool(_INTEGER.fullmatch(text)) and -(2**63) <= int(text) < 2**63
