"""Reads and writes manifests, which cache facts about many indexes in one file for each folder."""

import collections
import dataclasses
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.errors import LimitError
from tfrecord_fs._base.threads import map_all
from tfrecord_fs._shards.index.container import MAX_NUMBER, BadIndexError, Page, pack
from tfrecord_fs._shards.index.format import Summary
from tfrecord_fs._shards.index.locator import IndexLocator, IndexPath
from tfrecord_fs._storage.store import File, is_same_version

Keeps: TypeAlias = Callable[[str], bool]  # whether the earlier row for a file's name stays

NAME = "manifest.tfrm"
_FILES = "files"
_PAGE_BYTES = MIB
_UNREADABLE = (BadIndexError, LimitError, ValueError, TypeError, LookupError, RecursionError)


def keep_all(name: str) -> bool:
    return True


@dataclasses.dataclass(frozen=True)
class Manifest:
    """One kind of manifest. A file's row has its size, version and digest, and then its values.

    Attributes:
        name: Its file's name.
        kind: Its container's kind.
        is_keyed: Whether a page is a JSON object of rows, or a list of rows that start with a name.
        least: How many rows a folder must get for its manifest to be updated.
    """

    name: str
    kind: str
    is_keyed: bool
    least: int

    def values_of(self, files: Sequence[File], locator: IndexLocator) -> list[list[Any]]:
        """For each file, the values in the row for its current version, or else none.

        A manifest is read only if it could cover more than one of the files.
        """
        homes = [locator.home(file) for file in files]
        shared = [home for home, count in collections.Counter(homes).items() if home and count > 1]
        manifests = dict(zip(shared, map_all(self._read, shared, 16), strict=True))
        return [
            _values_for(file, manifests[home].get(locator.name(file))) if home in manifests else []
            for file, home in zip(files, homes, strict=True)
        ]

    def update(
        self, locator: IndexLocator, values: Iterable[tuple[File, Sequence[Any]]], keeps: Keeps
    ) -> None:
        """Add or replace the rows of these files in their folders' manifests."""
        homes = collections.defaultdict[IndexPath, dict[File, list[Any]]](dict)
        for file, own in values:
            if home := locator.home(file):
                row = [file.size or 0, file.version or "", file.digest or "", *own]
                homes[home][file] = json.loads(json.dumps(row))  # as it would be read back
        for home, added in homes.items():
            if len(added) < self.least:
                continue
            old = self._read(home)
            new = {name: row for name, row in old.items() if keeps(name)}
            new |= {locator.name(file): row for file, row in added.items()}
            # For a single file, a new manifest would save no request.
            if (old or len(new) > 1) and new != old:
                pages = list(self._pages(new))
                home.child(self.name, added).put(pack(self.kind, {}, {_FILES: pages}))

    def _read(self, home: IndexPath) -> dict[str, Any]:
        """Return the rows by file name. A missing or damaged manifest counts as empty."""
        rows: dict[str, Any] = {}
        try:
            if container := home.child(self.name).open(self.kind, 32 * MIB):
                for page in map(json.loads, container.pages(_FILES)):
                    rows.update(page if self.is_keyed else ((row[0], row[1:]) for row in page))
        except _UNREADABLE:
            return {}
        return {name: row for name, row in rows.items() if (type(name), type(row)) == (str, list)}

    def _pages(self, rows: Mapping[str, list[Any]]) -> Iterator[Page]:
        entries, size = list[str](), 0
        for count, name in enumerate(sorted(rows), 1):
            alone = {name: rows[name]} if self.is_keyed else [[name, *rows[name]]]
            text = json.dumps(alone, separators=(",", ":"))
            entries.append(text[1:-1])
            if (size := size + len(text)) >= _PAGE_BYTES or count == len(rows):
                yield Page.of(
                    count - len(entries), (text[0] + ",".join(entries) + text[-1]).encode()
                )
                entries, size = [], 0


def _values_for(file: File, row: list[Any] | None) -> list[Any]:
    return row[3:] if row and len(row) > 3 and is_same_version(row, file) else []


_SUMMARIES = Manifest(NAME, "manifest", is_keyed=False, least=2)


def manifest_summaries(files: Sequence[File], locator: IndexLocator) -> list[Summary | None]:
    """For each file, its summary from a manifest, or None if none matches its current version."""
    # A later release may add values after these three.
    found = zip(files, (values[:3] for values in _SUMMARIES.values_of(files, locator)), strict=True)
    return [Summary.of(file, *values) if _is_valid(values) else None for file, values in found]


def _is_valid(values: list[Any]) -> bool:
    has_types = list(map(type, values)) == [str, int, int]
    return has_types and all(0 <= number <= MAX_NUMBER for number in values[1:])


def update_manifests(
    locator: IndexLocator, indexed: Iterable[tuple[File, Summary]], keeps: Keeps = keep_all
) -> None:
    """Enter the summaries of these files. A file that is alone in its folder costs no request."""
    values = ((file, (x.codec, x.records, x.plain_size)) for file, x in indexed)
    _SUMMARIES.update(locator, values, keeps)
