"""Finds the few rows on which some work fails, without doing the work for each row alone."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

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


def runs_between(
    items: list[Any], failures: type[E], on_failure: Callable[[E], object]
) -> Iterator[slice]:
    """The runs of items between the errors. Each error is handled when the reader gets to it."""
    has_errors = any(issubclass(kind, failures) for kind in set(map(type, items)))
    errors = [n for n, item in enumerate(items) if isinstance(item, failures)] if has_errors else []
    for before, stop in itertools.pairwise([-1, *errors, len(items)]):
        if before >= 0:
            on_failure(items[before])
        if before + 1 < stop:
            yield slice(before + 1, stop)
