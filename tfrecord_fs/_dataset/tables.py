"""A dataset's records as Arrow, for its methods `schema`, `take_table` and the stream."""

import copy
import itertools
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tfrecord_fs._arrow.inputs import GROUP_BYTES, DecodeInput, Origin
from tfrecord_fs._arrow.options import TableOptions
from tfrecord_fs._arrow.schema import ResolvedSchema
from tfrecord_fs._dataset.dataset import Dataset
from tfrecord_fs._dataset.tfrecords import TFRecords
from tfrecord_fs._errors import TFRecordError, damage_handler
from tfrecord_fs._example.payloads import RecordRef, pack
from tfrecord_fs._index.format import Int64s
from tfrecord_fs._scan import passes
from tfrecord_fs._scan.scanning import Scanning
from tfrecord_fs._sources.records import Records
from tfrecord_fs._sources.views import Whole

# The views of a dataset share its records, and so one sample and the same types.
_plans = weakref.WeakKeyDictionary[Records, list[ResolvedSchema]]()


class NotATableError(TypeError, AttributeError):
    """An `AttributeError` too, so that `hasattr` and `inspect` can look at any dataset."""


def plan_of(dataset: Dataset, options: TableOptions | None = None) -> ResolvedSchema:
    options, scanning = options or TableOptions(), _scanning(dataset)
    plans = _plans.setdefault(dataset._records, [])
    for plan in plans:
        if plan.options == options:
            return plan
    plans.append(passes.sample_plan(options, scanning))
    return plans[-1]


def take_table(dataset: Dataset, indices: Iterable[Any], options: TableOptions) -> pa.Table:
    plan, numbers = plan_of(dataset, options), dataset._numbers(indices)
    groups, start = [], 0
    for payloads in _in_groups(dataset._fetch(numbers), plan):
        groups.append(_group(dataset._records, numbers[start : start + len(payloads)], payloads))
        start += len(payloads)
    return pa.Table.from_batches(passes.decode_groups(plan, groups), plan.schema)


def open_stream(dataset: Dataset) -> pa.RecordBatchReader:
    plan, scanning = plan_of(dataset), _scanning(dataset)
    if isinstance(dataset._view, Whole):
        batches = passes.decode_batches(
            plan, scanning.batches(), scanning.files, scanning.on_damage
        )
    else:
        batches = passes.decode_groups(plan, _groups_of_view(dataset, plan), scanning.on_damage)
    return pa.RecordBatchReader.from_batches(plan.schema, batches)


def _scanning(dataset: Dataset) -> Scanning:
    records = dataset._records
    if dataset._functions or not isinstance(records, TFRecords):
        cure = "use the dataset from before map()" if dataset._functions else "use to_numpy"
        raise NotATableError(f"only a dataset of serialized Examples is a table; {cure}")
    catalog, on_damage = records.catalog, damage_handler(dataset._on_error)
    return Scanning(
        records.files, catalog.codec, on_damage, catalog.progress, locator=catalog.locator
    )


def _groups_of_view(dataset: Dataset, plan: ResolvedSchema) -> Iterator[DecodeInput]:
    on_damage, counter, positions = (
        damage_handler(dataset._on_error),
        itertools.count(),
        list[int](),
    )

    def skip(error: TFRecordError) -> None:
        if on_damage is None:
            raise error
        on_damage(error)
        next(counter)

    def payloads() -> Iterator[bytes]:
        counting = copy.copy(dataset)
        counting._on_error = skip
        for payload in counting:
            positions.append(next(counter))
            yield payload

    for group in _in_groups(payloads(), plan):
        numbers = dataset._view.resolve(np.array(positions[: len(group)], np.int64))
        del positions[: len(group)]
        yield _group(dataset._records, numbers, group)


def _in_groups(payloads: Iterable[bytes], plan: ResolvedSchema) -> Iterator[list[bytes]]:
    group: list[bytes] = []
    size, rows = 0, plan.group_rows
    for payload in payloads:
        size += len(payload)
        if group and (size > GROUP_BYTES or len(group) == rows):
            yield group
            group, size = [], len(payload)
        group.append(payload)
    if group:
        yield group


def _group(records: Records, numbers: Int64s, payloads: Sequence[bytes]) -> DecodeInput:
    numbering, files = records.numbering, records.files
    origins = [Origin(files[file], len(run)) for file, run in numbering.runs(numbers)]

    def locate(row: int) -> RecordRef:
        file, record = numbering.place(int(numbers[row]))
        return RecordRef(record, files[file].url)

    return DecodeInput([pack(payloads)], origins, locate, numbers)
