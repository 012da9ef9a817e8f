"""A record as every layout shows it: flat features, whose values may be pictures and sounds."""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np

from tfrecord_fs._base.errors import TFRecordError
from tfrecord_fs._storage.store import redact

# A feature's values. Each is a number, bytes, a string, one of the classes below, or again a list
# or an array.
Values: TypeAlias = Any
# What the one number of each pixel is. TFDS stores "float bytes" as the channels of an RGBA PNG.
Meaning: TypeAlias = Literal["class", "quantity", "float bytes"]

PAYLOAD = "__record"  # the one feature of a payload that does not have the source's format


@dataclass(frozen=True)
class Hints:
    """What a source's description says of its features, each by its path.

    Attributes:
        class_names: The names of a label's numbers, or of a mask's.
        box_formats: TFDS's name for the order and the unit of a box's coordinates.
        sample_rates: For a sound that is stored as samples, their rate if it is declared.
        meanings: The pictures whose pixels are not colours.
        stepped: The features whose first axis is the steps of an episode or the frames of a video.
        declared: The columns that have a declared type, in their order.
        payloads: What the payloads should be, in the plural.
    """

    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    box_formats: Mapping[str, str] = field(default_factory=dict)
    sample_rates: Mapping[str, int | None] = field(default_factory=dict)
    meanings: Mapping[str, Meaning] = field(default_factory=dict)
    stepped: frozenset[str] = frozenset()
    declared: Sequence[str] = ()
    payloads: str = "Examples"

    def column_number(self, feature: str) -> int | None:
        """Which declared column is this feature, or has it as a field."""
        return self._numbers.get(feature, self._numbers.get(re.split("[/.]", feature)[0]))

    @functools.cached_property
    def _numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.declared)}


@dataclass(frozen=True)
class Spelled:
    """A value that is neither a plain number nor a text, such as a time or a decimal."""

    text: str

    def __str__(self) -> str:
        return self.text


NULL = Spelled("null")


@dataclass(frozen=True)
class Pixels:
    """An image that is not a file.

    Attributes:
        array: It has a height, a width and 1, 3 or 4 channels, of uint8 or of floats from 0 to 1.
        stored: The bytes or the array that the record has.
    """

    array: Any
    stored: Any


@dataclass(frozen=True)
class Raster:
    """An image of one number a pixel, such as a depth or a class. `stored` is a PNG or an array."""

    stored: Any
    meaning: Meaning


@dataclass(frozen=True)
class Samples:
    """A sound that is not a file: an array of frames, with or without an axis of channels."""

    stored: Any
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


def describe_error(error: BaseException) -> str:
    """An error as one plain message. Only an unexpected kind of error is named."""
    is_expected = isinstance(error, TFRecordError | OSError | ValueError | ImportError)
    message = redact(str(error))
    return message if is_expected and message else f"{type(error).__name__}: {message}"


def is_nested(value: Any) -> bool:
    """Whether a value holds further values."""
    return isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim > 0)


def stored_form(value: Any) -> Any:
    """What the record has, where the value is a picture or a sound that was made of it."""
    return value.stored if isinstance(value, Pixels | Raster | Samples) else value
