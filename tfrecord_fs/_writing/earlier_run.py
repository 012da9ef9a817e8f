"""Keeps readers off a mix of two runs while a `ShardedWriter` replaces shards one by one."""

import contextlib
import itertools
import re
import string
import uuid
from collections.abc import Iterator

from tfrecord_fs._base.errors import warn
from tfrecord_fs._storage.naming.journal import JOURNAL, Journal, is_journal
from tfrecord_fs._storage.store import File, Store, folder_of


class EarlierRun:
    """The shards that already have the names of a writer's pattern."""

    def __init__(self, store: Store, pattern: str) -> None:
        self._store, self._pattern, self._prefix = store, pattern, _before_field(pattern)
        self._root, self._job = folder_of(self._prefix), uuid.uuid4().hex[:12]
        self._shards: dict[int, File] = {}
        self._journal: Journal | None = None

    def begin_replacing(self, overwrite: bool) -> None:
        """Write a journal if there are shards to mix with. Call it before the first is published.

        Raises:
            FileExistsError: There are shards and `overwrite` is false, or another kind of writer
                has an unfinished write under these names.
        """
        store, path = self._store, self._prefix + JOURNAL
        listed = {file.path: file for file in self._files()}
        found = Journal.read(store, path) if path in listed and is_journal(listed[path]) else None
        if found and found.state != "rolling":
            raise FileExistsError(
                f"{store.label(self._pattern)}: a write of these shards is unfinished; "
                f"first finish it with: {found.command}"
            )
        # A number may follow a gap in the run, or be written in another base than ten.
        numbers = {int(x) for name in listed for x in re.findall(r"\d+", name[len(self._prefix) :])}
        paths = {n: self._path(n) for n in sorted(numbers.union(range(len(listed))))}
        self._shards = {n: listed[x] for n, x in paths.items() if x in listed}
        if self._shards and not overwrite:
            raise FileExistsError(
                f"{next(iter(self._shards.values())).url} exists; pass overwrite=True to replace it"
            )
        if found or self._shards.keys() - {0}:
            versions = {0: "absent"} | {n: x.version or "unknown" for n, x in self._shards.items()}
            if found:  # The shards are a mix already, so the first counts as replaced.
                versions[0] = "replaced"
            old = {self._path(n)[len(self._root) :]: version for n, version in versions.items()}
            self._journal = Journal(store, path, "rolling", self._job, old=old)
            self._journal.write()

    def end_replacing(self, shards: int) -> None:
        """Set aside the earlier run's shards after the first so many, and remove the journal."""
        if self._journal is None:
            return
        from tfrecord_fs._writing.recovery import naming_the_finish_command, set_aside

        store, outcome = self._store, None
        with naming_the_finish_command(self._journal.command):
            if rest := [x for n, x in self._shards.items() if n >= shards and store.stat(x.path)]:
                store.sync(map(self._path, range(shards)))
                outcome = set_aside(store, self._root, self._job, rest)
            self._journal.retire()
        if outcome:
            warn(f"{store.label(self._pattern)}: {outcome}, which you can delete")

    def _path(self, number: int) -> str:
        return self._pattern.format(shard=number)

    def _files(self) -> Iterator[File]:
        """The files that start like the shards. Without the right to list, they are looked up."""
        store, prefix = self._store, self._prefix
        has_folders = "/" in self._path(0)[len(prefix) :]
        try:
            yield from store.walk(prefix, lambda _: True) if has_folders else store.ls(prefix)[0]
        except PermissionError:
            with contextlib.suppress(PermissionError):  # S3 then denies a name that is missing.
                found = (store.stat(self._path(number)) for number in itertools.count())
                yield from filter(None, itertools.takewhile(bool, found))


def _before_field(pattern: str) -> str:
    prefix = ""
    for text, name, _, _ in string.Formatter().parse(pattern):
        prefix += text
        if name is not None:
            break
    return prefix
