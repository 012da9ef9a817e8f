"""Fetches byte ranges ahead of their reader, in order, within a memory budget."""

import collections
from collections.abc import Iterable
from concurrent.futures import Future
from typing import Generic, Protocol, Self, TypeVar

from tfrecord_fs._base.config import settings
from tfrecord_fs._base.threads import Pool, abandon, checkpoint, wait
from tfrecord_fs._storage.store import File


class Range(Protocol):
    @property
    def file(self) -> File: ...
    @property
    def start(self) -> int: ...
    @property
    def end(self) -> int: ...


R = TypeVar("R", bound=Range)


class Fetcher(Generic[R]):
    """Gives the bytes of one range after another. Leaving its `with` block stops the downloads.

    In a forked child, a fetcher that had sent requests raises `RuntimeError`.

    Args:
        ranges: The ranges to fetch. No range may be empty.
        concurrent_readers: How many fetchers share the budget of requests and memory.
        slow_start: Whether to begin with one request, in case the reader stops early.
        most_ahead: A limit on the bytes that are requested ahead, below that of the settings.
    """

    def __init__(
        self,
        ranges: Iterable[R],
        concurrent_readers: int = 1,
        slow_start: bool = False,
        most_ahead: int | None = None,
    ) -> None:
        self._ranges = iter(ranges)
        self._next: R | None = None
        self._started: collections.deque[tuple[R, Future[bytes] | None]] = collections.deque()
        self._bytes = 0
        self._most_bytes = settings.read_ahead_bytes // concurrent_readers
        if most_ahead is not None:
            self._most_bytes = min(self._most_bytes, most_ahead)
        self._most = max(settings.concurrency // concurrent_readers, 1)
        self._window = 1 if slow_start else self._most
        self._pool: Pool | None = None  # exists from the first request that is sent ahead

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool is None:
            return
        if self._pool.owner.is_this_process:
            while self._started:
                self.drop()
        else:
            abandon(self._started)
        self._pool.close()

    def peek(self) -> R | None:
        """Return the next range, or None after the last."""
        return self._started[0][0] if self._started else self._upcoming()

    def take(self) -> bytes:
        """Return the bytes of the next range."""
        checkpoint()
        self._check_process()
        self._top_up()
        self._window = min(4 * self._window, self._most)
        wanted, future = self._pop()
        if future is None:
            return wanted.file.store.read(wanted.file, wanted.start, wanted.end)
        return wait(future)

    def drop(self) -> None:
        """Skip the next range, and cancel its request."""
        self._check_process()
        if not self._started:
            self._next = None
        elif future := self._pop()[1]:
            future.cancel()

    def _check_process(self) -> None:
        if self._pool:
            self._pool.owner.check()

    def _upcoming(self) -> R | None:
        if self._next is None:
            self._next = next(self._ranges, None)
        return self._next

    def _pop(self) -> tuple[R, Future[bytes] | None]:
        wanted, future = self._started.popleft()
        self._bytes -= wanted.end - wanted.start
        return wanted, future

    def _top_up(self) -> None:
        while len(self._started) < self._window and (wanted := self._upcoming()) is not None:
            size = wanted.end - wanted.start
            if self._started and self._bytes + size > self._most_bytes:
                return
            self._started.append((wanted, self._start(wanted)))
            self._bytes += size
            self._next = None

    def _start(self, wanted: R) -> Future[bytes] | None:
        store, arguments = wanted.file.store, (wanted.file, wanted.start, wanted.end)
        if not store.concurrent:
            return None
        self._pool = self._pool or Pool(store.reading_threads)
        if submit := getattr(store, "submit", None):
            return submit(*arguments)
        return self._pool.submit(store.read, *arguments)
