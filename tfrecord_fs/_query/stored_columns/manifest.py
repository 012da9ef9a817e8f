"""Finds the stored columns of many shards in few requests, through a manifest of their facts."""

import contextlib
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tfrecord_fs._base.config import KIB, MIB
from tfrecord_fs._base.errors import LimitError
from tfrecord_fs._base.threads import map_all
from tfrecord_fs._query.stored_columns.facts import MALFORMED, SECTION, ColumnFacts
from tfrecord_fs._shards.index.container import BadIndexError, Page
from tfrecord_fs._shards.index.finding import files_at_once
from tfrecord_fs._shards.index.format import KIND, Index, Summary, most_records
from tfrecord_fs._shards.index.locator import IndexLocator
from tfrecord_fs._shards.index.manifest import Manifest
from tfrecord_fs._storage.store import File

NAME = "columns.tfrm"
_PAGE_BYTES = MIB
_PROBE_BYTES = 16 * KIB  # The facts are an index's first page.


def find_columns(files: Sequence[File], locator: IndexLocator) -> dict[File, ColumnFacts]:
    """The facts of each file that has stored columns for its current version.

    Files that no manifest covers are looked up one by one, but only if the first has columns. So
    a set that has none costs two requests.
    """
    found: dict[File, ColumnFacts] = {}
    for file, row in zip(files, _MANIFEST.rows_of(files, locator), strict=True):
        if row and (facts := _facts_in(row, file)):
            found[file] = facts
    rest = [file for file in files if file not in found and locator.home(file)]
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
    _MANIFEST.update(locator, ((file, _row(file, facts)) for file, facts in stored), least=1)


def _row(file: File, facts: ColumnFacts) -> Any:
    """A file's row as it would be read back, so that an unchanged row compares equal."""
    row = [file.size or 0, file.version or "", file.digest or "", facts.to_json()]
    return json.loads(json.dumps(row))


def _facts_in(row: Any, file: File) -> ColumnFacts | None:
    """The facts in a manifest's row, if they are sound and describe this version of the file."""
    with contextlib.suppress(*MALFORMED):
        size, version, digest, document = row[:4]
        if Summary(size, version, digest, "none", 0, 0).describes(file):
            facts = ColumnFacts.from_json(document)
            return facts if 0 <= facts.records <= most_records(size) else None
    return None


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


def _encode(rows: Mapping[str, Any]) -> list[Page]:
    pages: list[list[str]] = [[]]
    size = 0
    for name in sorted(rows):
        entry = json.dumps({name: rows[name]}, separators=(",", ":"))[1:-1]
        if pages[-1] and size + len(entry) > _PAGE_BYTES:
            pages, size = [*pages, []], 0
        pages[-1].append(entry)
        size += len(entry)
    return [Page.of(n, ("{" + ",".join(page) + "}").encode()) for n, page in enumerate(pages)]


_MANIFEST = Manifest[Any](NAME, "columns", dict, _encode)
