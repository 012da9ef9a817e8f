"""A loader's `fill` argument, fitted to each column."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrecord_fs._base.nesting import Keys, name_of
from tfrecord_fs._datasets.batches.stacking import exactly
from tfrecord_fs._query.arrow.numpy_columns import Column


def fill_for(fill: Any, keys: Keys, column: Column) -> Any:
    """The value that stands for a missing one, or None if there is none.

    One value for all features applies to those that can hold it. A number gives empty bytes.
    """
    is_named = isinstance(fill, Mapping)
    if (value := _named(fill, keys) if is_named else fill) is None:
        return None
    dtype = column.values.dtype
    if dtype.kind == "O":
        if isinstance(value, str | bytes):
            data = value.encode() if isinstance(value, str) else value
            if is_named or column.blank is not None:
                return data.decode() if column.blank == "" else data
        return value if is_named else column.blank
    # A float is asked for as typed, so 0.1 may become the nearest float32.
    is_float = dtype.kind == "f" and np.asarray(value).dtype.kind in "fiub"
    fitted = np.asarray(value, dtype) if is_float else exactly(value, dtype)
    if fitted is None and is_named:
        raise ValueError(f"fill gives {name_of(keys)!r} the value {value!r}, which is no {dtype}")
    return fitted


def zero_of(column: Column) -> Any:
    return column.blank if column.values.dtype.kind == "O" else np.zeros((), column.values.dtype)


def check_names(fill: Any, known: list[Keys]) -> None:
    """Refuse a mapping that names something which no batch has."""
    names = {name_of(keys[:n]) for keys in known for n in range(1, len(keys) + 1)}
    for name in fill if isinstance(fill, Mapping) and known else ():
        if name not in names and name.replace(".", "/") not in names:
            shown = ", ".join(map(name_of, known[:50]))
            raise ValueError(f"fill names {name!r}, but the batches have {shown}")


def _named(fill: Mapping[str, Any], keys: Keys) -> Any:
    """The entry for a feature or for a struct around it, by its path or in nested mappings."""
    for count in range(len(keys), 0, -1):
        for name in name_of(keys[:count]), ".".join(map(str, keys[:count])):
            if name in fill:
                value = fill[name]
                return _named(value, keys[count:]) if isinstance(value, Mapping) else value
    return None
