"""The passes over a source's records: to infer types, to fill one table, or to stream batches."""

import contextlib
import functools
import itertools
from collections.abc import Generator, Iterable, Iterator, Sequence

import pyarrow as pa

from tfrecord_fs._arrow.decode import DecodedColumns, decode_batch, decode_group, fit_chunk
from tfrecord_fs._arrow.inputs import GROUP_ROWS, DecodeInput, Grouper
from tfrecord_fs._arrow.options import TableOptions
from tfrecord_fs._arrow.schema import ResolvedSchema, make_plan
from tfrecord_fs._config import MIB, settings
from tfrecord_fs._errors import CorruptRecordError, OnDamage
from tfrecord_fs._example.feature_types import FeatureType, merge_into
from tfrecord_fs._framing.block import RecordBlock
from tfrecord_fs._scan.scanning import Scanning, head
from tfrecord_fs._storage.store import File
from tfrecord_fs._threads import map_ahead

# Each worker holds a group and its result, so their number bounds the memory.
_MOST_WORKERS, _MOST_STREAMING_WORKERS = 32, 6
_TEXT_CHECK_ROWS = 4096  # Checking for text fills columns, which in a wide table are large.
_LARGEST_BATCH_BYTES, _LARGEST_POOLED_BYTES = 64 * MIB, 32 * MIB


def infer_plan(
    options: TableOptions, scanning: Scanning, limit: int | None = None
) -> ResolvedSchema:
    """The plan that fits every record, or the first `limit`."""
    with contextlib.closing(scanning.batches(limit is None)) as batches:
        return _plan_from(options, scanning, batches, limit, is_sample=False)


def sample_plan(
    options: TableOptions, scanning: Scanning, sample: Sequence[RecordBlock] | None = None
) -> ResolvedSchema:
    """The plan that fits a sample of bounded size from across the files."""
    if options.schema is not None or options.features == frozenset():
        return make_plan(options, scanning.files, {}, 0)
    # A bad record is for the read that reaches it to raise or report, unless all are bad.
    plan = _sample_plan(options, scanning.tolerantly(), sample)
    return plan if plan.types or scanning.on_damage else _sample_plan(options, scanning, sample)


def _sample_plan(
    options: TableOptions, scanning: Scanning, sample: Sequence[RecordBlock] | None
) -> ResolvedSchema:
    batches = scanning.sample() if sample is None else sample
    return _plan_from(options, scanning, batches, None, is_sample=True)


def read_whole(options: TableOptions, scanning: Scanning, limit: int | None = None) -> pa.Table:
    """One table, in types that fit every record read."""
    types: dict[str, FeatureType] = {}
    chunks = []
    with contextlib.closing(scanning.batches(limit is None)) as batches:
        for chunk in _chunks(options, scanning, batches, limit, types_only=False):
            merge_into(types, chunk.decoded.types)
            chunks.append(chunk)
    plan = make_plan(options, scanning.files, types, sum(chunk.decoded.rows for chunk in chunks))
    nulls = functools.cache(pa.nulls)
    # Each chunk is let go as it is fitted, so that a column that changes shape is not held twice.
    chunks.reverse()
    fitted = (fit_chunk(plan, chunks.pop(), nulls) for _ in range(len(chunks)))
    return pa.Table.from_batches(filter(len, fitted), plan.schema)


def stream(
    options: TableOptions, scanning: Scanning
) -> tuple[ResolvedSchema, Generator[pa.RecordBatch, None, None]]:
    """The plan from a sample, and batches in its types, decoded ahead of the reader."""
    scan = scanning.batches()
    first = None if scanning.is_repeatable else list(head(scan))
    plan = sample_plan(options, scanning, first)

    def batches() -> Generator[RecordBlock, None, None]:
        with contextlib.closing(scan):
            yield from itertools.chain(first or (), scan)

    return plan, decode_batches(plan, batches(), scanning.files, scanning.on_damage)


