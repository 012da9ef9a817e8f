"""Runs a conversion on workers, each of which writes one shard."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import TypeAlias

from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.workers import Client, map_on
from tfrecord_fs._query.arrow.encode import Rows
from tfrecord_fs._query.planner.planner import ScanPlan
from tfrecord_fs._shards.sources.fileset import FileSet
from tfrecord_fs._shards.sources.keywords import SchemaLike
from tfrecord_fs._writing.shard_set import Content, Receipt, ShardSet
from tfrecord_fs._writing.table_writer import TableWriter, TaskReceipt

# Gives the content of the one file that a plan's records become.
Work: TypeAlias = Callable[[ScanPlan], AbstractContextManager[Content]]
# Gives the rows that a plan's records become, and the types to cast them to.
TableWork: TypeAlias = Callable[[ScanPlan], AbstractContextManager[tuple[Rows, SchemaLike]]]

_SHARD_BYTES = 128 * MIB
_TASKS_PER_SHARD = 8  # The more tasks there are to group, the more even the shards.


@dataclass(frozen=True)
class DistributedJob:
    """The workers, and the shards to write. Without a number, each task becomes one."""

    client: Client
    shards: int | None
    progress: bool | None

    def task_bytes(self, source: FileSet) -> int:
        """The size of task to plan for."""
        if self.shards is None:
            return _SHARD_BYTES
        return max(_stored_bytes(source) // (self.shards * _TASKS_PER_SHARD), 1)

    def run(self, plan: ScanPlan, work: Work, shard_set: ShardSet) -> list[str]:
        """Stage every file on the workers, commit them here, and return the URLs."""
        plans, shard_set = self._plans(plan), shard_set.restarted()
        jobs = [(plan, shard_set.layout.name(n, len(plans))) for n, plan in enumerate(plans)]
        stage = functools.partial(_stage, work, shard_set)
        with shard_set.aborting():
            return shard_set.commit(map_on(self.client, stage, jobs, self.progress, "converting"))

    def run_table(self, plan: ScanPlan, work: TableWork, writer: TableWriter) -> list[str]:
        """Like `run`, for rows that become Examples."""
        plans, writer = self._plans(plan), writer.restarted()
        write = functools.partial(_write, work, writer, len(plans))
        with writer.shard_set.aborting():
            jobs = list(enumerate(plans))
            return writer.commit(map_on(self.client, write, jobs, self.progress, "converting"))

    def _plans(self, plan: ScanPlan) -> list[ScanPlan]:
        prepare = functools.partial(map_on, self.client, progress=self.progress, label="planning")
        return plan.prepare(prepare).grouped(self.shards or len(plan.tasks))


def _stored_bytes(source: FileSet) -> int:
    """The source's size. For a view, that of its share of the records."""
    if source.view is None:
        return source.stored_bytes
    total = source.view.records.numbering.length()
    return source.stored_bytes * source.view.length() // max(total, 1)


def _stage(work: Work, shard_set: ShardSet, job: tuple[ScanPlan, str]) -> Receipt:
    plan, name = job
    with work(plan) as content:
        return shard_set.stage(name, content)


def _write(
    work: TableWork, writer: TableWriter, total: int, job: tuple[int, ScanPlan]
) -> TaskReceipt:
    number, plan = job
    with work(plan) as (rows, schema):
        own = writer if schema is None else replace(writer, schema=schema)
        return own.write_rows(rows._replace(total=None), number, total)
