"""Sets of shards named `stem-00000-of-0000N`."""

import collections
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from tfrecord_fs._errors import warn
from tfrecord_fs._storage.patterns import is_companion
from tfrecord_fs._storage.store import File, Store, missing

_SHARD = re.compile(r"(.*)-(\d+)-of-(\d+)([^/\d][^/]*|)", re.DOTALL)
SHARD_SET = re.compile(r"(.*[^/])@(\d+|\*)(\.[^/@]*|)", re.DOTALL)


@dataclass(frozen=True, slots=True)
class ShardName:
    stem: str
    number: int
    total: int
    suffix: str = ""
    digits: int = 5

    @classmethod
    def parse(cls, path: str) -> "ShardName | None":
        found = _SHARD.fullmatch(path)
        return found and cls(found[1], int(found[2]), int(found[3]), found[4], len(found[2]))

    def __str__(self) -> str:
        digits = max(self.digits, len(str(self.total)) if self.digits >= 5 else 0)
        return f"{self.stem}-{self.number:0{digits}d}-of-{self.total:0{digits}d}{self.suffix}"


def _sets(files: Iterable[File]) -> dict[ShardName, dict[int, File]]:
    """The files of each set by their numbers, under the name of the set's shard 0."""
    sets = collections.defaultdict[ShardName, dict[int, File]](dict)
    for file in files:
        if shard := ShardName.parse(file.path):
            sets[replace(shard, number=0)][shard.number] = file
    return sets


def _holes(first: ShardName, present: dict[int, File]) -> Iterable[str]:
    start = 1 if first.total in present and 0 not in present else 0
    numbers = range(start, start + min(first.total, 1_000_000))
    return (str(replace(first, number=n)) for n in numbers if n not in present)


def _some(store: Store, paths: list[str]) -> str:
    more = f" and {len(paths) - 3:,} more" if len(paths) > 3 else ""
    return ", ".join(map(store.label, paths[:3])) + more


def find_set(store: Store, path: str, listed: list[File]) -> list[File]:
    """The files that `stem@N` names, given those that start with its stem."""
    found = SHARD_SET.fullmatch(path)
    assert found
    stem, total, suffix = found.groups()
    sets = {
        first: present
        for first, present in _sets(listed).items()
        if first.stem == stem
        and (total == "*" or first.total == int(total))
        and (first.suffix == suffix or not (suffix or is_companion(first.suffix)))
    }
    sets = {first: present for first, present in sets.items() if first.suffix == suffix} or sets
    if not sets:
        example = ShardName(stem, 0, 0 if total == "*" else int(total), suffix)
        raise missing(store.label(path), f"no such shards, like {store.label(str(example))}")
    if len(sets) > 1:
        raise ValueError(
            f"{store.label(path)} fits more than one set of shards: "
            f"{_some(store, [str(first) for first in sets])}; give the count and the suffix"
        )
    ((first, present),) = sets.items()
    if holes := list(_holes(first, present)):
        raise missing(store.label(path), f"the set lacks {_some(store, holes)}")
    return [present[number] for number in sorted(present)]


def warn_of_odd_sets(
    source: str, files: list[File], would_match: Callable[[str], bool], is_folder: bool
) -> None:
    """Warn where a folder or glob is likely not the data set that was meant."""
    store, sets = files[0].store, _sets(files)
    holes = [path for first, present in sets.items() for path in _holes(first, present)]
    # A partitioned writer numbers its shards over the whole job, not in each folder.
    if holes := [
        path for path in holes if would_match(path) and "=" not in path[len(files[0].root) :]
    ]:
        warn(f"{source}: shards are missing: {_some(store, holes)}")
    totals = collections.defaultdict[str, set[int]](set)
    for first in sets:
        totals[first.stem].add(first.total)
    for stem, counts in totals.items():
        if len(counts) > 1:
            warn(
                f"{source}: {store.label(stem)} has shards with different totals "
                f"({' and '.join(map(str, sorted(counts)))}), perhaps left from an earlier run, "
                f"and all are read; name one set, like {store.label(stem)}@{max(counts)}"
            )
    stems = sorted({stem.rpartition("/")[2] for stem in totals})
    if is_folder and len(stems) > 1:
        warn(
            f"{source}: reading the folder merges {len(stems)} sets of shards "
            f"({', '.join(stems[:4])}); name one with a glob, like {stems[0]}-*"
        )
