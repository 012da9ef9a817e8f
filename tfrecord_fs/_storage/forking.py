"""Keeping a parent's connections safe from its forked children."""

import os
import weakref

_clients: weakref.WeakKeyDictionary[object, list[object]] = weakref.WeakKeyDictionary()
_inherited: list[object] = []


def keep_after_fork(owner: object, client: object) -> None:
    """Never collect the client in a child: closing it there unhooks the parent's sockets too."""
    _clients.setdefault(owner, []).append(client)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _inherited.extend(_clients.values()))
