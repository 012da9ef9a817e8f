"""Writes one file: frames its payloads, compresses and uploads them, and stores its index."""

import atexit
import contextlib
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from tfrecord_fs._base.config import MIB, settings
from tfrecord_fs._base.errors import NotSeekableError, warn
from tfrecord_fs._formats.compression.codecs import SEEKABLE, Codec
from tfrecord_fs._formats.compression.compressors import Compressor, check_level, compressor
from tfrecord_fs._formats.framing.kernels import kernels
from tfrecord_fs._formats.framing.layout import OVERHEAD, Buffer
from tfrecord_fs._formats.framing.scanner import check_length
from tfrecord_fs._storage.access import Access
from tfrecord_fs._storage.spool import Spool
from tfrecord_fs._storage.store import File, Store, Upload
from tfrecord_fs._writing.indexing import Indexed, Indexing

ByteSink: TypeAlias = Callable[[bytes], object]

_HELD_BYTES = MIB
_outputs: "weakref.WeakSet[Output]" = weakref.WeakSet()


class Output:
    """Nothing is visible before `commit`. After any failure the file can only be aborted.

    Threads may share an output. `write` takes no lock: it appends to a list, which is atomic, and
    the lock guards everything that drains the list. A forked child cannot use it at all.
    """

    def __init__(
        self,
        store: Store,
        path: str,
        codec: Codec,
        level: int | None,
        indexing: Indexing | None = None,
        *,
        overwrite: bool = True,
        access: Access | None = None,
    ) -> None:
        self.url = store.label(path)
        self.records = 0
        self.plain_bytes = 0
        self.indexed: Indexed | None = None  # after the commit, if an index was stored
        self._store, self._path, self._codec, self._overwrite = store, path, codec, overwrite
        check_codec(self.url, codec, level, indexing)
        if not overwrite:
            refuse_existing(store, path)
        self._indexer = None
        if indexing:
            from tfrecord_fs._writing.shard_indexer import ShardIndexer  # It imports NumPy.

            self._indexer = ShardIndexer(File(store, path), indexing)
        self._held: list[bytes] = []
        self._held_until = _HELD_BYTES
        self._finished = False
        self._lock = threading.RLock()
        self._is_inherited = False
        self._upload = store.upload_within(path, access)
        self._compressor = compressor(self._upload.write, codec, level)
        self._dropped = weakref.finalize(self, _abandon, self._upload, self._compressor, self.url)
        _outputs.add(self)
        # Exit handlers run last to first, and this one needs the connections to be open still.
        atexit.unregister(_abandon_all)
        atexit.register(_abandon_all)

    @property
    def is_open(self) -> bool:
        return self._dropped.alive

    def disown(self) -> None:
        """In a forked child, refuse all use, and leave the parent's upload alone."""
        self._lock = threading.RLock()
        self._is_inherited = self._finished = True
        self._dropped.detach()

    def _refusal(self) -> Exception:
        if self._is_inherited:
            return RuntimeError(
                f"{self.url}: this writer was opened in another process, and a forked child "
                "cannot use it; open a writer in each process, on a file of its own"
            )
        return ValueError(f"{self.url}: the writer is closed, or has failed")

    @contextlib.contextmanager
    def _or_abort(self) -> Iterator[None]:
        """Hold the lock on an open output, and abort it if the block fails."""
        with self._lock:
            if not self.is_open:
                raise self._refusal()
            try:
                yield
            except BaseException:
                self.abort()
                raise

    def write(self, payload: bytes) -> None:
        size = len(payload)
        if size > settings.max_record_bytes:
            check_length(size, self.url, self.records)
        self._held.append(payload)
        # The check follows the append, so that a close on another thread cannot miss the record.
        if self._finished:
            with self._lock:
                self._held.clear()
            raise self._refusal()
        self.records += 1
        self.plain_bytes += size + OVERHEAD
        if self.plain_bytes >= self._held_until:
            self._flush()

    if not getattr(sys, "_is_gil_enabled", lambda: True)():
        # `write` saves a lock because the GIL makes its additions atomic. Without one, it cannot.
        _write_unlocked = write

        def write(self, payload: bytes) -> None:
            with self._lock:
                self._write_unlocked(payload)

    def try_write_all(self, records: Sequence[Any]) -> bool:
        """Write the records in one step if they are all bytes and small, and say whether so."""
        if set(map(type, records)) != {bytes}:
            return False
        size, count = sum(map(len, records)), len(records)
        if size > min(4 * _HELD_BYTES, settings.max_record_bytes):
            return False
        with self._lock:
            if not self._has_room(count, size + OVERHEAD * count):
                return False
            self._held.extend(records)
            self.records += count
            self.plain_bytes += size + OVERHEAD * count
            if self.plain_bytes >= self._held_until:
                self._flush()
        return True

    def _has_room(self, records: int, plain_bytes: int) -> bool:
        return not self._finished

    def write_slices(self, data: Buffer, starts: Any, ends: Any) -> None:
        """Write the payloads `data[starts[i]:ends[i]]`; the bounds are buffers of int64."""
        if len(data) > settings.max_record_bytes:
            for i, (start, end) in enumerate(zip(starts, ends, strict=True)):
                check_length(int(end - start), self.url, self.records + i)
        with self._or_abort():
            self._flush()
            frames = kernels.frame_slices(data, starts, ends)
            self.records += len(starts)
            self.plain_bytes += len(frames)
            self._send(frames)

    def _flush(self) -> None:
        with self._or_abort():
            # Other threads may append meanwhile, so the list is drained and never replaced.
            held = self._held[:]
            del self._held[: len(held)]
            self._held_until = self.plain_bytes + _HELD_BYTES
            self._send(kernels.frame(held))

    def _send(self, frames: bytes) -> None:
        if not frames:
            return
        if self._indexer:
            self._indexer.add(frames)
        self._compressor.write(frames)

    def _end_stream(self) -> None:
        if not self._finished:
            self._finished = True
            self._flush()
            self._compressor.finish()
            self._compressor.close()

    def finish(self, spool: Spool) -> None:
        """Send everything, but do not publish yet. The index waits in `spool`, not in memory."""
        with self._or_abort():
            self._end_stream()
            self._upload.finish()
            if self._indexer:
                self._indexer.seal(self._codec, self._compressor.points, spool)
            self._compressor.points.clear()

    def commit(self) -> File:
        """Publish the file, and then its index."""
        with self._or_abort():
            self._end_stream()
            if not self._overwrite:
                refuse_existing(self._store, self._path)
            file = self._upload.commit()
            self._dropped.detach()
        file = replace(file, name=file.path.rpartition("/")[2])
        if self._indexer:
            with contextlib.closing(self._indexer):
                self.indexed = self._indexer.store(file, self._codec, self._compressor.points)
        return file

    def abort(self) -> None:
        """Publish nothing. A store that fails here too must not hide the first error."""
        with self._lock:
            self._finished = True
            self._held.clear()
            if self._dropped.detach():
                if self._indexer:
                    self._indexer.close()
                _discard(self._upload, self._compressor, self.url)


