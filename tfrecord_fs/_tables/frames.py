"""Arrow tables to pandas frames and back, without the losses of the default conversions."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa

from tfrecord_fs._errors import SchemaError, warn
from tfrecord_fs._example.arrays import STRING_TYPES

try:
    import pandas as pd
except ImportError as error:
    raise ImportError("frames need pandas: pip install 'tfrecord-fs[pandas]'") from error

DtypeBackend: TypeAlias = Literal["numpy_nullable", "pyarrow"] | None


def check_backend(backend: object) -> None:
    if backend not in (None, "numpy_nullable", "pyarrow"):
        raise ValueError(f"dtype_backend must be 'numpy_nullable' or 'pyarrow', not {backend!r}")


def to_pandas(table: pa.Table, backend: DtypeBackend = None, stable: bool = False) -> pd.DataFrame:
    """The table as a frame. With `stable`, dtypes follow from the schema alone, not from nulls."""
    if backend is None and not stable and table.schema.pandas_metadata:
        frame = table.to_pandas(integer_object_nulls=True)
    else:
        columns = {
            name: _to_series(column, backend, stable or column.null_count > 0)
            for name, column in zip(table.column_names, table.columns, strict=True)
        }
        frame = pd.DataFrame(columns, index=pd.RangeIndex(table.num_rows), copy=False)
    for name, dtype in frame.dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype):  # Their order is not stored; pandas' is sorted.
            frame[name] = frame[name].cat.reorder_categories(dtype.categories.sort_values())
    return frame


def _to_series(column: pa.ChunkedArray, backend: DtypeBackend, has_nulls: bool) -> pd.Series:
    dtype = _dtype(column.type, backend, has_nulls)
    if dtype is not None:
        return pd.Series(dtype.__from_arrow__(column), copy=False)
    series = column.to_pandas()
    # One chunk is converted without a copy, and then could not be assigned to.
    return series.copy() if column.num_chunks == 1 else series


def _dtype(data_type: pa.DataType, backend: DtypeBackend, has_nulls: bool) -> Any:
    """The extension dtype for a column, or None where pyarrow's own choice loses nothing."""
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


def from_pandas(frame: pd.DataFrame, types: Mapping[str, pa.DataType]) -> pa.Table:
    """The columns and the named levels of the index. `types` are those they will get."""
    levels = [i for i, name in enumerate(frame.index.names) if name is not None]
    labelled = [(frame.index.names[i], frame.index.get_level_values(i)) for i in levels]
    names, arrays = [], []
    for position, (label, values) in enumerate([*labelled, *frame.items()]):
        if not isinstance(label, str | int | np.integer):
            raise SchemaError(f"column {label!r} needs a string as its name")
        if position < len(labelled) and _repeats_column(frame, label, values):
            continue
        names.append(str(label))
        if _has_own_order(values.dtype):
            warn(f"column {label!r} loses the order of its categories; its .cat.codes keep it")
        try:
            arrays.append(_to_array(values, types.get(names[-1])))
        except (ValueError, TypeError, OverflowError, NotImplementedError) as error:
            raise SchemaError(
                f"column {label!r} ({values.dtype}) cannot be written: {error}"
            ) from None
    if not arrays:  # Rows without columns still count.
        return pa.table({"": pa.nulls(len(frame))}).select([])
    return pa.Table.from_arrays(arrays, names)


def _has_own_order(dtype: Any) -> bool:
    is_ordered = isinstance(dtype, pd.CategoricalDtype) and bool(dtype.ordered)
    return is_ordered and not dtype.categories.is_monotonic_increasing


def _repeats_column(frame: pd.DataFrame, label: Any, level: pd.Index) -> bool:
    """Whether an index level is only a copy, as `set_index(..., drop=False)` leaves."""
    return list(frame.columns).count(label) == 1 and level.equals(pd.Index(frame[label]))


def _to_array(values: Any, given: pa.DataType | None) -> pa.Array | pa.ChunkedArray:
    """NaN is a value in a column of floats and inside lists, and elsewhere pandas' null."""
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
    """A tensor is stored flat, in row-major order."""
    return item.ravel() if isinstance(item, np.ndarray) and item.ndim != 1 else item
