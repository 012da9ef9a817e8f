"""Finds the bounding boxes of an image, by the conventions of TFDS and the Object Detection API."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tfrecord_fs._datasets.html.record import Record, Values
from tfrecord_fs._datasets.html.text import scalar_text

_DETECTION_BOX = "image/object/bbox/"
_DETECTION_LABELS = ("image/object/class/text", "image/object/class/label")
_LABEL_NAMES = ("label", "category", "category_id", "class", "type")


class Box(NamedTuple):
    """The edges are fractions of the image's width and height."""

    left: float
    top: float
    right: float
    bottom: float
    label: str
    key: int | str  # Boxes of one class have the same key: its number, or else its name.


def boxes_of(record: Record, image: str, width: int, height: int) -> list[Box]:
    """The boxes that belong on one image feature of this size."""
    found = [*_detection_boxes(record, image), *_tfds_boxes(record, image, width, height)]
    return [box for box in found if np.isfinite(box[:4]).all()]


def _detection_boxes(record: Record, image: str) -> Iterator[Box]:
    edges = [record.features.get(_DETECTION_BOX + x, ()) for x in ("xmin", "ymin", "xmax", "ymax")]
    if image != "image/encoded" or len(set(map(len, edges))) > 1:
        return
    if not all(isinstance(x, float | np.floating) for values in edges for x in values):
        return
    texts, numbers = (_labels(record, name, len(edges[0])) for name in _DETECTION_LABELS)
    for left, top, right, bottom, text, number in zip(*edges, texts, numbers, strict=True):
        yield Box(
            left, top, right, bottom, text[0] or number[0], (number if number[0] else text)[1]
        )


def _tfds_boxes(record: Record, image: str, width: int, height: int) -> Iterator[Box]:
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
            rows[:, 2:] += rows[:, :2]
        if not box_format.startswith("REL_"):
            rows /= [width, height, width, height]
        labels = _labels(record, _label_beside(record, name), len(rows))
        for (left, top, right, bottom), label in zip(rows.tolist(), labels, strict=True):
            yield Box(left, top, right, bottom, *label)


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
