"""Any fsspec filesystem, through the calls that all of them have."""

import contextlib
import datetime
import os
import pickle
import threading
import time
from collections.abc import Generator, Iterator
from typing import Any

from fsspec.archive import AbstractArchiveFileSystem
from fsspec.implementations.arrow import ArrowFSWrapper
from fsspec.implementations.cached import CachingFileSystem
from fsspec.implementations.memory import MemoryFileSystem

from tfrecord_fs._config import MIB
from tfrecord_fs._errors import CorruptRecordError
from tfrecord_fs._framing.layout import Buffer
from tfrecord_fs._storage.forking import keep_after_fork
from tfrecord_fs._storage.local import temporary_name
from tfrecord_fs._storage.store import (
    File,
    Listing,
    Store,
    Upload,
    changed,
    is_archive_damage,
    missing,
)

_CONTENT_KEYS = ("ETag", "etag", "generation", "sha", "blob_id", "CRC")
_TIME_KEYS = ("mtime", "last_modified", "LastModified", "created")
_ONE_CONNECTION = {"ftp", "sftp", "ssh", "smb"}


def _version(info: dict[str, Any], trust_times: bool) -> str | None:
    for key in _CONTENT_KEYS:
        if info.get(key) is not None:
            return f"{key}:{info[key]}"
    stamps = [info.get(key) for key in _TIME_KEYS]
    stamps = [s.timestamp() if isinstance(s, datetime.datetime) else s for s in stamps]
    times = [stamp for stamp in stamps if isinstance(stamp, int | float) and stamp]
    # A time in whole seconds says nothing of a second write within that second.
    if not trust_times or not times or any(t % 1 == 0 and time.time() - t < 2 for t in times):
        return None
    return "time:" + ":".join(map(repr, times))


