"""One pass over a source that finds the statistics of every feature."""

import collections
import contextlib
import functools
import itertools
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from typing import NamedTuple, Unpack

import pyarrow as pa

from tfrecord_fs._base.arguments import check_count
from tfrecord_fs._base.config import KIB, MIB
from tfrecord_fs._base.errors import CorruptRecordError, SchemaError, TFRecordError, report
from tfrecord_fs._base.keywords import expand_keywords
from tfrecord_fs._base.threads import MOST_STREAMING_WORKERS, map_on_cores
from tfrecord_fs._formats.example.feature_types import Kind
from tfrecord_fs._formats.example.limits import check_feature_count
from tfrecord_fs._formats.example.mixed import Column, decode_any
from tfrecord_fs._formats.example.payloads import RecordRef
from tfrecord_fs._operations.statistics.declared_types import (
    DeclaredType,
    declared_columns,
    field_columns,
)
from tfrecord_fs._operations.statistics.results import Statistics
from tfrecord_fs._operations.statistics.tallies import (
    ColumnSummary,
    Tally,
    feature_statistics,
    reduce_columns,
)
from tfrecord_fs._query.arrow.decode import decode_batch
from tfrecord_fs._query.arrow.inputs import DecodeInput, InputCutter, input_bytes
from tfrecord_fs._query.planner.declared import DeclaredColumns
from tfrecord_fs._query.planner.query import Query
from tfrecord_fs._shards.sources.blocks import ScanBlock
from tfrecord_fs._shards.sources.fileset import FileSet
from tfrecord_fs._shards.sources.keywords import Filters, ReaderOptions
from tfrecord_fs._shards.sources.opening import Source, open_with_filters

# How many values of a feature are counted one by one. It shrinks for very many features.
_MOST_COUNTED, _LEAST_COUNTED, _ALL_COUNTED = 2048, 32, 1 << 20
# Each feature of an input has a high fixed cost, so wide records get larger inputs.
_BYTES_PER_FEATURE, _LARGEST_INPUT = 512 * KIB, 32 * MIB
_SECONDS_BETWEEN_UPDATES = 0.5


@expand_keywords
def describe(
    source: Source,
    *,
    limit: int | None = None,
    **options: Unpack[ReaderOptions],
) -> pa.Table:
    """Find each feature's type, presence, range and distribution, in one pass and little memory.

    NaN, a feature with two kinds, and payloads that are not Examples are reported, not raised.
    The last are described as the values of a feature named `__record`. A feature that the
    source's description declares has that type, as in `read_table`. A message's fields have dotted
    names.

    Args:
        source: The files, as in `list_files`, or a `Dataset` that has no `map`.
        columns: The only features to describe.
        text: It has no effect on the statistics, and neither have `lists` and `nested`.
        limit: Describe only the first so many records. The column `sampled` says if there are more.

    Returns:
        A row for each feature, in name order. Its columns are `feature`, `type`, `present`
        (records), `values`, `min`, `max`, `mean`, `distinct` (within 5%), `bytes`, `nan`,
        `infinite`, `exact`, `common`, `histogram`, `lengths`, `sizes`, `content`, `conflicts`,
        `min_text`, `max_text`, `records` and `sampled`.

    Raises:
        CorruptRecordError: A record is damaged, and `on_error` is `"raise"`.
        SchemaError: A value does not fit its declared type, or no record has one of `columns`.
        ImportError: The extra `looking` is not installed.

    Example:
        >>> _ = tfr.write_table({"label": [3, 5, 5, None]}, "train.tfrecord")
        >>> tfr.describe("train.tfrecord").select(["feature", "present", "distinct"]).to_pylist()
        [{'feature': 'label', 'present': 3, 'distinct': 2}]
    """
    check_count("limit", limit, 0)
    return compute_statistics(*open_with_filters(source, options), limit).to_table()


