"""Work in other processes, under the caller's settings and with warnings brought back."""

import concurrent.futures
import contextlib
import os
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, Self, TypeAlias, TypeVar

from tfrecord_fs._base.config import Settings, configure, settings
from tfrecord_fs._base.errors import holding_warnings, warn
from tfrecord_fs._base.progress import progress_bar

T = TypeVar("T")
R = TypeVar("R")

_INTERPRETER = uuid.uuid4().hex  # A process ID alone may repeat on another machine.


class _DaskClient(Protocol):
    def get_executor(self, **options: Any) -> concurrent.futures.Executor: ...


Client: TypeAlias = _DaskClient | concurrent.futures.Executor


class _Turns:
    """Settings belong to a whole process, so tasks that need different ones take turns."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._changes: dict[str, Any] = {}
        self._tasks = 0
        self._undo = contextlib.ExitStack()

    @contextlib.contextmanager
    def under(self, changes: dict[str, Any]) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._tasks or self._changes == changes)
            if not self._tasks:
                self._undo.enter_context(configure(**changes))
            self._changes, self._tasks = changes, self._tasks + 1
        try:
            yield
        finally:
            with self._changed:
                self._tasks -= 1
                if not self._tasks:
                    self._undo.close()
                    self._changed.notify_all()


_turns = _Turns()


def _this_process() -> tuple[str, int]:
    return _INTERPRETER, os.getpid()


@dataclass(frozen=True)
class Tuning:
    """What `configure` has changed in one process. In all else a worker keeps its own settings."""

    changes: dict[str, Any]
    process: tuple[str, int] = field(default_factory=_this_process)

    @classmethod
    def current(cls) -> Self:
        defaults = vars(Settings())
        return cls({name: x for name, x in vars(settings).items() if x != defaults[name]})

    def applied(self) -> contextlib.AbstractContextManager[None]:
        is_home = self.process == _this_process()
        return contextlib.nullcontext() if is_home else _turns.under(self.changes)


def warn_once_each(messages: Iterable[str]) -> None:
    for message in dict.fromkeys(messages):
        warn(message)


def map_on(
    client: Client,
    function: Callable[[T], R],
    items: Sequence[T],
    progress: bool | None = False,
    label: str = "",
) -> list[R]:
    """The results for all items, one task each. The first error cancels the tasks that wait."""
    if hasattr(client, "get_executor"):
        # Dask would otherwise hash the arguments, and take a repeated job for done.
        client = client.get_executor(pure=False)
    if not isinstance(client, concurrent.futures.Executor):
        raise TypeError(f"client is a Dask Client or an Executor, not {type(client).__name__}")
    tuning = Tuning.current()
    futures = [client.submit(tfrecord_task, _Call(tuning, function, item)) for item in items]
    try:
        with progress_bar(progress, label, len(futures), "tasks") as advance:
            for future in concurrent.futures.as_completed(futures):
                future.result()
                advance(1)
    finally:
        for future in futures:
            future.cancel()
    warn_once_each(message for future in futures for message in future.result()[1])
    return [future.result()[0] for future in futures]


class _Call:
    """Opaque to Dask, which logs arguments and takes lists and dataclasses apart."""

    def __init__(self, tuning: Tuning, function: Callable[[Any], Any], item: object) -> None:
        self.tuning, self.function, self.item = tuning, function, item


def tfrecord_task(call: _Call) -> tuple[Any, list[str]]:
    """Runs on a worker. Dask's dashboard shows this function's name."""
    with call.tuning.applied(), holding_warnings() as messages:
        return call.function(call.item), messages
