"""Writes batches as one Parquet file, holding one row group at a time."""

import contextlib
import io
import sys
from collections.abc import Callable, Iterable

import pyarrow as pa
import pyarrow.parquet as pq

from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._formats.framing.layout import Buffer
from tfrecord_fs._query.arrow.inputs import batch_groups
from tfrecord_fs._query.schemas.unifying import schema_without_views

_ROW_GROUP_BYTES, _LARGE_VALUE_BYTES, _CHUNK_BYTES = 32 * MIB, MIB, MIB
_CODECS = ("snappy", "gzip", "zstd", "brotli", "lz4", "none")


class _Sink(io.RawIOBase):
    """A function that takes bytes, as the writable file that Arrow asks for.

    It passes on chunks of about one size, so that a large page is never copied whole.
    """

    def __init__(self, emit: Callable[[bytes], object]) -> None:
        self._emit, self._held = emit, bytearray()

    def writable(self) -> bool:
        return True

    def write(self, data: Buffer) -> int:  # type: ignore[override]
        view = memoryview(data)
        for start in range(0, len(view), _CHUNK_BYTES):
            self._held += view[start : start + _CHUNK_BYTES]
            if len(self._held) >= _CHUNK_BYTES:
                self.emit_held()
        return len(view)

    def emit_held(self) -> None:
        held, self._held = bytes(self._held), bytearray()
        self._emit(held)


def parquet_codec(compression: str | None, level: int | None) -> str:
    """The codec for a `target_compression` argument, checked together with its level."""
    codec = "snappy" if compression == "infer" else str(compression).lower()
    if codec not in _CODECS:
        raise ValueError(f"Parquet's codecs are {', '.join(_CODECS)}, not {compression!r}")
    if level is not None:
        if codec in ("none", "snappy"):
            raise ValueError(f"Parquet's codec {codec!r} has no levels")
        low, high = (
            f(codec)
            for f in (pa.Codec.minimum_compression_level, pa.Codec.maximum_compression_level)
        )
        if not low <= level <= high:
            raise ValueError(f"the level of {codec} is from {low} to {high}, not {level}")
    return codec


def write_parquet(
    schema: pa.Schema,
    batches: Iterable[pa.RecordBatch],
    codec: str,
    level: int | None,
    emit: Callable[[bytes], object],
) -> None:
    """Pass the bytes of one Parquet file to `emit`."""
    # Arrow cannot write a dictionary of views, which is what a Polars categorical is.
    if (plain := schema_without_views(schema)) != schema:
        schema, batches = plain, (batch.cast(plain) for batch in batches)
    paths, sink, writer = _leaf_paths(schema), _Sink(emit), None
    with contextlib.ExitStack() as exits:

        def open_writer(first: list[pa.RecordBatch]) -> pq.ParquetWriter:
            # Arrow copies a value several times for a dictionary and statistics, and then drops
            # both if it is large.
            small = sorted(paths - _leaf_paths(_large_columns(schema, first)))
            opened = pq.ParquetWriter(
                pa.PythonFile(sink, "w"),
                schema,
                compression=codec,
                compression_level=level,
                use_dictionary=small,
                write_statistics=small,
                memory_pool=pa.system_memory_pool(),  # Arrow's own keeps large buffers when freed.
            )
            return exits.enter_context(opened)

        for group in batch_groups(batches, sys.maxsize, _ROW_GROUP_BYTES):
            if not schema.names:
                raise SchemaError("the records have no features, and Parquet would drop such rows")
            writer = writer or open_writer(group)
            writer.write_table(pa.Table.from_batches(group))
            group.clear()  # It is freed before the next is read.
        if writer is None:
            open_writer([])
    sink.emit_held()


def _large_columns(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> pa.Schema:
    """The columns whose values are large on average in one of the batches."""
    large = {
        name
        for batch in batches
        if batch.get_total_buffer_size() >= _LARGE_VALUE_BYTES * len(batch) > 0
        for name, column in zip(schema.names, batch.columns, strict=True)
        if column.get_total_buffer_size() >= _LARGE_VALUE_BYTES * len(batch)
    }
    return pa.schema([field for field in schema if field.name in large])


def _leaf_paths(schema: pa.Schema) -> set[str]:
    """The names by which Parquet's options know the columns, such as `a.list.element`."""
    empty = io.BytesIO()
    try:
        pq.ParquetWriter(empty, schema, store_schema=False).close()
    except pa.ArrowNotImplementedError as error:
        raise SchemaError(f"Parquet has no place for one of the types: {error}") from None
    return {column.path for column in pq.read_metadata(empty).schema}