class LimitedOutput(Output):
    """One shard of several. A payload for which it has no room goes to `on_full` instead.

    It checks the limits itself, because a further call for each record costs as much as the lock.
    `on_full` is a weak reference, so that a writer which is dropped is noticed at once.
    """

    max_records: int
    max_bytes: int
    on_full: Callable[[], Any]

    def write(self, payload: bytes) -> None:
        size = len(payload)
        self._lock.acquire()  # A `with` block is slower.
        try:
            records, end = self.records, self.plain_bytes + size + OVERHEAD
            if not (
                self._finished or records >= self.max_records or (end > self.max_bytes and records)
            ):
                if size > settings.max_record_bytes:
                    check_length(size, self.url, records)
                self._held.append(payload)
                self.records, self.plain_bytes = records + 1, end
                if end >= self._held_until:
                    self._flush()
                return
        finally:
            self._lock.release()
        self.on_full()(self, payload)

    def abort_if_empty(self) -> bool:
        """Give up an open shard that has no record, and return whether it was one."""
        with self._lock:
            if is_empty := self.is_open and not self.records:
                self.abort()
            return is_empty

    def _has_room(self, records: int, plain_bytes: int) -> bool:
        has_slots = self.records + records <= self.max_records
        return has_slots and self.plain_bytes + plain_bytes <= self.max_bytes and not self._finished


def check_codec(url: str, codec: Codec, level: int | None, indexing: Indexing | None) -> None:
    check_level(codec, level)
    if indexing and codec not in SEEKABLE:
        raise NotSeekableError(f"{url}: {codec} cannot be indexed; use gzip or zlib")


def refuse_existing(store: Store, path: str) -> None:
    """Raise if a write to `path` would replace a file. A device or pipe is not replaced."""
    if (file := store.stat(path)) and (file.seekable or not store.on_disk):
        raise FileExistsError(f"{file.url} exists; pass overwrite=True (--overwrite) to replace it")


def _discard(upload: Upload, stream: Compressor, url: str) -> None:
    stream.close()
    try:
        upload.abort()
    except (OSError, RuntimeError) as error:
        warn(f"{url}: the unfinished upload is not visible, but could not be removed ({error})")


def _abandon(upload: Upload, stream: Compressor, url: str) -> None:
    _discard(upload, stream, url)
    warn(f"{url}: its writer was dropped without close(), so nothing was published")


def _abandon_all() -> None:
    for output in list(_outputs):
        output._dropped()


def _disown_all() -> None:
    for output in list(_outputs):
        output.disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)


@contextlib.contextmanager
def byte_sink(
    store: Store, path: str, codec: Codec, level: int | None, access: Access | None = None
) -> Iterator[ByteSink]:
    """A function that takes the bytes of a file of another format, which appears at a clean end."""
    from zlib_ng import zlib_ng

    upload = store.upload_within(path, access)
    try:
        if codec in ("gzip", "zlib"):  # The records' deflater takes only whole frames.
            deflater = zlib_ng.compressobj(
                zlib_ng.Z_DEFAULT_COMPRESSION if level is None else level,
                wbits=zlib_ng.MAX_WBITS + (16 if codec == "gzip" else 0),
            )
            yield lambda data: upload.write(deflater.compress(data))
            upload.write(deflater.flush())
        else:
            stream = compressor(upload.write, codec, level)
            yield stream.write
            stream.finish()
        upload.commit()
    except BaseException:
        upload.abort()
        raise