def decode_batches(
    plan: ResolvedSchema,
    batches: Generator[RecordBlock, None, None],
    files: Sequence[File],
    on_damage: OnDamage | None = None,
    first_index: int = 0,
) -> Generator[pa.RecordBatch, None, None]:
    """The records of a scan in the plan's schema. `first_index` is the first one's `__index`."""
    with contextlib.closing(batches):
        groups = Grouper(batches, files, first_index).groups(plan.group_rows)
        yield from decode_groups(plan, groups, on_damage)


def decode_groups(
    plan: ResolvedSchema, groups: Iterable[DecodeInput], on_damage: OnDamage | None = None
) -> Generator[pa.RecordBatch, None, None]:
    decode = functools.partial(decode_batch, plan, skip_errors=on_damage is not None)
    workers = min(settings.threads, _MOST_STREAMING_WORKERS)
    with contextlib.closing(map_ahead(decode, groups, workers, workers + 1)) as results:
        for batch, errors in results:
            _report_all(errors, on_damage)
            if len(batch):
                yield batch


def rebatch(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
    """Batches of `size` rows, or fewer at the end and where they would be too large."""
    held: list[pa.RecordBatch] = []
    rows = weight = 0
    for batch in batches:
        row_bytes = batch.get_total_buffer_size() // len(batch)
        while len(batch):
            part, batch = batch[: size - rows], batch[size - rows :]
            held.append(part)
            rows, weight = rows + len(part), weight + row_bytes * len(part)
            if rows == size or weight >= _LARGEST_BATCH_BYTES:
                yield from _joined(held, weight)
                rows = weight = 0
    yield from _joined(held, weight)


def _joined(parts: list[pa.RecordBatch], weight: int) -> list[pa.RecordBatch]:
    """The parts in one batch. It takes them out of the list, so that they are freed."""
    # Arrow's own pool keeps several freed blocks of this size; the system's gives each back.
    pool = pa.system_memory_pool() if weight > _LARGEST_POOLED_BYTES else None
    joined = parts.copy()
    if len(parts) > 1:
        joined = pa.Table.from_batches(parts).combine_chunks(pool).to_batches()
    parts.clear()
    return joined


def _plan_from(
    options: TableOptions,
    scanning: Scanning,
    batches: Iterable[RecordBlock],
    limit: int | None,
    is_sample: bool,
) -> ResolvedSchema:
    types: dict[str, FeatureType] = {}
    rows = 0
    for chunk in _chunks(options, scanning, batches, limit, types_only=True):
        merge_into(types, chunk.decoded.types)
        rows += chunk.decoded.rows
    return make_plan(options, scanning.files, types, rows, is_sample)


def _chunks(
    options: TableOptions,
    scanning: Scanning,
    batches: Iterable[RecordBlock],
    limit: int | None,
    types_only: bool,
) -> Iterator[DecodedColumns]:
    """Decode until there are `limit` rows. Records that are skipped do not count."""
    on_damage, grouper = scanning.on_damage, Grouper(batches, scanning.files)
    decode = functools.partial(
        decode_group, options, skip_errors=on_damage is not None, types_only=types_only
    )
    group_rows = _TEXT_CHECK_ROWS if types_only and options.all_text else GROUP_ROWS
    workers = min(settings.threads, _MOST_WORKERS)
    while limit != 0:
        groups, skipped = grouper.groups(group_rows, limit), 0
        with contextlib.closing(map_ahead(decode, groups, workers, workers + 2)) as chunks:
            for chunk in chunks:
                _report_all(chunk.decoded.errors, on_damage)
                skipped += len(chunk.decoded.errors)
                yield chunk
        limit = 0 if limit is None else skipped


def _report_all(errors: Iterable[CorruptRecordError], on_damage: OnDamage | None) -> None:
    """Workers only collect errors, so that the user's function runs in order, on their thread."""
    if on_damage:
        for error in errors:
            on_damage(error)
