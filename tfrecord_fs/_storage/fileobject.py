"""Presents an open binary file as a store that holds one file."""

import io
import os
import threading
from collections.abc import Generator
from typing import IO, Any

from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.threads import Owner
from tfrecord_fs._storage.store import File, Listing, Store, Upload, changed


class FileObjectStore(Store):
    """Serves the bytes from the position that the file had when given. The caller closes it."""

    sequential = True

    def __init__(self, handle: IO[bytes], name: str | None = None) -> None:
        name = name or getattr(handle, "name", None) or getattr(handle, "path", None)
        self._name = name if isinstance(name, str) else "<open file>"
        if isinstance(handle, io.TextIOBase):
            raise TypeError(f"{self._name} is open as text; open it with mode 'rb'")
        self._handle = handle
        self._lock, self._owner = threading.Lock(), Owner()
        raw = handle.raw if type(handle) in (io.BufferedReader, io.BufferedRandom) else handle  # type: ignore[attr-defined]
        self._has_descriptor = type(raw) is io.FileIO and hasattr(os, "pread")
        self._origin = self._size = None
        if getattr(handle, "seekable", bool)():
            self._origin = handle.tell()
            handle.seek(0, io.SEEK_END)
            self._size = handle.tell() - self._origin
            handle.seek(self._origin)

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError(f"{self._name} was given as an open file; give its URL to pickle it")

    def file(self) -> File:
        name = self._name.rpartition("/")[2]
        return File(self, name, self._size, seekable=self._size is not None, name=name)

    def url(self, path: str) -> str:
        return self._name

    def stat(self, path: str) -> File | None:
        return None

    def ls(self, prefix: str) -> Listing:
        return [], []

    def read(self, file: File, start: int, end: int) -> bytes:
        data = b""
        while (size := end - start - len(data)) > 0:
            if not (more := self._read_at((self._origin or 0) + end - size, size)):
                raise changed(file)
            data += more
        return data

    def _read_at(self, offset: int, size: int) -> bytes:
        if self._has_descriptor:  # `pread` ignores the position, which forked processes share.
            return os.pread(self._handle.fileno(), size, offset)
        self._check_process()
        with self._lock:
            self._handle.seek(offset)
            return self._handle.read(size)

    def _check_process(self) -> None:
        if self._owner.is_this_process:
            return
        if not isinstance(self._handle, io.BytesIO):
            raise RuntimeError(
                f"{self._name} was opened before the process forked, so reading it here would "
                "disturb the parent; give its URL, or open it in this process"
            )
        self._lock, self._owner = threading.Lock(), Owner()

    def stream(self, file: File) -> Generator[bytes, None, None]:
        if self._size is None:
            self._check_process()
            yield from iter(lambda: self._handle.read(MIB), b"")
        else:
            for start in range(0, self._size, MIB):
                yield self.read(file, start, min(start + MIB, self._size))

    def upload(self, path: str) -> Upload:
        raise PermissionError(f"{self._name} is an open file, so nothing can be stored beside it")

    def remove(self, path: str) -> None:
        raise PermissionError(f"{self._name} is an open file, so it cannot be removed")
