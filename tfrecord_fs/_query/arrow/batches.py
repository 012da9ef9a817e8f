"""Decodes a stream of blocks on threads: to infer types, to fill one table, or to give batches."""

import contextlib
import functools
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import TypeVar

import pyarrow as pa

from tfrecord_fs._base.config import KIB, MIB
from tfrecord_fs._base.dealer import Dealer
from tfrecord_fs._base.errors import OnDamage, report
from tfrecord_fs._base.threads import MOST_STREAMING_WORKERS, map_on_cores
from tfrecord_fs._formats.example.feature_types import FeatureType, merge_into
from tfrecord_fs._query.arrow.decode import (
    DecodedColumns,
    decode_batch,
    decode_columns,
    fit_to_schema,
)
from tfrecord_fs._query.arrow.inputs import (
    INPUT_ROWS,
    DecodeInput,
    InputCutter,
    batch_groups,
    input_bytes,
)
from tfrecord_fs._query.arrow.schema import ResolvedSchema, SeenTypes, resolve_schema
from tfrecord_fs._query.arrow.sparsity import SparsityWatch
from tfrecord_fs._query.schemas.options import TableOptions
from tfrecord_fs._shards.sources.blocks import ScanBlock
from tfrecord_fs._storage.store import File

T = TypeVar("T")

_MOST_TABLE_WORKERS = 32
_TEXT_CHECK_ROWS = 4096  # Checking for text fills columns, which in a wide table are large.
_LARGEST_BATCH_BYTES, _LARGEST_POOLED_BYTES = 64 * MIB, 32 * MIB
_HUGE_RECORD_BYTES = 32 * MIB
_WIDE_RECORD_BYTES = 8 * KIB  # A smaller record has too few features to need larger inputs.


def infer_types(
    options: TableOptions,
    blocks: Iterable[ScanBlock],
    on_damage: OnDamage | None,
    limit: int | None = None,
) -> SeenTypes:
    """The type of each feature in the first `limit` rows, or in all."""
    types: dict[str, FeatureType] = {}
    results = _decode_all(options, blocks, types, on_damage, limit, watch=None)
    return SeenTypes(types, sum(columns.decoded.rows for columns in results))


def decode_table(
    options: TableOptions,
    files: Sequence[File],
    blocks: Iterable[ScanBlock],
    on_damage: OnDamage | None,
    seen: SeenTypes,
    limit: int | None = None,
) -> pa.Table:
    """One table of the first `limit` rows, or of all, in types that fit them and those `seen`."""
    types = dict(seen.types)
    watch = SparsityWatch(files[0].url)
    results, rows = [], 0
    for columns in _decode_all(options, blocks, types, on_damage, limit, watch):
        results.append(columns)
        rows += columns.decoded.rows
        watch.check_shape(rows, len(types))
    schema = resolve_schema(options, files, SeenTypes(types, seen.rows + rows, seen.is_sample))
    nulls = functools.cache(pa.nulls)
    # Each result is freed as it is fitted, so that a column that changes shape is not held twice.
    results.reverse()
    batches = (fit_to_schema(schema, results.pop(), nulls) for _ in range(len(results)))
    return pa.Table.from_batches(filter(len, batches), schema.schema)


def decode_batches(
    schema: ResolvedSchema, blocks: Generator[ScanBlock, None, None], on_damage: OnDamage | None
) -> Generator[pa.RecordBatch, None, None]:
    """The records in a schema that is already settled, decoded ahead of the reader."""
    decode = functools.partial(decode_batch, schema, skip_errors=on_damage is not None)
    inputs = InputCutter(blocks, input_bytes(len(schema.schema))).inputs(schema.input_rows)
    results = _decoded_ahead(decode, inputs)
    with contextlib.closing(blocks), contextlib.closing(results):
        # Workers only collect errors, so that the user's function runs in order, on this thread.
        for batch, errors in results:
            report(errors, on_damage)
            if len(batch):
                yield batch
            del batch  # A huge one must be freed before the next is read.


