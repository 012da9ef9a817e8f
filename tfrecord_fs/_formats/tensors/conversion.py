"""Makes arrays of Python values, where NumPy alone would round integers or change text."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_EXACT_IN_FLOAT64 = 1 << 53


def check_integers_kept(value: Any, array: NDArray[Any]) -> None:
    """Raise `ValueError` if `array`, which is `np.asarray(value)`, has rounded an integer.

    NumPy chooses float64 for integers beside a float, and for a uint64 beside a negative number.
    """
    if array.dtype not in (np.float64, np.complex128) or not isinstance(value, list | tuple):
        return
    if (is_large := np.abs(array) >= _EXACT_IN_FLOAT64).any():
        for item in np.array(value, object)[is_large]:
            if np.asarray(item).dtype.kind in "iu" and int(item) != float(item):
                raise ValueError(f"its value {item} does not fit float64")


def bytes_array(value: Any) -> NDArray[Any]:
    """An array of `bytes` from any nesting of text and bytes. Anything else is a `ValueError`."""
    texts = np.asarray(value, object)
    return np.fromiter(map(_as_bytes, texts.flat), object, texts.size).reshape(texts.shape)


def _as_bytes(text: object) -> bytes:
    if isinstance(text, str):
        return text.encode()
    if isinstance(text, bytes | bytearray):
        return bytes(text)
    raise ValueError(f"its value {text!r:.60}, of type {type(text).__name__}, is not text")
