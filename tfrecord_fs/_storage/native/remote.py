"""What the stores that speak HTTP share: a private client, checked ranges, whole streams."""

import abc
import asyncio
import contextlib
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeVar

import aiohttp
from fsspec.asyn import get_loop

from tfrecord_fs._base.config import MIB, settings
from tfrecord_fs._base.threads import on_io_thread, wait
from tfrecord_fs._storage.forking import keep_after_fork
from tfrecord_fs._storage.native.retries import TransientError, retrying, status_error
from tfrecord_fs._storage.store import File, Store, cannot_connect, changed, unseekable

T = TypeVar("T")

_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+|\*)")
_SLOWEST_UPLOAD = 50_000  # bytes a second


@dataclass(frozen=True, slots=True)
class Answer:
    """A response whose body is still to be read."""

    status: int
    headers: Mapping[str, str]  # Look names up in lower case.
    read: Callable[[int], Awaitable[bytes]]  # Gives up to that many bytes, and b"" at the end.


def content_range(answer: Answer) -> tuple[int, int, int | None] | None:
    """Return the start and end of a partial answer and the object's size, if it states them."""
    found = _CONTENT_RANGE.fullmatch(answer.headers.get("content-range", ""))
    return found and (int(found[1]), int(found[2]) + 1, None if found[3] == "*" else int(found[3]))


def md5_digest(etag: str) -> str | None:
    """Return the content hash in an S3-style ETag, or None if the ETag has another form."""
    found = re.fullmatch(r'"?([0-9a-f]{32}(-\d+)?)"?', etag)
    return found and f"md5:{found[1]}"


def timeout(upload_bytes: int = 0) -> aiohttp.ClientTimeout:
    """Return limits on how long a store may be silent.

    Waiting for a pooled connection and reading a long body are not limited. An upload also gets a
    total limit, because aiohttp does not notice a server that stops reading.
    """
    stall = settings.stall_seconds
    total = 6 * stall + upload_bytes / _SLOWEST_UPLOAD if upload_bytes else None
    return aiohttp.ClientTimeout(total=total, sock_connect=stall, sock_read=stall)


@contextlib.asynccontextmanager
async def get(session: aiohttp.ClientSession, url: Any, **options: Any) -> AsyncIterator[Answer]:
    """Send a GET whose body is the stored bytes, whatever their Content-Encoding."""
    options = {"timeout": timeout(), **options, "auto_decompress": False, "read_bufsize": 4 * MIB}
    async with session.get(url, **options, raise_for_status=False) as response:
        yield Answer(response.status, response.headers, response.content.read)


