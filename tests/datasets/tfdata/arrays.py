"""Sample arrays, protobuf bytes built by field, and an exact comparison of nested elements."""

import math

import ml_dtypes
import numpy as np

from tfrecord_fs import RaggedTensor, SparseTensor

DTYPES = [
    *("float16", "float32", "float64", "complex64", "complex128", "bool", "bfloat16", "string"),
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
]
SHAPES = [(), (1,), (5,), (2, 3), (0,), (2, 0, 3)]


def strings(*values):
    return np.array(values, object)


SPARSE = SparseTensor(np.array([[0, 1], [1, 2]]), strings(b"a", b"bc"), np.array([2, 3]))
RAGGED = RaggedTensor(
    RaggedTensor(np.arange(4, dtype="float32"), np.array([0, 1, 1, 4])), np.array([0, 2, 3])
)


def sample(dtype, shape, seed=0):
    """Values from the whole range of the type."""
    rng, count = np.random.default_rng(seed), math.prod(shape)
    if dtype == "string":
        values = strings(*(rng.bytes(n) + bytes(n % 2) for n in rng.integers(0, 200, count)))
    elif dtype == "bool":
        values = rng.random(count) < 0.5
    elif "int" in dtype:
        values = np.frombuffer(rng.bytes(8 * count), dtype)[:count]
    else:
        values = rng.normal(size=count) + (1j * rng.random(count) if "complex" in dtype else 0)
        values = values.astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
    return values.reshape(shape)


def plain(value):
    """An element as values that `==` compares by structure, type, shape and content."""
    if value is None:
        return None
    if isinstance(value, dict):
        return {key: plain(child) for key, child in value.items()}
    if hasattr(value, "dense_shape"):
        return "sparse", plain(value.indices), plain(value.values), plain(value.dense_shape)
    if hasattr(value, "row_splits"):
        return "ragged", plain(value.values), plain(value.row_splits)
    if isinstance(value, tuple | list):
        return getattr(value, "_fields", None), [plain(child) for child in value]
    value = value.numpy() if hasattr(value, "numpy") else value
    array = np.asarray(value, object if isinstance(value, bytes) else None)
    return array.dtype.name, array.shape, array.tolist()


def varint(number):
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def typed(dtype, *shape):
    """The first two fields of a TensorProto, or of a CompressedComponentMetadata."""
    return field(1, dtype) + field(2, b"".join(field(2, field(1, size)) for size in shape))
