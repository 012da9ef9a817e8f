"""Finds the few rows on which some work fails, without doing the work for each row alone."""

from collections.abc import Callable, Iterator
from typing import TypeVar

T = TypeVar("T")
E = TypeVar("E", bound=Exception)


def by_halving(
    work: Callable[[slice], T], rows: slice, failures: type[E] | tuple[type[E], ...]
) -> Iterator[tuple[slice, T | E]]:
    """Consecutive rows with the result of `work` for them, or one row with its error."""
    result: T | E
    try:
        result = work(rows)
    except failures as error:
        result = error
    if not isinstance(result, Exception) or rows.stop - rows.start < 2:
        yield rows, result
        return
    middle = (rows.start + rows.stop) // 2
    yield from by_halving(work, slice(rows.start, middle), failures)
    yield from by_halving(work, slice(middle, rows.stop), failures)


def items_or_errors(
    work: Callable[[slice], list[T]], count: int, failures: type[E] | tuple[type[E], ...]
) -> list[T | E]:
    """The item that `work` gives for each of `count` rows, or else that row's error."""
    items: list[T | E] = []
    for _, found in by_halving(work, slice(0, count), failures):
        items += found if isinstance(found, list) else [found]
    return items
