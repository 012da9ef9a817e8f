"""Folders named `key=value` as columns, by the rules of Spark and Hive."""

import re
from collections.abc import Callable, Iterable, Sequence
from urllib.parse import unquote_to_bytes

import pyarrow as pa

from tfrecord_fs._base.errors import warn
from tfrecord_fs._storage.store import File

NULL_VALUE = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"-?[0-9]{1,19}")


def folder_values(file: File) -> dict[str, str | None]:
    """The keys and values in the names of the folders between the source's root and a file."""
    return values_in(file.name)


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
    files: Iterable[File], is_needed: Callable[[str], bool] = bool
) -> dict[str, pa.DataType]:
    """int64 for each key whose values are all integers, and string for the others.

    Warns of each key that tells the files apart but is above their roots, and so is no column,
    unless `is_needed` is false for the key.
    """
    files = list(files)
    warn_of_keys_above_roots(files, is_needed)
    values: dict[str, set[str]] = {}
    for file in files:
        for key, value in folder_values(file).items():
            values.setdefault(key, set()).update(() if value is None else (value,))
    return {
        key: pa.int64() if found and all(map(is_int64, found)) else pa.string()
        for key, found in values.items()
    }


def warn_of_keys_above_roots(
    files: Sequence[File], is_needed: Callable[[str], bool] = bool
) -> None:
    """Warn of each `key=value` folder that tells the files apart, but is above their roots."""
    by_root = {file.root: file for file in files}
    above = {root: values_in(root) for root in by_root}
    seen: dict[str, list[str | None]] = {}
    for values in above.values():
        for key, value in values.items():
            seen.setdefault(key, []).append(value)
    for key, found in seen.items():
        if is_needed(key) and (len(set(found)) > 1 or len(found) < len(above)):
            file = next(by_root[root] for root, values in above.items() if key in values)
            warn(
                f"{file.url}: its folder's {key!r} is not a column, because only folders below "
                f"those that the source names are; to get the column, name the folder above "
                f"them, or use a glob like {key}=*"
            )


def is_int64(text: str) -> bool:
    return bool(_INTEGER.fullmatch(text)) and -(2**63) <= int(text) < 2**63
