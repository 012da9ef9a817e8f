"""Finds the integers that NumPy rounds when it makes one array of a list."""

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
