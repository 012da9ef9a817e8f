"""Finds indexes that already exist, in the cache or in the store. Nothing here builds one."""

import contextlib
from collections.abc import Callable, Sequence
from typing import TypeVar

from tfrecord_fs._base.config import settings
from tfrecord_fs._base.errors import LimitError
from tfrecord_fs._base.progress import Advance, progress_bar
from tfrecord_fs._base.threads import map_all
from tfrecord_fs._formats.compression.inflate import RestartPoint
from tfrecord_fs._shards.index.container import BadIndexError
from tfrecord_fs._shards.index.format import KIND, Index, Summary
from tfrecord_fs._shards.index.locator import SUFFIX, IndexLocator, IndexPath, in_cache
from tfrecord_fs._shards.index.manifest import manifest_summaries
from tfrecord_fs._storage.store import File, fingerprint

T = TypeVar("T")


def read_index(index_path: IndexPath | None, first_read: int | None = None) -> Index | None:
    """Open the index at this path, if there is one, without checking that it is up to date."""
    container = index_path.open(KIND, first_read) if index_path else None
    return Index(container) if container else None


def cache_path(file: File) -> IndexPath:
    """The path of a file's index in the local cache.

    The URL's query is part of the cache key, because it may select the file. It is ignored when a
    content hash identifies the file, since the signature in a signed URL changes.
    """
    return in_cache(fingerprint(file.url if file.digest else file.store.url(file.path)) + SUFFIX)


def fresh_index(
    file: File, index_path: IndexPath | None, first_read: int | None = None
) -> Index | None:
    """Open the index at this path if it is valid and matches the file's current version."""
    with contextlib.suppress(BadIndexError, LimitError):
        index = read_index(index_path, first_read) if file.version else None
        if index and index.summary.describes(file):
            return index
    return None


def existing_index(file: File, locator: IndexLocator) -> Index | None:
    """Find an up-to-date index of the file, first in the cache and then in the store."""
    return fresh_index(file, cache_path(file)) or fresh_index(file, locator.sidecar(file))


def known_summaries(
    files: Sequence[File], locator: IndexLocator, cached: bool = True
) -> list[Summary | None]:
    """For each file, the summary from a manifest or an up-to-date index, or else None.

    With `cached=False`, indexes in the local cache are ignored.
    """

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
    """Restart points from which to try decompressing a damaged file.

    The index need only match the file's size, not its version: a wrong point does no harm, because
    every recovered record must pass its checksums.
    """
    for index_path in (IndexLocator().sidecar(file), cache_path(file)):
        with contextlib.suppress(BadIndexError, LimitError):
            if (index := read_index(index_path)) and index.summary.size == file.size:
                return index.points()
    return []


def files_at_once(files: Sequence[File]) -> int:
    """How many files to index concurrently, so that each still gets enough of the read-ahead."""
    is_remote = any(file.store.concurrent for file in files)
    small = sum(file.size or 0 for file in files) < len(files) << 22
    return max(min(len(files), (32 if small else 8) if is_remote else settings.threads), 1)


def each_file(
    files: Sequence[File], progress: bool | None, label: str, work: Callable[[int, Advance, int], T]
) -> list[T]:
    """Call `work(position, advance, concurrent_readers)` for files side by side, under one bar."""
    readers = files_at_once(files)
    with progress_bar(progress, label, sum(file.size or 0 for file in files)) as advance:
        return map_all(lambda n: work(n, advance, readers), range(len(files)), readers)
