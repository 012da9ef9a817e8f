"""Finds the bounding boxes of an image, by the conventions of TFDS and the Object Detection API."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tfrecord_fs._datasets.html.record import Record, Values
from tfrecord_fs._datasets.html.text import scalar_text

_DETECTION_BOX = "image/object/bbox/"
_DETECTION_EDGES = ("xmin", "ymin", "xmax", "ymax")
_DETECTION_LABELS = ("image/object/class/text", "image/object/class/label")
_LABEL_NAMES = ("label", "category", "category_id", "class", "type")
_LARGEST_FRACTION = 2  # A box that should be in fractions, and reaches further, is in pixels.


class Box(NamedTuple):
    """The edges are fractions of the image's width and height."""

    left: float
    top: float
    right: float
    bottom: float
    label: str
    key: int | str  # Boxes of one class have the same key: its number, or else its name.
    faults: tuple[str, ...]


def boxes_of(record: Record, image: str, width: int, height: int) -> list[Box]:
    """The boxes that belong on one image feature of this size, each with what is wrong with it."""
    size = (width, height, width, height)
    return [*_detection_boxes(record, image, size), *_tfds_boxes(record, image, size)]


def _detection_boxes(record: Record, image: str, size: Sequence[int]) -> Iterator[Box]:
    names = [_DETECTION_BOX + x for x in _DETECTION_EDGES]
    edges = [record.features.get(name, ()) for name in names]
    if image != "image/encoded":
        return
    if not all(isinstance(x, int | float | np.number) for values in edges for x in values):
        return
    count = max(map(len, edges))
    faults = _unequal(record, [*names, *(x for x in _DETECTION_LABELS if _has(record, x))])
    texts, numbers = (_labels(record, name, count) for name in _DETECTION_LABELS)
    rows = itertools.zip_longest(*edges, fillvalue=math.nan)
    for row, text, number in zip(rows, texts, numbers, strict=True):
        label = text[0] or number[0], (number if number[0] else text)[1]
        yield _checked(list(map(float, row)), size, True, label, faults)


def _tfds_boxes(record: Record, image: str, size: Sequence[int]) -> Iterator[Box]:
    """A description does not say which image a box is on. TFDS draws it on `image`."""
    hints = record.hints
    is_main = image == "image" or ("image" not in record.features and "/" not in image)
    for name, box_format in hints.box_formats.items():
        values: Values = record.features.get(name)
        if not is_main or name in hints.stepped or not isinstance(values, np.ndarray):
            continue
        rows = values.reshape(-1, 4).astype(float)
        if box_format.endswith("YXYX"):
            rows = rows[:, [1, 0, 3, 2]]
        elif box_format.endswith("XYWH"):
            with np.errstate(invalid="ignore"):
                rows[:, 2:] += rows[:, :2]
        beside = _label_beside(record, name)
        is_parallel = "/" in name and values.ndim == 2 and beside
        faults = _unequal(record, [name, beside]) if is_parallel else ()
        for row, label in zip(rows.tolist(), _labels(record, beside, len(rows)), strict=True):
            yield _checked(row, size, box_format.startswith("REL_"), label, faults)


def _has(record: Record, name: str) -> bool:
    return len(record.features.get(name, ())) > 0


def _unequal(record: Record, names: Sequence[str]) -> tuple[str, ...]:
    """The fault of lists that should have one item for each box and do not, or nothing."""
    lengths = {name.rpartition("/")[2]: len(record.features.get(name, ())) for name in names}
    listed = ", ".join(f"{name} {length:,}" for name, length in lengths.items())
    return (f"in lists of unequal length ({listed})",) if len(set(lengths.values())) > 1 else ()


def _checked(
    edges: list[float],
    size: Sequence[int],
    is_relative: bool,
    label: tuple[str, int | str],
    known_faults: tuple[str, ...],
) -> Box:
    is_finite = all(map(math.isfinite, edges))
    is_in_pixels = is_relative and is_finite and min(edges[2:]) > _LARGEST_FRACTION
    if is_in_pixels or not is_relative:
        edges = [edge / side for edge, side in zip(edges, size, strict=True)]
    left, top, right, bottom = edges
    # Rounding may put an edge up to half a pixel beyond the picture.
    is_outside = any(abs(x - 0.5) > 0.5 + 0.5 / n for x, n in zip(edges, size, strict=True))
    faults = {
        "not drawn, as an edge is NaN, infinite or missing": not is_finite,
        "in pixels, not in fractions of the picture": is_in_pixels,
        "reversed": right < left or bottom < top,
        "without area": right == left or bottom == top,
        "outside the picture": is_finite and is_outside,
    }
    found = (*known_faults, *(fault for fault, is_so in faults.items() if is_so))
    return Box(left, top, right, bottom, *label, found)


def _label_beside(record: Record, box: str) -> str:
    """The feature that names the boxes: a sibling of a usual name, or else any class label."""
    parent = box[: box.rfind("/") + 1]
    siblings = [x for x in record.hints.class_names if x[: x.rfind("/") + 1] == parent]
    candidates = [*(parent + name for name in _LABEL_NAMES), *siblings]
    return next((name for name in candidates if name in record.features), "")


def _labels(record: Record, name: str, count: int) -> list[tuple[str, int | str]]:
    """Each box's label and key. They are empty unless the feature has exactly so many values."""
    values = record.features.get(name, ())
    if len(values) != count:
        return [("", "")] * count
    names = record.hints.class_names.get(name, ())
    texts = [scalar_text(value, 40, names) for value in values]
    pairs = zip(texts, values, strict=True)
    return [(text, int(x) if isinstance(x, int | np.integer) else text) for text, x in pairs]


def describes_boxes(record: Record, name: str) -> bool:
    """Whether a feature is one of those that are drawn as boxes, or their labels."""
    boxes = record.hints.box_formats
    labels = (_label_beside(record, box) for box in boxes if "/" in box)
    return name.startswith("image/object/") or name in boxes or name in labels
