"""Runs work on threads that stop with their consumer, and that a forked child leaves alone."""

import collections
import concurrent.futures
import contextvars
import itertools
import operator
import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any, Generic, TypeVar

from tfrecord_fs._base.config import settings

T = TypeVar("T")
R = TypeVar("R")

_POLL_SECONDS = 0.1
# Each worker holds an input and its result, so their number bounds the memory.
MOST_WORKERS, MOST_STREAMING_WORKERS = 8, 6
# One event for each `Pool` that the current thread works for, outermost first.
_stops = contextvars.ContextVar[tuple[threading.Event, ...]]("stops", default=())


def checkpoint() -> None:
    """Raise `CancelledError` if nobody wants this thread's result any more."""
    for stop in _stops.get():
        if stop.is_set():
            raise CancelledError


def on_io_thread() -> bool:
    """Whether this thread runs fsspec's event loop, where waiting for a request would deadlock."""
    return threading.current_thread().name.startswith("fsspecIO")


def wait(future: Future[T]) -> T:
    """Return the future's result, and cancel the future if the wait is interrupted."""
    try:
        while True:
            try:
                future.exception(_POLL_SECONDS)
            except concurrent.futures.TimeoutError:
                checkpoint()
            else:
                return future.result()
    except BaseException:
        future.cancel()
        raise


def abandon(inherited: object) -> None:
    """Leak an object that a forked child inherited, so that not even its exit finalizes it."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


class Owner:
    """The process that started an iterator's threads, requests or stream."""

    def __init__(self) -> None:
        self._pid = os.getpid()

    @property
    def is_this_process(self) -> bool:
        return self._pid == os.getpid()

    def check(self) -> None:
        """Raise `RuntimeError` in a forked child, where that work would never finish."""
        if not self.is_this_process:
            raise RuntimeError(
                "this iterator was started before the process forked, and its read-ahead belongs "
                "to the parent; make a new iterator in this process"
            )


class Pool:
    """Threads that work for one iterator. They start on demand."""

    def __init__(self, workers: int) -> None:
        self.owner = Owner()
        self._stop = threading.Event()
        stops = (*_stops.get(), self._stop)
        self._executor = ThreadPoolExecutor(workers, "tfrecord-fs", _stops.set, (stops,))

    def submit(self, function: Callable[..., R], *arguments: Any) -> Future[R]:
        return self._executor.submit(function, *arguments)

    def close(self) -> None:
        """Cancel the work that has not begun, and end the threads."""
        if not self.owner.is_this_process:
            # The threads do not exist here, and the locks that they held are never released.
            abandon(self)
            return
        self._stop.set()
        # The garbage collector can close an iterator on a thread that the workers are waiting for.
        would_deadlock = on_io_thread() or self._stop in _stops.get()
        self._executor.shutdown(wait=not would_deadlock, cancel_futures=True)


def map_ahead(
    function: Callable[[T], R], items: Iterable[T], workers: int, ahead: int | None = None
) -> Generator[R, None, None]:
    """Like `map`, on threads, with at most `ahead` results pending (twice the workers by default).

    `items` is consumed on the caller's thread, and an error from it comes after the results of the
    items before it. Closing or dropping the iterator ends the threads. In a forked child, an
    iterator that had begun raises `RuntimeError`.
    """
    pool = Pool(workers)
    pending: collections.deque[Future[R]] = collections.deque()
    iterator = iter(items)
    try:
        failure = None
        while True:
            try:
                pending.append(pool.submit(function, next(iterator)))
            except StopIteration:
                break
            except Exception as error:
                failure = error
                break
            if len(pending) >= (ahead or 2 * workers):
                yield wait(pending.popleft())
                pool.owner.check()
        while pending:
            yield wait(pending.popleft())
            pool.owner.check()
        if failure:
            raise failure
    finally:
        pool.close()
        if isinstance(iterator, Generator):
            iterator.close()


def map_on_cores(
    function: Callable[[T], R], items: Iterable[T], most_workers: int = MOST_WORKERS
) -> Generator[R, None, None]:
    """`map_ahead` for CPU work: a thread for each core, and one more item waiting for them."""
    workers = min(settings.threads, most_workers)
    return map_ahead(function, items, workers, workers + 1)


def map_all(function: Callable[[T], R], items: Iterable[T], workers: int) -> list[R]:
    """Return the results for all items, computed on threads if there is more than one item."""
    items = list(items)
    if len(items) < 2 or workers < 2:
        return [function(item) for item in items]
    return list(map_ahead(function, items, workers, ahead=len(items)))


class _SharedLists(Generic[T]):
    """Feeds an `itertools.chain` that several threads may advance at once.

    A chain ends for good when its source raises, as a generator does on a second thread. It also
    forgets its current iterator when two threads each fetch one. So this source takes a lock, and
    gives out the same iterator until that is used up.
    """

    def __init__(self, lists: Generator[Iterable[T], None, None]) -> None:
        self._lists = lists
        self._current: Iterator[T] = iter(())
        self._lock = threading.RLock()
        self._owner = Owner()

    def __iter__(self) -> "_SharedLists[T]":
        return self

    def __next__(self) -> Iterator[T]:
        if not self._owner.is_this_process:
            if self._lists.gi_running:  # type: ignore[attr-defined]
                self._owner.check()  # A thread of the parent was in the generator at the fork.
            self._lock, self._owner = threading.RLock(), Owner()
        with self._lock:
            if not operator.length_hint(self._current):
                self._current = iter(next(self._lists))
            return self._current


class _ClosableChain(itertools.chain[T]):
    close: Callable[[], None]


def flatten(lists: Generator[Iterable[T], None, None]) -> Iterator[T]:
    """Iterate over the items of the lists, without running any Python code for each item.

    Threads can share the iterator, and each item goes to one of them. It has a generator's `close`.
    In place of a list there may be an iterator that threads can share, with an exact length hint.
    """
    items: Any = _ClosableChain.from_iterable(_SharedLists(lists))
    items.close = lists.close
    return items
