"""The store for local paths, on a disk or a mounted bucket."""

import contextlib
import errno
import itertools
import os
import stat
import time
import uuid
from collections.abc import Generator, Iterable, Iterator, Sequence
from pathlib import PurePath

from tfrecord_fs._base.config import MIB, settings
from tfrecord_fs._formats.framing.layout import Buffer
from tfrecord_fs._storage.access import Access, access_of, create
from tfrecord_fs._storage.mounts import is_bucket_mount
from tfrecord_fs._storage.store import File, Listing, Store, Upload, changed

# The longest tick of the clock that gives files their times, and of one that counts whole seconds.
_TICK_NS, _SECOND_NS = 11_000_000, 1_000_000_000


def local_path(name: str) -> str:
    return os.path.abspath(os.path.expanduser(name)).replace(os.sep, "/")


def temporary_name(path: str) -> str:
    """A hidden name beside `path`, which readers of the folder leave out."""
    folder, slash, name = path.rpartition("/")
    return f"{folder}{slash}.{name[:48]}.{uuid.uuid4().hex[:16]}.tmp"


def _inode(status: os.stat_result) -> int:
    """Return the inode number, or 0 in a mounted bucket, where each mount invents its own."""
    return 0 if is_bucket_mount(status.st_dev) else status.st_ino


def _version(status: os.stat_result) -> str:
    # `cp -p` and `rsync -t` restore the modification time, but cannot restore the change time.
    changed_at = status.st_ctime_ns if os.name == "posix" else 0
    return f"file:{_inode(status)}:{status.st_mtime_ns}:{changed_at}"


def _confirm(file: File, descriptor: int) -> None:
    status = os.fstat(descriptor)
    if file.version and (_version(status), status.st_size) != (file.version, file.size):
        raise changed(file)


def _sync(path: str) -> None:
    """Flush a file or folder, where the platform and the filesystem can."""
    try:
        descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
    except (PermissionError, FileNotFoundError):  # Windows opens no folder.
        return
    try:
        _fsync(descriptor)
    finally:
        os.close(descriptor)


def _fsync(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):
            raise


def _refuse_folder(path: str) -> None:
    if os.path.isdir(path):
        raise IsADirectoryError(errno.EISDIR, "this is a folder; name a file in it", path)


def _may_change(path: str) -> bool:
    """Whether this user may create, replace or remove a file of this name."""
    folder = os.path.dirname(path)
    while not os.path.exists(folder) and folder != os.path.dirname(folder):
        folder = os.path.dirname(folder)
    status = os.stat(folder)
    is_owners_only = status.st_mode & stat.S_ISVTX and os.path.lexists(path)
    if is_owners_only and os.geteuid() not in (0, status.st_uid, os.lstat(path).st_uid):
        return False
    return os.access(folder, os.W_OK | os.X_OK)


def _read_fully(descriptor: int, size: int, start: int) -> bytes:
    with open(descriptor, "rb", closefd=False) as handle:
        handle.seek(start)
        return handle.read(size)


_pread = getattr(os, "pread", _read_fully)


