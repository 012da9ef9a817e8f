"""TensorFlow's data types, and their NumPy counterparts."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfrecord_fs._base.errors import CorruptRecordError, SchemaError
from tfrecord_fs._formats.example.shared_protos import TYPE_NAMES


@dataclass(frozen=True, eq=False)
class DType:
    """A TensorFlow data type, and how a TensorProto stores values of it."""

    number: int
    name: str
    field: str  # the typed field of a TensorProto that holds such values
    # The NumPy type of one entry in that field. A complex value takes two entries, and a 16-bit
    # float is stored as its bit pattern.
    unit: str

    @functools.cached_property
    def numpy(self) -> np.dtype[Any]:
        if self.name != "bfloat16":
            return np.dtype(object if self.unit == "O" else self.name)
        try:
            import ml_dtypes
        except ImportError:
            raise ImportError("NumPy has no bfloat16 of its own; install ml_dtypes") from None
        return np.dtype(ml_dtypes.bfloat16)


STRING = DType(7, "string", "string_val", "O")
INT64 = DType(9, "int64", "int64_val", "i8")
BOOL = DType(10, "bool", "bool_val", "?")
BFLOAT16 = DType(14, "bfloat16", "half_val", "u2")
VARIANT = DType(21, "variant", "variant_val", "O")
DTYPES = (
    DType(1, "float32", "float_val", "f4"),
    DType(2, "float64", "double_val", "f8"),
    DType(3, "int32", "int_val", "i4"),
    DType(4, "uint8", "int_val", "u1"),
    DType(5, "int16", "int_val", "i2"),
    DType(6, "int8", "int_val", "i1"),
    STRING,
    DType(8, "complex64", "scomplex_val", "f4"),
    INT64,
    BOOL,
    BFLOAT16,
    DType(17, "uint16", "int_val", "u2"),
    DType(18, "complex128", "dcomplex_val", "f8"),
    DType(19, "float16", "half_val", "u2"),
    VARIANT,
    DType(22, "uint32", "uint32_val", "u4"),
    DType(23, "uint64", "uint64_val", "u8"),
)
_BY_NUMBER = {dtype.number: dtype for dtype in DTYPES}
_BY_NAME = {dtype.name: dtype for dtype in DTYPES}


def by_number(number: int) -> DType:
    if dtype := _BY_NUMBER.get(number):
        return dtype
    if not number:
        raise CorruptRecordError("a tensor has no dtype: it is damaged, or another kind of payload")
    name = TYPE_NAMES[number].lower() if 0 < number < len(TYPE_NAMES) else "an unknown type"
    raise SchemaError(f"tensors of {name} (dtype {number}) are not supported")


@functools.lru_cache(64)
def by_numpy(dtype: np.dtype[Any]) -> DType:
    if dtype.kind in "OSUT":
        return STRING
    if dtype.name not in _BY_NAME:
        raise SchemaError(
            f"arrays of {dtype} are not supported; a tensor holds numbers, bools or strings"
        )
    return _BY_NAME[dtype.name]
