"""Reads the scalars of TensorBoard logs as one table."""

import contextlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from tfrecord_fs._base.config import settings
from tfrecord_fs._base.errors import (
    CorruptRecordError,
    OnDamage,
    OnError,
    TFRecordError,
    TruncatedError,
    damage_handler,
    report,
)
from tfrecord_fs._base.threads import map_ahead
from tfrecord_fs._formats.example.arrays import Flags, arrow_of
from tfrecord_fs._formats.message.scalars import SummaryValues, summary_values
from tfrecord_fs._operations.messages.event_files import find_runs
from tfrecord_fs._query.planner.planner import plan_scan
from tfrecord_fs._shards.sources.blocks import ScanBlock
from tfrecord_fs._shards.sources.fileset import FileSet, ReadOptions
from tfrecord_fs._storage.connect import Options
from tfrecord_fs._storage.naming.listing import Source

_SCHEMA = pa.schema(
    {
        "run": pa.string(),
        "tag": pa.string(),
        "step": pa.int64(),
        "wall_time": pa.float64(),
        "value": pa.float64(),
        "superseded": pa.bool_(),
    }
)


def read_scalars(
    source: Source,
    *,
    tags: str | Iterable[str] | None = None,
    storage_options: Options = None,
    filesystem: Any = None,
    on_error: OnError = "raise",
    progress: bool | None = None,
) -> pa.Table:
    """Read every scalar of a TensorBoard log, without TensorBoard or TensorFlow.

    A file that is still being written is read up to its last whole record.

    Args:
        source: A log folder, an event file, a glob, or a list of these.
        tags: Only these tags. By default, all.
        storage_options: Arguments for the fsspec filesystem.
        filesystem: An fsspec or pyarrow filesystem to use instead.
        on_error: At damage, `"raise"`, `"skip"` with a warning, or call a function.
        progress: Whether to show a bar. By default, on long work in a terminal or notebook.

    Returns:
        A table of `run`, `tag`, `step`, `wall_time`, `value` and `superseded`, in the order of the
        files' names and then of their records. `run` is the folder below the source, or `.`.
        `superseded` is true where a later value of that run and tag has the same or a lower step.

    Raises:
        FileNotFoundError: The source has no event file.
        CorruptRecordError: A record is damaged.
        SchemaError: A file does not hold events.

    Example:
        >>> loss_at_step_3 = bytes.fromhex("10032a0d0a0b0a046c6f7373150000003f")
        >>> with tfr.RecordWriter("logs/train/events.out.tfevents.1") as writer:
        ...     writer.write(loss_at_step_3)
        >>> tfr.read_scalars("logs").select(["run", "tag", "step", "value"]).to_pylist()
        [{'run': 'train', 'tag': 'loss', 'step': 3, 'value': 0.5}]
    """
    on_damage = damage_handler(on_error)
    wanted = None if tags is None else {tags} if isinstance(tags, str) else set(tags)
    runs = find_runs(source, storage_options, filesystem)

    def unless_truncated(error: TFRecordError) -> None:
        if not isinstance(error, TruncatedError):  # The writer is at work, or was killed.
            report([error], on_damage)

    def decode(block: ScanBlock) -> tuple[str, SummaryValues]:
        values = summary_values(block.payloads, block.origins.reference, on_damage is not None)
        return runs[block.origins.files[0]], values

    scalars = _Scalars(wanted, unless_truncated)
    files = FileSet(list(runs), ReadOptions(on_damage=unless_truncated, progress=progress))
    with (
        contextlib.closing(plan_scan(files).blocks()) as blocks,
        contextlib.closing(map_ahead(decode, blocks, settings.threads)) as decoded,
    ):
        for run, values in decoded:
            scalars.add(run, values)
    return scalars.table()


class _Scalars:
    """Collects scalars in the order of their records. A *series* is one tag of one run."""

    def __init__(self, tags: set[str] | None, on_damage: OnDamage) -> None:
        self._tags = tags
        self._on_damage = on_damage
        self._series: dict[tuple[str, str], int] = {}
        self._is_scalar_series: dict[int, bool] = {}  # by the first plugin that a series named
        self._parts: list[list[Any]] = []

    def add(self, run: str, values: SummaryValues) -> None:
        report(values.errors, self._on_damage)
        if not values.tags:
            return
        series = [self._series.setdefault((run, tag), len(self._series)) for tag in values.tags]
        is_wanted = np.array([self._tags is None or tag in self._tags for tag in values.tags])
        chosen = values.is_simple | (values.is_tensor & self._in_scalars_plugin(series, values))
        chosen &= is_wanted[values.tag_numbers]
        for item in np.flatnonzero(chosen & ~values.is_number):
            place, tag = (
                values.locate(int(values.rows[item])),
                values.tags[values.tag_numbers[item]],
            )
            text = f"in {place}, the scalar {tag!r} is not one number"
            self._on_damage(CorruptRecordError(text, place.url, place.offset, place.record))
        chosen &= values.is_number
        numbers = np.array(series, np.int32)[values.tag_numbers]
        part = [numbers, values.steps, values.wall_times, values.numbers]
        self._parts.append(part if chosen.all() else [column[chosen] for column in part])

    def _in_scalars_plugin(self, series: list[int], values: SummaryValues) -> Flags:
        items = np.flatnonzero(values.has_plugin)
        tag_numbers, firsts = np.unique(values.tag_numbers[items], return_index=True)
        for tag_number, item in zip(tag_numbers, items[firsts], strict=True):
            self._is_scalar_series.setdefault(series[tag_number], values.in_scalars_plugin[item])
        inherited = np.array([self._is_scalar_series.get(number, False) for number in series])
        return np.where(values.has_plugin, values.in_scalars_plugin, inherited[values.tag_numbers])

    def table(self) -> pa.Table:
        if not self._parts:
            return _SCHEMA.empty_table()
        series, steps, wall_times, values = map(np.concatenate, zip(*self._parts, strict=True))
        names = [_repeated(list(texts), series) for texts in zip(*self._series, strict=True)]
        numbers = map(arrow_of, (steps, wall_times, values, _superseded(series, steps)))
        return pa.Table.from_arrays([*names, *numbers], schema=_SCHEMA)


def _repeated(names: list[str], positions: Any) -> pa.ChunkedArray:
    """The name at each position, in chunks that stay below the 2 GiB of an array of strings."""
    strings = pa.array([name.encode(errors="backslashreplace") for name in names], pa.string())
    rows = max(2**28 // max(*map(len, names), 1), 1)
    chunks = (positions[start : start + rows] for start in range(0, len(positions), rows))
    return pa.chunked_array([strings.take(arrow_of(x)) for x in chunks], pa.string())


def _superseded(series: Any, steps: Any) -> Flags:
    """Whether a later value of the same series has the same or a lower step."""
    # NumPy sorts narrow integers in linear time.
    order = np.argsort(series.astype(np.min_scalar_type(series.max(initial=0))), kind="stable")
    superseded = np.zeros(len(steps), bool)
    for rows in np.split(order, np.cumsum(np.bincount(series))):
        if len(rows) > 1:
            own = steps[rows]
            superseded[rows[:-1]] = np.minimum.accumulate(own[:0:-1])[::-1] <= own[:-1]
    return superseded
