"""Reads Parquet files on any store, a few MiB at a time."""

import contextlib
import io
from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from tfrecord_fs._base.config import KIB, MIB
from tfrecord_fs._base.errors import CorruptRecordError, SchemaError
from tfrecord_fs._base.threads import map_all
from tfrecord_fs._formats.example.casting import CAST_ERRORS
from tfrecord_fs._operations.convert.parquet_batches import read_row_group
from tfrecord_fs._query.arrow.encode import Rows
from tfrecord_fs._query.schemas.hive import folder_types, folder_values
from tfrecord_fs._storage.store import File, unseekable

MAGIC = b"PAR1"
_BUFFERS_BYTES = 32 * MIB
_FOOTERS_AT_ONCE = 16


class _Ranges(io.RawIOBase):
    """One version of a file, as the seekable file that Arrow asks for."""

    def __init__(self, file: File) -> None:
        if file.size is None or not file.seekable:
            raise unseekable(file)
        self._file, self._size, self._position = file, file.size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        end = self._size if size < 0 else min(start + size, self._size)
        self._position = max(start, end)
        return self._file.store.read(self._file, start, end) if start < end else b""


@contextlib.contextmanager
def _opened(file: File, buffer_size: int = 0) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(_Ranges(file), buffer_size=buffer_size, pre_buffer=False) as parquet:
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

    def footer(file: File) -> tuple[pa.Schema, int]:
        with _opened(file) as parquet:
            _check_footer(parquet)
            ranges = [pa.field(name, pa.int64()) for name in _range_indexes(parquet)]
            return pa.schema([*ranges, *parquet.schema_arrow]), parquet.metadata.num_rows

    schemas, counts = zip(*map_all(footer, files, _FOOTERS_AT_ONCE), strict=True)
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
    schema = pa.schema([(name, types[name]) for name in names])
    return Rows(schema, (batch for file in files for batch in _batches(file, schema)), sum(counts))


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


def _batches(file: File, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    buffer_size = min(max(_BUFFERS_BYTES // (len(schema) + 1), 16 * KIB), 4 * MIB)
    folders = folder_values(file)
    with _opened(file, buffer_size) as parquet:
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
            arrays[i] = arrays[i].cast(field.type)
        except CAST_ERRORS as error:
            raise SchemaError(
                f"{file.url}: column {field.name!r} does not fit {field.type}, its type in all "
                f"the files together: {error}"
            ) from None
    return pa.RecordBatch.from_arrays(arrays, schema=schema)
