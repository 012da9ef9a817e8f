"""The rule for storing a number as float32, which is the only float that an Example has.

Rounding may move a number by less than `MOST_ROUNDING`, and may not make it infinite. The kernel
that encodes mappings has the same limit.
"""

from array import array
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import NDArray

MOST_ROUNDING = 0.005


class RoundingError(ValueError):
    """A number that float32 would change too much. The writer adds its own advice."""

    def __init__(self, value: float, stored: float) -> None:
        self.is_overflow = abs(stored) == float("inf")
        problem = "is too large for a" if self.is_overflow else f"would become {stored!r} as a"
        super().__init__(f"{value!r} {problem} float32")


def check_numbers(values: Sequence[float]) -> None:
    """Raise `RoundingError` for the first of these integers and floats that breaks the rule."""
    for value, stored in zip(values, array("f", values), strict=True):
        # Python compares an integer with a float exactly, but subtracts them as floats.
        if stored != value and (isinstance(value, int) or abs(stored - value) >= MOST_ROUNDING):
            raise RoundingError(value, stored)


def check_array(wide: "NDArray[Any]", narrow: "NDArray[Any]", is_accepted: bool = False) -> bool:
    """Apply the rule to floats and their float32 form, and say whether any was rounded.

    With `is_accepted` the user has asked for float32, so only an overflow is refused.
    """
    import numpy as np

    with np.errstate(invalid="ignore"):
        moves = np.abs(narrow - wide)  # NaN where the value is NaN or infinite
    largest = np.fmax.reduce(moves, initial=0.0)
    if largest >= (limit := np.inf if is_accepted else MOST_ROUNDING):
        first = (moves >= limit).argmax()
        raise RoundingError(float(wide[first]), float(narrow[first]))
    return bool(largest)
