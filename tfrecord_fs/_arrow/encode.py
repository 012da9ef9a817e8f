"""Encodes the rows of frames and Arrow streams as payloads."""

import collections
import contextlib
import math
import sys
from collections.abc import Generator, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfrecord_fs._arrow.inputs import INPUT_ROWS
from tfrecord_fs._arrow.options import RECORD, SPECIAL_TYPES, UNNAMED_INDEX, SchemaLike, types_of
from tfrecord_fs._config import KIB, MIB, settings
from tfrecord_fs._errors import LimitError, SchemaError, warn
from tfrecord_fs._example.arrays import is_bytes, is_list, unwrap
from tfrecord_fs._example.casting import CAST_ERRORS
from tfrecord_fs._example.encoding import encode_columns, payloads_of
from tfrecord_fs._example.feature_types import Kind
from tfrecord_fs._example.payloads import Payloads
from tfrecord_fs._example.stored import Stored, store
from tfrecord_fs._threads import map_ahead

_MOST_WORKERS = 8
# Wide tables are encoded in larger slices, to amortize the Python overhead of each column.
_SLICE_BYTES, _BYTES_PER_COLUMN, _LARGEST_SLICE = 2 * MIB, 32 * KIB, 32 * MIB


class Rows(NamedTuple):
    """A table to be written, as a stream of batches."""

    schema: pa.Schema
    batches: Iterable[pa.RecordBatch]
    total: int | None  # the number of rows, if it is known beforehand


def rows_of(data: Any, schema: SchemaLike = None) -> Rows:
    """Open a pandas or Polars frame, a mapping of columns or any Arrow stream as `Rows`."""
    if "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame):
        from tfrecord_fs._arrow.pandas import from_pandas

        data = from_pandas(data, types_of(schema))
    elif isinstance(data, Mapping):
        data = _from_mapping(data, types_of(schema))
    elif "polars" in sys.modules and isinstance(data, sys.modules["polars"].DataFrame):
        _refuse_polars_types(data.schema)
    if isinstance(data, pa.Table):
        return Rows(data.schema, data.to_batches(), data.num_rows)
    if isinstance(data, pa.RecordBatchReader):
        return Rows(data.schema, data, None)
    refusal = f"a table is a pandas or Polars frame or an Arrow stream, not {type(data).__name__}"
    if not hasattr(data, "__arrow_c_stream__"):
        raise TypeError(refusal)
    try:
        reader = pa.RecordBatchReader.from_stream(data)
    except pa.ArrowInvalid as error:  # The stream is a single column, such as a Series.
        raise TypeError(refusal) from error
    # A Polars frame knows its height; asking a lazy table for its length could run a query.
    return Rows(reader.schema, reader, getattr(data, "height", None))


def _refuse_polars_types(dtypes: Mapping[str, Any]) -> None:
    """Refuse objects, which Polars exports as addresses, and its non-Arrow 128-bit integers."""
    for name, dtype in dtypes.items():
        while hasattr(dtype, "inner"):
            dtype = dtype.inner
        if str(dtype) in ("Object", "Int128", "UInt128"):
            raise SchemaError(f"column {name!r} cannot be written: it holds {dtype}; cast it")


def _from_mapping(data: Mapping[Any, Any], types: Mapping[str, pa.DataType]) -> pa.Table:
    columns: dict[str, Any] = {}
    for name, values in data.items():
        if not isinstance(name, str):
            raise SchemaError(f"column {name!r} needs a string as its name")
        try:
            columns[name] = _column(values, types.get(name))
        except (*CAST_ERRORS, TypeError, OverflowError) as error:
            raise SchemaError(f"column {name!r} cannot be written: {error}") from None
        rows, first = len(columns[name]), next(iter(columns))
        if rows != len(columns[first]):
            raise SchemaError(
                f"column {name!r} has {rows:,} rows, but {first!r} has {len(columns[first]):,}"
            )
    return pa.table(columns)


