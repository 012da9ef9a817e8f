"""Folders named `key=value` as columns, by the rules of Spark and Hive."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

import pyarrow as pa

from tfrecord_fs._storage.store import File

NULL_VALUE = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"-?[0-9]{1,19}")


def folder_values(file: File) -> dict[str, str | None]:
    """What the folders between the source's root and this file say."""
    pairs = (folder.partition("=") for folder in file.name.split("/")[:-1])
    return {
        unquote(key): None if value == NULL_VALUE else unquote(value)
        for key, equals, value in pairs
        if key and equals
    }


def folder_types(files: Iterable[File]) -> dict[str, pa.DataType]:
    """int64 for each key whose values are all integers, and string for the others."""
    values: dict[str, set[str]] = {}
    for file in files:
        for key, value in folder_values(file).items():
            values.setdefault(key, set()).update(() if value is None else (value,))
    return {
        key: pa.int64() if found and all(map(_is_int64, found)) else pa.string()
        for key, found in values.items()
    }


def _is_int64(text: str) -> bool:
    return bool(_INTEGER.fullmatch(text)) and -(2**63) <= int(text) < 2**63
