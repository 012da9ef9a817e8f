"""The store for any fsspec filesystem, built on the calls that all of them have."""

import contextlib
import datetime
import os
import pickle
import threading
import time
from collections.abc import Generator, Iterator
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.archive import AbstractArchiveFileSystem
from fsspec.caching import BaseCache
from fsspec.implementations.memory import MemoryFileSystem
from fsspec.spec import AbstractBufferedFile

from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.errors import CorruptRecordError, TFRecordError
from tfrecord_fs._formats.framing.layout import Buffer
from tfrecord_fs._storage.forking import keep_after_fork
from tfrecord_fs._storage.local import temporary_name
from tfrecord_fs._storage.store import (
    File,
    Listing,
    Store,
    Upload,
    bad_credential,
    changed,
    folder_of,
    is_archive_damage,
    is_refused_header,
    missing,
    redact,
)
from tfrecord_fs._storage.wrapped.listing_cache import forget_listings, fresh_listings

_CONTENT_KEYS = ("ETag", "etag", "generation", "sha", "blob_id", "CRC")
_TIME_KEYS = ("mtime", "last_modified", "LastModified", "created")
_ONE_CONNECTION = {"ftp", "sftp", "ssh", "smb"}
_memory_locks: dict[int, Any] = {}  # by process, since a fork may copy a held lock


def _version(info: dict[str, Any], trust_times: bool) -> str | None:
    for key in _CONTENT_KEYS:
        if info.get(key) is not None:
            return f"{key}:{info[key]}"
    stamps = [info.get(key) for key in _TIME_KEYS]
    stamps = [s.timestamp() if isinstance(s, datetime.datetime) else s for s in stamps]
    times = [stamp for stamp in stamps if isinstance(stamp, int | float) and stamp]
    # A time in whole seconds would not change with a second write in the same second.
    if not trust_times or not times or any(t % 1 == 0 and time.time() - t < 2 for t in times):
        return None
    return "time:" + ":".join(map(repr, times))


def _translated(error: Exception, url: str) -> Exception:
    """Return the error to raise for one that a filesystem raised about `url`."""
    if isinstance(error, FileNotFoundError | KeyError):  # Archives raise the latter.
        return missing(url)
    if isinstance(error, NotImplementedError):
        return PermissionError(f"{url}: this store cannot do that")
    if is_refused_header(error):
        return bad_credential(url)
    if is_archive_damage(error):
        return CorruptRecordError(f"{url}: its archive is damaged ({error})", url)
    # An HTTP client's error carries the response. Some filesystems wrap it in one of their own.
    for cause in (error, error.__cause__):
        if status := getattr(getattr(cause, "response", None), "status_code", None):
            detail = f"HTTP {status}: " + redact(str(cause)).partition("\n")[0]
            if status in (401, 403):
                return PermissionError(f"{url}: access denied; check the credentials ({detail})")
            if status == 404:
                return missing(url, f"no such file or container ({detail})")
            return OSError(f"{url}: the store refused the request ({detail})")
    if isinstance(error, TFRecordError | OSError) or type(error).__module__ == "builtins":
        return error
    return OSError(f"{url}: {type(error).__name__}: {redact(str(error))}")


