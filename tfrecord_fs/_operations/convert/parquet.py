"""Reads Parquet files on any store, a few MiB at a time."""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from tfrecord_fs._base.config import KIB, MIB
from tfrecord_fs._base.errors import CorruptRecordError, SchemaError
from tfrecord_fs._base.threads import map_all
from tfrecord_fs._formats.example.casting import CAST_ERRORS
from tfrecord_fs._operations.convert.parquet_batches import read_row_group
from tfrecord_fs._query.arrow.encode import Rows
from tfrecord_fs._query.schemas.flattening import flatten, leaf_type, leaf_values
from tfrecord_fs._query.schemas.hive import folder_types, folder_values
from tfrecord_fs._storage.range_file import RangeFile
from tfrecord_fs._storage.store import File, unseekable

MAGIC = b"PAR1"
_BUFFERS_BYTES = 32 * MIB
_FOOTERS_AT_ONCE = 16


@contextlib.contextmanager
def _opened(file: File, buffer_size: int = 0, int96_unit: str = "ns") -> Iterator[pq.ParquetFile]:
    if file.size is None or not file.seekable:
        raise unseekable(file)
    try:
        with pq.ParquetFile(
            RangeFile(file.size, functools.partial(file.store.read, file)),
            buffer_size=buffer_size,
            pre_buffer=False,
            coerce_int96_timestamp_unit=int96_unit,
        ) as parquet:
            yield parquet
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, UnicodeError, OSError) as error:
        # Arrow reports some damage as a bare OSError; a store's own failures are more specific.
        if isinstance(error, OSError) and (type(error) is not OSError or error.errno):
            raise
        raise CorruptRecordError(
            f"{file.url}: not readable as Parquet: {error}", file.url
        ) from None


def read_parquet(
    files: Sequence[File],
    columns: Sequence[str] | None,
    keys: Mapping[str, pa.DataType] | None = None,
) -> Rows:
    """The files' rows in one schema, with their folders' `keys`, by default all, as columns."""

    def footer(file: File) -> tuple[pa.Schema, int, str]:
        with _opened(file) as parquet:
            _check_footer(parquet)
            unit, own = _int96_unit(file, parquet, columns), parquet.schema_arrow
            ranges = [pa.field(name, pa.int64()) for name in _range_indexes(parquet)]
            return pa.schema([*ranges, *own]), parquet.metadata.num_rows, unit

    schemas, counts, units = zip(*map_all(footer, files, _FOOTERS_AT_ONCE), strict=True)
    if "us" in units:  # Arrow would unify the files' times as nanoseconds.
        schemas = tuple(_schema_in_microseconds(x, y) for x, y in zip(files, schemas, strict=True))
    schema = schemas[0]
    for file, other in zip(files, schemas, strict=True):
        try:
            schema = pa.unify_schemas([schema, other], promote_options="permissive")
        except (pa.ArrowTypeError, pa.ArrowInvalid) as error:
            raise SchemaError(f"{file.url}: its columns clash with earlier ones: {error}") from None
    stored = dict(zip(schema.names, schema.types, strict=True))
    types = {**(folder_types(files) if keys is None else keys), **stored}
    for name in columns or ():
        if name not in types:
            raise SchemaError(f"{files[0].url}: there is no column {name!r}")
    names = columns or list(types)
    required = set.intersection(*({x.name for x in own if not x.nullable} for own in schemas))
    schema = pa.schema([pa.field(name, types[name], name not in required) for name in names])
    batches = (_batches(file, schema, unit) for file, unit in zip(files, units, strict=True))
    return Rows(schema, itertools.chain.from_iterable(batches), sum(counts))


