"""Feature specs from TensorFlow's `ExampleParserConfiguration` message."""

import math
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from tfrecord_fs._config import settings
from tfrecord_fs._errors import LimitError
from tfrecord_fs._example.specs import FixedLenFeature, FixedLenSequenceFeature, VarLenFeature
from tfrecord_fs._protos import Field, declare

_Configuration = declare(
    "tensorflow",
    {
        "Dim": [Field(1, "size", "int64")],
        "Shape": [Field(2, "dim", "Dim", repeated=True), Field(3, "unknown_rank", "bool")],
        "Tensor": [
            Field(1, "dtype", "int32"),
            Field(2, "shape", "Shape"),
            Field(4, "content", "bytes"),
            Field(5, "float32", "float", repeated=True),
            Field(8, "string", "bytes", repeated=True),
            Field(10, "int64", "int64", repeated=True),
        ],
        "Fixed": [
            Field(1, "dtype", "int32"),
            Field(2, "shape", "Shape"),
            Field(3, "default", "Tensor"),
            Field(4, "values_name", "string"),
        ],
        "VarLen": [
            Field(1, "dtype", "int32"),
            Field(2, "values_name", "string"),
            Field(3, "indices_name", "string"),
            Field(4, "shapes_name", "string"),
        ],
        "Feature": [
            Field(1, "fixed", "Fixed", oneof="config"),
            Field(2, "var_len", "VarLen", oneof="config"),
        ],
        "Configuration": [Field(1, "features", "Feature", map_key="string")],
    },
    __name__,
)["Configuration"]

_DTYPE_NAMES = {1: "float32", 7: "string", 9: "int64"}


def features_from_config(config: Any) -> dict[str, Any]:
    """The specs for `parse_examples` that an `ExampleParserConfiguration` describes.

    Args:
        config: The message, or its bytes. Each spec keeps its output tensor names as attributes.

    Raises:
        ValueError: It is not such a message, or one of its features is not valid.

    Example:
        >>> tfr.parse_examples(payloads, tfr.features_from_config(path.read_bytes()))
    """
    data = config.SerializeToString() if hasattr(config, "SerializeToString") else config
    try:
        features = _Configuration.FromString(bytes(memoryview(data))).features
    except (DecodeError, UnicodeDecodeError):
        raise ValueError("this is not a serialized ExampleParserConfiguration") from None
    specs = {}
    for name in sorted(features):
        try:
            specs[name] = _spec(features[name])
        except (ValueError, LimitError) as error:
            raise type(error)(f"feature {name!r}: {error}") from None
    return specs


def _spec(feature: Any) -> FixedLenFeature | FixedLenSequenceFeature | VarLenFeature:
    if feature.HasField("var_len"):
        proto = feature.var_len
        return VarLenFeature(
            _dtype(proto.dtype),
            values_output_tensor_name=proto.values_name,
            indices_output_tensor_name=proto.indices_name,
            shapes_output_tensor_name=proto.shapes_name,
        )
    if not feature.HasField("fixed"):
        raise ValueError("it is neither of fixed nor of variable length")
    proto, name = feature.fixed, feature.fixed.values_name
    dtype, shape = _dtype(proto.dtype), _shape(proto.shape)
    default = _default(proto.default) if proto.default.ByteSize() else None
    if shape[:1] == [-1]:
        return FixedLenSequenceFeature(
            shape[1:], dtype, True, default, values_output_tensor_name=name
        )
    return FixedLenFeature(shape, dtype, default, values_output_tensor_name=name)


def _dtype(number: int) -> str:
    if number not in _DTYPE_NAMES:
        raise ValueError(f"its dtype, number {number}, is not float32, int64 or string")
    return _DTYPE_NAMES[number]


def _shape(shape: Any) -> list[int]:
    if shape.unknown_rank:
        raise ValueError("its shape is unknown")
    return [dim.size for dim in shape.dim]


def _default(tensor: Any) -> Any:
    """The tensor as nested lists, or None if it has no elements, which means required."""
    shape = _shape(tensor.shape)
    if not (size := math.prod(shape)):
        return None
    if 8 * size > settings.max_record_bytes:
        raise LimitError(f"its default of {size:,} values is past max_record_bytes")
    dtype = _dtype(tensor.dtype)
    if tensor.content:
        if dtype == "string":
            raise ValueError("its default has packed strings; store them in string_val")
        values = np.frombuffer(tensor.content, dtype).tolist()
    else:  # The last value repeats, and none at all means zeros.
        values = list(getattr(tensor, dtype)) or [b"" if dtype == "string" else 0]
        values += values[-1:] * (size - len(values))
    return np.array(values, object).reshape(shape).tolist()