class GenericStore(Store):
    """Cannot pin a read to a version, so it asks for the version again after each read.

    Args:
        fs: The fsspec filesystem.
        scheme: What comes before a path in its URL.
        rest_of_chain: What comes after a path in its URL, from the first "::" on.
    """

    def __init__(self, fs: Any, scheme: str, rest_of_chain: str = "") -> None:
        self.fs = fs
        self._scheme = scheme
        self._rest_of_chain = rest_of_chain
        self._pid = os.getpid()
        self._archive = isinstance(fs, AbstractArchiveFileSystem)
        protocols = {fs.protocol} if isinstance(fs.protocol, str) else set(fs.protocol)
        self.sequential = self._archive or bool(protocols & _ONE_CONNECTION)
        self.concurrent = not self.sequential and not isinstance(fs, MemoryFileSystem)
        self._lock = threading.RLock()
        keep_after_fork(self, fs)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.fs, self._scheme, self._rest_of_chain)

    def _has_connections(self) -> bool:
        """Whether the filesystem holds sockets or file positions, which a fork would share."""
        fs = self.fs
        return self.sequential or getattr(fs, "async_impl", False) or "session" in vars(fs)

    def _turn(self) -> contextlib.AbstractContextManager[object]:
        """The lock that a call must hold. fsspec cannot list `memory://` while a file goes."""
        if isinstance(self.fs, MemoryFileSystem):
            return _memory_locks.setdefault(self._pid, threading.RLock())
        return self._lock if self.sequential else contextlib.nullcontext()

    @contextlib.contextmanager
    def using(self, path: str) -> Iterator[Any]:
        """Give this process's filesystem, without cached listings. Errors will name `path`."""
        if self._pid != os.getpid():
            if self._has_connections():
                self.fs = pickle.loads(pickle.dumps(self.fs))
                keep_after_fork(self, self.fs)
            self._lock, self._pid = threading.RLock(), os.getpid()
        with self._turn(), fresh_listings(self.fs):
            try:
                yield self.fs
            except Exception as error:
                if (translated := _translated(error, self.label(path))) is error:
                    raise
                raise translated from None

    @contextlib.contextmanager
    def changing(self, path: str) -> Iterator[Any]:
        """Like `using`, for calls that write or delete `path`."""
        try:
            with self.using(path) as fs:
                yield fs
        finally:
            forget_listings(self.fs)

    def url(self, path: str) -> str:
        if "://" in path:
            return path
        if self._scheme == "memory://":
            path = path.lstrip("/")
        return self._scheme + path + self._rest_of_chain

    def _file(self, path: str, info: dict[str, Any]) -> File:
        version = _version(info, trust_times=not self._archive)  # Archives often fix all times.
        size = info.get("size")
        return File(self, path, size, version and f"{version}@{path}", seekable=size is not None)

    def _files(self, entries: list[tuple[str, dict[str, Any]]]) -> list[File]:
        return [self._file(path, info) for path, info in entries]

    def _info(self, fs: Any, path: str) -> dict[str, Any]:
        fs.invalidate_cache(path)  # A filesystem may have another cache than `dircache`.
        return fs.info(path)

    def _entries(self, fs: Any, folder: str) -> list[dict[str, Any]]:
        fs.invalidate_cache(folder)
        try:
            return fs.ls(folder.rstrip("/") or folder, detail=True)
        except KeyError as error:
            if isinstance(fs, MemoryFileSystem):  # Other code removed a file, and not the folder.
                raise OSError(f"{self.label(folder)}: it changed while it was listed") from error
            raise

    def stat(self, path: str) -> File | None:
        try:
            with self.using(path) as fs:
                info = self._info(fs, path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return None if info["type"] == "directory" else self._file(path, info)

    def ls(self, prefix: str) -> Listing:
        folder = folder_of(prefix)
        try:
            with self.using(folder) as fs:
                entries = self._entries(fs, folder)
        except (FileNotFoundError, NotADirectoryError):
            return [], []
        plain, linked, folders = [], [], []
        for info in entries:
            name = info["name"].rstrip("/")
            path = folder + name.rpartition("/")[2]
            if name.strip("/") == folder.strip("/") or not path.startswith(prefix):
                continue
            if info["type"] == "directory":
                folders.append(path + "/")
            elif info["type"] == "file":
                plain.append((path, info))
            elif file := self.stat(path):
                linked.append(file)
        return self._files(plain) + linked, folders

    def confirm(self, file: File) -> None:
        if file.version:
            now = self.stat(file.path)
            if now is None:
                raise missing(file.url)
            same = now.digest == file.digest if file.digest else now.version == file.version
            if not same or now.size != file.size:
                raise changed(file)

    def _open(self, fs: Any, file: File) -> Any:
        return fs.open(file.path, "rb")

    def _has_ranges(self, fs: Any) -> bool:
        """Whether the filesystem has a `cat_file` of its own, which needs no open file."""
        return not self.sequential and type(fs).cat_file is not AbstractFileSystem.cat_file

    def _read_range(self, fs: Any, file: File, start: int, end: int) -> bytes:
        if self._has_ranges(fs):
            return fs.cat_file(file.path, start=start, end=end)
        with self._open(fs, file) as handle:
            if self.concurrent and isinstance(handle, AbstractBufferedFile):
                # The default cache would download megabytes ahead for every record.
                handle.cache = BaseCache(handle.blocksize, handle.cache.fetcher, handle.size)
            handle.seek(start)
            return handle.read(end - start)

    def read(self, file: File, start: int, end: int) -> bytes:
        try:
            with self.using(file.path) as fs:
                data = self._read_range(fs, file, start, end)
        except OSError as error:
            self.confirm(file)  # The range may lie past the end of a shorter replacement.
            if file.size is None and type(error) is OSError:  # Azure refuses a range past the end.
                now = self.stat(file.path)
                if now and now.size is not None and now.size <= start:
                    return b""
            raise
        self.confirm(file)
        if len(data) > end - start or (file.size is not None and len(data) < end - start):
            raise OSError(f"{file.url}: {len(data):,} bytes came for a range of {end - start:,}")
        return bytes(data)

    def stream(self, file: File) -> Generator[bytes, None, None]:
        with self.using(file.path) as fs:
            handle = self._open(fs, file)
        with handle:
            while True:
                with self.using(file.path):
                    data = handle.read(MIB)
                if not data:
                    break
                yield data
        self.confirm(file)

    def upload(self, path: str) -> Upload:
        if self._archive:
            raise _translated(NotImplementedError(), self.label(path))
        return _WriteAndMove(self, path)

    def remove(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError), self.changing(path) as fs:
            fs.rm_file(path)

    def move(self, file: File, path: str) -> None:
        with self.changing(path) as fs:
            try:
                _rename(fs, file.path, path)
            except FileNotFoundError:
                if not fs.exists(file.path):
                    raise
                fs.makedirs(path.rpartition("/")[0], exist_ok=True)
                _rename(fs, file.path, path)


def _rename(fs: Any, source: str, target: str) -> None:
    if getattr(fs.mv, "__func__", None) is not AbstractFileSystem.mv:
        fs.mv(source, target)
        return
    # fsspec's own `mv` is a copy too, but it takes brackets in a name for a pattern.
    fs.cp_file(source, target)
    fs.rm_file(source)


class _WriteAndMove(Upload):
    """Writes a hidden sibling and moves it, which is as atomic as the filesystem's own move."""

    def __init__(self, store: GenericStore, path: str) -> None:
        self._store, self._path = store, path
        self._temporary = temporary_name(path)
        with store.changing(path) as fs:
            try:
                self._handle = fs.open(self._temporary, "wb")
            except FileNotFoundError:  # Making folders first could create a mistyped bucket.
                fs.makedirs(path.rpartition("/")[0], exist_ok=True)
                self._handle = fs.open(self._temporary, "wb")
        keep_after_fork(self, self._handle)

    def write(self, data: Buffer) -> None:
        with self._store.using(self._path):
            self._handle.write(data)

    def finish(self) -> None:
        with self._store.using(self._path):
            self._handle.close()

    def commit(self) -> File:
        self.finish()
        self._store.move(File(self._store, self._temporary), self._path)
        return self._store.stat(self._path) or File(self._store, self._path)

    def abort(self) -> None:
        with contextlib.suppress(Exception):
            self._handle.close()
        self._store.remove(self._temporary)
