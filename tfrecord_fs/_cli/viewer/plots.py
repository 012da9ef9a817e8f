"""Plots an episode's numbers over its steps: each dimension alone, on its own labelled scale."""

from typing import Any

import numpy as np

from tfrecord_fs._base.wording import counted
from tfrecord_fs._datasets.html.colours import finite_range, shares_of
from tfrecord_fs._datasets.html.markup import Element, element
from tfrecord_fs._datasets.html.record import Values
from tfrecord_fs._datasets.html.values import first_leaf

_MOST_LINES, _MOST_SPANS, _HEIGHT = 64, 400, 100


def plots(values: Values) -> Element | None:
    """A plot for each of a step's first numbers, or None if the steps are not numbers."""
    if len(values) < 2 or not isinstance(first_leaf(values), int | float | np.number | np.bool_):
        return None
    try:
        rows = np.asarray(values).reshape(len(values), -1)
    except ValueError:  # The steps differ in their lengths.
        return None
    if rows.dtype.kind not in "biuf":
        return None
    count = rows.shape[1]
    shown = [_plot(rows[:, n], f"[{n}]" * (count > 1)) for n in range(min(count, _MOST_LINES))]
    rest = f"the first {_MOST_LINES} of {counted(count, 'dimension')}"
    return element("div.plots", shown, element("span.more", rest) if count > _MOST_LINES else None)


def _plot(numbers: Any, name: str) -> Element:
    is_finite, ends = np.isfinite(numbers), finite_range(numbers)
    steps, gaps = np.flatnonzero(is_finite), np.flatnonzero(~is_finite)
    parts, scale = [], []
    if ends:
        steps = steps[_extremes(numbers[steps])]
        is_constant = ends[0] == ends[1]  # A line at the bottom would look like zero.
        heights = _HEIGHT * (1 - shares_of(numbers[steps], *ends) - is_constant / 2)
        points = " ".join(f"{x},{y:.1f}" for x, y in zip(steps, heights, strict=True))
        parts.append(element("polyline", points=points))
        scale.append(f"always {ends[0]!s}" if is_constant else " to ".join(_end_texts(*ends)))
    if len(gaps):
        marked = gaps[np.unique(gaps * _MOST_SPANS // len(numbers), return_index=True)[1]]
        parts += [element("line.gap", x1=x, x2=x, y1=0, y2=_HEIGHT) for x in marked]
        scale.append(f"{len(gaps):,} not finite")
    frame = {"viewBox": f"0 0 {len(numbers) - 1} {_HEIGHT}", "preserveAspectRatio": "none"}
    now = element("line.now", x1=0, x2=0, y1=0, y2=_HEIGHT)
    caption = element("figcaption", element("span", name), element("span.dim", ", ".join(scale)))
    return element("figure", caption, element("svg.plot", parts, now, aria_hidden="true", **frame))


def _extremes(numbers: Any) -> list[int]:
    """The rows to draw: both ends, and the lowest and the highest of each span."""
    size = -(-len(numbers) // _MOST_SPANS)
    spans = [(start, numbers[start : start + size]) for start in range(0, len(numbers), size)]
    found = {start + int(row) for start, span in spans for row in (span.argmin(), span.argmax())}
    return sorted({0, len(numbers) - 1, *found})


def _end_texts(low: Any, high: Any) -> list[str]:
    """Two unequal numbers in as few digits as tell them apart, and at least four."""
    if low.dtype.kind != "f":
        return [str(low), str(high)]
    if float(high) - float(low) >= 10_000 and max(-low, high) < 1e12:
        return [f"{low:,.0f}", f"{high:,.0f}"]
    texts = ([f"{low:.{digits}g}", f"{high:.{digits}g}"] for digits in range(4, 18))
    return next(pair for pair in texts if pair[0] != pair[1])
