"""Wraps a scan plan for Dask. Nothing here shows a store's options in its `repr`.

These are plain classes, because Dask takes dataclasses and tuples apart and logs their fields.
"""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tfrecord_fs._base.workers import Tuning
from tfrecord_fs._engines.cluster_scan import forwarding_warnings
from tfrecord_fs._query.arrow.pandas import DtypeBackend, to_pandas
from tfrecord_fs._query.arrow.schema import ResolvedSchema
from tfrecord_fs._query.planner.planner import ScanPlan, count_quietly
from tfrecord_fs._query.planner.query import Query
from tfrecord_fs._query.planner.routes import Pushdown
from tfrecord_fs._query.planner.task import ScanTask
from tfrecord_fs._query.schemas.options import INDEX
from tfrecord_fs._shards.stream import Fragment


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

    def __init__(self, query: Query, plan: ScanPlan, backend: DtypeBackend, token: str) -> None:
        self.plan, self.schema = plan, query.schema()
        self._query, self._backend, self._token = query, backend, token
        self._url = query.source.files[0].url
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

    @property
    def takes_conditions(self) -> bool:
        """Whether a row's label is its record's position in the task, which a filter can keep."""
        source = self._query.source
        return self._query.filter is None and source.view is None and not source.options.on_damage

    def pushdown(self, condition: pc.Expression) -> Pushdown:
        """What stored columns and folder names say of a condition, for every file."""
        (task,) = self._query.narrowed(None, condition).table_plan().tasks
        assert task.pushdown
        kept = {fragment.file for fragment in task.fragments}
        pruned = {file: False for file in self._query.source.files if file not in kept}
        return replace(task.pushdown, verdicts={**pruned, **task.pushdown.verdicts}, numbered=True)

    def partition(self, number: int, pushdown: Pushdown | None = None) -> "Partition":
        task = self.plan.tasks[number]
        if pushdown:
            task = replace(task, pushdown=pushdown.for_fragments(task.fragments))
        return Partition(task, self._tuning)


def _warning_the_client() -> contextlib.AbstractContextManager[None]:
    """On a cluster's worker, have the clients issue the block's warnings too."""
    if distributed := sys.modules.get("distributed"):
        with contextlib.suppress(ValueError):  # This process is no worker.
            distributed.get_worker()
            return forwarding_warnings(lambda messages: list(map(distributed.warn, messages)))
    return contextlib.nullcontext()


class Partition:
    """One scan task under the caller's settings. `parts` is what `cut` gave for its file."""

    def __init__(self, task: ScanTask, tuning: Tuning) -> None:
        self._task, self._tuning = task, tuning

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        with self._tuning.applied(), _warning_the_client():
            yield

    def cut(self) -> list[Fragment]:
        with self._running():
            return self._task.cut()

    def count(self, parts: Sequence[Fragment] | None) -> int:
        with self._running():
            return count_quietly(self._task.resolved(parts))

    def read(
        self, format: FrameFormat, parts: Sequence[Fragment] | None, first_index: int | None
    ) -> pd.DataFrame:
        task = replace(self._task.resolved(parts, first_index), schema=format.schema)
        with self._running():
            # Only decoding finds the records that `on_error` skips.
            if not format.columns and task.options.on_damage is None:
                return format.frame().reindex(pd.RangeIndex(task.count()))
            return format.frame(list(task.batches()))

    def read_matches(
        self, format: FrameFormat, parts: Sequence[Fragment] | None, first_index: int | None
    ) -> pd.DataFrame:
        """The rows that match a pushed condition, labelled as they are in the whole partition."""
        first, schema = first_index or 0, format.schema
        if INDEX not in schema.schema.names:
            options = replace(schema.options, columns=(*schema.schema.names, INDEX))
            numbered = schema.schema.append(pa.field(INDEX, pa.int64()))
            schema = replace(schema, options=options, schema=numbered)
        task = self._task.resolved(parts, first)
        assert task.pushdown
        fragments = list(task.fragments)
        while fragments and task.pushdown.verdicts.get(fragments[-1].file) is False:
            fragments.pop()  # No later row needs these to be counted.
        with self._running():
            batches = list(replace(task, fragments=fragments, schema=schema).batches())
        frame = format.frame([batch.select(format.schema.schema.names) for batch in batches])
        numbers = pa.Table.from_batches(batches, schema.schema)[INDEX]
        frame.index = pd.Index(numbers.to_numpy().astype("int64") - first)
        return frame
