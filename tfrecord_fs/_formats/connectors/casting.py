"""Casts a row's values to a declared dtype, and refuses a cast that would change an integer."""

import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfrecord_fs._formats.connectors.leaves import dtype_name
from tfrecord_fs._formats.tensors.conversion import bytes_array, check_integers_kept


def cast(value: Any, dtype: np.dtype[Any], exact: bool = False) -> NDArray[Any]:
    """A new contiguous array, or a `ValueError`. Floats are rounded unless `exact` is set."""
    if dtype.kind == "O":
        return bytes_array(value)
    array = np.asarray(value)
    if not array.size:
        return np.empty(array.shape, dtype)
    if dtype.kind in "fc":
        check_integers_kept(value, array)
    if array.dtype == dtype:
        return array.copy()
    is_integral = dtype.kind in "iub"
    if is_integral and array.dtype.kind in "fO":
        # NumPy makes floats or objects of a list of integers that no one signed type holds.
        items = np.array(value, object)
        try:
            array = np.array(list(map(operator.index, items.flat)), object).reshape(items.shape)
        except TypeError:
            raise ValueError(f"not all of its values are integers, as {dtype} needs") from None
    elif array.dtype.kind not in "biuf" + dtype.kind and array.dtype.name != "bfloat16":
        raise ValueError(f"its value {array.flat[0]!r:.60} is not a {dtype_name(dtype)}")
    if is_integral:
        lowest, highest = (
            (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        )
        for extreme in (int(array.min()), int(array.max())):
            if not lowest <= extreme <= highest:
                raise ValueError(f"its value {extreme} does not fit {dtype}")
        return array.astype(dtype, order="C")
    with np.errstate(over="ignore", invalid="ignore"):
        result = array.astype(dtype, order="C")
        if array.dtype.kind in "iu":
            changed = result.real.astype(array.dtype) != array
        elif exact:
            changed = (result != array) & ~np.isnan(array)
        else:
            changed = np.isinf(result) & np.isfinite(array)
    if changed.any():
        raise ValueError(f"its value {array[changed][0]} does not fit {dtype}")
    return result