def compute_statistics(
    source: FileSet,
    filters: Filters = None,
    limit: int | None = None,
    on_progress: Callable[[Statistics], object] | None = None,
    cancel: threading.Event | None = None,
) -> Statistics:
    """The statistics of the first `limit` matching records, or of all.

    Args:
        on_progress: Receives the statistics so far, on this thread, about twice a second.
        cancel: Once it is set, the pass raises `CancelledError` at its next block.
    """
    damaged = 0

    def count_damage(error: TFRecordError) -> None:
        nonlocal damaged
        damaged += 1
        assert source.options.on_damage
        source.options.on_damage(error)

    handler = source.options.on_damage and count_damage
    counted = source.with_options(on_damage=handler)
    # With no column chosen, the query needs types only for the features in the filter.
    query = Query(counted, filters, columns=[])

    declared = DeclaredColumns.of(source)
    reduce = functools.partial(_reduce, declared)

    def run() -> Statistics:
        totals, next_update = _Totals(), 0.0
        with contextlib.closing(query.plan().blocks(parallel=limit is None)) as blocks:
            cutter = InputCutter(blocks if cancel is None else _until(cancel, blocks))
            results = map_on_cores(reduce, cutter.inputs(limit=limit), MOST_STREAMING_WORKERS)
            with contextlib.closing(results):
                for result in results:
                    if cancel and cancel.is_set():
                        raise CancelledError
                    report(result.errors, handler)
                    totals.add(result)
                    size = input_bytes(len(totals.tallies), _BYTES_PER_FEATURE)
                    cutter.size = min(size, _LARGEST_INPUT)
                    if on_progress and (start := time.monotonic()) >= next_update:
                        fraction = _fraction(source, result)
                        on_progress(totals.statistics(True, damaged, fraction))
                        end = time.monotonic()  # Updates take at most a fifth of the time.
                        next_update = end + max(_SECONDS_BETWEEN_UPDATES, 4 * (end - start))
            damaged_so_far = damaged
            has_more = totals.records == limit and _has_more(cutter)
        unseen = [x for x in declared.options.columns or () if declared.is_other(x)]
        if totals.records and (unseen := [x for x in unseen if x not in totals.tallies]):
            raise SchemaError(
                f"{source.files[0].url}: columns names {unseen[0]!r}, which is in none of the "
                f"{totals.records:,} records that were read"
            )
        return totals.statistics(has_more, damaged_so_far, None if has_more else 1.0)

    return query.retrying(run)


def _until(cancel: threading.Event, blocks: Iterator[ScanBlock]) -> Iterator[ScanBlock]:
    for block in blocks:
        if cancel.is_set():
            raise CancelledError
        yield block


def _has_more(cutter: InputCutter) -> bool:
    try:
        return cutter.peek() is not None
    except TFRecordError:  # The damage lies beyond the records that were asked for.
        return True


class _Result(NamedTuple):
    """What a worker makes of one input."""

    records: int
    features: dict[tuple[str, Kind, bool], ColumnSummary]
    capacity: int
    last: RecordRef
    errors: list[CorruptRecordError]


def _reduce(declared: DeclaredColumns, records: DecodeInput) -> _Result:
    groups: dict[tuple[str, Kind, bool], list[Column]] = collections.defaultdict(list)
    types: dict[str, DeclaredType] = {}
    count, errors = len(records.origins), list[CorruptRecordError]()
    if declared.schema.names:
        batch, errors = decode_batch(declared.resolved, records, skip_errors=True)
        columns_of = field_columns if declared.options.format.message else declared_columns
        for column, declared_type in columns_of(batch):
            types[column.name] = declared_type
            groups[column.name, column.kind, False].append(column)
    if not declared.is_complete:
        errors = []  # Payloads that are not Examples become the values of `__record`.
        for column in decode_any(records.payloads):
            if declared.is_other(column.name):
                groups[column.name, column.kind, column.is_sequence].append(column)
    capacity = min(max(_ALL_COUNTED // (len(groups) + 1), _LEAST_COUNTED), _MOST_COUNTED)
    features = {x: reduce_columns(groups.pop(x), capacity, types.get(x[0])) for x in list(groups)}
    last = records.origins.reference(count - 1)
    return _Result(count - len(errors), features, capacity, last, errors)


class _Totals:
    """The tallies of all features, by name and then by kind."""

    def __init__(self) -> None:
        self.records = 0
        self.tallies: dict[str, dict[tuple[Kind, bool], Tally]] = collections.defaultdict(dict)

    def add(self, result: _Result) -> None:
        self.records += result.records
        for (name, kind, is_sequence), reduced in result.features.items():
            kinds = self.tallies[name]
            if (kind, is_sequence) not in kinds:
                kinds[kind, is_sequence] = Tally(kind, is_sequence)
            kinds[kind, is_sequence].add(reduced, result.capacity)
        check_feature_count(len(self.tallies))

    def statistics(self, sampled: bool, damaged: int, fraction: float | None) -> Statistics:
        features = [
            feature_statistics(name, list(self.tallies[name].values()))
            for name in sorted(self.tallies)
        ]
        return Statistics(self.records, sampled, damaged, features, fraction)


def _fraction(source: FileSet, result: _Result) -> float | None:
    """How far the pass is. In a compressed file, the position is ahead of the bytes read."""
    if source.view is not None or not source.stored_bytes:
        return None
    earlier = list(itertools.takewhile(lambda file: file.url != result.last.url, source.files))
    size, offset = source.files[len(earlier)].size or 0, result.last.offset or 0
    if offset > size and len(source.files) == 1:
        return None
    return (sum(file.size or 0 for file in earlier) + min(offset, size)) / source.stored_bytes
