"""The executor for scattered records: it fetches a view by record number, ahead of its reader."""

import contextlib
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np

from tfrecord_fs._base.config import settings
from tfrecord_fs._base.errors import CorruptRecordError, OnDamage, report
from tfrecord_fs._base.halving import items_or_errors, runs_between
from tfrecord_fs._base.threads import map_ahead
from tfrecord_fs._formats.example.payloads import Needed, pack
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.sources.blocks import ScanBlock
from tfrecord_fs._shards.sources.records import Records
from tfrecord_fs._shards.sources.views import Selected, View, rebased

_FIRST_WINDOW, _LARGEST_WINDOW = 16, 65536  # positions that are planned at once
_FETCHES_AHEAD = 3
_OBJECT_BYTES = 64  # what a payload costs as a Python object, beyond its own bytes


def fetch_view(
    view: View, on_damage: OnDamage | None
) -> Generator[tuple[Int64s, list[bytes]], None, None]:
    """The view's record numbers and payloads, a list at a time, within `read_ahead_bytes`."""
    records = view.records
    budget = settings.read_ahead_bytes // (_FETCHES_AHEAD + 1)

    def fetch_ahead(job: tuple[Int64s, int]) -> tuple[Int64s, list[Any] | None]:
        numbers, size = job
        # A record that alone passes the budget is fetched only when the reader reaches it.
        return numbers, _fetch(records, numbers) if size <= budget else None

    results = map_ahead(fetch_ahead, _jobs(view, budget), _FETCHES_AHEAD, _FETCHES_AHEAD)
    with contextlib.closing(results):
        for numbers, items in results:
            items = items or _fetch(records, numbers)
            for run in runs_between(items, CorruptRecordError, lambda x: report([x], on_damage)):
                yield numbers[run], items[run]


def fetch_blocks(
    view: View, on_damage: OnDamage | None, needed: Needed | None = None
) -> Generator[ScanBlock, None, None]:
    """The view's records as blocks. Their payloads may lack what is not `needed`."""
    records = view.records
    view = rebased(view, records.only(needed)) if needed else view
    with contextlib.closing(fetch_view(view, on_damage)) as results:
        for numbers, payloads in results:
            yield ScanBlock(pack(payloads), records.origins(numbers))


def _jobs(view: View, budget: int) -> Iterator[tuple[Int64s, int]]:
    """The view's record numbers in lists of at most `budget` bytes, each with its size.

    The window starts small, so that the first record does not wait for the index of every file.
    """
    start, window = 0, _LARGEST_WINDOW if isinstance(view, Selected) else _FIRST_WINDOW
    while (stop := view.length(start + window)) > start:
        numbers = view.resolve(np.arange(start, stop))
        totals = np.cumsum(np.append(0, _sizes(view.records, numbers, budget) + _OBJECT_BYTES))
        first = 0
        while first < len(numbers):
            fitting = int(np.searchsorted(totals, totals[first] + budget, "right")) - 1
            after = max(fitting, first + 1)
            yield numbers[first:after], int(totals[after] - totals[first])
            first = after
        start, window = stop, min(4 * window, _LARGEST_WINDOW)


def _sizes(records: Records, numbers: Int64s, budget: int) -> Int64s:
    distinct, inverse = np.unique(numbers, return_inverse=True)
    try:
        return records.sizes(distinct)[inverse]
    except CorruptRecordError:
        # A damaged file has no index. One fetch for each record finds out which are lost.
        return np.full(len(numbers), budget // 2)


def _fetch(records: Records, numbers: Int64s) -> list[Any]:
    return items_or_errors(
        lambda rows: records.take_any(numbers[rows], _FETCHES_AHEAD),
        len(numbers),
        CorruptRecordError,
    )
