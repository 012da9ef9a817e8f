"""Wraps a scan plan for Dask. Nothing here shows a store's options in its `repr`.

These are plain classes, because Dask takes dataclasses and tuples apart and logs their fields.
"""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd
import pyarrow as pa

from tfrecord_fs._arrow.pandas import DtypeBackend, to_pandas
from tfrecord_fs._arrow.schema import ResolvedSchema
from tfrecord_fs._pipeline import Fragment
from tfrecord_fs._scan.planner import ScanPlan, count_quietly
from tfrecord_fs._scan.task import ScanTask
from tfrecord_fs._workers import Tuning


class FrameFormat:
    """How a task's records become a frame with these columns."""

    def __init__(
        self, schema: ResolvedSchema, backend: DtypeBackend, columns: Sequence[str]
    ) -> None:
        self.schema, self.backend, self.columns = schema, backend, list(columns)

    def frame(self, batches: Sequence[pa.RecordBatch] = ()) -> pd.DataFrame:
        table = pa.Table.from_batches(batches, self.schema.schema)
        return to_pandas(table.select(self.columns), self.backend, stable=True)


class FramePlan:
    """A source's plan, and a token that changes whenever the frame's content may."""

    def __init__(
        self, plan: ScanPlan, schema: ResolvedSchema, backend: DtypeBackend, url: str, token: str
    ) -> None:
        self.plan, self.schema = plan, schema
        self._backend, self._url, self._token = backend, url, token
        self._tuning = Tuning.current()

    def __dask_tokenize__(self) -> str:
        return self._token

    def __repr__(self) -> str:
        return f"<{len(self.plan.tasks):,} partitions from {self._url} on>"

    def format(self, columns: Sequence[str] | None) -> FrameFormat:
        """The format that decodes only these columns, or all."""
        if columns is None:
            return FrameFormat(self.schema, self._backend, self.schema.schema.names)
        skips = self.plan.tasks[0].options.on_damage is not None
        return FrameFormat(self.schema.select(columns, skips), self._backend, columns)

    def partition(self, number: int) -> "Partition":
        return Partition(self.plan.tasks[number], self._tuning)


class Partition:
    """One scan task under the caller's settings. `parts` is what `cut` gave for its file."""

    def __init__(self, task: ScanTask, tuning: Tuning) -> None:
        self._task, self._tuning = task, tuning

    def cut(self) -> list[Fragment]:
        with self._tuning.applied():
            return self._task.cut()

    def count(self, parts: Sequence[Fragment] | None) -> int:
        with self._tuning.applied():
            return count_quietly(self._task.resolved(parts))

    def read(
        self, format: FrameFormat, parts: Sequence[Fragment] | None, first_index: int | None
    ) -> pd.DataFrame:
        task = replace(self._task.resolved(parts, first_index), schema=format.schema)
        with self._tuning.applied():
            return format.frame(list(task.batches()))
