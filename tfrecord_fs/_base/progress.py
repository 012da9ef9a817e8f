"""A progress bar for long work, shown in a terminal or a notebook."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import TypeAlias

Advance: TypeAlias = Callable[[int], object]


def no_progress(amount: int) -> None:
    """Do nothing. This is the `Advance` callback when no bar is shown."""


def _is_watched() -> bool:
    """Whether the process runs in a notebook or has a terminal as its standard error."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextlib.contextmanager
def progress_bar(
    progress: bool | None, label: str, total: int | None, unit: str = "B"
) -> Iterator[Advance]:
    """Show a bar for the length of a `with` block, and yield the function that advances it.

    With `progress=None`, the bar appears after two seconds, and only in a terminal or notebook.
    """
    if not (_is_watched() if progress is None else progress):
        yield no_progress
        return
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[type-arg,unused-ignore]
        monitor_interval = 0  # Disable tqdm's monitor thread, which would outlive the bar.

    delay = 0 if progress else 2
    with Bar(desc=label, total=total, unit=unit, unit_scale=True, delay=delay) as bar:
        yield bar.update
