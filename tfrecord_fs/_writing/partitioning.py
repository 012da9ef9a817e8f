"""Splits a table's rows among `key=value` folders."""

from collections.abc import Iterator, Mapping, Sequence
from urllib.parse import quote

import numpy as np
import pyarrow as pa

from tfrecord_fs._arrow.hive import NULL_VALUE
from tfrecord_fs._errors import SchemaError
from tfrecord_fs._example.casting import CAST_ERRORS


def check_keys(table: pa.Table, keys: Sequence[str], types: Mapping[str, pa.DataType]) -> None:
    """Refuse keys that are not single columns of the table, or whose types cannot be text."""
    for key in keys:
        if table.column_names.count(key) != 1 or keys.count(key) > 1:
            raise ValueError(f"partition_on names {key!r}, which is not one single column")
        _texts(table, key, types)


def split_by_folder(
    table: pa.Table, keys: Sequence[str], types: Mapping[str, pa.DataType]
) -> Iterator[tuple[str, pa.Table]]:
    """Each `key=value/` folder and its rows, without the keys, which are first cast to `types`."""
    if not keys:
        yield "", table
        return
    texts = {str(i): _texts(table, key, types) for i, key in enumerate(keys)}
    numbered = pa.table({**texts, "row": np.arange(len(table))})
    folders = numbered.group_by(list(texts), use_threads=False).aggregate([("row", "list")])
    for values, rows in zip(
        folders.select(list(texts)).to_pylist(), folders["row_list"], strict=True
    ):
        # The keys are dropped last, since `take` gives no rows of a table that has no columns.
        features = table.take(rows.values).drop_columns(keys)
        yield "".join(map(_folder_name, keys, values.values())), features


def _texts(table: pa.Table, key: str, types: Mapping[str, pa.DataType]) -> pa.ChunkedArray:
    try:
        column = table[key]
        return column.cast(types.get(key, column.type)).cast(pa.string())
    except CAST_ERRORS as error:
        raise SchemaError(f"column {key!r} cannot name folders: {error}") from None


def _folder_name(key: str, value: str | None) -> str:
    text = NULL_VALUE if value is None else quote(value, safe="")
    if value == NULL_VALUE:
        text = text.replace("_", "%5F", 1)
    name = f"{quote(key, safe='')}={text}/"
    return "%2E" + name[1:] if name.startswith(".") else name  # Readers pass over hidden folders.
