"""Turns a table into rows whose numbers keep the dtypes of their columns."""

import collections
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tfrecord_fs._base.errors import SchemaError

_ROWS_AT_ONCE = 256


def pandas_rows(frame: Any) -> Iterator[dict[str, Any]]:
    """The rows of a DataFrame. A missing value is None, but NaN stays in a column of floats."""
    names = _distinct(frame.columns)
    parts = (frame.iloc[at : at + _ROWS_AT_ONCE] for at in range(0, len(frame), _ROWS_AT_ONCE))
    return (row for x in parts for row in _rows(names, [_pandas_values(x[name]) for name in names]))


def arrow_rows(table: Any) -> Iterator[dict[str, Any]]:
    """The rows of anything that exports an Arrow stream. A null is None."""
    import pyarrow as pa

    reader = pa.RecordBatchReader.from_stream(table)
    names = _distinct(reader.schema.names)
    parts = (x.slice(at, _ROWS_AT_ONCE) for x in reader for at in range(0, len(x), _ROWS_AT_ONCE))
    return (row for x in parts for row in _rows(names, map(_arrow_values, x.columns)))


def _distinct(names: Iterable[str]) -> list[str]:
    counts = collections.Counter(names)
    for name, count in counts.items():
        if count > 1:
            raise SchemaError(f"several columns are named {name!r}")
    return list(counts)


def _rows(names: list[str], columns: Iterable[list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)]


def _pandas_values(column: Any) -> list[Any]:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biufc":
        return list(column.to_numpy())
    if hasattr(column.dtype, "pyarrow_dtype"):
        return _arrow_values(column.array.__arrow_array__().combine_chunks())
    return [None if is_missing else x for x, is_missing in zip(column, column.isna(), strict=True)]


def _arrow_values(array: Any, in_list: bool = False) -> list[Any]:
    """Each value of an Arrow array. `to_pylist` would widen every number to 64 bits."""
    import pyarrow as pa
    import pyarrow.compute as pc

    kind = array.type
    if pa.types.is_dictionary(kind) and _has_only_numbers(array.dictionary):
        return _arrow_values(array.dictionary_decode(), in_list)
    if array.null_count:
        # Slicing works for every type, whereas `drop_null` fails on some.
        values: list[Any] = []
        for is_valid, group in itertools.groupby(array.is_valid().to_pylist()):
            part = array.slice(len(values), len(list(group)))
            values += _arrow_values(part, in_list) if is_valid else [None] * len(part)
        return values
    if _has_only_numbers(array):
        return list(array.to_numpy(zero_copy_only=False))
    if isinstance(kind, pa.FixedShapeTensorType) and len(array):
        return list(array.to_numpy_ndarray())
    if isinstance(kind, pa.StructType) and kind.num_fields:
        fields = [_arrow_values(field, in_list) for field in array.flatten()]
        return _rows(_distinct(field.name for field in kind), fields)
    if type(kind) in (pa.ListType, pa.LargeListType, pa.FixedSizeListType):
        inner = array.flatten()
        # An inner list stays a list, since a later row could not change an inner array's shape.
        if _has_only_numbers(inner) and not in_list:
            items = inner.to_numpy(zero_copy_only=False)
        else:
            items = _arrow_values(inner, in_list=True)
        ends = itertools.accumulate(pc.list_value_length(array).to_pylist(), initial=0)
        return [items[start:end] for start, end in itertools.pairwise(ends)]
    return array.to_pylist()


def _has_only_numbers(array: Any) -> bool:
    from pyarrow import types

    checks = (types.is_integer, types.is_floating, types.is_boolean)
    return not array.null_count and any(check(array.type) for check in checks)
