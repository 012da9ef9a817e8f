"""Runs a conversion on workers, each of which writes one shard."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

from tfrecord_fs._compression.codecs import split_suffix
from tfrecord_fs._config import MIB
from tfrecord_fs._index.finding import fresh_index
from tfrecord_fs._index.format import Summary
from tfrecord_fs._index.locator import IndexLocator
from tfrecord_fs._scan.planner import ScanPlan, plan_scan
from tfrecord_fs._sources.fileset import FileSet
from tfrecord_fs._storage.shards import ShardName
from tfrecord_fs._storage.store import File
from tfrecord_fs._threads import map_all
from tfrecord_fs._workers import Client, map_on
from tfrecord_fs._writing.output import write_manifest
from tfrecord_fs._writing.publishing import Target, remove_shard

Work: TypeAlias = Callable[[ScanPlan, Target], object]  # writes a plan's records to one file

_SHARD_BYTES = 128 * MIB
_TASKS_PER_SHARD = 8  # The more tasks there are to group, the more even the shards.
_PART = re.compile(r".*/part-\d+-of-\d+\.[^/]*")


@dataclass(frozen=True)
class DistributedJob:
    """A source's plan, and the files that it becomes."""

    client: Client
    plan: ScanPlan
    target: Target
    paths: Sequence[str]
    progress: bool | None

    @classmethod
    def of(
        cls,
        client: Client,
        source: FileSet,
        target: Target,
        overwrite: bool,
        may_cut: bool,
        extension: str | None,
    ) -> Self:
        """With an `extension`, the target is a folder of files of that format."""
        size = _SHARD_BYTES
        if target.shards:
            size = _stored_bytes(source) // (target.shards * _TASKS_PER_SHARD)
        plan = plan_scan(source, max(size, 1), may_cut)
        target = replace(target, shards=target.shards or len(plan.tasks))
        paths = target.paths
        if extension:
            target, paths = _as_folder(target, extension, overwrite)
        replaced = {*map(target.store.label, paths), *(file.url for file in target.old_shards)}
        if both := replaced.intersection(file.url for file in source.files):
            raise ValueError(f"{min(both)}: workers cannot replace what they read; give a new name")
        return cls(client, plan, target, paths, source.options.progress)

    def run(self, work: Work, numbered: bool = False) -> list[str]:
        """Write every shard, then remove the old ones, and return the URLs."""
        prepare = functools.partial(map_on, self.client, progress=self.progress, label="planning")
        plans = self.plan.prepare(prepare, numbered).grouped(len(self.paths))
        store, lone = self.target.store, replace(self.target, shards=None, old_shards=[])
        jobs = list(zip(plans, (replace(lone, path=path) for path in self.paths), strict=True))
        write = functools.partial(_write_shard, work)
        indexed = map_on(self.client, write, jobs, self.progress, "converting")
        new = set(self.paths)
        map_all(remove_shard, (file for file in self.target.old_shards if file.path not in new), 16)
        write_manifest([(replace(x[0], store=store), x[1]) for x in indexed if x])
        return [store.url(path) for path in self.paths]


def _stored_bytes(source: FileSet) -> int:
    """The source's size. For a view, that of its share of the records."""
    if source.view is None:
        return source.stored_bytes
    total = source.view.records.numbering.length()
    return source.stored_bytes * source.view.length() // max(total, 1)


def _as_folder(target: Target, extension: str, overwrite: bool) -> tuple[Target, list[str]]:
    stem, total = target.path.rstrip("/") + "/part", target.shards or 1
    old = [file for file in target.store.ls(stem)[0] if _PART.fullmatch(file.path)]
    if old and not overwrite:
        raise FileExistsError(
            f"{target.store.label(target.path)} already has {len(old):,} parts, like "
            f"{old[0].url}; pass overwrite=True (--overwrite) to replace them"
        )
    suffix = f".{extension}{split_suffix(target.path)[1]}"
    paths = [str(ShardName(stem, number, total, suffix)) for number in range(total)]
    return replace(target, old_shards=old), paths


def _write_shard(work: Work, job: tuple[ScanPlan, Target]) -> tuple[File, Summary] | None:
    """Returns the file and its summary if it was indexed."""
    plan, target = job
    work(plan, target)
    if not (target.build_index and (file := target.store.stat(target.path))):
        return None
    file = replace(file, name=file.path.rpartition("/")[2])
    index = fresh_index(file, IndexLocator().sidecar(file))
    return (file, index.summary) if index else None
