"""Timing a piece of work beside a peer and a limit.

A suite is a module with a `rows()` generator of `Row`s, named in `__main__.py`.
"""

import gc
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

RUNS = 3


class Limit(NamedTuple):
    """What no implementation can beat on this machine, such as bare inflate."""

    name: str
    seconds: float


@dataclass(frozen=True)
class Row:
    work: str
    ours: float
    peer: str
    theirs: float
    goal: float  # the ratio aimed at
    limit: Limit | None = None

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


def best(work: Callable[[], Any], runs: int = RUNS) -> float:
    """The shortest of some runs, in seconds. Slow work is run fewer times, quick work more."""
    times: list[float] = []
    while not times or (len(times) < runs and sum(times) < 10) or sum(times) < 0.5:
        gc.collect()
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
        del result
    return min(times)


def check_equal(work: str, ours: Any, theirs: Any) -> None:
    """Nothing is timed unless both sides give the same answer."""
    if ours != theirs:
        raise AssertionError(f"{work}: the results differ")
