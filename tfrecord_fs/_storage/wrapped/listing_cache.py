"""Keeps an fsspec filesystem's cached listings out of this package's calls.

Filesystems disagree on what `invalidate_cache` drops, some ignore `use_listings_cache`, and some
fail if another thread empties the cache during a call. So each of our calls gets an empty cache of
its own, while the user's calls on the same filesystem go on using theirs.
"""

import contextlib
import contextvars
from collections.abc import Iterator, MutableMapping
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.implementations.reference import ReferenceFileSystem

# The current call's cache for each filesystem. A context variable follows the call onto fsspec's
# event loop, which a thread-local variable would not.
_private = contextvars.ContextVar[dict[int, dict[str, Any]] | None]("listings", default=None)


class _Switch(MutableMapping[str, Any]):
    """A `dircache` that is private inside `fresh_listings`, and is the original elsewhere."""

    def __init__(self, original: MutableMapping[str, Any]) -> None:
        self.original = original

    def _current(self) -> MutableMapping[str, Any]:
        caches = _private.get()
        return self.original if caches is None else caches.setdefault(id(self), {})

    def __getitem__(self, path: str) -> Any:
        return self._current()[path]

    def __setitem__(self, path: str, listing: Any) -> None:
        self._current()[path] = listing

    def __delitem__(self, path: str) -> None:
        del self._current()[path]

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._current()))

    def __len__(self) -> int:
        return len(self._current())

    def clear(self) -> None:
        self._current().clear()

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("original"), name)

    def __reduce__(self) -> Any:
        return type(self), (self.original,)


def _switches(fs: Any) -> list[_Switch]:
    """Install a switch in a filesystem and in each one that it wraps, and return them."""
    switches = []
    # A reference filesystem's `dircache` is its table of contents, which never changes.
    while isinstance(fs, AbstractFileSystem) and not isinstance(fs, ReferenceFileSystem):
        attributes = vars(fs)
        if isinstance(cache := attributes.get("dircache"), MutableMapping):
            if not isinstance(cache, _Switch):
                cache = attributes["dircache"] = _Switch(cache)
            switches.append(cache)
        fs = attributes.get("fs")
    return switches


@contextlib.contextmanager
def fresh_listings(fs: Any) -> Iterator[None]:
    """Make the calls in this block start from an empty listing cache, which is then dropped."""
    _switches(fs)
    token = _private.set({})
    try:
        yield
    finally:
        _private.reset(token)


def forget_listings(fs: Any) -> None:
    """Empty the user's listing cache after a write, as the filesystem itself would have."""
    for switch in _switches(fs):
        switch.original.clear()
