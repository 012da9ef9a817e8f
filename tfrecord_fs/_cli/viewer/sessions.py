"""Keeps a session for each split that is viewed, and replaces one whose files have changed."""

import collections
import itertools
import os
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tfrecord_fs._base.errors import holding_warnings
from tfrecord_fs._cli.viewer.notices import Notices
from tfrecord_fs._cli.viewer.session import Session
from tfrecord_fs._shards.sources.fileset import FileSet
from tfrecord_fs._shards.sources.opening import open_source, saved_view_url
from tfrecord_fs._storage.store import File

_KEPT_SPLITS = 3
# A listing that takes longer than this is repeated in at most a tenth of the time.
_QUICK_SECONDS, _PAUSE_FACTOR = 1, 10


class _Listing(NamedTuple):
    source: FileSet
    name: str
    warnings: list[str]
    versions: list[tuple[object, ...]]
    next_check: float


class Sessions:
    """The sessions of the command's source. The split "" is the one that the command chose.

    Args:
        reading: The options of `open_source`.
        on_warning: Receives each warning that the page shows, once.
    """

    def __init__(
        self,
        source: Any,
        reading: Mapping[str, Any],
        on_warning: Callable[[str], object] = lambda message: None,
    ) -> None:
        self._source, self._reading, self._on_warning = source, reading, on_warning
        self._open = collections.OrderedDict[str, tuple[_Listing, Session]]()
        self._editions = itertools.count()
        self._lock = threading.Lock()
        self._first_split = self._start("", self._list("")).source.split

    def get(self, split: str) -> Session:
        split = self._key(split)
        with self._lock:
            if split in self._open:
                self._open.move_to_end(split)
                return self._open[split][1]
        return self._start(split, self._list(split))

    def checked(self, split: str, is_urgent: bool = False) -> Session:
        """The split's session, after listing its files again."""
        split = self._key(split)
        with self._lock:
            known = self._open.get(split)
        if known and not is_urgent and time.monotonic() < known[0].next_check:
            return known[1]
        return self._start(split, self._list(split))

    def close(self) -> None:
        with self._lock:
            sessions = [session for _, session in self._open.values()]
        for session in sessions:
            session.close()

    def _key(self, split: str) -> str:
        return "" if split == self._first_split else split

    def _list(self, split: str) -> _Listing:
        reading, start = {**self._reading, **({"split": split} if split else {})}, time.monotonic()
        with holding_warnings() as warnings:
            source = open_source(self._source, "first", **reading)
        view = self._view_file()
        end = time.monotonic()
        pause = _PAUSE_FACTOR * (end - start) if end - start > _QUICK_SECONDS else 0
        versions: list[tuple[object, ...]] = [
            (x.url, x.size, x.version) for x in (*source.files, *view)
        ]
        return _Listing(
            source, view[0].url if view else _name_of(source), warnings, versions, end + pause
        )

    def _view_file(self) -> list[File]:
        if (url := saved_view_url(self._source)) is None:
            return []
        from tfrecord_fs._shards.sources.saved_view.places import ViewPlace

        place = ViewPlace.of(url, self._reading.get("storage_options"), None)
        return [file] if (file := place.store.stat(place.path)) else []

    def _start(self, split: str, listing: _Listing) -> Session:
        """The session of a listing, which is a new one unless the files are as they were."""
        dropped = []
        with self._lock:
            known = self._open.get(split)
            if known and known[0].versions == listing.versions:
                session = known[1]
            else:
                notices = Notices(self._on_warning, listing.warnings)
                session = Session(listing.source, listing.name, notices, next(self._editions))
                dropped += [known[1]] if known else []
            self._open[split] = listing, session
            if len(self._open) > _KEPT_SPLITS:
                dropped.append(self._open.popitem(last=False)[1][1])
        for old in dropped:
            old.close()
        return session


def _name_of(source: FileSet) -> str:
    """A split's folder, or what the files' URLs start with."""
    first, last = source.files[0], source.files[-1]
    if source.split is not None:
        return first.store.label(first.root).rstrip("/")
    name = os.path.commonprefix([first.url, last.url])
    if "/" in first.url[len(name) :]:  # The files are in several folders.
        name = name[: name.rfind("/") + 1]
    return name + "…" * (len(source.files) > 1)
