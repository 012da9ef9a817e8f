"""The store for fsspec's caching filesystems, whose folder several processes may share."""

import contextlib
import os
import shutil
from collections.abc import Generator, Iterator
from typing import Any

from fsspec.implementations.cached import WholeFileCacheFileSystem

from tfrecord_fs._storage.access import PRIVATE, create
from tfrecord_fs._storage.fsspec_internals import cached_copy, register_copy
from tfrecord_fs._storage.local import temporary_name
from tfrecord_fs._storage.store import File, changed
from tfrecord_fs._storage.wrapped.generic import GenericStore


def _copy_path(cache_fs: Any, path: str) -> str:
    """Return the name of a path's copy in the last of the cache's folders, the writable one."""
    return os.path.join(cache_fs.storage[-1], cache_fs.hash_name(path)).replace(os.sep, "/")


class CacheStore(GenericStore):
    """Reads through the cache, and writes straight to the filesystem behind it.

    fsspec downloads a whole file under its final name, so another process can open half of it.
    This store downloads under a hidden name and renames, and it replaces a copy of the wrong size.
    """

    def __init__(self, fs: Any, scheme: str, rest_of_chain: str = "") -> None:
        super().__init__(fs, scheme, rest_of_chain)
        self.sequential, self.concurrent = True, False
        self._whole_files = isinstance(fs, WholeFileCacheFileSystem)

    def _file(self, path: str, info: dict[str, Any]) -> File:
        # The file has no version, since the copy may be older than the target's version.
        return File(self, path, info.get("size"), seekable=info.get("size") is not None)

    @contextlib.contextmanager
    def changing(self, path: str) -> Iterator[Any]:
        with super().changing(path) as fs:
            yield fs.fs
            if self._whole_files:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(_copy_path(fs, path))

    def _read_range(self, fs: Any, file: File, start: int, end: int) -> bytes:
        if file.size is None:  # No size can check a copy of it, so the target is read.
            with fs.fs.open(file.path, "rb") as handle:
                handle.seek(start)
                return handle.read(end - start)
        return super()._read_range(fs, file, start, end)

    def _size_of_copy(self, file: File) -> int | None:
        return None if self.fs.compression else file.size

    def _open(self, fs: Any, file: File) -> Any:
        if not self._whole_files:
            return super()._open(fs, file)
        if copy := cached_copy(fs, file.path):
            with contextlib.suppress(FileNotFoundError):  # Another process evicted it.
                handle = open(copy, "rb")  # noqa: SIM115
                if self._size_of_copy(file) in (None, os.fstat(handle.fileno()).st_size):
                    return handle
                handle.close()
        return open(self._download(fs, file), "rb")

    def _download(self, fs: Any, file: File) -> str:
        copy = _copy_path(fs, file.path)
        temporary = temporary_name(copy)
        try:
            os.close(create(temporary, PRIVATE.mode, None))
            if fs.compression:
                source = fs.fs.open(file.path, "rb", compression=fs.compression)
                with source, open(temporary, "wb") as target:
                    shutil.copyfileobj(source, target)
            else:
                fs.fs.get_file(file.path, temporary)
            size = os.path.getsize(temporary)
            # A web server's size may be that of the encoded bytes, which the client has inflated.
            if self._size_of_copy(file) not in (None, size) and fs.size(file.path) != file.size:
                raise changed(file)
            with contextlib.suppress(OSError):  # `get_file` may have made the file anew.
                os.chmod(temporary, PRIVATE.mode)
            os.replace(temporary, copy)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(temporary)
        register_copy(fs, file.path)
        return copy

    def stream(self, file: File) -> Generator[bytes, None, None]:
        size = 0
        with contextlib.closing(super().stream(file)) as chunks:
            for chunk in chunks:
                size += len(chunk)
                yield chunk
        if size < (self._size_of_copy(file) or 0):
            raise OSError(
                f"{file.url}: its copy in the cache ended after {size:,} of {file.size:,} bytes; "
                "another program may be writing to the cache folder"
            )
