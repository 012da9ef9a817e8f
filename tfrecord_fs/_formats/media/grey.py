"""Converts colour to grey with the arithmetic of libpng, which TensorFlow uses."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

_WEIGHTS = np.array([9797, 19234, 3737], np.uint32)  # of red, green and blue, out of 2**15
_HALF = 1 << 14
_UNIT = 100_000  # PNG stores a gamma of 1 as this number.
_NEGLIGIBLE = 5_000  # libpng takes a gamma this close to 1 for 1.
_NARROWING_SHIFT = 5  # On the way to 8 bits, libpng's gamma tables ignore so many low bits.


def to_grey(colours: NDArray[Any], gamma: int | None, is_narrowed: bool) -> NDArray[Any]:
    """One channel from RGB. A PNG that declares a `gamma` is averaged in linear light.

    `is_narrowed` says that 16-bit samples are about to be cut to 8 bits.
    """
    is_wide = colours.itemsize == 2
    if not gamma or max(abs(x - _UNIT) for x in (gamma, _inverse(gamma))) <= _NEGLIGIBLE:
        return (colours @ _WEIGHTS + _HALF * is_wide >> 15)[..., None]
    bits, shift = 8 * colours.itemsize, _NARROWING_SHIFT * (is_wide and is_narrowed)
    linear = _power_table(_inverse(gamma), bits, shift)[colours >> shift] @ _WEIGHTS + _HALF >> 15
    grey = _power_table(_inverse(_inverse(gamma)), bits, shift)[linear >> shift]
    red, green, blue = np.moveaxis(colours, -1, 0)
    return np.where((red == green) & (red == blue), red, grey)[..., None]


def _inverse(gamma: int) -> int:
    return int(_UNIT * _UNIT / gamma + 0.5)


@functools.lru_cache(16)
def _power_table(gamma: int, bits: int, shift: int) -> NDArray[np.uint32]:
    """Each sample without its `shift` low bits, raised to the power `gamma`."""
    exponent = gamma / _UNIT if abs(gamma - _UNIT) > _NEGLIGIBLE else 1
    samples = np.linspace(0, 1, 1 << bits - shift)
    return np.floor(((1 << bits) - 1) * samples**exponent + 0.5).astype(np.uint32)