def _column(values: Any, given: pa.DataType | None) -> pa.Array | pa.ChunkedArray:
    """Convert one value of a mapping of columns to Arrow. `given` is its type in the schema."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, str | bytes | bytearray | Mapping):
        raise TypeError(f"it must hold a value for each row, not be one {type(values).__name__}")
    if "pandas" in sys.modules and isinstance(values, sys.modules["pandas"].Series):
        from tfrecord_fs._arrow.pandas import to_array

        return to_array(values, given)
    if isinstance(values, np.ndarray) and values.ndim > 1:  # Each row is a tensor.
        offsets = np.arange(len(values) + 1) * math.prod(values.shape[1:])
        return pa.LargeListArray.from_arrays(offsets, _column(np.ravel(values), None))
    if isinstance(values, np.ndarray) and values.dtype.kind in "SU":
        values = values.tolist()  # Arrow would cut NumPy's strings at their first zero byte.
    return pa.array(values)


def encode_rows(rows: Rows, schema: SchemaLike = None) -> Generator[Payloads, None, None]:
    """Encode the rows on all cores, lazily. Unsupported column types raise at once."""
    given = types_of(schema)
    if isinstance(schema, pa.Schema):
        given |= {name: pa.int64() for name in _range_indexes(schema) if name in rows.schema.names}
    names = _chosen_names(rows.schema.names, given, is_whole=isinstance(schema, pa.Schema))
    for name in names:
        _stored(name, pa.nulls(0, rows.schema.field(name).type), given.get(name))
    return _encode_all((batch.select(names) for batch in rows.batches), given)


def _range_indexes(schema: pa.Schema) -> list[str]:
    """The names of `RangeIndex` levels, which a schema lists only in its pandas metadata."""
    levels = (schema.pandas_metadata or {}).get("index_columns", ())
    names = [level["name"] for level in levels if isinstance(level, dict)]
    return [name for name in names if name not in schema.names]


def _encode_all(
    batches: Iterable[pa.RecordBatch], given: Mapping[str, pa.DataType]
) -> Generator[Payloads, None, None]:
    """Encode slices in parallel, and warn once for each column that is rounded to float32."""
    workers = min(settings.threads, _MOST_WORKERS)
    results = map_ahead(lambda part: _encode(part, given), _slices(batches), workers, workers + 1)
    warned: set[str] = set()
    with contextlib.closing(results):
        for payloads, rounded in results:
            for name in sorted(rounded - warned):
                warn(
                    f"column {name!r} is float64, and loses digits as an Example stores float32; "
                    "cast it to float32 to accept that"
                )
            warned |= rounded
            yield payloads


def _chosen_names(names: list[str], given: Mapping[str, pa.DataType], is_whole: bool) -> list[str]:
    """The columns to write. `is_whole` means that `given` lists all of them, not only some."""
    for name, count in collections.Counter(names).items():
        if count > 1:
            raise SchemaError(f"there are {count} columns named {name!r}")
    names = [name for name in names if not UNNAMED_INDEX.fullmatch(name)]
    if lacking := sorted(given.keys() - set(names)):
        raise SchemaError(f"the schema has a column {lacking[0]!r}, which the table lacks")
    if is_whole and (others := [name for name in names if name not in given]):
        warn(f"columns that the schema lacks are not written: {', '.join(map(repr, others))}")
        names = list(given)
    if names != [RECORD] and (reserved := [name for name in names if name in SPECIAL_TYPES]):
        advice = "write it alone to copy the payloads" if reserved[0] == RECORD else "rename it"
        raise SchemaError(
            f"column {reserved[0]!r} has a name that readers reserve; drop or {advice}"
        )
    return names


def _slices(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Cut the batches into slices of a suitable size for one thread to encode."""
    for batch in filter(len, batches):
        size = min(max(_SLICE_BYTES, batch.num_columns * _BYTES_PER_COLUMN), _LARGEST_SLICE)
        step = min(max(len(batch) * size // (_size_of(batch) + 1), 1), INPUT_ROWS)
        for start in range(0, len(batch), step):
            yield batch.slice(start, step)


def _size_of(batch: pa.RecordBatch) -> int:
    try:
        return batch.nbytes
    except pa.ArrowTypeError:  # Some versions of Arrow cannot measure a slice of views.
        return batch.get_total_buffer_size()


def _encode(batch: pa.RecordBatch, given: Mapping[str, pa.DataType]) -> tuple[Payloads, set[str]]:
    """Return a batch's payloads, and the names of the columns that were rounded to float32."""
    columns = {
        name: _stored(name, array, given.get(name))
        for name, array in zip(batch.schema.names, batch.columns, strict=True)
    }
    if record := columns.get(RECORD):
        if record.kind != Kind.BYTES or record.levels or record.values.null_count:
            raise SchemaError(f"column {RECORD!r} must hold bytes, and no nulls")
        return payloads_of(record), set()
    try:
        payloads = encode_columns(columns, len(batch))
    except LimitError as error:
        largest = max(columns, key=lambda name: columns[name].values.get_total_buffer_size())
        raise LimitError(f"{error} (the largest column is {largest!r})") from None
    return payloads, {name for name, column in columns.items() if column.is_rounded}


def _stored(name: str, array: pa.Array, target: pa.DataType | None) -> Stored:
    """Cast a column to `target`, if there is one, and reduce it to what an Example stores."""
    try:
        return store(array if target is None else _cast(array, target))
    except CAST_ERRORS as error:
        raise SchemaError(f"column {name!r} cannot be written: {error}") from None


def _cast(array: pa.Array, target: pa.DataType) -> pa.Array:
    if array.type == target:
        return array
    if isinstance(target, pa.BaseExtensionType):
        return _cast(array, target.storage_type)
    if pa.types.is_dictionary(target):
        return _cast(array, target.value_type)
    if _leaf(array.type) == pa.float64() and _leaf(target) == pa.float32():
        store(array)  # This raises on overflow, where Arrow's cast would give infinity.
    array = unwrap(array)
    if is_bytes(array.type) and pa.types.is_temporal(target):  # Arrow parses dates only from text.
        array = array.cast(pa.large_string())
    return array.cast(target)


def _leaf(data_type: pa.DataType) -> pa.DataType:
    """The type of the values inside any lists and extension types."""
    if isinstance(data_type, pa.BaseExtensionType):
        return _leaf(data_type.storage_type)
    return _leaf(data_type.value_type) if is_list(data_type) else data_type
