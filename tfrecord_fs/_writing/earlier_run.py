"""Keeps readers off a mix of two runs while a `ShardedWriter` replaces shards one by one."""

import contextlib
import itertools
import string
import uuid

from tfrecord_fs._base.errors import warn
from tfrecord_fs._storage.naming.journal import JOURNAL, Journal, is_journal
from tfrecord_fs._storage.store import File, Store


class EarlierRun:
    """The shards that already have the names of a writer's pattern."""

    def __init__(self, store: Store, pattern: str) -> None:
        self._store, self._pattern = store, pattern
        self._listed: dict[str, File] | None = None  # None if the store refused the listing
        self._journal: Journal | None = None

    def begin_replacing(self) -> None:
        """Write a journal if there are shards to mix with. Call it before the first is published.

        Raises:
            FileExistsError: Another kind of writer has an unfinished write under these names.
        """
        store, prefix = self._store, _before_field(self._pattern)
        root, path = prefix[: prefix.rfind("/") + 1], prefix + JOURNAL
        has_folders = "/" in self._pattern.format(shard=0)[len(prefix) :]
        try:
            files = store.walk(prefix, lambda _: True) if has_folders else store.ls(prefix)[0]
        except PermissionError:  # Writing may be all that is allowed.
            return
        listed = self._listed = {file.path: file for file in files}
        found = Journal.read(store, path) if path in listed and is_journal(listed[path]) else None
        if found and found.state != "rolling":
            raise FileExistsError(
                f"{store.label(self._pattern)}: a write of these shards is unfinished; "
                f"first finish it with: {found.command}"
            )
        paths = (self._pattern.format(shard=number) for number in itertools.count())
        old = {
            path[len(root) :]: listed[path].version or "unknown"
            for path in itertools.takewhile(listed.__contains__, paths)
        }
        if found and old:  # The shards are a mix already, so the first counts as replaced.
            old[next(iter(old))] = "replaced"
        if found or len(old) > 1:
            self._journal = Journal(store, path, "rolling", uuid.uuid4().hex[:12], old=old)
            self._journal.write()

    def end_replacing(self, shards: int) -> None:
        """Remove the journal, and warn if the earlier run had more than so many shards."""
        if self._journal:
            self._journal.retire()
        path = self._pattern.format(shard=shards)
        if self._listed is None or path in self._listed:
            with contextlib.suppress(OSError):
                if stale := self._store.stat(path):
                    warn(f"{stale.url} is left from an earlier run, and a glob will read it too")


def _before_field(pattern: str) -> str:
    prefix = ""
    for text, name, _, _ in string.Formatter().parse(pattern):
        prefix += text
        if name is not None:
            break
    return prefix
