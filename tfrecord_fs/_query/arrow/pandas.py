"""Converts between Arrow tables and pandas frames, avoiding the losses of pyarrow's defaults."""

import json
import warnings
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa

from tfrecord_fs._base.errors import SchemaError, needs_extra, warn
from tfrecord_fs._formats.example.arrays import STRING_TYPES
from tfrecord_fs._query.schemas.options import KEEPS_CATEGORIES

with needs_extra("pandas"):
    import pandas as pd

DtypeBackend: TypeAlias = Literal["numpy_nullable", "pyarrow"] | None

_METADATA_ROWS = 100


def check_backend(backend: object) -> None:
    if backend not in (None, "numpy_nullable", "pyarrow"):
        raise ValueError(f"dtype_backend must be 'numpy_nullable' or 'pyarrow', not {backend!r}")


def to_pandas(table: pa.Table, backend: DtypeBackend = None, stable: bool = False) -> pd.DataFrame:
    """Convert a table to a frame.

    With `stable`, the dtypes depend only on the schema and not on whether a column has nulls, so
    that all tables of one schema give the same dtypes.
    """
    if backend is None and not stable and table.schema.pandas_metadata:
        try:
            frame = _original_frame(table)
        except (ValueError, TypeError, LookupError, AttributeError, AssertionError) as error:
            raise SchemaError(
                f"the stored schema's pandas metadata does not fit the columns ({error!r}); "
                "pass dtype_backend='numpy_nullable' to read without it"
            ) from error
    else:
        columns = {
            name: _to_series(column, backend, stable or column.null_count > 0)
            for name, column in zip(table.column_names, table.columns, strict=True)
        }
        frame = pd.DataFrame(columns, index=pd.RangeIndex(table.num_rows), copy=False)
    ordered = {x.name for x in table.schema if KEEPS_CATEGORIES in (x.metadata or ())}
    for name, dtype in frame.dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype) and name not in ordered:
            frame[name] = _with_sorted_categories(frame[name].array)
    return frame


def _with_sorted_categories(values: Any) -> Any:
    """Sort a categorical's categories, as pandas does, where no schema stores their order."""
    if not isinstance(values.dtype, pd.CategoricalDtype):
        return values
    return values.reorder_categories(values.categories.sort_values())


def _original_frame(table: pa.Table) -> pd.DataFrame:
    """Restore the dtypes and the index that the schema's pandas metadata describes."""
    metadata = table.schema.pandas_metadata
    names = [name for name in table.column_names if name not in metadata["index_columns"]]
    positions, converted = {name: i for i, name in enumerate(names)}, {}
    for entry in metadata["columns"]:
        name = entry.get("field_name")
        if name in positions and (series := _restore_column(table[name], entry)) is not None:
            # Give pyarrow a placeholder of nulls, which `series` replaces below.
            converted[positions[name]] = series
            entry.update(numpy_type="object", pandas_type="empty")
            table = table.set_column(table.schema.get_field_index(name), name, pa.nulls(len(table)))
    table = table.replace_schema_metadata({"pandas": json.dumps(metadata)})
    frame = table.to_pandas(integer_object_nulls=True)
    index, frame.index = frame.index, pd.RangeIndex(len(frame))
    for position, series in converted.items():
        frame.isetitem(position, series)
    levels = [_with_sorted_categories(index.get_level_values(i)) for i in range(index.nlevels)]
    frame.index = pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else levels[0]
    return frame


def _restore_column(column: pa.ChunkedArray, entry: Mapping[str, Any]) -> pd.Series | None:
    """Convert a column whose original dtype pyarrow cannot restore. Return None for others."""
    if entry["numpy_type"].endswith("[pyarrow]"):
        return _to_series(column, "pyarrow", has_nulls=True)
    if (entry["numpy_type"], entry["pandas_type"]) == ("object", "unicode"):
        return pd.Series(column.to_numpy(), dtype=object)
    return None


def _to_series(column: pa.ChunkedArray, backend: DtypeBackend, has_nulls: bool) -> pd.Series:
    dtype = _dtype(column.type, backend, has_nulls)
    if dtype is not None:
        return pd.Series(dtype.__from_arrow__(column), copy=False)
    series = column.to_pandas()
    # pyarrow converts a single chunk without copying, which leaves the series read-only.
    return series.copy() if column.num_chunks == 1 else series


def _dtype(data_type: pa.DataType, backend: DtypeBackend, has_nulls: bool) -> Any:
    """The pandas extension dtype for a column, or None if pyarrow's default loses nothing."""
    types = pa.types
    if backend == "pyarrow":
        return pd.ArrowDtype(data_type)
    if data_type in STRING_TYPES:
        return pd.StringDtype("pyarrow") if backend else None
    if types.is_integer(data_type) or types.is_boolean(data_type) or types.is_floating(data_type):
        wanted = backend or (has_nulls and not types.is_floating(data_type))
        if not wanted or types.is_float16(data_type):
            return None
        return pd.array(np.empty(0, data_type.to_pandas_dtype())).dtype
    if types.is_timestamp(data_type) or types.is_duration(data_type):
        return None
    return None if types.is_dictionary(data_type) else pd.ArrowDtype(data_type)