def _decoded_ahead(
    decode: Callable[[DecodeInput], T], inputs: Iterator[DecodeInput]
) -> Generator[T, None, None]:
    """Each input's result. Nothing is read ahead of a huge record."""
    huge: list[DecodeInput] = []

    def until_huge() -> Iterator[DecodeInput]:
        for records in inputs:
            if len(records.origins) == 1 and records.payloads[0].span > _HUGE_RECORD_BYTES:
                huge.append(records)
                return
            yield records

    while True:
        yield from map_on_cores(decode, until_huge(), MOST_STREAMING_WORKERS)
        if not huge:
            return
        yield decode(huge.pop())
        pa.default_memory_pool().release_unused()


def first_rows(
    batches: Generator[pa.RecordBatch, None, None], limit: int | None
) -> Generator[pa.RecordBatch, None, None]:
    """The batches up to `limit` rows, or all. The rest is not read."""
    with contextlib.closing(batches):
        yield from Dealer(batches).take(limit)


def rebatch(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
    """Batches of `size` rows, or fewer at the end and where they would be too large."""
    for group in batch_groups(batches, size, _LARGEST_BATCH_BYTES):
        yield from _join(group)


def _join(parts: list[pa.RecordBatch]) -> list[pa.RecordBatch]:
    """The parts in one batch. It empties the list, so that they are freed."""
    size = sum(part.get_total_buffer_size() for part in parts)
    # Arrow's own pool keeps several freed buffers of this size; the system's gives each back.
    pool = pa.system_memory_pool() if size > _LARGEST_POOLED_BYTES else None
    joined = parts.copy()
    if len(parts) > 1:
        joined = pa.Table.from_batches(parts).combine_chunks(pool).to_batches()
    parts.clear()
    return joined


def _decode_all(
    options: TableOptions,
    blocks: Iterable[ScanBlock],
    types: dict[str, FeatureType],
    on_damage: OnDamage | None,
    limit: int | None,
    watch: SparsityWatch | None,
) -> Iterator[DecodedColumns]:
    """Decode until there are `limit` rows, and merge their types into `types`.

    Skipped records do not count as rows. Without a `watch`, only the types are found.
    """
    skip_errors = on_damage is not None

    def decode(records: DecodeInput) -> DecodedColumns:
        if watch is None:
            return decode_columns(options, records, skip_errors, types_only=True)
        watch.payload_bytes += sum(payloads.span for payloads in records.payloads)
        return decode_columns(options, records, skip_errors, allocate=watch.allocate)

    # A whole table is held anyway, so it can have larger inputs, which cost less Python.
    cutter, scale = InputCutter(blocks), 1 if watch is None else 2
    if limit != 0:
        cutter.size = scale * input_bytes(_width_of_first_record(options, cutter.peek()))
    max_rows = _TEXT_CHECK_ROWS if watch is None and options.all_text else INPUT_ROWS
    while limit != 0:
        results = map_on_cores(decode, cutter.inputs(max_rows, limit), _MOST_TABLE_WORKERS)
        skipped = 0
        with contextlib.closing(results):
            for columns in results:
                report(columns.decoded.errors, on_damage)
                skipped += len(columns.decoded.errors)
                merge_into(types, columns.decoded.types, options.overrides)
                cutter.size = scale * input_bytes(len(types))
                yield columns
        limit = 0 if limit is None else skipped


def _width_of_first_record(options: TableOptions, block: ScanBlock | None) -> int:
    """A first guess at the number of columns, since several inputs are cut before any is done."""
    if block is None or (first := block.cut(0, 1)).payloads.span < _WIDE_RECORD_BYTES:
        return 0
    columns = decode_columns(options, DecodeInput([first]), skip_errors=True, types_only=True)
    return len(columns.decoded.types)
