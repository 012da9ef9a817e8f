"""Turns any Python item into flat features, and finds the pictures and sounds among its arrays."""

import contextlib
import re
import reprlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tfrecord_fs._datasets.html.record import (
    Hints,
    Meaning,
    Pixels,
    Raster,
    Samples,
    Spelled,
    Values,
    is_nested,
)
from tfrecord_fs._formats.media.image_headers import read_header

# A smaller array is more likely a table of numbers, and so is a larger one without channels.
_SMALLEST_IMAGE, _SMALLEST_MATRIX = 8, 16
_DEEPEST = 16
_MASK_NAME = re.compile(
    "(?<![a-z])(mask|seg|segmentation|label|class|instance|semantic)s?(?![a-z])", re.IGNORECASE
)
_DEPTH_NAME = re.compile("depth|disparity", re.IGNORECASE)
_PLAIN_MODES = ("L", "RGB", "RGBA", "I", "I;16", "F")  # PIL's modes whose arrays need no conversion


def features_of(item: Any, hints: Hints) -> dict[str, Values]:
    """The leaves of nested mappings and tuples, named by their paths."""
    return _with_raw_pixels({name: _values(name, x, hints) for name, x in _leaves(item, "")})


def _leaves(item: Any, path: str, depth: int = 0) -> Iterator[tuple[str, Any]]:
    if depth < _DEEPEST and isinstance(item, Mapping | tuple):
        for key, child in item.items() if isinstance(item, Mapping) else enumerate(item):
            name = f"{path}/{key}" if path else str(key)
            yield from _leaves(child, name, depth + 1)
    elif item is not None or not depth:
        yield path if depth else "item", item


def _values(name: str, item: Any, hints: Hints) -> Values:
    """A feature's values. The axis of steps is never part of a picture or a sound."""
    is_stepped = name in hints.stepped
    if name in hints.sample_rates:
        sounds = item if is_stepped else [item]
        return [Samples(np.asarray(x), hints.sample_rates[name]) for x in sounds]
    if is_stepped and isinstance(item, np.ndarray):
        return _pictures(item, name) or item
    value = _value(item, name, hints.meanings.get(name), 0)
    return value if is_nested(value) else [value]


def _value(item: Any, name: str, meaning: Meaning | None, depth: int) -> Any:
    if isinstance(item, bytes | bytearray | memoryview):
        return _file(bytes(item), name, meaning)
    if isinstance(item, str | int | float | np.generic | Spelled):
        return item
    if isinstance(item, list | tuple) and depth < _DEEPEST:
        if set(map(type, item)) <= {int, float}:
            return list(item)
        return [_value(child, name, meaning, depth + 1) for child in item]
    if not (hasattr(item, "__array__") or hasattr(item, "__array_interface__")):
        return reprlib.repr(item)
    array = _array(item)
    if array.dtype.kind in "OSU":
        return _value(array.tolist(), name, meaning, depth + 1)
    return _picture(array, name) or (array.ndim == 4 and _pictures(array, name)) or array[()]


def _array(item: Any) -> Any:
    """The array of a tensor or of a PIL image, which may have a palette or inks."""
    if hasattr(item, "getbands") and item.mode not in _PLAIN_MODES:
        item = item.convert("RGBA" if "A" in item.mode or "transparency" in item.info else "RGB")
    return np.asarray(item.detach().cpu() if hasattr(item, "detach") else item)


def _file(data: bytes, name: str, meaning: Meaning | None) -> bytes | Raster:
    """The bytes, or a raster if they are a PNG that would look wrong or black as it is."""
    if not data.startswith(b"\x89PNG"):
        return data
    with contextlib.suppress(ValueError):
        header = read_header(data)
        if meaning == "float bytes" and (header.channels, header.sample_bytes) == (4, 1):
            return Raster(data, meaning)
        if header.channels == 1 and not header.has_palette:
            if meaning == "class" or _MASK_NAME.search(name):
                return Raster(data, "class")
            if meaning or header.sample_bytes > 1 or _DEPTH_NAME.search(name):
                return Raster(data, "quantity")
    return data


def _pictures(array: Any, name: str) -> list[Pixels | Raster | None] | None:
    """A picture for each item of the first axis, if every item is one."""
    if array.ndim < 3 or not len(array) or not _picture(array[0], name):
        return None
    pictures = [_picture(x, name) for x in array]
    return pictures if all(pictures) else None


def _picture(stored: Any, name: str) -> Pixels | Raster | None:
    """The picture that an array is, with its channels first, last or left out."""
    if stored.ndim not in (2, 3) or stored.dtype.kind not in "biuf":
        return None
    array, is_bytes = np.atleast_3d(stored), stored.dtype == np.uint8
    if array.shape[2] > 4:
        array = array.transpose(1, 2, 0)
    smallest = _SMALLEST_IMAGE if is_bytes or stored.ndim == 3 else _SMALLEST_MATRIX
    if min(array.shape[:2]) < smallest or array.shape[2] not in (1, 3, 4 if is_bytes else 3):
        return None
    is_float, has_one_channel = stored.dtype.kind == "f", array.shape[2] == 1
    if has_one_channel and not is_float and _MASK_NAME.search(name):
        return Raster(stored, "class")
    if has_one_channel and _DEPTH_NAME.search(name):
        return Raster(stored, "quantity")
    if is_bytes or (is_float and array.min() >= 0 and array.max() <= 1):
        return Pixels(array, stored)
    return Raster(stored, "quantity") if has_one_channel and stored.ndim == 3 else None


def _with_raw_pixels(features: dict[str, Values]) -> dict[str, Values]:
    """Show bytes as an image where the record's own height and width give exactly their size."""
    for prefix in ("", "image/", "image_"):
        sizes = [*features.get(prefix + "height", ()), *features.get(prefix + "width", ())]
        if len(sizes) != 2 or not all(isinstance(n, int | np.integer) and n > 0 for n in sizes):
            continue
        area = int(sizes[0]) * int(sizes[1])
        for name, values in features.items():
            is_candidate = len(values) == 1 and isinstance(values[0], bytes) and "raw" in name
            if is_candidate and len(values[0]) in (area, 3 * area, 4 * area):
                array = np.frombuffer(values[0], np.uint8).reshape(*sizes, -1)
                features[name] = (
                    [Pixels(array, values[0])] if min(sizes) >= _SMALLEST_IMAGE else values
                )
    return features
