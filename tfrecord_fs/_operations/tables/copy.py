"""Copies a source's payloads, byte for byte, to one file or a set of shards."""

import contextlib
from collections.abc import Iterator

from tfrecord_fs._base.errors import warn
from tfrecord_fs._formats.example.payloads import Payloads
from tfrecord_fs._query.arrow.encode import Rows, record_rows
from tfrecord_fs._query.planner.planner import ScanPlan, count_quietly
from tfrecord_fs._query.schemas.hive import folder_values, warn_of_keys_above_roots
from tfrecord_fs._query.schemas.options import types_of
from tfrecord_fs._query.schemas.schema_files import find_schemas
from tfrecord_fs._shards.sources.fileset import FileSet
from tfrecord_fs._writing.table_writer import TableWriter


def copies_payloads(source: FileSet, writer: TableWriter) -> bool:
    """Whether the target can take a source's records as they are. If so, warn of what they lack."""
    if writer.keys or writer.is_exact or types_of(writer.schema):
        return False
    layout = writer.shard_set.layout
    _warn_of_lost_partitions(source, layout.root + layout.stem)
    if described := find_schemas(source.files):
        warn(
            f"{next(iter(described)).url}: the payloads are copied unchanged, so the copy lacks "
            "their stored schema; pass store_schema=True (--store-schema) to keep it"
        )
    return True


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


def _warn_of_lost_partitions(source: FileSet, target_path: str) -> None:
    """Warn of `key=value` folders, whose columns are in no payload and so are not copied."""
    warn_of_keys_above_roots(source.files)
    kept = target_path.split("/")
    values = {pair for file in source.files for pair in folder_values(file).items()}
    if lost := sorted({key for key, value in values if f"{key}={value}" not in kept}):
        warn(
            f"{source.files[0].url}: the payloads are copied unchanged, so the copy lacks the "
            f"columns that come from folder names ({', '.join(lost)}); to store them as features, "
            "pass schema=tfr.infer_schema(source) or, to convert, columns=[...] (--columns)"
        )


@contextlib.contextmanager
def records_of(plan: ScanPlan) -> Iterator[tuple[Rows, None]]:
    """The plan's payloads as a table that is written unchanged, with no types to cast to."""
    with payloads_of(plan) as payloads:
        yield record_rows(payloads, None), None
