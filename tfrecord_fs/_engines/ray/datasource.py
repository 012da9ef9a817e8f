"""A query as a Ray datasource, into which Ray pushes its projections and filters.

These are plain classes, so that nothing in Ray's plans or logs shows a store's options.
"""

import concurrent.futures
import contextlib
import copy
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import Any, Self

import pyarrow as pa
import ray
from ray.data import Datasource, ReadTask
from ray.data.block import BlockMetadata

from tfrecord_fs._base.workers import Tuning, map_on
from tfrecord_fs._engines.cluster_scan import plan_for_workers, task_batches
from tfrecord_fs._engines.ray.blocks import repeatable_blocks
from tfrecord_fs._engines.ray.relay import open_relay, relaying
from tfrecord_fs._query.filters.filters import filter_names
from tfrecord_fs._query.planner.query import Query
from tfrecord_fs._query.planner.task import ScanTask


class TFRecordDatasource(Datasource):
    """Ray makes a copy for each pushdown, and asks each copy for its tasks several times."""

    def __init__(self, query: Query, task_bytes: int | None) -> None:
        super().__init__()
        self._query, self._task_bytes, self._tuning = query, task_bytes, Tuning.current()
        self._plan = plan_for_workers(query, task_bytes)
        self._relay = open_relay()
        self._projection_map: dict[str, str] | None = None
        self._cuts: dict[object, Any] = {}  # The copies share it, so that a file is cut once.

    def supports_projection_pushdown(self) -> bool:
        return True

    def supports_predicate_pushdown(self) -> bool:
        return True

    def apply_projection(self, projection_map: Mapping[str, str] | None) -> Self:
        if projection_map is None:
            return self
        if unknown := sorted(projection_map.keys() - set(self._columns)):
            url = self._query.source.files[0].url
            raise KeyError(f"{url}: the dataset has no column {unknown[0]!r}")
        narrowed = copy.copy(self)
        narrowed._projection_map = {name: name for name in projection_map}
        return narrowed

    def apply_predicate(self, predicate_expr: Any) -> Self:
        expression = predicate_expr.to_pyarrow()
        if not set(filter_names(expression)) <= set(self._columns):
            return self  # Ray keeps the filter, and reports the missing column itself.
        narrowed = super().apply_predicate(predicate_expr)
        narrowed._query = self._query.narrowed(filters=expression)
        narrowed._plan = plan_for_workers(narrowed._query, self._task_bytes)
        return narrowed

    def estimate_inmemory_data_size(self) -> int | None:
        return sum(task.size for task in self._plan.tasks) or None

    def get_read_tasks(
        self, parallelism: int, per_task_row_limit: int | None = None, data_context: Any = None
    ) -> list[ReadTask]:
        """The tasks, whose number `blocksize` decides and `parallelism` does not.

        Ray gives a `data_context` only when it is about to execute. Cutting waits until then, so
        that a file which a later filter prunes is never indexed.
        """
        if data_context is not None or self._plan.numbered:
            self._plan = self._plan.prepare(self._map_tasks)
        columns = self._columns
        plan = self._plan.with_schema(self._query.narrowed(columns).schema())
        schema = pa.schema(map(self._query.schema().schema.field, columns))
        return [
            ReadTask(
                _read_function(task, columns, self._tuning, self._relay),
                BlockMetadata(
                    num_rows=None,
                    size_bytes=task.size or None,
                    exec_stats=None,
                    input_files=[fragment.file.url for fragment in task.fragments],
                ),
                schema,
                per_task_row_limit,
            )
            for task in plan.tasks
        ]

    @property
    def _columns(self) -> list[str]:
        chosen = self._projection_map
        return self._query.schema().schema.names if chosen is None else list(chosen)

    def _map_tasks(
        self, function: Callable[[ScanTask], Any], tasks: Sequence[ScanTask]
    ) -> list[Any]:
        if function is not ScanTask.cut:
            return map_on(_RayExecutor(), function, tasks)
        keys = [
            (fragment.file, fragment.plain_start, fragment.plain_end, task.part)
            for task in tasks
            for fragment in task.fragments  # A task that is to be cut has exactly one.
        ]
        new = {key: task for key, task in zip(keys, tasks, strict=True) if key not in self._cuts}
        self._cuts.update(zip(new, map_on(_RayExecutor(), function, [*new.values()]), strict=True))
        return [self._cuts[key] for key in keys]


def _read_function(
    task: ScanTask, columns: Sequence[str], tuning: Tuning, relay: str
) -> Callable[[], Iterator[pa.Table]]:
    def blocks() -> Generator[pa.Table, None, None]:
        ready = task.resolved(task.cut()) if task.part else task
        assert task.schema is not None
        with contextlib.closing(task_batches(ready, tuning)) as batches:
            yield from repeatable_blocks(batches, columns, task.schema.options.categories)

    def read_tfrecords() -> Iterator[pa.Table]:
        with contextlib.closing(blocks()) as tables:
            yield from relaying(tables, relay)

    return read_tfrecords


class _RayExecutor(concurrent.futures.Executor):
    """Runs each call as a Ray task, which Ray repeats if its worker dies."""

    def submit(
        self, function: Callable[..., Any], /, *arguments: Any, **options: Any
    ) -> "concurrent.futures.Future[Any]":
        return _remote_call.remote(function, *arguments, **options).future()


def _call(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    return function(*arguments, **options)


_remote_call: Any = ray.remote(_call)
