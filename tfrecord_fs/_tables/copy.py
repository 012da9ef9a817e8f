"""Copies a source's payloads, byte for byte, to one file or a set of shards."""

import contextlib

from tfrecord_fs._arrow.hive import folder_values, warn_of_keys_above_roots
from tfrecord_fs._errors import warn
from tfrecord_fs._scan.planner import ScanPlan, count_quietly, plan_scan
from tfrecord_fs._sources.fileset import FileSet
from tfrecord_fs._writing.publishing import Target, publish


def copy_source(source: FileSet, target: Target) -> list[str]:
    """Copy in this process, and return the URLs written."""
    warn_of_lost_partitions(source, target.path)
    plan, total = plan_scan(source), None
    if len(target.paths) > 1 and source.is_repeatable:
        total = sum(map(count_quietly, plan.tasks))
    return copy_plan(plan, target, total)


def copy_plan(plan: ScanPlan, target: Target, total: int | None = None) -> list[str]:
    with contextlib.closing(plan.blocks(parallel=True)) as blocks:
        return publish(target, (block.payloads for block in blocks), total)


def warn_of_lost_partitions(source: FileSet, target_path: str) -> None:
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
