"""Lists a folder or glob so that each append is in it whole or not at all."""

import collections
from collections.abc import Callable, Iterable, Sequence

from tfrecord_fs._storage.naming.journal import SCHEMA_SUMMARY, AppendedName, Journal, is_journal
from tfrecord_fs._storage.naming.patterns import Pattern
from tfrecord_fs._storage.naming.selection import Selection, select
from tfrecord_fs._storage.store import File, Store, folder_of

_MOST_LISTINGS = 10


def select_committed(store: Store, pattern: Pattern, literal: str) -> Selection:
    """Like `select`, without the shards and the journals of appends that have not finished.

    A listing is not one instant. It is made again if a journal in it has gone since, or if it
    has only some shards of a job and the one before it did not have the same.
    """
    earlier: set[str] = set()
    for _ in range(_MOST_LISTINGS):
        selection = select(store, pattern, literal)
        try:
            journals = {x: Journal.read(store, x.path) for x in selection.listed if is_journal(x)}
        except PermissionError:
            break
        if not all(journals.values()):
            continue
        adding = {file: x for file, x in journals.items() if x and x.only_adds}
        selection = _without(adding, selection, pattern) if adding else selection
        if (partial := _of_partial_jobs(selection.files)) in (earlier, set()):
            break
        earlier = partial
    return selection


def schema_test(pattern: Pattern, listed: Sequence[File]) -> Callable[[str], bool]:
    """A function that is false for a path if the listing shows that no schema is beside it."""
    summaries = {file.path for file in listed if file.path.endswith(SCHEMA_SUMMARY)}

    def may_have_schema(path: str) -> bool:
        summary = folder_of(path) + SCHEMA_SUMMARY
        return summary in summaries or not summary.startswith(pattern.prefix)

    return may_have_schema


def _without(adding: dict[File, Journal], selection: Selection, pattern: Pattern) -> Selection:
    hidden, remarks = set(), list(selection.remarks)
    for journal in {journal.path: journal for journal in adding.values()}.values():
        paths = [journal.root + name for name in journal.shards]
        hidden.update(paths)
        if any(map(pattern.matches, paths)):
            remarks.append(
                "left out an append that has not finished. If its writer has stopped, run it "
                f"again with its job_id, or finish it with: {journal.command}"
            )
    files = [file for file in selection.files if file.path not in hidden]
    return Selection(files, remarks, [x for x in selection.listed if x not in adding])


def _of_partial_jobs(files: Iterable[File]) -> set[str]:
    """The paths of the appended shards whose job has more shards than these."""
    jobs = collections.defaultdict[AppendedName, list[str]](list)
    for file in files:
        if "part-x" in file.path and (name := AppendedName.parse(file.path)):
            jobs[name].append(file.path)
    return {path for job, paths in jobs.items() if len(paths) < job.shards for path in paths}