def from_pandas(
    frame: pd.DataFrame, types: Mapping[str, pa.DataType], exact: bool = False
) -> pa.Table:
    """Convert a frame's named index levels and its columns to a table.

    `types` has the types that the caller will cast columns to, which decide what NaN means.
    With `exact` the schema will be stored, so it gets the metadata that restores the frame.
    """
    levels = [i for i, name in enumerate(frame.index.names) if name is not None]
    labelled = [(frame.index.names[i], frame.index.get_level_values(i)) for i in levels]
    names, arrays = [], []
    for position, (label, values) in enumerate([*labelled, *frame.items()]):
        if not isinstance(label, str | int | np.integer):
            raise SchemaError(f"column {label!r} needs a string as its name")
        if position < len(labelled) and _repeats_column(frame, label, values):
            continue
        names.append(str(label))
        if not exact and _has_own_order(values.dtype):
            warn(
                f"column {label!r} loses the order of its categories; pass store_schema=True, "
                "which also stores float64 as text, or restore the order with astype after reading"
            )
        try:
            arrays.append(to_array(values, types.get(names[-1])))
        except (ValueError, TypeError, OverflowError, NotImplementedError) as error:
            raise SchemaError(
                f"column {label!r} ({values.dtype}) cannot be written: {error}"
            ) from None
    if not arrays:  # Keep the number of rows of a frame that has no columns.
        return pa.table({"": pa.nulls(len(frame))}).select([])
    metadata = _pandas_metadata(frame, names, types) if exact else None
    return pa.Table.from_arrays(arrays, names, metadata=metadata)


def _pandas_metadata(
    frame: pd.DataFrame, names: list[str], types: Mapping[str, pa.DataType]
) -> dict[str, str] | None:
    """The dtypes and named index levels of a frame, in the form that pyarrow restores."""
    sample = frame.head(_METADATA_ROWS)
    try:
        with warnings.catch_warnings(action="ignore"):
            schema = pa.Schema.from_pandas(sample, preserve_index=True)
    except (ValueError, TypeError, OverflowError, NotImplementedError):
        return None  # pyarrow does not take all that `to_array` does, such as tensors.
    metadata = schema.pandas_metadata
    metadata["index_columns"] = [name for name in metadata["index_columns"] if name in names]
    cast = {x.name for x in schema if types.get(x.name, x.type) != x.type}
    kept = set(names).difference(cast).union(metadata["index_columns"])
    metadata["columns"] = [entry for entry in metadata["columns"] if entry["field_name"] in kept]
    backed = {name: x for name, x in frame.dtypes.items() if isinstance(x, pd.ArrowDtype)}
    for entry in metadata["columns"]:
        if entry["field_name"] in backed:  # pyarrow records some of these, as decimals, as objects.
            entry["numpy_type"] = str(backed[entry["field_name"]])
    return {"pandas": json.dumps(metadata)}


def _has_own_order(dtype: Any) -> bool:
    """Whether this is an ordered categorical whose order differs from the sorted one."""
    is_ordered = isinstance(dtype, pd.CategoricalDtype) and bool(dtype.ordered)
    return is_ordered and not dtype.categories.is_monotonic_increasing


def _repeats_column(frame: pd.DataFrame, label: Any, level: pd.Index) -> bool:
    """Whether an index level duplicates a column, as after `set_index(..., drop=False)`."""
    return list(frame.columns).count(label) == 1 and level.equals(pd.Index(frame[label]))


def to_array(values: Any, given: pa.DataType | None) -> pa.Array | pa.ChunkedArray:
    """Convert a Series or an Index to Arrow. `given` is the type that it will be cast to.

    NaN stays a value in a float column and inside lists. Elsewhere it becomes a null, as it does in
    a float column that will be cast to another kind of type.
    """
    if isinstance(values.dtype, np.dtype) and values.dtype.kind == "f":
        is_integral = given is not None and not pa.types.is_floating(given)
        return pa.array(values.to_numpy(), from_pandas=is_integral)
    if values.dtype != object:
        return pa.array(values, from_pandas=True)
    objects, missing = values.to_numpy(), np.array(values.isna())
    content = pd.api.types.infer_dtype(objects, skipna=True)
    if content in ("floating", "mixed-integer-float") and not missing.all():
        missing &= np.array([not isinstance(item, float | np.floating) for item in objects])
    elif content == "mixed":
        objects = np.fromiter(map(_flat, objects), object, len(objects))
    return pa.array(objects, mask=missing, from_pandas=False)


def _flat(item: Any) -> Any:
    """Flatten a NumPy array in row-major order, and return any other item unchanged."""
    if isinstance(item, np.ma.MaskedArray) and np.ma.is_masked(item):
        return item.ravel().tolist()  # Arrow ignores masks; this turns masked values into None.
    return item.ravel() if isinstance(item, np.ndarray) and item.ndim != 1 else item
