"""Finding the indexes that exist. Nothing here builds one."""

import contextlib
from collections.abc import Sequence

from tfrecord_fs._compression.inflate import RestartPoint
from tfrecord_fs._config import settings
from tfrecord_fs._errors import LimitError
from tfrecord_fs._index.container import BadIndexError
from tfrecord_fs._index.format import KIND, Index, Summary
from tfrecord_fs._index.manifest import manifest_summaries
from tfrecord_fs._index.places import SUFFIX, Place, Places, fingerprint, in_cache
from tfrecord_fs._storage.store import File
from tfrecord_fs._threads import map_all


def read_index(place: Place | None) -> Index | None:
    """The index stored here, whichever version it describes."""
    container = place.open(KIND) if place else None
    return Index(container) if container else None


def cache_place(file: File) -> Place:
    """A query may choose the file, or only sign the URL; with a content hash it is left out."""
    return in_cache(fingerprint(file.url if file.digest else file.store.url(file.path)) + SUFFIX)


def fresh_index(file: File, place: Place | None) -> Index | None:
    """The index stored here, if it is sound and describes this version of the file."""
    with contextlib.suppress(BadIndexError, LimitError):
        if file.version and (index := read_index(place)) and index.summary.describes(file):
            return index
    return None


def existing_index(file: File, places: Places) -> Index | None:
    """A fresh index from the cache or the store. Nothing is built."""
    return fresh_index(file, cache_place(file)) or fresh_index(file, places.sidecar(file))


def known_summaries(
    files: Sequence[File], places: Places, cached: bool = True
) -> list[Summary | None]:
    """What fresh indexes say of each file, those in the local cache too if `cached`."""

    def find(pair: tuple[File, Summary | None]) -> Summary | None:
        file, summary = pair
        if summary:
            return summary
        index = existing_index(file, places) if cached else fresh_index(file, places.sidecar(file))
        return index.summary if index else None

    listed = zip(files, manifest_summaries(files, places), strict=True)
    return map_all(find, listed, side_by_side(files))


def restart_hints(file: File) -> list[RestartPoint]:
    """Places to try inflating from in a damaged file.

    An index of another version of the same size will do, since checksums judge the records.
    """
    for place in (Places().sidecar(file), cache_place(file)):
        with contextlib.suppress(BadIndexError, LimitError):
            if (index := read_index(place)) and index.summary.size == file.size:
                return index.points()
    return []


def side_by_side(files: Sequence[File]) -> int:
    """How many of these files to index at once: each needs a useful part of the read-ahead."""
    waits = any(file.store.concurrent for file in files)
    small = sum(file.size or 0 for file in files) < len(files) << 22
    return max(min(len(files), (32 if small else 8) if waits else settings.threads), 1)
