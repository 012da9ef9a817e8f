"""Sets of shards named `stem-00000-of-0000N`."""

import collections
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from tfrecord_fs._base.errors import warn
from tfrecord_fs._base.threads import map_all
from tfrecord_fs._storage.naming.roles import Role, file_role
from tfrecord_fs._storage.naming.selection import name_some
from tfrecord_fs._storage.store import File, Store, missing

_SHARD = re.compile(r"(.*)-(\d+)-of-(\d+)([^/\d][^/]*|)", re.DOTALL)
SHARD_SET = re.compile(r"(.*[^/])@(\d+|\*)(\.[^/@]*|)", re.DOTALL)
_SPARE_CHECKS = 10_000  # names of absent shards that one listing may test beyond its own size


@dataclass(frozen=True, slots=True)
class ShardName:
    """The parts of a path like `stem-00001-of-00004.gz`."""

    stem: str
    number: int
    total: int
    suffix: str = ""
    digits: int = 5

    @classmethod
    def parse(cls, path: str) -> "ShardName | None":
        """The parts of a path, or None if it is not named as one of a set."""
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


def _numbers(first: ShardName, present: dict[int, File]) -> range:
    """The numbers of a complete set, which count from 0 or from 1."""
    start = 1 if first.total in present and 0 not in present else 0
    return range(start, start + first.total)


def _holes(first: ShardName, present: dict[int, File], numbers: Iterable[int]) -> Iterator[str]:
    return (str(replace(first, number=n)) for n in numbers if n not in present)


def is_of_stem(path: str, stem: str) -> bool:
    """Whether a path is that of a shard of this stem, in a set of any total."""
    return (shard := ShardName.parse(path)) is not None and shard.stem == stem


def outside_whole_sets(files: Sequence[File]) -> list[File]:
    """The files that are not part of a set of which every shard is among them."""
    whole = (present for first, present in _sets(files).items() if len(present) >= first.total)
    paths = {file.path for present in whole for file in present.values()}
    return [file for file in files if file.path not in paths]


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
        and (first.suffix == suffix or (not suffix and file_role("x" + first.suffix) is Role.DATA))
    }
    sets = {first: present for first, present in sets.items() if first.suffix == suffix} or sets
    if not sets:
        example = ShardName(stem, 0, 0 if total == "*" else int(total), suffix)
        raise missing(store.label(path), f"no such shards, like {store.label(str(example))}")
    if len(sets) > 1:
        raise ValueError(
            f"{store.label(path)} fits more than one set of shards: "
            f"{name_some(store, [str(first) for first in sets])}; give the count and the suffix"
        )
    ((first, present),) = sets.items()
    numbers = _numbers(first, present)
    if holes := list(itertools.islice(_holes(first, present, numbers), 3)):
        count = first.total - sum(number in numbers for number in present)
        raise missing(store.label(path), f"the set lacks {name_some(store, holes, count)}")
    return [present[number] for number in sorted(present)]


def stat_set(store: Store, path: str) -> list[File]:
    """The files that `stem@N` names, asked for one by one, for a store that cannot be listed."""
    found = SHARD_SET.fullmatch(path)
    assert found
    first = ShardName(found[1], 0, int(found[2]), found[3])
    denials: dict[int, PermissionError] = {}

    def stat(number: int) -> File | None:
        try:
            return store.stat(str(replace(first, number=number)))
        except PermissionError as denial:  # Without the right to list, S3 denies a missing key.
            denials[number] = denial
            return None

    # The first few decide whether the set exists, so that a mistyped name fails quickly.
    files = map_all(stat, range(min(first.total, 32)), 32)
    if any(files):
        files += map_all(stat, range(32, first.total), 32)
    if not (files and files[0]) and (last := stat(first.total)):
        files.append(last)
        denials.pop(0, None)
    if denials:
        raise PermissionError(
            f"{store.label(path)}: a shard is missing or may not be read; where listing is not "
            f"allowed, give the shards' suffix too, as in name@{first.total}.gz "
            f"({denials[min(denials)]})"
        )
    return find_set(store, path, list(filter(None, files)))


def _warn_of_holes(
    source: str,
    any_file: File,
    sets: dict[ShardName, dict[int, File]],
    would_match: Callable[[str], bool],
) -> None:
    """Warn of absent shards that the source would match, in time linear in the files present."""
    holes: list[str] = []
    is_exact = True
    for first, present in sets.items():
        # A partitioned writer numbers its shards over the whole job, not in each folder.
        if "=" in first.stem[len(any_file.root) :]:
            continue
        expected = _numbers(first, present)
        numbers: Iterable[int] = expected
        if first.total > 4 * len(present) + _SPARE_CHECKS // len(sets):
            # A glob that matches absent shards matches one that is next to a present one.
            steps = [sign * 10**power for power in range(first.digits) for sign in (-1, 1)]
            nearby = {number + step for number in present for step in steps}
            numbers, is_exact = sorted(n for n in nearby if n in expected), False
        holes += filter(would_match, _holes(first, present, numbers))
    if holes:
        names = name_some(any_file.store, holes) + ("" if is_exact else ", at least")
        warn(f"{source}: shards are missing: {names}")


def check_sets(
    source: str, files: list[File], would_match: Callable[[str], bool], is_folder: bool
) -> None:
    """Refuse a mix of two runs, and warn where else a folder or glob may not be what was meant."""
    store, sets = files[0].store, _sets(files)
    totals = collections.defaultdict[str, set[int]](set)
    for first in sets:
        totals[first.stem].add(first.total)
    for stem, counts in totals.items():
        if len(counts) > 1:
            raise ValueError(
                f"{source}: {store.label(stem)} has shards with different totals "
                f"({' and '.join(map(str, sorted(counts)))}), so they are from more than one run; "
                f"name one set, like {store.label(stem)}@{max(counts)}, or several in a list"
            )
    _warn_of_holes(source, files[0], sets, would_match)
    stems = sorted({stem.rpartition("/")[2] for stem in totals})
    if is_folder and len(stems) > 1:
        warn(
            f"{source}: reading the folder merges {len(stems)} sets of shards "
            f"({', '.join(stems[:4])}); name one with a glob, like {stems[0]}-*"
        )
