"""Background work that several requests share, and that can be tried again after a failure."""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import Generic, TypeVar

from tfrecord_fs._base.threads import Pool, wait

T = TypeVar("T")


class Job(Generic[T]):
    """Runs a function on a thread of its own, from when it is first asked for."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._work = work
        # A pool would otherwise stop together with the request whose thread created it.
        self._pool = contextvars.Context().run(Pool, 1)
        self._future: Future[T] | None = None
        self._lock = threading.Lock()
        self._is_closed = False

    @property
    def is_done(self) -> bool:
        return self._future is not None and self._future.done() and not _has_failed(self._future)

    def start(self, retry: bool = False) -> Future[T]:
        """The work's future. With `retry`, work that has failed starts again."""
        with self._lock:
            if self._is_closed:
                raise CancelledError
            if self._future is None or (retry and _has_failed(self._future)):
                self._future = self._pool.submit(self._work)
            return self._future

    def result(self) -> T:
        """Wait for the work. An earlier failure is not remembered."""
        return wait(self.start(retry=True))

    def poll(self, retry: bool = False) -> T | None:
        """The result, or None while the work goes on. Failed work raises its error."""
        future = self.start(retry)
        return future.result() if future.done() else None

    def forget(self) -> None:
        """Drop a finished result, so that the work runs again when it is next asked for."""
        with self._lock:
            if self._future and self._future.done():
                self._future = None

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        self._pool.close()


def _has_failed(future: Future[T]) -> bool:
    return future.done() and (future.cancelled() or future.exception() is not None)
