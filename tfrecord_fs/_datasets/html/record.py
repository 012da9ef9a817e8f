"""Turns a payload, or a dataset's item, into the flat features that every layout shows."""

import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from tfrecord_fs._base.errors import TFRecordError
from tfrecord_fs._formats.example.mappings import decode_example
from tfrecord_fs._storage.store import redact

# A feature's values. Each is a number, bytes, a string, a `Pixels`, or again a list or an array.
Values: TypeAlias = Any

PAYLOAD = "__record"  # the one feature of a payload that is not an Example
_SMALLEST_IMAGE = 8  # A smaller array of bytes is more likely a table of numbers.
_DEEPEST = 16


@dataclass(frozen=True)
class Hints:
    """What a data set's description says of its features, each by its path.

    Attributes:
        class_names: The names of a label's numbers.
        box_formats: TFDS's name for the order and the unit of a box's coordinates.
        sample_rates: For a sound that is stored as samples, their rate if it is declared.
        stepped: The features whose first axis is the steps of an episode or the frames of a video.
    """

    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    box_formats: Mapping[str, str] = field(default_factory=dict)
    sample_rates: Mapping[str, int | None] = field(default_factory=dict)
    stepped: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Pixels:
    """An image that is not a file: uint8 of a height, a width and 1, 3 or 4 channels."""

    array: Any


@dataclass(frozen=True)
class Samples:
    """A sound that is not a file: an array of frames, with or without an axis of channels."""

    array: Any
    rate: int | None


@dataclass(frozen=True)
class Record:
    """One record as it is shown.

    Attributes:
        position: Its position in the source, which is what `dataset[position]` takes.
        problem: Why the features are missing, or are not decoded as described.
    """

    position: int
    features: Mapping[str, Values]
    hints: Hints = field(default_factory=Hints)
    problem: str | None = None


@dataclass(frozen=True)
class Presenter:
    """Makes records of one source's payloads.

    Attributes:
        decode: Gives the item for a payload and its number. None shows the stored features.
        hints: They apply to what `decode` gives.
    """

    decode: Callable[[bytes, int], Any] | None = None
    hints: Hints = field(default_factory=Hints)

    def record(self, position: int, payload: bytes, number: int) -> Record:
        """The decoded record, or else the stored features with the reason."""
        if self.decode is None:
            return stored_record(position, payload)
        try:
            item = self.decode(payload, number)
            if isinstance(item, bytes):
                return stored_record(position, item)
            features = {name: self._values(name, value) for name, value in _flat_features(item, "")}
        except CancelledError:
            raise
        except Exception as error:  # A function given to `map` may raise anything.
            problem = f"Decoding failed, so these are the stored values. {describe_error(error)}"
            return Record(position, stored_record(position, payload).features, problem=problem)
        return Record(position, _with_raw_pixels(features), self.hints)

    def _values(self, name: str, item: Any) -> Values:
        """A feature's values. The axis of steps is never part of a picture or a sound."""
        is_stepped = name in self.hints.stepped
        if name in self.hints.sample_rates:
            rate = self.hints.sample_rates[name]
            return [Samples(array, rate) for array in (item if is_stepped else [item])]
        is_bytes = isinstance(item, np.ndarray) and item.dtype == np.uint8
        value = _value(list(item) if is_stepped and is_bytes else item, 0)
        return value if is_nested(value) else [value]


def stored_record(position: int, payload: bytes) -> Record:
    try:
        features = decode_example(payload)
    except TFRecordError as error:
        return Record(position, {PAYLOAD: [payload]}, problem=str(error))
    return Record(position, _with_raw_pixels(dict(sorted(features.items()))))


def describe_error(error: BaseException) -> str:
    """An error as one plain message. Only an unexpected kind of error is named."""
    is_expected = isinstance(error, TFRecordError | OSError | ValueError | ImportError)
    message = redact(str(error))
    return message if is_expected and message else f"{type(error).__name__}: {message}"


def is_nested(value: Any) -> bool:
    """Whether a value holds further values."""
    return isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _flat_features(item: Any, path: str, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """The leaves of nested mappings and tuples, named by their paths."""
    if depth < _DEEPEST and isinstance(item, Mapping | tuple):
        for key, child in item.items() if isinstance(item, Mapping) else enumerate(item):
            yield from _flat_features(child, f"{path}/{key}" if path else str(key), depth + 1)
    elif item is not None or not path:
        yield path or "item", item


def _value(item: Any, depth: int) -> Any:
    if isinstance(item, bytes | str | int | float | np.generic):
        return item
    if isinstance(item, bytearray | memoryview):
        return bytes(item)
    if isinstance(item, list | tuple) and depth < _DEEPEST:
        if set(map(type, item)) <= {int, float, bytes}:
            return list(item)
        return [_value(child, depth + 1) for child in item]
    if not (hasattr(item, "__array__") or hasattr(item, "__array_interface__")):
        return reprlib.repr(item)
    array = np.asarray(item)
    if array.dtype.kind in "OSU":
        return _value(array.tolist(), depth + 1)
    if pixels := _as_pixels(array):
        return pixels
    if array.ndim == 4 and len(array) and _as_pixels(array[0]):
        return list(map(Pixels, array))
    return array[()]


def _as_pixels(array: Any) -> Pixels | None:
    if array.dtype != np.uint8 or array.ndim not in (2, 3):
        return None
    array = np.atleast_3d(array)
    is_image = min(array.shape[:2]) >= _SMALLEST_IMAGE and array.shape[2] in (1, 3, 4)
    return Pixels(array) if is_image else None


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
                pixels = _as_pixels(np.frombuffer(values[0], np.uint8).reshape(*sizes, -1))
                features[name] = [pixels] if pixels else values
    return features
