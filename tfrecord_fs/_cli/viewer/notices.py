"""Collects the warnings about a source, so that the page shows them as the terminal does."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from tfrecord_fs._base.errors import holding_warnings

_MOST = 10


class Notices:
    """The first distinct warnings. `of_listing` has those that opening the source gave."""

    def __init__(self, on_new: Callable[[str], object], of_listing: Sequence[str]) -> None:
        self._on_new, self.of_listing = on_new, of_listing
        self.messages: list[str] = []
        for message in of_listing:
            self.add(message)

    def add(self, message: str) -> None:
        if message not in self.messages and len(self.messages) < _MOST:
            self.messages.append(message)
            self._on_new(message)

    @contextlib.contextmanager
    def collecting(self) -> Iterator[None]:
        """Add the warnings that this thread gives meanwhile."""
        with holding_warnings() as messages:
            try:
                yield
            finally:
                for message in messages:
                    self.add(message)