def _int96_unit(file: File, parquet: pq.ParquetFile, columns: Sequence[str] | None) -> str:
    """The unit for Spark's INT96 times: nanoseconds, unless a date is outside their 584 years."""
    leaves = map(parquet.schema.column, range(parquet.metadata.num_columns))
    paths = [x.path for x in leaves if x.physical_type == "INT96"]
    paths = [x for x in paths if not columns or any(f"{x}.".startswith(f"{y}.") for y in columns)]
    if not paths:
        return "ns"
    is_far = has_nanoseconds = False
    with _opened(file, MIB, "ns") as fine, _opened(file, MIB, "us") as coarse:
        for batches in zip(*(x.iter_batches(columns=paths) for x in (fine, coarse)), strict=True):
            nanos, micros = (np.concatenate([*_times_in(x.to_struct_array())]) for x in batches)
            is_far |= bool((np.abs(micros) >= 2**63 // 1000).any())
            has_nanoseconds |= bool((micros * 1000 != nanos).any())  # Both overflow alike.
    if is_far and has_nanoseconds:
        raise SchemaError(
            f"{file.url}: its INT96 times have both nanoseconds and years outside 1678 to 2261, "
            "which no one timestamp type holds"
        )
    return "us" if is_far else "ns"


def _times_in(array: pa.Array) -> Iterator[NDArray[np.int64]]:
    """The integers of all timestamps inside an array."""
    for _, feature in flatten("", array, exact=False):
        if pa.types.is_timestamp((values := leaf_values(feature)).type):
            yield values.view(pa.int64()).to_numpy()


def _schema_in_microseconds(file: File, schema: pa.Schema) -> pa.Schema:
    with _opened(file, 0, "us") as parquet:
        fields = {x.name: x for x in parquet.schema_arrow}
    return pa.schema(fields.get(x.name, x) for x in schema)


def _check_footer(parquet: pq.ParquetFile) -> None:
    """A footer has no checksum, and Arrow does not compare its schema with its row groups."""
    metadata = parquet.metadata
    for number in range(metadata.num_row_groups):
        if (held := metadata.row_group(number).num_columns) != metadata.num_columns:
            raise pa.ArrowInvalid(
                f"its schema has {metadata.num_columns:,} columns, and a row group has {held:,}"
            )


def _range_indexes(parquet: pq.ParquetFile) -> dict[str, range]:
    """A named `RangeIndex`, which pandas keeps in the file's metadata and not as a column."""
    schema, ranges = parquet.schema_arrow, {}
    # pandas too ignores metadata that it cannot use, or that is for another number of rows.
    with contextlib.suppress(ValueError, TypeError, KeyError, OverflowError):
        for level in schema.pandas_metadata["index_columns"]:
            if isinstance(level, dict) and level["name"] is not None:
                values = range(level["start"], level["stop"], level["step"])
                is_int64 = all(-(2**63) <= x < 2**63 for x in (*values[:1], *values[-1:]))
                if is_int64 and len(values) == parquet.metadata.num_rows:
                    ranges[str(level["name"])] = values
    return {x: y for x, y in ranges.items() if x not in schema.names}


def _batches(file: File, schema: pa.Schema, int96_unit: str) -> Iterator[pa.RecordBatch]:
    buffer_size = min(max(_BUFFERS_BYTES // (len(schema) + 1), 16 * KIB), 4 * MIB)
    folders = folder_values(file)
    with _opened(file, buffer_size, int96_unit) as parquet:
        stored = set(parquet.schema_arrow.names)
        names = [name for name in schema.names if name in stored]
        absent = [name for name in schema.names if name not in stored]
        extra_row_bytes = 64 + sum(8 + len(folders.get(name) or "") for name in absent)
        ranges, done, listed = _range_indexes(parquet), 0, 0

        def column(batch: pa.RecordBatch, field: pa.Field) -> pa.Array:
            if field.name in stored:
                return batch[field.name]
            if field.name in ranges:
                return pa.array(ranges[field.name][done : done + len(batch)], pa.int64())
            return pa.repeat(pa.scalar(folders.get(field.name)).cast(field.type), len(batch))

        for number in range(parquet.num_row_groups):
            listed += parquet.metadata.row_group(number).num_rows
            for batch in read_row_group(file, parquet, number, names, extra_row_bytes):
                if ranges and done + len(batch) > parquet.metadata.num_rows:
                    raise pa.ArrowInvalid("it has more rows than its footer says")
                arrays = [column(batch, field) for field in schema]
                done += len(batch)
                yield _in_schema(file, arrays, schema)
        # Arrow's batches just end with the shortest column. Some writers leave the file's total 0.
        for expected in listed, parquet.metadata.num_rows or listed:
            if done != expected:
                raise pa.ArrowInvalid(f"it gave {done:,} rows, and its footer says {expected:,}")


def _in_schema(file: File, arrays: list[pa.Array], schema: pa.Schema) -> pa.RecordBatch:
    for i, field in enumerate(schema):
        try:
            if pa.types.is_decimal(leaf_type(arrays[i].type)) and pa.types.is_floating(
                leaf_type(field.type)
            ):
                raise ValueError("its decimals would lose digits")
            arrays[i] = arrays[i].cast(field.type)
        except CAST_ERRORS as error:
            raise SchemaError(
                f"{file.url}: column {field.name!r} does not fit {field.type}, its type in all "
                f"the files together: {error}"
            ) from None
    return pa.RecordBatch.from_arrays(arrays, schema=schema)
