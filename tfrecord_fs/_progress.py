"""A progress bar for long work, shown in a terminal or a notebook."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import TypeAlias

Advance: TypeAlias = Callable[[int], object]


def no_progress(amount: int) -> None:
    """The `Advance` of work that nobody watches."""


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextlib.contextmanager
def progress_bar(
    progress: bool | None, label: str, total: int | None, unit: str = "B"
) -> Iterator[Advance]:
    """Give a function that advances the bar. With `progress=None` it appears after two seconds."""
    if not (_is_watched() if progress is None else progress):
        yield no_progress
        return
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[type-arg,unused-ignore]
        monitor_interval = 0  # tqdm's monitor is a thread that would outlive the work.

    delay = 0 if progress else 2
    with Bar(desc=label, total=total, unit=unit, unit_scale=True, delay=delay) as bar:
        yield bar.update
