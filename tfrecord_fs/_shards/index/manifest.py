"""Reads and writes manifests, which cache facts about many indexes in one file for each folder."""

import collections
import dataclasses
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.errors import LimitError
from tfrecord_fs._base.threads import map_all
from tfrecord_fs._shards.index.container import MAX_NUMBER, BadIndexError, Page, pack
from tfrecord_fs._shards.index.format import Summary
from tfrecord_fs._shards.index.locator import IndexLocator, IndexPath
from tfrecord_fs._storage.store import File

Row = TypeVar("Row")

NAME = "manifest.tfrm"
_FILES = "files"
_PAGE_FILES = 2048
_TYPES = [str, int, str, str, str, int, int]
_UNREADABLE = (BadIndexError, LimitError, ValueError, TypeError, LookupError, RecursionError)


@dataclasses.dataclass(frozen=True)
class Manifest(Generic[Row]):
    """One kind of manifest, which has a row for each file under the file's name.

    Attributes:
        name: Its file's name.
        kind: Its container's kind.
        decode: Gives the names and rows in one page, from the page's parsed JSON.
        encode: Gives the pages for some rows.
    """

    name: str
    kind: str
    decode: Callable[[Any], Mapping[str, Row]]
    encode: Callable[[Mapping[str, Row]], list[Page]]

    def read(self, home: IndexPath) -> dict[str, Row]:
        """Return the rows by file name. A missing or damaged manifest counts as empty."""
        rows: dict[str, Row] = {}
        try:
            if container := home.child(self.name).open(self.kind, 32 * MIB):
                for page in container.pages(_FILES):
                    rows.update(self.decode(json.loads(page)))
        except _UNREADABLE:
            return {}
        return rows

    def rows_of(self, files: Sequence[File], locator: IndexLocator) -> list[Row | None]:
        """For each file, the row under its name, which may be for another version of it.

        A manifest is read only if it could cover more than one of the files.
        """
        homes = [locator.home(file) for file in files]
        shared = [home for home, count in collections.Counter(homes).items() if home and count > 1]
        manifests = dict(zip(shared, map_all(self.read, shared, 16), strict=True))
        return [
            manifests[home].get(locator.name(file)) if home in manifests else None
            for file, home in zip(files, homes, strict=True)
        ]

    def update(self, locator: IndexLocator, rows: Iterable[tuple[File, Row]], least: int) -> None:
        """Add or replace these rows in each folder that gets `least` of them, and keep the rest."""
        homes = collections.defaultdict[IndexPath, dict[str, Row]](dict)
        sources = collections.defaultdict[IndexPath, list[File]](list)
        for file, row in rows:
            if home := locator.home(file):
                sources[home].append(file)
                homes[home][locator.name(file)] = row
        for home, added in homes.items():
            if len(added) < least:
                continue
            old = self.read(home)
            # For a single file, a manifest would save no request.
            if len(new := {**old, **added}) > 1 and new != old:
                home.child(self.name, sources[home]).put(
                    pack(self.kind, {}, {_FILES: self.encode(new)})
                )


def manifest_summaries(files: Sequence[File], locator: IndexLocator) -> list[Summary | None]:
    """For each file, its summary from a manifest, or None if none matches its current version."""
    found = zip(files, _SUMMARIES.rows_of(files, locator), strict=True)
    return [summary if summary and summary.describes(file) else None for file, summary in found]


def update_manifests(locator: IndexLocator, indexed: Iterable[tuple[File, Summary]]) -> None:
    """Enter the summaries of these files. A file that is alone in its folder costs no request."""
    _SUMMARIES.update(locator, indexed, least=2)


def _decode(rows: Any) -> dict[str, Summary]:
    return {row[0]: Summary(*row[1 : len(_TYPES)]) for row in rows if _is_sound(row)}


def _is_sound(row: list[object]) -> bool:
    """Whether a row has the expected column types, and numbers within the format's limit."""
    row = row[: len(_TYPES)]  # A later release may add columns.
    numbers = (value for value in row if isinstance(value, int))
    return list(map(type, row)) == _TYPES and all(0 <= n <= MAX_NUMBER for n in numbers)


def _encode(summaries: Mapping[str, Summary]) -> list[Page]:
    rows = [[name, *dataclasses.astuple(summaries[name])] for name in sorted(summaries)]
    return [
        Page.of(start, json.dumps(rows[start : start + _PAGE_FILES]).encode())
        for start in range(0, len(rows), _PAGE_FILES)
    ]


_SUMMARIES = Manifest(NAME, "manifest", _decode, _encode)