class RemoteStore(Store):
    """A store that is read with ranged GETs on fsspec's event loop.

    It works on a twin of the user's filesystem: a private instance that is built from the same
    arguments, once in each process, so that our settings never change the user's instance.
    """

    concurrent = True

    def __init__(self, kind: type, args: tuple[Any, ...], options: dict[str, Any]) -> None:
        self._recipe = kind, args, options
        self._twins: dict[object, Any] = {}
        # A weak reference to the user's filesystem, to see credentials that are set on it later.
        self.original: Callable[[], Any] = lambda: None

    def __reduce__(self) -> tuple[Any, ...]:
        from tfrecord_fs._storage.connect import reconnect

        return reconnect, self._recipe

    @property
    def fs(self) -> Any:
        """What `_make_twin` built for this process and the current settings."""
        key = os.getpid(), settings.concurrency, settings.stall_seconds
        if key not in self._twins:
            kind, args, options = self._recipe
            try:
                twin = self._make_twin(kind, args, {**options, "skip_instance_cache": True})
            except Exception as error:
                raise cannot_connect(kind.__name__, error) from None
            keep_after_fork(self, self._twins.setdefault(key, twin))
        return self._twins[key]

    def _make_twin(self, kind: type, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        return kind(*args, **options)

    def start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        """Start work on fsspec's loop. Cancelling the future stops its requests."""
        try:
            self.fs  # noqa: B018 - Finding credentials can block, so it is done off the loop.
        except BaseException:
            work.close()
            raise
        return asyncio.run_coroutine_threadsafe(work, get_loop())

    def run(self, path: str, attempt: Callable[[], Awaitable[T]]) -> T:
        """Make a request about `path`, with retries, and wait for it."""
        return wait(self.start(retrying(self.label(path), attempt)))

    def clean_up(self, work: Coroutine[Any, Any, None]) -> None:
        """Run work that must not be cancelled, and wait for it unless that would deadlock.

        A finalizer may call this on the loop's own thread.
        """
        future = self.start(work)
        if not on_io_thread():
            future.result()

    @abc.abstractmethod
    def _get(
        self, file: File, byte_range: str | None
    ) -> contextlib.AbstractAsyncContextManager[Answer]:
        """Send one GET that is pinned to the file's version, where it has one."""

    def submit(self, file: File, start: int, end: int) -> Future[bytes]:
        """Start reading a range, with retries."""
        return self.start(retrying(file.url, lambda: self._read_once(file, start, end)))

    def read(self, file: File, start: int, end: int) -> bytes:
        return wait(self.submit(file, start, end))

    async def _read_once(self, file: File, start: int, end: int) -> bytes:
        async with self._get(file, f"bytes={start}-{end - 1}") as answer:
            _check(file, answer)
            if answer.status == 416:
                return b""
            size = _body_size(file, answer, start, end)
            chunks, left = [], end - start if size is None else size
            while left and (chunk := await answer.read(left)):
                chunks.append(chunk)
                left -= len(chunk)
            if left and size is not None:
                raise TransientError("the answer was cut short")
            # Reading to the end of the body also returns the connection to the pool.
            if size is not None and await answer.read(1):
                raise TransientError("the answer was longer than it said")
            return b"".join(chunks)

    def stream(self, file: File) -> Generator[bytes, None, None]:
        whole = _WholeBody(file, lambda: self._get(file, None))
        try:
            yield from iter(lambda: self.run(file.path, whole.read), b"")
        finally:
            self.clean_up(whole.exits.aclose())


def _check(file: File, answer: Answer) -> None:
    if answer.status == 412 or (answer.status == 416 and file.size is not None):
        raise changed(file)
    if answer.status not in (200, 206, 416):
        raise status_error(answer.status, file.url, headers=answer.headers)


def _body_size(file: File, answer: Answer, start: int, end: int) -> int | None:
    """Check that an answer holds the range that was asked for, and return its size if known."""
    if answer.status == 200:
        whole = end == file.size and answer.headers.get("content-length") == str(end)
        if start or not (whole or file.size is None):
            raise unseekable(file)
        return file.size
    got = content_range(answer)
    if got is None or got[0] != start:
        raise TransientError(f"another range came than bytes {start:,} to {end:,}")
    has_grown = file.may_grow and (got[2] or 0) > (file.size or 0)
    if file.size is not None and got[2] not in (None, file.size) and not has_grown:
        raise changed(file)
    if got[1] != min(end, got[2] or end):
        raise TransientError(f"bytes {start:,} to {end:,} were asked for; {got[1]:,} ended it")
    return got[1] - start


class _WholeBody:
    """One GET, read in chunks. After a failure it starts again and skips the bytes it has given."""

    def __init__(
        self, file: File, send: Callable[[], contextlib.AbstractAsyncContextManager[Answer]]
    ) -> None:
        self.exits = contextlib.AsyncExitStack()
        self._file, self._send = file, send
        self._answer: Answer | None = None
        self._given = 0

    async def read(self) -> bytes:
        try:
            data = await (self._answer or await self._open()).read(MIB)
        except BaseException:
            self._answer = None
            await self.exits.aclose()
            raise
        self._given += len(data)
        return data

    async def _open(self) -> Answer:
        file = self._file
        if self._given and not file.version:
            raise OSError(f"{file.url}: the download broke off, and has no version to resume by")
        answer = await self.exits.enter_async_context(self._send())
        _check(file, answer)
        left = self._given
        while left:
            if not (skipped := await answer.read(min(left, MIB))):
                raise TransientError("the answer was cut short")
            left -= len(skipped)
        self._answer = answer
        return answer
