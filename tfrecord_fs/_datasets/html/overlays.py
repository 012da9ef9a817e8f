"""Draws what goes on and below a picture: boxes with their names, their faults, and legends."""

import collections
import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrecord_fs._base.wording import width_of
from tfrecord_fs._datasets.html import colours
from tfrecord_fs._datasets.html.boxes import Box
from tfrecord_fs._datasets.html.markup import Content, Element, element
from tfrecord_fs._datasets.html.media import numbers_of
from tfrecord_fs._datasets.html.record import Raster, describe_error
from tfrecord_fs._datasets.html.text import class_name, shortened

MOST_BOXES = 500
_COLOURS = 16  # records.css has a class for each
_SMALLEST_LABELLED = 120  # Labels would hide a smaller picture.
_LETTER, _LINE, _MARGIN = 6.7, 14, 3  # the size of a label's monospaced letters, in pixels
_ROWS = (0, 1, -1, 2, -2, 3, -3)  # where a label may go, in lines below its box's corner
_MOST_LISTED, _SCALE_STEPS = 40, 32


def colour_of(key: int | str) -> int:
    """The colour that a class has in every record, unless another on its picture has it too."""
    return (key if isinstance(key, int) else zlib.crc32(key.encode())) % _COLOURS


def _box_colours(boxes: Sequence[Box]) -> dict[int | str, int]:
    """A colour for each class. Of those that share one, all but the first take a spare one."""
    found = {key: colour_of(key) for key in sorted({box.key for box in boxes}, key=str)}
    spare, used = [n for n in range(_COLOURS) if n not in found.values()], set()
    for key, colour in found.items():
        if colour in used and spare:
            found[key] = spare.pop(0)
        used.add(colour)
    return found


def drawn_boxes(boxes: Sequence[Box], width: int, height: int) -> Content:
    """The boxes for a picture that is shown at this size, and a mark if any is faulty."""
    is_labelled = max(width, height) >= _SMALLEST_LABELLED
    taken: list[tuple[float, float, float]] = []
    frames, labels, colour = [], [], _box_colours(boxes)
    # Faulty boxes come first, so that they are drawn and named however many there are.
    for box in sorted(boxes, key=lambda x: not x.faults)[:MOST_BOXES]:
        if not all(map(math.isfinite, box[:4])):
            continue
        left, right = _inside(box.left, box.right, width)
        top, bottom = _inside(box.top, box.bottom, height)
        group = f"g.c{colour[box.key]}" + ".faulty" * bool(box.faults)
        size = {"width": f"{right - left:.2%}", "height": f"{bottom - top:.2%}"}
        frames.append(element(group, element("rect", x=f"{left:.2%}", y=f"{top:.2%}", **size)))
        if is_labelled and box.label:
            corner = left * width, top * height
            labels.append(element(group, _label(box.label, corner, (width, height), taken)))
    frame = {"viewBox": f"0 0 {width} {height}", "preserveAspectRatio": "none"}
    count = sum(bool(box.faults) for box in boxes)
    text = f"! {count:,}" + f" faulty box{'es' * (count > 1)}" * is_labelled
    mark = element("span.fault", text, title="\n".join(_faults(boxes))) if count else None
    return [element("svg.boxes", frames, labels, **frame) if frames else None, mark]


def _inside(one: float, other: float, side: int) -> tuple[float, float]:
    """Two edges in order, moved into the picture and at least a pixel apart."""
    low, high = sorted((one, other))
    low = min(max(low, 0), 1 - 1 / side)
    return low, min(max(high, low + 1 / side), 1)


def _label(
    text: str,
    corner: tuple[float, float],
    size: tuple[int, int],
    taken: list[tuple[float, float, float]],
) -> Element | None:
    """A name near its box's corner, inside the picture, and clear of the names in `taken`."""
    while (length := _LETTER * width_of(text)) > size[0] - 2 * _MARGIN:
        if len(text) < 3:
            return None
        text = text[:-2] + "…"
    x = min(corner[0] + _MARGIN, size[0] - _MARGIN - length)
    for row in _ROWS:
        y = min(max(corner[1] + row * _LINE, 0), size[1] - _LINE - 1)
        if not any(
            abs(y - at) < _LINE and x < end and start < x + length for start, end, at in taken
        ):
            taken.append((x - _MARGIN, x + length + _MARGIN, y))
            return element("text", text, x=f"{x:.1f}", y=f"{y:.1f}", dy="1.05em")
    return None


def _faults(boxes: Sequence[Box]) -> list[str]:
    """A sentence for each kind of fault, with the numbers of its first boxes."""
    found = collections.defaultdict(list)
    for number, box in enumerate(boxes):
        for fault in box.faults:
            found[fault].append(str(number))
    return [
        f"Box{'es' * (len(numbers) > 1)} {shortened(', '.join(numbers), 60)}: {fault}."
        for fault, numbers in found.items()
    ]


def box_legend(boxes: Sequence[Box]) -> Content:
    """The boxes' faults, and all their classes, since a crowded picture cannot name each box."""
    classes = collections.Counter((box.label, box.key) for box in boxes if box.label)
    colour = _box_colours(boxes)
    names = [
        element(f"span.label.c{colour[key]}", label, element("span.dim", f" \u00d7{count:,}"))
        for (label, key), count in classes.most_common(_MOST_LISTED)
    ]
    faults = [element("span.problem", text) for text in _faults(boxes)]
    return [faults, element("span.legend", names) if names else None]


def raster_legend(raster: Raster, names: Sequence[str]) -> Element:
    """The colour of each class that a mask has, or the scale of a quantity with its two ends."""
    try:
        numbers = numbers_of(raster)
    except (ImportError, ValueError) as error:
        return element("span.problem", describe_error(error))
    parts: list[Content] = []
    if raster.meaning == "class":
        classes = np.unique(numbers).astype(int).tolist()
        for x in classes[:_MOST_LISTED]:
            name = class_name(x, names)
            parts.append(_key([colours.class_colour(x)], f"{name} {x}" if name else str(x)))
        if len(classes) > _MOST_LISTED:
            parts.append(element("span.more", f"… {len(classes):,} classes"))
        return element("span.legend", parts)
    if ends := colours.finite_range(numbers):
        scale = colours.scale_colours(np.linspace(0, 1, _SCALE_STEPS))
        parts += [element("span", str(ends[0])), _key(scale, str(ends[1]))]
    if not np.isfinite(numbers).all():
        parts.append(_key([colours.NOT_FINITE], "NaN or infinite"))
    return element("span.legend", parts)


def _key(stripes: Any, text: str) -> Element:
    rectangles = [
        element("rect", x=n, width=len(stripes) - n, height=1, fill="#" + bytes(list(x)).hex())
        for n, x in enumerate(stripes)
    ]
    frame = {"viewBox": f"0 0 {len(stripes)} 1", "preserveAspectRatio": "none"}
    width = max(3 * len(stripes), 11)
    return element("span", element("svg", rectangles, width=width, height=11, **frame), " ", text)
