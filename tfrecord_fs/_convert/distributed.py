"""Spreads a conversion over workers, each of which writes one shard."""

import functools
import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

from tfrecord_fs._compression.codecs import split_suffix
from tfrecord_fs._config import MIB
from tfrecord_fs._index.finding import fresh_index
from tfrecord_fs._index.format import Summary
from tfrecord_fs._pipeline import Fragment
from tfrecord_fs._scan.partitions import Partition, cut, narrowed, partition
from tfrecord_fs._scan.scanning import Scanning
from tfrecord_fs._storage.shards import ShardName
from tfrecord_fs._storage.store import File
from tfrecord_fs._threads import map_all
from tfrecord_fs._workers import Client, map_on
from tfrecord_fs._writing.output import write_manifest
from tfrecord_fs._writing.publishing import Target, remove_shard

# Writes the records of a share to one file. The number is the `__index` of the first.
Work: TypeAlias = Callable[[Scanning, Target, int], None]

_SHARD_BYTES = 128 * MIB
_PARTITIONS_PER_SHARD = 8  # The more there are to deal out, the more even the shards.
_PART = re.compile(r".*/part-\d+-of-\d+\.[^/]*")


@dataclass(frozen=True)
class Spread:
    """A source in shares, and the file that each becomes."""

    client: Client
    shares: Sequence[Scanning]
    target: Target
    paths: Sequence[str]
    progress: bool | None

    @classmethod
    def of(
        cls,
        client: Client,
        scanning: Scanning,
        target: Target,
        overwrite: bool,
        may_cut: bool,
        extension: str | None,
    ) -> Self:
        """With an `extension`, the target is a folder of files of that format."""
        total = sum(file.size or 0 for file in scanning.files)
        size = total // (target.shards * _PARTITIONS_PER_SHARD) if target.shards else _SHARD_BYTES
        partitions = partition(scanning, max(size, 1), may_cut)
        target = replace(target, shards=target.shards or len(partitions))
        paths = target.paths
        if extension:
            target, paths = _as_folder(target, extension, overwrite)
        replaced = {*map(target.store.label, paths), *(file.url for file in target.old_shards)}
        if both := replaced.intersection(file.url for file in scanning.files):
            raise ValueError(f"{min(both)}: workers cannot replace what they read; give a new name")
        shares = _shares(client, scanning, partitions, len(paths))
        return cls(client, shares, target, paths, scanning.progress)

    def run(self, work: Work, numbered: bool = False) -> list[str]:
        """Write every shard, then remove the old ones, and give the URLs."""
        counts = [0] * len(self.shares)
        if numbered:
            counts = map_on(self.client, Scanning.count, self.shares, self.progress, "counting")
        store, lone = self.target.store, replace(self.target, shards=None, old_shards=[])
        targets = (replace(lone, path=path) for path in self.paths)
        jobs = list(zip(self.shares, targets, itertools.accumulate([0, *counts[:-1]]), strict=True))
        write = functools.partial(_write_shard, work)
        indexed = map_on(self.client, write, jobs, self.progress, "converting")
        new = set(self.paths)
        map_all(remove_shard, (file for file in self.target.old_shards if file.path not in new), 16)
        write_manifest([(replace(x[0], store=store), x[1]) for x in indexed if x])
        return [store.url(path) for path in self.paths]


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


def _shares(
    client: Client, scanning: Scanning, partitions: Sequence[Partition], count: int
) -> list[Scanning]:
    """The partitions dealt out in order, so that each share has about as many bytes."""
    large = [x for x in partitions if x.parts > 1 and x.part == 0]
    cutting = functools.partial(_cut, narrowed(scanning, []))
    cuts = itertools.chain.from_iterable(
        map_on(client, cutting, large, scanning.progress, "indexing")
    )
    shares: list[list[Fragment]] = [[] for _ in range(count)]
    total, done = sum(x.size for x in partitions) + 1, 0
    for position, x in enumerate(partitions):
        number = position if count == len(partitions) else (done + x.size // 2) * count // total
        shares[number] += (
            [next(cuts)] if x.parts > 1 else [Fragment(f, scanning.codec) for f in x.files]
        )
        done += x.size
    return [narrowed(scanning, fragments) for fragments in shares]


def _cut(scanning: Scanning, first: Partition) -> list[Fragment]:
    return cut(scanning, first.files[0], first.parts)


def _write_shard(work: Work, job: tuple[Scanning, Target, int]) -> tuple[File, Summary] | None:
    """Gives the file and its summary if it was indexed."""
    scanning, target, _ = job
    work(*job)
    if not (target.build_index and (file := target.store.stat(target.path))):
        return None
    file = replace(file, name=file.path.rpartition("/")[2])
    index = fresh_index(file, scanning.locator.sidecar(file))
    return (file, index.summary) if index else None
