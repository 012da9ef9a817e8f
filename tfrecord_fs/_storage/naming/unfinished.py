"""The readers' check that no unfinished write has changed the files of a source.

A journal is named to sort among its shards, so most listings show it. A write removes all old
shards before it adds a new one, so files that are named one by one are whole or one is missing.
Only a missing file, or a glob that spells out part of a shard's number, costs another request.
"""

import contextlib
import re
from collections.abc import Callable, Iterable, Sequence

from tfrecord_fs._base.errors import TFRecordError
from tfrecord_fs._storage.naming.journal import (
    JOURNAL,
    Journal,
    State,
    finish_command,
    is_journal,
    journal_beside,
)
from tfrecord_fs._storage.naming.patterns import Pattern
from tfrecord_fs._storage.naming.shards import SHARD_SET, is_of_stem, outside_whole_sets
from tfrecord_fs._storage.store import File, Store


def check_pattern(source: str, pattern: Pattern, listed: Sequence[File]) -> None:
    """Check a folder or glob, given all that its listing showed."""
    candidates = list(listed)
    if listed and re.search(r"\d", pattern.prefix[len(pattern.root) :]):
        shards = (file.path for file in outside_whole_sets(listed) if pattern.matches(file.path))
        unlisted = (x for x in set(map(journal_beside, shards)) if not x.startswith(pattern.prefix))
        candidates += _stat_all(listed[0].store, unlisted)
    refuse_unfinished(source, candidates, pattern.matches)


def check_missing(store: Store, path: str, can_list: bool) -> None:
    """Check a name, set or glob that was not found, since a write may have removed its files."""
    pattern, shard_set = Pattern.parse(path), SHARD_SET.fullmatch(path)
    as_folder = Pattern(path.rstrip("/") + "/")

    def wanted(name: str) -> bool:
        in_set = shard_set is not None and is_of_stem(name, shard_set[1])
        return name == path or in_set or any(x and x.matches(name) for x in (pattern, as_folder))

    listed = None
    if can_list:
        folder, slash, name = (pattern.prefix if pattern else path).rpartition("/")
        with contextlib.suppress(OSError, ValueError):  # The caller reports the missing name.
            listed = store.ls(folder + slash + re.split(r"[\d.@]", name)[0])[0]
    if listed is None:
        guess = f"{shard_set[1]}-{JOURNAL}" if shard_set else journal_beside(path)
        listed = _stat_all(store, [guess])
    refuse_unfinished(store.label(path), listed, wanted)


def _stat_all(store: Store, paths: Iterable[str]) -> list[File]:
    found = []
    for path in paths:
        with contextlib.suppress(PermissionError):  # S3 may deny a name that does not exist.
            found.append(store.stat(path))
    return list(filter(None, found))


def refuse_unfinished(source: str, listed: Iterable[File], wanted: Callable[[str], bool]) -> None:
    """Raise if a listing has the journal of a write that changes a path which the source names.

    This makes no request unless the listing has a journal.
    """
    listed = list(listed)
    for file in filter(is_journal, listed):
        journal = None
        with contextlib.suppress(PermissionError):
            journal = Journal.read(file.store, file.path)
        if journal is None:  # It has just been removed, but the listing was made before that.
            raise _unfinished(source, None, finish_command(file.store, file.path))
        if journal.state == "creating" and _has_arrived(journal, listed, wanted):
            continue
        if any(wanted(journal.root + name) for name in (*journal.shards, *journal.old)):
            raise _unfinished(source, journal.state, journal.command)


def _has_arrived(journal: Journal, listed: Sequence[File], wanted: Callable[[str], bool]) -> bool:
    """Whether a first write is whole, and the listing has all that the source names of it.

    The journal of such a write stays if its writer may neither delete nor replace a file.
    """
    unlisted = {journal.root + name for name in journal.shards} - {file.path for file in listed}
    if not journal.shards or any(map(wanted, unlisted)):
        return False
    return len(_stat_all(journal.store, unlisted)) == len(unlisted)


def _unfinished(source: str, state: State | None, command: str) -> TFRecordError:
    if state == "rolling":
        problem = "a ShardedWriter has replaced only some of an earlier run's shards"
        advice = "run it again, or set the earlier run's remaining shards aside"
    else:
        problem, advice = "a write of these shards is unfinished", "finish it"
    return TFRecordError(
        f"{source}: {problem}, so they are not one whole set. If the writer is still running, "
        f"wait for it. Otherwise {advice} (add -o for any storage options) with: {command}"
    )
