"""Timing a piece of work beside a peer and a limit.

A suite is a module with a `rows()` generator of `Row`s, named in `page.TITLES`. It may also
have a `notes()` generator of Markdown lines, for figures that are not times.
"""

import gc
import importlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

RUNS = 3
TURNS_SECONDS = 15
NEAR_LIMIT = -1.0  # The goal is to take at most `LIMIT_MARGIN` times as long as the row's limit.
LIMIT_MARGIN = 1.25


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
    goal: float | None  # the ratio aimed at, or `NEAR_LIMIT`
    limit: Limit | None = None

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours

    @property
    def is_short(self) -> bool:
        if self.goal == NEAR_LIMIT:
            return self.ours > LIMIT_MARGIN * self.limit.seconds
        return self.ratio < (self.goal or 0)

    @property
    def goal_text(self) -> str:
        if self.goal == NEAR_LIMIT:
            return f"{LIMIT_MARGIN} times the limit"
        return f"{self.goal:g}x" if self.goal else ""


def best(
    work: Callable[[], Any], runs: int = RUNS, output: Path | None = None, least: float = 0.5
) -> float:
    """The shortest of some runs, in seconds. Slow work is run fewer times, quick work more.

    `output` is a file that the work writes, and that is removed before each run. `least` is
    the fewest seconds to spend.
    """
    times: list[float] = []
    while not times or (len(times) < runs and sum(times) < 10) or sum(times) < least:
        if output:
            output.unlink(missing_ok=True)
        if not times or times[-1] > 0.01:  # With PyTorch imported, a collection takes 0.1 s.
            gc.collect()
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
        del result
    return min(times)


def in_turns(
    *works: Callable[[], Any], output: Path | None = None, seconds: float = TURNS_SECONDS
) -> list[float]:
    """The best time of each. They take turns, as a shared machine's speed drifts for seconds."""
    rounds, start = [], time.perf_counter()
    while len(rounds) < RUNS or time.perf_counter() - start < seconds:
        rounds.append([best(work, 1, output) for work in works])
    return [min(times) for times in zip(*rounds, strict=True)]


def check_equal(work: str, ours: Any, theirs: Any) -> None:
    """Nothing is timed unless both sides give the same answer."""
    if ours != theirs:
        raise AssertionError(f"{work}: the results differ")


def run_suite(suite: str) -> list[Row]:
    """The suite's rows, each printed as it is measured."""
    rows = []
    for row in importlib.import_module(f"benchmarks.{suite}").rows():
        limit = f"; {row.limit.name} {row.limit.seconds:.3f} s" if row.limit else ""
        times = f"{row.ours:.3f} s; {row.peer} {row.theirs:.3f} s"
        print(f"{row.work}: {times}; {row.ratio:.2f}x (goal {row.goal_text}){limit}", flush=True)
        rows.append(row)
    return rows


def measure_notes(suite: str) -> list[str]:
    """The lines of a suite's `notes()`, each printed as it is measured."""
    lines = []
    for line in getattr(importlib.import_module(f"benchmarks.{suite}"), "notes", list)():
        print(line, flush=True)
        lines.append(line)
    return lines


def count_traffic(suite: str) -> list[Any]:
    """The requests and bytes that a suite's `traffic()` generator counts."""
    return list(importlib.import_module(f"benchmarks.{suite}").traffic())
