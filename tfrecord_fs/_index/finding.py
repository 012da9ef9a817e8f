"""Finding the indexes that exist. Nothing here builds one."""

import contextlib
from collections.abc import Sequence

from tfrecord_fs._compression.inflate import RestartPoint
from tfrecord_fs._config import settings
from tfrecord_fs._errors import LimitError
from tfrecord_fs._index.container import BadIndexError
from tfrecord_fs._index.format import KIND, Index, Summary
from tfrecord_fs._index.locator import SUFFIX, IndexLocator, IndexPath, fingerprint, in_cache
from tfrecord_fs._index.manifest import manifest_summaries
from tfrecord_fs._storage.store import File
from tfrecord_fs._threads import map_all


def read_index(index_path: IndexPath | None) -> Index | None:
    """The index stored here, whichever version it describes."""
    container = index_path.open(KIND) if index_path else None
    return Index(container) if container else None


def cache_path(file: File) -> IndexPath:
    """A query may choose the file, or only sign the URL; with a content hash it is left out."""
    return in_cache(fingerprint(file.url if file.digest else file.store.url(file.path)) + SUFFIX)


def fresh_index(file: File, index_path: IndexPath | None) -> Index | None:
    """The index stored here, if it is sound and describes this version of the file."""
    with contextlib.suppress(BadIndexError, LimitError):
        if file.version and (index := read_index(index_path)) and index.summary.describes(file):
            return index
    return None


def existing_index(file: File, locator: IndexLocator) -> Index | None:
    """A fresh index from the cache or the store. Nothing is built."""
    return fresh_index(file, cache_path(file)) or fresh_index(file, locator.sidecar(file))


def known_summaries(
    files: Sequence[File], locator: IndexLocator, cached: bool = True
) -> list[Summary | None]:
    """What fresh indexes say of each file, those in the local cache too if `cached`."""

    def find(pair: tuple[File, Summary | None]) -> Summary | None:
        file, summary = pair
        if summary:
            return summary
        index = (
            existing_index(file, locator) if cached else fresh_index(file, locator.sidecar(file))
        )
        return index.summary if index else None

    listed = zip(files, manifest_summaries(files, locator), strict=True)
    return map_all(find, listed, files_at_once(files))


def restart_hints(file: File) -> list[RestartPoint]:
    """Places to try inflating from in a damaged file.

    An index of another version of the same size will do, since checksums judge the records.
    """
    for index_path in (IndexLocator().sidecar(file), cache_path(file)):
        with contextlib.suppress(BadIndexError, LimitError):
            if (index := read_index(index_path)) and index.summary.size == file.size:
                return index.points()
    return []


def files_at_once(files: Sequence[File]) -> int:
    """How many of these files to index at once: each needs a useful part of the read-ahead."""
    waits = any(file.store.concurrent for file in files)
    small = sum(file.size or 0 for file in files) < len(files) << 22
    return max(min(len(files), (32 if small else 8) if waits else settings.threads), 1)
