"""Colours the pictures that have one number a pixel: depth by a scale, and masks by class."""

import colorsys
import functools
from typing import Any

import numpy as np

# The scale runs from dark blue to yellow, and grows lighter all the way.
_STOPS = np.array([(40, 30, 110), (45, 95, 160), (35, 155, 150), (115, 205, 90), (250, 230, 50)])
NOT_FINITE = (255, 0, 200)
_BACKGROUND = (34, 36, 42)
_GOLDEN_TURN = 0.381966  # Steps of this share of the circle keep near classes' hues apart.


def scale_colours(shares: Any) -> Any:
    """The colours of positions from 0 to 1 on the scale."""
    return _scale()[np.rint(shares * 255).astype(np.uint8)]


@functools.cache
def _scale() -> Any:
    places = np.linspace(0, 255, len(_STOPS))
    return np.stack([np.interp(range(256), places, x) for x in _STOPS.T], -1).astype(np.uint8)


def class_colour(number: int) -> tuple[int, ...]:
    if number == 0:
        return _BACKGROUND
    colour = colorsys.hsv_to_rgb(number * _GOLDEN_TURN % 1, 0.7, 1 - number // 8 % 3 * 0.2)
    return tuple(round(255 * x) for x in colour)


def finite_range(numbers: Any) -> tuple[Any, Any] | None:
    finite = numbers[np.isfinite(numbers)]
    return (finite.min(), finite.max()) if finite.size else None


def shares_of(numbers: Any, low: Any, high: Any) -> Any:
    """Where numbers lie between two others, from 0 to 1. Halving keeps the range finite."""
    return (numbers.astype(float) / 2 - float(low) / 2) / (float(high) / 2 - float(low) / 2 or 1)


def scaled_picture(numbers: Any) -> Any:
    """RGB pixels whose scale spans the picture's own finite values."""
    is_finite = np.isfinite(numbers)
    low, high = finite_range(numbers) or (0, 0)
    pixels = scale_colours(shares_of(np.where(is_finite, numbers, low), low, high))
    pixels[~is_finite] = NOT_FINITE
    return pixels


def class_picture(numbers: Any) -> Any:
    classes, inverse = np.unique(numbers, return_inverse=True)
    palette = np.array([class_colour(int(x)) for x in classes], np.uint8)
    return palette[inverse.reshape(numbers.shape)]
