"""A folder of checksummed chunks that stays under a size, shared by processes without locks.

A chunk is written in place, under its final name. Every writer of a name writes the same bytes,
and a reader takes a chunk that fails its checksum for a missing one. So a killed process leaves
nothing behind that is believed, or that eviction does not find.
"""

import contextlib
import os
import re
import shutil
import struct
import threading
from collections.abc import Iterator

from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.errors import warn
from tfrecord_fs._formats.framing.kernels import kernels
from tfrecord_fs._storage.access import make_private_folder

_FORMAT_FOLDER, _LEDGER = "v1", "ledger"
_KEY, _NUMBER = re.compile(r"[0-9a-f]{32}"), re.compile(r"[0-9]+")
_CHECKSUM = struct.Struct("<I")
_LARGEST_ENTRY = MIB
_UNIT = 4096  # The ledger has one byte for this many bytes of chunks.
_MOST_HEADROOM = 16 * MIB
_BINARY = getattr(os, "O_BINARY", 0)

# The threads of a process write one at a time, so that only one of them scans a full folder. The
# process is the key, because a lock that was held at a fork stays held in the child.
_writing: dict[int, threading.Lock] = {}


class ChunkFolder:
    """Keeps numbered chunks under keys. No failure of the disk is an error for a reader.

    The size of the ledger file says how full the folder is. A writer appends to it before it adds
    a chunk, which is atomic, and whoever finds it past the limit evicts and corrects it.

    Args:
        folder: It is made if it is missing, and may hold other files, which are left alone.
        most_bytes: The limit, or None for half of the room that the disk has for the cache.
    """

    def __init__(self, folder: str, most_bytes: int | None) -> None:
        self._root = f"{folder}/{_FORMAT_FOLDER}"
        self._ledger = f"{self._root}/{_LEDGER}"
        self._has_warned = False
        try:
            make_private_folder(self._root)
        except (FileExistsError, NotADirectoryError):
            raise NotADirectoryError(f"{folder}: data_cache must be a folder") from None
        except OSError as error:
            self._warn(error)
        self._most_units = 0
        with contextlib.suppress(OSError):
            used = os.path.getsize(self._ledger) if os.path.exists(self._ledger) else 0
            if most_bytes is None:
                most_bytes = (shutil.disk_usage(self._root).free + used * _UNIT) // 2
            # The headroom is for chunks that other processes are writing during an eviction.
            self._most_units = (most_bytes - min(most_bytes // 8, _MOST_HEADROOM)) // (_UNIT + 1)
            if used > self._most_units:
                self._reserve(0)

    def get(self, key: str, number: int) -> memoryview | None:
        """A chunk's bytes, or None if it is missing or damaged."""
        path = f"{self._root}/{key}/{number}"
        try:
            with open(path, "rb", buffering=0) as file:
                entry = memoryview(file.read(min(os.fstat(file.fileno()).st_size, _LARGEST_ENTRY)))
        except OSError:
            return None
        data = entry[_CHECKSUM.size :]
        if not data or entry[: _CHECKSUM.size] != _checksum(key, number, data):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)  # Eviction takes the least recently used.
        return data

    def put(self, key: str, number: int, data: memoryview) -> None:
        """Keep a chunk, if there is room for it."""
        entry, path = _checksum(key, number, data) + data, f"{self._root}/{key}/{number}"
        if _units(len(entry)) > self._most_units:
            return
        try:
            with _writing.setdefault(os.getpid(), threading.Lock()):
                if not (os.path.exists(path) and os.path.getsize(path) >= len(entry)):
                    self._reserve(_units(len(entry)))
                # Another process may remove the key's folder at any time, if it is empty.
                with contextlib.suppress(FileNotFoundError, FileExistsError):
                    os.makedirs(f"{self._root}/{key}", exist_ok=True)
                    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | _BINARY, 0o600)
                    with open(descriptor, "wb") as file:
                        file.write(entry)
                        file.truncate()
        except OSError as error:
            self._warn(error)

    def _reserve(self, units: int) -> None:
        """Enter a chunk in the ledger, and make room for it if the folder is full."""
        make_private_folder(self._root)
        with open(self._ledger, "ab", buffering=0) as ledger:
            ledger.write(bytes(units))
            entered = os.fstat(ledger.fileno()).st_size
            # A ledger that was empty may have been deleted, so the folder is counted then too.
            if units < entered <= self._most_units:
                return
            used = self._evict(self._most_units - units)
            meanwhile = os.fstat(ledger.fileno()).st_size - entered
            # A ledger that shrank was corrected by another process, and is newer than this count.
            if meanwhile >= 0:
                ledger.truncate(used + units + meanwhile)
            else:
                ledger.write(bytes(units))

    def _evict(self, most_units: int) -> int:
        """Delete the least recently used chunks if there are too many. Returns the units left."""
        entries = sorted(self._entries())
        used = sum(units for _, units, _ in entries)
        # Freeing an eighth at once keeps the cost of the scans to a few calls for each chunk.
        aim = most_units - most_units // 8
        for _, units, path in entries:
            if used <= aim:
                break
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
            used -= units
            with contextlib.suppress(OSError):
                os.rmdir(os.path.dirname(path))
        return used

    def _entries(self) -> Iterator[tuple[int, int, str]]:
        """The time of last use, the units and the path of each chunk."""
        for key in filter(_KEY.fullmatch, os.listdir(self._root)):
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                for name in filter(_NUMBER.fullmatch, os.listdir(f"{self._root}/{key}")):
                    with contextlib.suppress(FileNotFoundError):
                        status = os.stat(path := f"{self._root}/{key}/{name}")
                        yield status.st_mtime_ns, _units(status.st_size), path

    def _warn(self, error: OSError) -> None:
        if not self._has_warned:
            self._has_warned = True
            warn(f"{self._root}: the data cache cannot grow, so reads go to the store: {error}")


def _units(size: int) -> int:
    return -(-size // _UNIT)


def _checksum(key: str, number: int, data: memoryview) -> bytes:
    """It covers the chunk's name too, so that a chunk under another name is not believed."""
    return _CHECKSUM.pack(kernels.crc32c(data, kernels.crc32c(f"{key}/{number}".encode())))
