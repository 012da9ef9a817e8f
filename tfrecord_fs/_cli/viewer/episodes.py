"""Finds the features of a record that have a value for each step, and plots the numeric ones."""

import itertools
from dataclasses import replace

import numpy as np

from tfrecord_fs._datasets.html.markup import Element, element
from tfrecord_fs._datasets.html.record import Record, Values
from tfrecord_fs._datasets.html.values import leaves

_FIRST_FLAG = "steps/is_first"  # RLDS gives every step this flag.
_MOST_LINES, _MOST_POINTS = 8, 400


def with_steps(record: Record) -> Record:
    """The record with its stepped features named in its hints, where no description names them.

    These are the feature lists of a SequenceExample, and the `steps/` of an RLDS episode.
    """
    if record.hints.stepped:
        return record
    features = dict(record.features)
    steps = len(features.get(_FIRST_FLAG, ()))
    stepped = set()
    for name, values in record.features.items():
        if not (isinstance(values, list) and values):
            continue
        if steps and name.startswith("steps/") and len(values) % steps == 0:
            if (size := len(values) // steps) > 1:
                features[name] = [values[n : n + size] for n in range(0, len(values), size)]
            stepped.add(name)
        elif isinstance(values[0], list):
            stepped.add(name)
    return replace(
        record, features=features, hints=replace(record.hints, stepped=frozenset(stepped))
    )


def stepped_names(record: Record) -> list[str]:
    return [name for name in record.features if name in record.hints.stepped]


def step_count(record: Record) -> int:
    return max((len(record.features[name]) for name in stepped_names(record)), default=0)


def plot(values: Values, step: int) -> Element | None:
    """Lines of a few numbers over all steps, with a mark at this one. None for other values."""
    first = [value for _, value in itertools.islice(leaves(values[0]), _MOST_LINES + 1)]
    is_numeric = all(isinstance(value, int | float | np.number | np.bool_) for value in first)
    if len(values) < 2 or not (is_numeric and 0 < len(first) <= _MOST_LINES):
        return None
    stride = -(-len(values) // _MOST_POINTS)
    sampled = values[::stride]
    try:
        rows = np.array(sampled, float).reshape(len(sampled), -1)
    except (ValueError, TypeError):  # The steps differ in their lengths, or are not numbers.
        return None
    if not rows.size or not np.isfinite(rows).all():
        return None
    heights = 29 - 28 * (rows - rows.min()) / (np.ptp(rows) or 1)
    lines = [
        element(
            f"polyline.c{(5 + n) % _MOST_LINES}",
            points=" ".join(f"{stride * x},{y:.1f}" for x, y in enumerate(column)),
        )
        for n, column in enumerate(heights.T)
    ]
    mark = element("line", x1=step, x2=step, y1=0, y2=30)
    frame = {"viewBox": f"0 0 {len(values) - 1} 30", "preserveAspectRatio": "none"}
    return element("svg.plot", lines, mark, aria_hidden="true", **frame)
