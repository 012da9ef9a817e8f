"""Finds the stored columns of many shards in few requests, through a manifest of their facts."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any

from tfrecord_fs._base.config import KIB
from tfrecord_fs._base.errors import LimitError
from tfrecord_fs._base.threads import map_all
from tfrecord_fs._query.stored_columns.facts import MALFORMED, SECTION, ColumnFacts
from tfrecord_fs._shards.index.container import BadIndexError
from tfrecord_fs._shards.index.finding import files_at_once
from tfrecord_fs._shards.index.format import KIND, Index, Summary, most_records
from tfrecord_fs._shards.index.locator import IndexLocator
from tfrecord_fs._shards.index.manifest import Keeps, Manifest, keep_all
from tfrecord_fs._storage.store import File

NAME = "columns.tfrm"
_MANIFEST = Manifest(NAME, "columns", is_keyed=True, least=1)
_PROBE_BYTES = 16 * KIB  # The facts are an index's first page.


def find_columns(
    files: Sequence[File], locator: IndexLocator, sections: set[str] | None = None
) -> dict[File, ColumnFacts]:
    """The facts of each file that has stored columns for its current version.

    Files that no manifest covers are looked up one by one, but only if the first has columns. So
    a set that has none costs two requests. `sections` receives those of that first index.
    """
    found: dict[File, ColumnFacts] = {}
    for file, values in zip(files, _MANIFEST.values_of(files, locator), strict=True):
        if values and (facts := _facts_in(values[0], file)):
            found[file] = facts
    rest = [file for file in files if file not in found and locator.home(file)]
    if rest and (first := _probe(rest[0], locator, sections)):
        others = map_all(lambda file: _probe(file, locator), rest[1:], 4 * files_at_once(rest))
        for file, probed in zip(rest, [first, *others], strict=True):
            if probed and probed[0].describes(file):
                found[file] = probed[1]
    return found


def update_column_manifests(
    locator: IndexLocator, stored: Iterable[tuple[File, ColumnFacts]], keeps: Keeps = keep_all
) -> None:
    """Add or replace the rows of these files."""
    _MANIFEST.update(locator, ((file, [facts.to_json()]) for file, facts in stored), keeps)


def _facts_in(document: Any, file: File) -> ColumnFacts | None:
    """The facts in a manifest's row, unless they are malformed."""
    with contextlib.suppress(*MALFORMED):
        facts = ColumnFacts.from_json(document)
        return facts if 0 <= facts.records <= most_records(file.size or 0) else None
    return None


def _probe(
    file: File, locator: IndexLocator, sections: set[str] | None = None
) -> tuple[Summary, ColumnFacts] | None:
    """The facts in a file's stored index, and the version of the file that they describe."""
    with contextlib.suppress(BadIndexError, LimitError):
        index_path = locator.sidecar(file)
        container = index_path.open(KIND, _PROBE_BYTES) if index_path else None
        if container and sections is not None:
            sections.update(container.tags)
        if container and container.keys(SECTION):
            index = Index(container)
            facts = ColumnFacts.in_index(index)
            return (index.summary, facts) if facts else None
    return None
