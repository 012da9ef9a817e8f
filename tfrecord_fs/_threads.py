"""Work on threads that stops promptly when its consumer does."""

import collections
import concurrent.futures
import contextvars
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_POLL_SECONDS = 0.1
# One event for each `map_ahead` that the current thread works for, outermost first.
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
    """The future's result. If the wait is interrupted or abandoned, the future is cancelled."""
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


def map_ahead(
    function: Callable[[T], R], items: Iterable[T], workers: int, ahead: int | None = None
) -> Generator[R, None, None]:
    """Like `map`, on threads, with at most `ahead` results pending (twice the workers by default).

    `items` is consumed on the caller's thread, and an error from it comes after the results of the
    items before it. Closing or dropping the iterator ends the threads.
    """
    stop = threading.Event()
    stops = (*_stops.get(), stop)
    pool = ThreadPoolExecutor(workers, "tfrecord-fs", _stops.set, (stops,))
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
        while pending:
            yield wait(pending.popleft())
        if failure:
            raise failure
    finally:
        stop.set()
        # The collector may drop this iterator on any thread, and there a join could deadlock.
        elsewhere = on_io_thread() or stop in _stops.get()
        pool.shutdown(wait=not elsewhere, cancel_futures=True)
        if isinstance(iterator, Generator):
            iterator.close()


def map_all(function: Callable[[T], R], items: Iterable[T], workers: int) -> list[R]:
    """The results for all items, on threads if there is more than one."""
    items = list(items)
    if len(items) < 2 or workers < 2:
        return [function(item) for item in items]
    return list(map_ahead(function, items, workers, ahead=len(items)))
