"""Hands out a stream of batches a chosen number of rows at a time."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

T = TypeVar("T")
Batch = TypeVar("Batch")


class Dealer(Generic[Batch]):
    """`rows` and `cut` are needed for batches that have no `len` and no slices of rows."""

    def __init__(
        self,
        batches: Iterable[Batch],
        rows: Callable[[Any], int] = len,
        cut: Callable[[Any, int, int], Batch] = lambda batch, start, stop: batch[start:stop],
    ) -> None:
        self._batches, self._rows, self._cut = iter(batches), rows, cut
        self._rest: list[Batch] = []

    def take(self, count: int | None) -> Iterator[Batch]:
        """The next `count` rows, or all that are left. No batch beyond them is asked for."""
        while count != 0:
            if (batch := self._rest.pop() if self._rest else next(self._batches, None)) is None:
                return
            if count is not None:
                if count < (rows := self._rows(batch)):
                    self._rest.append(self._cut(batch, count, rows))
                    batch = self._cut(batch, 0, count)
                count -= min(count, rows)
            yield batch
            del batch  # A huge one must be freed before the next is read.


def equal_counts(total: int, shards: int) -> list[int | None]:
    """What each of so many shards takes of `total` rows. The last takes all that are left."""
    return [*(total * (n + 1) // shards - total * n // shards for n in range(shards - 1)), None]


def in_groups(
    items: Iterable[T], size_of: Callable[[T], int], enough: int, most_items: int | None = None
) -> Iterator[list[T]]:
    """Consecutive items in lists, each of which ends once its sizes add up to `enough`."""
    group, size = [], 0
    for item in items:
        group.append(item)
        if (size := size + size_of(item)) >= enough or len(group) == most_items:
            yield group
            group, size = [], 0
    if group:
        yield group
