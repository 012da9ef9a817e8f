"""Tests of one pandas column as Arrow expressions that select exactly the same rows."""

import contextlib
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc


class UntranslatableError(Exception):
    """pandas' meaning has no known equivalent, so pandas has to evaluate the test."""


@dataclass(frozen=True)
class PandasColumn:
    """A column's Arrow field and its dtype, which decides how a missing value compares."""

    field: pa.Field
    dtype: Any

    def compare(self, operation: Callable[[Any, Any], Any], value: object) -> pc.Expression:
        column = pc.field(self.field.name)
        result = operation(column, self._scalar(value))
        if self._has_na:
            return result
        # NaN stands for a missing value, so the result is true or false and never unknown.
        return result | column.is_null() if operation is operator.ne else result & column.is_valid()

    def is_in(self, values: object) -> pc.Expression:
        # pandas and Arrow hash floats differently, as with -0.0.
        if not isinstance(values, list | np.ndarray) or pa.types.is_floating(self.field.type):
            raise UntranslatableError
        if len(values) == 0:  # No value would show whether Arrow can look up the column's type.
            raise UntranslatableError
        scalars = [self._scalar(value) for value in np.asarray(values, object).tolist()]
        return pc.field(self.field.name).isin(pa.array(scalars, self.field.type))

    def is_missing(self) -> pc.Expression:
        is_float = pa.types.is_floating(self.field.type)
        if is_float and self._has_na:  # Whether NaN is missing there depends on pandas' options.
            raise UntranslatableError
        return pc.field(self.field.name).is_null(nan_is_null=is_float)

    def is_true(self) -> pc.Expression:
        if not pa.types.is_boolean(self.field.type):
            raise UntranslatableError
        return self.compare(operator.eq, True)

    @property
    def _has_na(self) -> bool:
        return getattr(self.dtype, "na_value", None) is pd.NA

    def _scalar(self, value: Any) -> pa.Scalar:
        """The value in the column's type, if pandas would compare in that type too."""
        data_type, types = self.field.type, pa.types
        with contextlib.suppress(OverflowError, ValueError, FloatingPointError):
            if types.is_floating(data_type) and isinstance(self.dtype, np.dtype):
                if type(value) in (int, float, self.dtype.type):
                    with np.errstate(over="raise"):
                        return pa.scalar(self.dtype.type(value))
            elif types.is_integer(data_type):
                if type(value) is int or isinstance(value, np.signedinteger):
                    return pa.scalar(int(value), data_type)
            elif (type(value), data_type) in _SAME_TYPES and self.dtype != np.dtype(object):
                return pa.scalar(value, data_type)
        raise UntranslatableError


_SAME_TYPES = {(bool, pa.bool_()), (str, pa.string()), (bytes, pa.binary())}