class GenericStore(Store):
    """Cannot pin a version, so it asks for the version again after each read."""

    def __init__(self, fs: Any, scheme: str, rest_of_chain: str = "") -> None:
        self._fs = fs
        self._scheme = scheme
        self._rest_of_chain = rest_of_chain
        self._pid = os.getpid()
        self._cached = isinstance(fs, CachingFileSystem)
        self._archive = isinstance(fs, AbstractArchiveFileSystem)
        protocols = {fs.protocol} if isinstance(fs.protocol, str) else set(fs.protocol)
        self.sequential = self._cached or self._archive or bool(protocols & _ONE_CONNECTION)
        self.concurrent = not self.sequential and not isinstance(fs, MemoryFileSystem)
        self._lock = threading.RLock()
        keep_after_fork(self, fs)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._fs, self._scheme, self._rest_of_chain)

    @contextlib.contextmanager
    def _using(self, path: str) -> Iterator[Any]:
        """The filesystem, with errors that name the file."""
        if self._pid != os.getpid():  # Sockets and file positions are shared with the parent.
            self._pid, self._lock = os.getpid(), threading.RLock()
            if self.sequential or getattr(self._fs, "async_impl", False):
                self._fs = pickle.loads(pickle.dumps(self._fs))
        with self._lock if self.sequential else contextlib.nullcontext():
            try:
                yield self._fs
            except (FileNotFoundError, KeyError):  # Archives raise the latter.
                raise missing(self.label(path)) from None
            except NotImplementedError:
                raise PermissionError(f"{self.label(path)}: this store cannot do that") from None
            except Exception as error:
                if not is_archive_damage(error):
                    raise
                url = self.label(path)
                raise CorruptRecordError(f"{url}: its archive is damaged ({error})", url) from None

    def url(self, path: str) -> str:
        if "://" in path:
            return path
        if self._scheme == "memory://":
            path = path.lstrip("/")
        return self._scheme + path + self._rest_of_chain

    def _file(self, path: str, info: dict[str, Any]) -> File:
        # A cache may hold other bytes than its target's version says. Archives often fix all times.
        version = None if self._cached else _version(info, trust_times=not self._archive)
        size = info.get("size")
        return File(self, path, size, version and f"{version}@{path}", seekable=size is not None)

    def stat(self, path: str) -> File | None:
        with self._using(path) as fs:
            fs.invalidate_cache(path)
            try:
                info = fs.info(path)
            except (FileNotFoundError, NotADirectoryError):
                return None
        return None if info["type"] == "directory" else self._file(path, info)

    def ls(self, prefix: str) -> Listing:
        folder = prefix[: prefix.rfind("/") + 1]
        with self._using(folder) as fs:
            fs.invalidate_cache(folder)
            try:
                entries = fs.ls(folder.rstrip("/") or folder, detail=True)
            except (FileNotFoundError, NotADirectoryError):
                return [], []
        files, folders = [], []
        for info in entries:
            name = info["name"].rstrip("/")
            path = folder + name.rpartition("/")[2]
            if name.strip("/") == folder.strip("/") or not path.startswith(prefix):
                continue
            if info["type"] == "directory":
                folders.append(path + "/")
            elif file := self._file(path, info) if info["type"] == "file" else self.stat(path):
                files.append(file)
        return files, folders

    def _confirm(self, file: File) -> None:
        if file.version:
            now = self.stat(file.path)
            if now is None:
                raise missing(file.url)
            if (now.version, now.size) != (file.version, file.size):
                raise changed(file)

    def read(self, file: File, start: int, end: int) -> bytes:
        with self._using(file.path) as fs:
            if self.sequential or isinstance(fs, ArrowFSWrapper):  # whose cat_file fails from 0
                with fs.open(file.path, "rb") as handle:
                    handle.seek(start)
                    data = handle.read(end - start)
            else:
                data = fs.cat_file(file.path, start=start, end=end)
        self._confirm(file)
        if len(data) > end - start or (file.size is not None and len(data) < end - start):
            raise OSError(f"{file.url}: {len(data):,} bytes came for a range of {end - start:,}")
        return bytes(data)

    def stream(self, file: File) -> Generator[bytes, None, None]:
        with self._using(file.path) as fs:
            handle = fs.open(file.path, "rb")
        with handle:
            while True:
                with self._using(file.path):
                    data = handle.read(MIB)
                if not data:
                    break
                yield data
        self._confirm(file)

    def upload(self, path: str) -> Upload:
        with self._using(path) as fs:
            if self._archive:
                raise NotImplementedError
            kind = _PutAtOnce if isinstance(fs, MemoryFileSystem) else _WriteAndMove
            return kind(self, fs.fs if self._cached else fs, path)

    def remove(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError), self._using(path) as fs:
            fs.rm_file(path)


class _PutAtOnce(Upload):
    def __init__(self, store: Store, fs: Any, path: str) -> None:
        self._store, self._fs, self._path = store, fs, path
        self._pieces: list[Buffer] = []

    def write(self, data: Buffer) -> None:
        self._pieces.append(data)

    def finish(self) -> None:
        pass

    def commit(self) -> File:
        self._fs.pipe_file(self._path, b"".join(self._pieces))
        return self._store.stat(self._path) or File(self._store, self._path)

    def abort(self) -> None:
        self._pieces.clear()


class _WriteAndMove(Upload):
    """As atomic as the filesystem's own move."""

    def __init__(self, store: Store, fs: Any, path: str) -> None:
        self._store, self._fs, self._path = store, fs, path
        self._temporary = temporary_name(path)
        try:
            self._handle = fs.open(self._temporary, "wb")
        except FileNotFoundError:  # Only now: on an object store this would create a bucket.
            fs.makedirs(path.rpartition("/")[0], exist_ok=True)
            self._handle = fs.open(self._temporary, "wb")

    def write(self, data: Buffer) -> None:
        self._handle.write(data)

    def finish(self) -> None:
        self._handle.close()

    def commit(self) -> File:
        self.finish()
        self._fs.mv(self._temporary, self._path)
        return self._store.stat(self._path) or File(self._store, self._path)

    def abort(self) -> None:
        with contextlib.suppress(Exception):
            self._handle.close()
        self._store.remove(self._temporary)
