"""Copies a source's payloads, byte for byte, to one file or a set of shards."""

import contextlib
from collections.abc import Iterator

from tfrecord_fs._formats.example.payloads import Payloads
from tfrecord_fs._query.arrow.encode import Rows, record_rows
from tfrecord_fs._query.planner.planner import ScanPlan, count_quietly
from tfrecord_fs._writing.table_writer import TableWriter


def copy_plan(plan: ScanPlan, writer: TableWriter, shards: int) -> list[str]:
    """Copy in this process, and return the URLs written."""
    total = None
    # What cannot be counted without reading it twice is counted through a temporary file.
    if shards > 1 and all(task.pushdown is None and task.is_repeatable for task in plan.tasks):
        total = sum(map(count_quietly, plan.tasks))
    with payloads_of(plan) as payloads:
        return writer.copy_all(payloads, shards, total)


@contextlib.contextmanager
def payloads_of(plan: ScanPlan) -> Iterator[Iterator[Payloads]]:
    """The plan's payloads. Reading stops when the block ends."""
    with contextlib.closing(plan.blocks(parallel=True)) as blocks:
        yield (block.payloads for block in blocks)


@contextlib.contextmanager
def records_of(plan: ScanPlan) -> Iterator[tuple[Rows, None]]:
    """The plan's payloads as a table that is written unchanged, with no types to cast to."""
    with payloads_of(plan) as payloads:
        yield record_rows(payloads, None), None
