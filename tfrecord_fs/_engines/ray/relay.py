"""Carries the warnings of read tasks to the driver, which Ray gives no way to return them."""

import asyncio
import contextlib
import functools
import threading
import uuid
from collections.abc import Iterator
from typing import Any, TypeVar

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tfrecord_fs._base.workers import warn_once_each
from tfrecord_fs._engines.cluster_scan import issue_relayed, sending_warnings

T = TypeVar("T")

_NAMESPACE = "tfrecord-fs"
_PATIENCE_SECONDS = 60


def open_relay() -> str:
    """The name of the actor whose warnings this process issues. A Ray job starts only one."""
    ray.put(None)  # Like any use of Ray, this connects to it if the user has not.
    return _started(ray.get_runtime_context().get_worker_id())


def relaying(items: Iterator[T], relay: str) -> Iterator[T]:
    """Yield each item after the driver has issued the warnings that it caused."""
    return sending_warnings(items, functools.partial(_send, relay=relay))


def _send(messages: list[str], relay: str) -> None:
    try:
        mailbox: Any = ray.get_actor(relay, _NAMESPACE)
        ray.get(mailbox.post.remote(messages), timeout=_PATIENCE_SECONDS)
    except (ValueError, RayError):  # The dataset has outlived its driver, or the actor has died.
        warn_once_each(messages)


@functools.cache
def _started(worker_id: str) -> str:
    """The cache is by `worker_id`, which changes if Ray is started again."""

    class Mailbox:  # Being local, it is pickled whole, so its process imports nothing of ours.
        def __init__(self) -> None:
            self._queue = asyncio.Queue[list[str]]()

        async def post(self, messages: list[str]) -> None:
            self._queue.put_nowait(messages)
            await self._queue.join()

        async def take(self, has_issued_last: bool) -> list[str]:
            if has_issued_last:
                self._queue.task_done()
            return await self._queue.get()

    name = f"warnings-{uuid.uuid4().hex}"
    actor: Any = ray.remote(Mailbox)
    node = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
    mailbox = actor.options(
        name=name, namespace=_NAMESPACE, num_cpus=0, scheduling_strategy=node
    ).remote()
    threading.Thread(target=_listen, args=[mailbox], name="tfrecord-warnings", daemon=True).start()
    return name


def _listen(mailbox: Any) -> None:
    # The thread waits on a future, because `ray.get` would not survive Ray's shutdown.
    with contextlib.suppress(RayError):
        has_issued = False
        while ray.is_initialized():
            issue_relayed(mailbox.take.remote(has_issued).future().result())
            has_issued = True
