"""Reads and writes the manifest, which caches the summaries of many indexes in one file."""

import collections
import dataclasses
import json
from collections.abc import Iterable, Sequence

from tfrecord_fs._config import MIB
from tfrecord_fs._errors import LimitError
from tfrecord_fs._index.container import MAX_NUMBER, BadIndexError, Page, pack
from tfrecord_fs._index.format import Summary
from tfrecord_fs._index.locator import IndexLocator, IndexPath
from tfrecord_fs._storage.store import File
from tfrecord_fs._threads import map_all

NAME = "manifest.tfrm"
_KIND, _FILES = "manifest", "files"
_PAGE_FILES = 2048
_TYPES = [str, int, str, str, str, int, int]


def read_manifest(home: IndexPath) -> dict[str, Summary]:
    """Return the summaries by file name. A missing or damaged manifest counts as empty."""
    try:
        container = home.child(NAME).open(_KIND, 32 * MIB)
        if container is None:
            return {}
        pages = (container.page(_FILES, page) for page in range(len(container.keys(_FILES))))
        rows = [row for page in pages for row in json.loads(page)]
        return {row[0]: Summary(*row[1 : len(_TYPES)]) for row in rows if _is_sound(row)}
    except (BadIndexError, LimitError, ValueError, TypeError, RecursionError):
        return {}


def manifest_summaries(files: Sequence[File], locator: IndexLocator) -> list[Summary | None]:
    """For each file, its summary from a manifest, or None if none matches its current version.

    A manifest is read only if it could cover more than one of the files.
    """
    homes = [locator.home(file) for file in files]
    shared = [home for home, count in collections.Counter(homes).items() if home and count > 1]
    manifests = dict(zip(shared, map_all(read_manifest, shared, 16), strict=True))

    def find(file: File, home: IndexPath | None) -> Summary | None:
        summary = manifests[home].get(locator.name(file)) if home in manifests else None
        return summary if summary and summary.describes(file) else None

    return list(map(find, files, homes))


def _is_sound(row: list[object]) -> bool:
    """Whether a row has the expected column types, and numbers within the format's limit."""
    row = row[: len(_TYPES)]  # A later release may add columns.
    numbers = (value for value in row if isinstance(value, int))
    return list(map(type, row)) == _TYPES and all(0 <= n <= MAX_NUMBER for n in numbers)


def update_manifests(locator: IndexLocator, indexed: Iterable[tuple[File, Summary]]) -> None:
    """Add or replace the rows of these files, and keep the rows of all other files."""
    homes = collections.defaultdict[IndexPath, dict[str, Summary]](dict)
    for file, summary in indexed:
        if home := locator.home(file):
            homes[home][locator.name(file)] = summary
    for home, summaries in homes.items():
        if len(summaries) > 1:  # For a single file, a manifest would save no request.
            old = read_manifest(home)
            if (new := {**old, **summaries}) != old:
                home.child(NAME).put(_pack(new))


def _pack(summaries: dict[str, Summary]) -> bytes:
    rows = [[name, *dataclasses.astuple(summaries[name])] for name in sorted(summaries)]
    pages = [
        Page.of(start, json.dumps(rows[start : start + _PAGE_FILES]).encode())
        for start in range(0, len(rows), _PAGE_FILES)
    ]
    return pack(_KIND, {}, {_FILES: pages})
