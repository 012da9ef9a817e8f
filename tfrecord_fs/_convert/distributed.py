"""Runs a conversion on workers, each of which writes one shard."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TypeAlias

from tfrecord_fs._config import MIB
from tfrecord_fs._scan.planner import ScanPlan
from tfrecord_fs._sources.fileset import FileSet
from tfrecord_fs._workers import Client, map_on
from tfrecord_fs._writing.shard_set import Content, Receipt, ShardSet

# Gives the content of the one file that a plan's records become.
Work: TypeAlias = Callable[[ScanPlan], AbstractContextManager[Content]]

_SHARD_BYTES = 128 * MIB
_TASKS_PER_SHARD = 8  # The more tasks there are to group, the more even the shards.


@dataclass(frozen=True)
class DistributedJob:
    """The workers, and the shards to write. Without a number, each task becomes one."""

    client: Client
    shard_set: ShardSet
    shards: int | None
    progress: bool | None

    def task_bytes(self, source: FileSet) -> int:
        """The size of task to plan for."""
        if self.shards is None:
            return _SHARD_BYTES
        return max(_stored_bytes(source) // (self.shards * _TASKS_PER_SHARD), 1)

    def run(self, plan: ScanPlan, work: Work) -> list[str]:
        """Stage every shard on the workers, commit them here, and return the URLs."""
        prepare = functools.partial(map_on, self.client, progress=self.progress, label="planning")
        plans = plan.prepare(prepare).grouped(self.shards or len(plan.tasks))
        shard_set = self.shard_set.restarted()
        jobs = [(plan, shard_set.layout.name(n, len(plans))) for n, plan in enumerate(plans)]
        stage = functools.partial(_stage, work, shard_set)
        with shard_set.aborting():
            return shard_set.commit(map_on(self.client, stage, jobs, self.progress, "converting"))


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
