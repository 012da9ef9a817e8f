"""Reads remote files through chunks kept on a local disk. docs/index-format.md has the format."""

import itertools
import os
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import replace

from tfrecord_fs._base.arguments import check_count
from tfrecord_fs._base.config import KIB
from tfrecord_fs._base.errors import warn
from tfrecord_fs._storage.access import Access
from tfrecord_fs._storage.chunk_folder import ChunkFolder
from tfrecord_fs._storage.local import local_path
from tfrecord_fs._storage.store import File, Listing, Store, Upload, fingerprint

CHUNK_BYTES = 128 * KIB


def with_data_cache(
    files: Sequence[File], folder: str | os.PathLike[str] | None, most_bytes: int | None
) -> Sequence[File]:
    """The same files, read through the cache that a user's `data_cache` arguments describe."""
    check_count("data_cache_bytes", most_bytes, 0)
    if folder is None:
        if most_bytes is not None:
            raise ValueError("data_cache_bytes needs a folder; give data_cache too")
        return files
    if not isinstance(folder, str | os.PathLike) or "://" in os.fspath(folder):
        raise ValueError(f"data_cache must be the path of a local folder, not {folder!r}")
    chunks = ChunkFolder(local_path(os.fspath(folder)), most_bytes)
    if left_out := [file for file in files if not _can_be_cached(file)]:
        warn(
            f"{left_out[0].url}: it is read without the data cache, because its store gives no "
            "version of it or does not serve it by ranges"
        )
    stores = {store: CachedStore(store, chunks) for store in {file.store for file in files}}
    return [replace(x, store=stores[x.store]) if _can_be_cached(x) else x for x in files]


def _can_be_cached(file: File) -> bool:
    is_ranged = file.seekable and not file.store.sequential
    return bool(file.version) and file.size is not None and is_ranged


class CachedStore(Store):
    """Serves reads of known versions from the cache, and passes all else to the real store."""

    reading_threads = 64  # A thread waits for each request that misses the cache.

    def __init__(self, store: Store, chunks: ChunkFolder) -> None:
        self._store, self._chunks = store.uncached, chunks
        self.concurrent = store.concurrent

    @property
    def uncached(self) -> Store:
        return self._store

    def _real(self, file: File) -> File:
        return replace(file, store=self._store)

    def _key(self, file: File) -> str:
        # A signed URL's query changes, so it is left out where a hash identifies the content.
        return fingerprint(
            file.url if file.digest else self.url(file.path), file.version, file.size
        )

    def read(self, file: File, start: int, end: int) -> bytes:
        return self._read(file, start, end, trust_cache=True)

    def read_again(self, file: File, start: int, end: int) -> bytes:
        """Replace the cached chunks, which may have been garbled on their way here."""
        return self._read(file, start, end, trust_cache=False)

    def _read(self, file: File, start: int, end: int, trust_cache: bool) -> bytes:
        real = self._real(file)
        if not _can_be_cached(real) or not start < end <= (file.size or 0):
            return self._store.read(real, start, end)
        key, numbers = self._key(file), range(start // CHUNK_BYTES, -(-end // CHUNK_BYTES))
        found = {n: self._chunks.get(key, n) if trust_cache else None for n in numbers}
        parts: list[memoryview] = []
        for is_missing, group in itertools.groupby(numbers, lambda n: found[n] is None):
            wanted = list(group)
            if is_missing:
                parts.append(self._fill(real, key, wanted))
            else:
                parts += filter(None, map(found.get, wanted))
        if surplus := min(numbers.stop * CHUNK_BYTES, file.size or 0) - end:
            parts[-1] = parts[-1][:-surplus]
        parts[0] = parts[0][start % CHUNK_BYTES :]
        return b"".join(parts)

    def _fill(self, file: File, key: str, numbers: list[int]) -> memoryview:
        """Fetch consecutive chunks in one request, and keep them."""
        start, end = numbers[0] * CHUNK_BYTES, (numbers[-1] + 1) * CHUNK_BYTES
        self._store.settle(file)
        data = memoryview(self._store.read(file, start, min(end, file.size or 0)))
        for at, number in enumerate(numbers):
            self._chunks.put(key, number, data[at * CHUNK_BYTES : (at + 1) * CHUNK_BYTES])
        return data

    def url(self, path: str) -> str:
        return self._store.url(path)

    def label(self, path: str) -> str:
        return self._store.label(path)

    def stat(self, path: str) -> File | None:
        return self._store.stat(path)

    def settle(self, file: File) -> None:
        self._store.settle(self._real(file))

    def ls(self, prefix: str) -> Listing:
        return self._store.ls(prefix)

    def walk(self, prefix: str, enter: Callable[[str], bool]) -> list[File]:
        return self._store.walk(prefix, enter)

    def stream(self, file: File) -> Generator[bytes, None, None]:
        return self._store.stream(self._real(file))

    def upload(self, path: str) -> Upload:
        return self._store.upload(path)

    def upload_within(self, path: str, access: Access | None) -> Upload:
        return self._store.upload_within(path, access)

    def access(self, paths: Iterable[str]) -> Access | None:
        return self._store.access(paths)

    def remove(self, path: str) -> None:
        self._store.remove(path)

    def read_all(self, path: str, limit: int) -> bytes:
        return self._store.read_all(path, limit)
