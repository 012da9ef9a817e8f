"""Finds the stored columns of many shards in few requests, through a manifest of their facts."""

import collections
import contextlib
import json
from collections.abc import Iterable, Sequence
from typing import Any

from tfrecord_fs._columns.facts import MALFORMED, SECTION, ColumnFacts
from tfrecord_fs._config import KIB, MIB
from tfrecord_fs._errors import LimitError
from tfrecord_fs._index.container import BadIndexError, Page, pack
from tfrecord_fs._index.finding import files_at_once
from tfrecord_fs._index.format import KIND, Index, Summary
from tfrecord_fs._index.locator import IndexLocator, IndexPath
from tfrecord_fs._storage.store import File
from tfrecord_fs._threads import map_all

NAME = "columns.tfrm"
_KIND, _FILES = "columns", "files"
_PAGE_BYTES = MIB
_PROBE_BYTES = 16 * KIB  # The facts are an index's first page.


def find_columns(files: Sequence[File], locator: IndexLocator) -> dict[File, ColumnFacts]:
    """The facts of each file that has stored columns for its current version.

    Files that no manifest covers are looked up one by one, but only if the first has columns. So
    a set that has none costs two requests.
    """
    homes = [locator.home(file) for file in files]
    shared = [home for home, count in collections.Counter(homes).items() if home and count > 1]
    manifests = dict(zip(shared, map_all(_read_manifest, shared, 16), strict=True))
    found: dict[File, ColumnFacts] = {}
    for file, home in zip(files, homes, strict=True):
        if home in manifests and (row := manifests[home].get(locator.name(file))):
            with contextlib.suppress(*MALFORMED):
                size, version, digest, facts = row[:4]
                if Summary(size, version, digest, "none", 0, 0).describes(file):
                    found[file] = ColumnFacts.from_json(facts)
    rest = [file for file, home in zip(files, homes, strict=True) if home and file not in found]
    if rest and (first := _probe(rest[0], locator)):
        others = map_all(lambda file: _probe(file, locator), rest[1:], 4 * files_at_once(rest))
        for file, probed in zip(rest, [first, *others], strict=True):
            if probed and probed[0].describes(file):
                found[file] = probed[1]
    return found


def update_column_manifests(
    locator: IndexLocator, stored: Iterable[tuple[File, ColumnFacts]]
) -> None:
    """Add or replace the rows of these files, and keep the rows of all other files."""
    homes = collections.defaultdict[IndexPath, dict[str, Any]](dict)
    for file, facts in stored:
        if home := locator.home(file):
            row = [file.size or 0, file.version or "", file.digest or "", facts.to_json()]
            homes[home][locator.name(file)] = json.loads(json.dumps(row))
    for home, rows in homes.items():
        old = _read_manifest(home)
        # For a single file, a manifest would save no request.
        if len(new := {**old, **rows}) > 1 and new != old:
            home.child(NAME).put(_pack(new))


def _probe(file: File, locator: IndexLocator) -> tuple[Summary, ColumnFacts] | None:
    """The facts in a file's stored index, and the version of the file that they describe."""
    with contextlib.suppress(BadIndexError, LimitError):
        index_path = locator.sidecar(file)
        container = index_path.open(KIND, _PROBE_BYTES) if index_path else None
        if container and container.keys(SECTION):
            index = Index(container)
            facts = ColumnFacts.in_index(index)
            return (index.summary, facts) if facts else None
    return None


def _read_manifest(home: IndexPath) -> dict[str, Any]:
    """The rows by file name. A missing or damaged manifest counts as empty."""
    rows: dict[str, Any] = {}
    with contextlib.suppress(BadIndexError, LimitError, *MALFORMED):
        if container := home.child(NAME).open(_KIND, 32 * MIB):
            for page in range(len(container.keys(_FILES))):
                rows.update(json.loads(container.page(_FILES, page)))
    return rows


def _pack(rows: dict[str, Any]) -> bytes:
    pages: list[list[str]] = [[]]
    size = 0
    for name in sorted(rows):
        entry = json.dumps({name: rows[name]}, separators=(",", ":"))[1:-1]
        if pages[-1] and size + len(entry) > _PAGE_BYTES:
            pages, size = [*pages, []], 0
        pages[-1].append(entry)
        size += len(entry)
    packed = [Page.of(n, ("{" + ",".join(page) + "}").encode()) for n, page in enumerate(pages)]
    return pack(_KIND, {}, {_FILES: packed})
