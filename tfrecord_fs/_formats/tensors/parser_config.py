"""Feature specs from TensorFlow's `ExampleParserConfiguration` message."""

from typing import Any

from google.protobuf.message import DecodeError

from tfrecord_fs._base.budget import Budget
from tfrecord_fs._base.errors import CorruptRecordError, LimitError, SchemaError
from tfrecord_fs._base.protos import Field, declare
from tfrecord_fs._formats.example.shared_protos import SHAPE_MESSAGES, parse
from tfrecord_fs._formats.example.specs import (
    FixedLenFeature,
    FixedLenSequenceFeature,
    VarLenFeature,
)
from tfrecord_fs._formats.tensors.dense import read_dense
from tfrecord_fs._formats.tensors.protos import TensorProto

_Configuration = declare(
    "tensorflow",
    {
        **SHAPE_MESSAGES,
        "Fixed": [
            Field(1, "dtype", "int32"),
            Field(2, "shape", "TensorShapeProto"),
            Field(3, "default", "bytes"),  # a TensorProto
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
    """Convert an `ExampleParserConfiguration` to feature specs for `parse_examples`.

    Args:
        config: The message, or its serialized bytes.

    Returns:
        A dictionary with a `FixedLenFeature`, `FixedLenSequenceFeature` or `VarLenFeature` for
        each feature. The specs keep the output tensor names as attributes.

    Raises:
        ValueError: `config` is not such a message, or one of its features is not valid.
        LimitError: A default value would be larger than `max_record_bytes`.

    Example:
        >>> config = bytes.fromhex("0a0b 0a03696473 1204 12020809")  # "ids": any number of int64s
        >>> tfr.features_from_config(config)
        {'ids': VarLenFeature(dtype='int64')}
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
        except (ValueError, CorruptRecordError, SchemaError) as error:
            raise ValueError(f"feature {name!r}: {error}") from None
        except LimitError as error:
            raise LimitError(f"feature {name!r}: {error}") from None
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
    default = _default(proto.default)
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


def _default(payload: bytes) -> Any:
    """Decode a default value as nested lists. An empty tensor means "required", and gives None."""
    tensor = parse(TensorProto, payload)
    if not payload or 0 in _shape(tensor.tensor_shape):
        return None
    _dtype(tensor.dtype)
    return read_dense(tensor, Budget()).tolist()