class LocalStore(Store):
    """Checks the version of the open descriptor after each read."""

    on_disk = True

    def __reduce__(self) -> str:
        return "LOCAL"

    def url(self, path: str) -> str:
        return path

    def stat(self, path: str) -> File | None:
        try:
            status = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return None if stat.S_ISDIR(status.st_mode) else self._file(path, status)

    def _file(self, path: str, status: os.stat_result) -> File:
        if not stat.S_ISREG(status.st_mode):
            return File(self, path, seekable=False)
        return File(self, path, status.st_size, _version(status))

    def settle(self, file: File) -> None:
        # A second write within one tick of the clock would not change the version.
        changed_at = os.stat(file.path).st_ctime_ns
        tick = _TICK_NS if changed_at % _SECOND_NS else _SECOND_NS + _TICK_NS
        if 0 <= (age := time.time_ns() - changed_at) < tick:
            time.sleep((tick - age) / 1e9)

    def ls(self, prefix: str) -> Listing:
        folder, _, start = prefix.rpartition("/")
        try:
            entries = list(os.scandir(folder + "/"))
        except (FileNotFoundError, NotADirectoryError):
            return [], []
        files, folders = [], []
        for entry in entries:
            if entry.name.startswith(start):
                path = f"{folder}/{entry.name}"
                if entry.is_dir():
                    folders.append(path + "/")
                elif file := self.stat(path):
                    files.append(file)
                elif entry.is_symlink():  # Reading it says that its target is missing.
                    files.append(File(self, path, seekable=False))
        return files, folders

    def read(self, file: File, start: int, end: int) -> bytes:
        if file.size is None:
            end = min(end, os.path.getsize(file.path))
        return self.gather(file, [start], [max(end - start, 0)])

    def read_all(self, path: str, limit: int) -> bytes:
        """The size and the bytes come from one descriptor, as the file may be replaced."""
        with open(path, "rb") as handle:
            return handle.read(min(limit, os.fstat(handle.fileno()).st_size))

    def gather(self, file: File, starts: Sequence[int], sizes: Sequence[int]) -> bytes:
        """The bytes of several ranges, joined. The file is opened and checked only once."""
        descriptor = os.open(file.path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        try:
            data = b"".join(map(_pread, itertools.repeat(descriptor), sizes, starts))
            if len(data) < sum(sizes):  # One call reads less than 2 GiB.
                data = b"".join(map(_read_fully, itertools.repeat(descriptor), sizes, starts))
            _confirm(file, descriptor)
        finally:
            os.close(descriptor)
        return data

    def read_into(self, file: File, start: int, buffer: memoryview) -> memoryview:
        """Fill `buffer` with the bytes from `start` on, and return the part that was filled."""
        with open(file.path, "rb") as handle:
            handle.seek(start)
            size = handle.readinto(buffer)
            _confirm(file, handle.fileno())
        return buffer[:size]

    def stream(self, file: File) -> Generator[bytes, None, None]:
        with open(file.path, "rb", buffering=0) as handle:
            yield from iter(lambda: handle.read(MIB), b"")

    def upload(self, path: str) -> Upload:
        return self.upload_within(path, None)

    def upload_within(self, path: str, access: Access | None) -> Upload:
        return _LocalUpload(self, path, access)

    def access(self, paths: Iterable[str]) -> Access | None:
        return access_of(paths)

    def remove(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)

    def prune(self, folder: str) -> None:
        with contextlib.suppress(OSError):
            os.rmdir(folder)

    def check_changeable(self, paths: Iterable[str]) -> None:
        for path in paths:
            _refuse_folder(path)
            if not _may_change(path):
                raise PermissionError(errno.EACCES, "its folder does not allow changes to it", path)

    def sync(self, paths: Iterable[str]) -> None:
        paths = list(paths)
        folders = {str(folder) for path in paths for folder in PurePath(path).parents}
        for path in [*paths, *sorted(folders, reverse=True)]:
            _sync(path)

    def move(self, file: File, path: str) -> None:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.replace(file.path, path)


LOCAL = LocalStore()


class _LocalUpload(Upload):
    """Writes a hidden sibling, and renames it once it is whole."""

    def __init__(self, store: LocalStore, path: str, access: Access | None) -> None:
        self._store = store
        self._path = path
        with self._naming_errors():
            mode = os.stat(path).st_mode if os.path.exists(path) else None
            _refuse_folder(path)
            # A device or pipe must be written to, not replaced.
            self._direct = mode is not None and not stat.S_ISREG(mode)
            self._target = path if self._direct else local_path(os.path.realpath(path))
            self._temporary = path if self._direct else temporary_name(self._target)
            os.makedirs(os.path.dirname(self._target), exist_ok=True)
            if old := access_of([path]):
                access = old.within(access)
            opened = path if self._direct else create(self._temporary, old and old.mode, access)
            self._handle = open(opened, "wb", buffering=0)  # noqa: SIM115

    @contextlib.contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OSError(error.errno, error.strerror, self._path) from None

    def write(self, data: Buffer) -> None:
        rest = memoryview(data)
        with self._naming_errors():
            while rest:
                rest = rest[self._handle.write(rest) :]

    def finish(self) -> None:
        if not self._handle.closed:
            with self._naming_errors():
                # A crash after the rename must not leave an empty file in place of the old one.
                if not self._direct and (settings.fsync or os.path.exists(self._target)):
                    _fsync(self._handle.fileno())
                self._handle.close()

    def commit(self) -> File:
        self.finish()
        if self._direct:
            return File(self._store, self._path, seekable=False)
        with self._naming_errors():
            written = os.stat(self._temporary)
            os.replace(self._temporary, self._target)
            status = os.stat(self._target)
        ours = (_inode(status), status.st_mtime_ns) == (_inode(written), written.st_mtime_ns)
        return File(self._store, self._path, written.st_size, _version(status if ours else written))

    def abort(self) -> None:
        with contextlib.suppress(OSError):
            self._handle.close()
        if not self._direct:
            self._store.remove(self._temporary)
