"""Joins the orders that two writes have given to the categories of an ordered column."""

import contextlib
from collections.abc import Sequence
from typing import Any


def joined_order(first: Sequence[Any], second: Sequence[Any]) -> tuple[list[Any] | None, bool]:
    """An order that agrees with both, or None if they disagree, and whether it is the only one.

    Two sorted orders stay sorted, as pandas sorts the categories that it finds by itself.
    """
    with contextlib.suppress(TypeError):
        if list(first) == sorted(first) and list(second) == sorted(second):
            return sorted({*first, *second}), True
    shared = set(first).intersection(second)
    if (posts := [x for x in first if x in shared]) != [x for x in second if x in shared]:
        return None, False
    order, is_only = [], True
    gaps = zip(_gaps(first, shared), _gaps(second, shared), strict=True)
    for number, (ours, theirs) in enumerate(gaps):
        order += [*ours, *theirs, *posts[number : number + 1]]
        is_only = is_only and not (ours and theirs)
    return order, is_only


def _gaps(order: Sequence[Any], shared: set[Any]) -> list[list[Any]]:
    """The values before, between and after the shared ones."""
    gaps: list[list[Any]] = [[]]
    for value in order:
        if value in shared:
            gaps.append([])
        else:
            gaps[-1].append(value)
    return gaps
