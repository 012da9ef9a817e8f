"""Keeps a parent's connections and open streams safe from its forked children."""

import os
import weakref
from collections.abc import Generator

from tfrecord_fs._base.threads import Owner, abandon

_clients: weakref.WeakKeyDictionary[object, list[object]] = weakref.WeakKeyDictionary()


def keep_after_fork(owner: object, client: object) -> None:
    """Keep a child that is forked while `owner` lives from ever finalizing `client`.

    Closing a client in the child would take the parent's sockets out of their shared epoll set.
    """
    _clients.setdefault(owner, []).append(client)


def in_one_process(stream: Generator[bytes, None, None]) -> Generator[bytes, None, None]:
    """Yield a stream's chunks. A forked child can neither read the stream nor close it.

    The child shares the stream's socket or file position, so it would take the parent's bytes.
    """
    owner = Owner()
    keep_after_fork(owner, stream)
    try:
        for chunk in stream:
            yield chunk
            owner.check()
    finally:
        if owner.is_this_process:
            stream.close()


def _abandon_clients() -> None:
    if _clients:
        abandon(list(_clients.values()))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_clients)
