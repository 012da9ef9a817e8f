"""Declares and serializes the protobuf messages that hold tensors and elements."""

from collections.abc import Sequence
from typing import Any

from google.protobuf.message import EncodeError

from tfrecord_fs._base.errors import CorruptRecordError, LimitError
from tfrecord_fs._base.protos import Field, declare
from tfrecord_fs._formats.example.shared_protos import SHAPE_MESSAGES, TENSOR_FIELDS

_classes = declare(
    "tensorflow",
    {
        **SHAPE_MESSAGES,
        "TensorProto": [Field(1, "dtype", "int32"), *TENSOR_FIELDS],
        "VariantTensorDataProto": [
            Field(1, "type_name", "string"),
            Field(3, "tensors", "TensorProto", repeated=True),
        ],
        "UncompressedElement": [Field(1, "components", "TensorProto", repeated=True)],
        "CompressedComponentMetadata": [
            Field(1, "dtype", "int32"),
            Field(2, "tensor_shape", "TensorShapeProto"),
            Field(3, "tensor_size_bytes", "int64"),  # only the older layout has it
            Field(4, "uncompressed_bytes", "uint64", repeated=True),
        ],
        "CompressedElement": [
            Field(1, "data", "bytes"),
            Field(2, "component_metadata", "CompressedComponentMetadata", repeated=True),
            Field(3, "version", "int32"),
        ],
    },
    __name__,
)
TensorProto = _classes["TensorProto"]
VariantTensorDataProto = _classes["VariantTensorDataProto"]
UncompressedElement = _classes["UncompressedElement"]
CompressedElement = _classes["CompressedElement"]


def serialize(message: Any) -> bytes:
    try:
        return message.SerializeToString()
    except EncodeError:
        raise LimitError(f"one {type(message).__name__} cannot hold more than 2 GiB") from None


def read_shape(message: Any) -> tuple[int, ...]:
    """Read the shape of an actual tensor, in which the rank and every size must be known."""
    shape = tuple([dim.size for dim in message.dim])
    if message.unknown_rank or (shape and min(shape) < 0):
        shown = "of unknown rank" if message.unknown_rank else list(shape)
        raise CorruptRecordError(
            f"a tensor's shape is {shown}, but it must be known and not negative"
        )
    return shape


def write_shape(message: Any, shape: Sequence[int]) -> None:
    message.SetInParent()  # TensorFlow writes a scalar's empty shape too.
    for size in shape:
        message.dim.add(size=size)
