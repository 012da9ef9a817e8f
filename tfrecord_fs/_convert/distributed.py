"""Runs a conversion on workers, each of which writes one shard."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Self, TypeAlias

from tfrecord_fs._config import MIB
from tfrecord_fs._scan.planner import ScanPlan, plan_scan
from tfrecord_fs._sources.fileset import FileSet
from tfrecord_fs._workers import Client, map_on
from tfrecord_fs._writing.shard_set import Content, Receipt, ShardSet

# Gives the content of the one file that a plan's records become.
Work: TypeAlias = Callable[[ScanPlan], AbstractContextManager[Content]]

_SHARD_BYTES = 128 * MIB
_TASKS_PER_SHARD = 8  # The more tasks there are to group, the more even the shards.


@dataclass(frozen=True)
class DistributedJob:
    """A source's plan, and the shards that it becomes."""

    client: Client
    plan: ScanPlan
    shard_set: ShardSet
    shards: int
    progress: bool | None

    @classmethod
    def of(
        cls, client: Client, source: FileSet, shard_set: ShardSet, shards: int | None, may_cut: bool
    ) -> Self:
        size = _stored_bytes(source) // (shards * _TASKS_PER_SHARD) if shards else _SHARD_BYTES
        plan = plan_scan(source, max(size, 1), may_cut)
        return cls(client, plan, shard_set, shards or len(plan.tasks), source.options.progress)

    def run(self, work: Work, numbered: bool = False) -> list[str]:
        """Stage every shard on the workers, commit them here, and return the URLs."""
        prepare = functools.partial(map_on, self.client, progress=self.progress, label="planning")
        plans = self.plan.prepare(prepare, numbered).grouped(self.shards)
        shard_set = self.shard_set.restarted()
        jobs = [(plan, shard_set.layout.name(n, self.shards)) for n, plan in enumerate(plans)]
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
