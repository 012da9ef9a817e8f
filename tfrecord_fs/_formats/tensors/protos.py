"""Declares, parses and serializes the protobuf messages that hold tensors and elements."""

from collections.abc import Sequence
from typing import Any

from google.protobuf.message import DecodeError, EncodeError

from tfrecord_fs._base.errors import CorruptRecordError, LimitError
from tfrecord_fs._base.protos import Field, declare
from tfrecord_fs._formats.framing.layout import Buffer

SHAPE_MESSAGES = {
    "Dim": [Field(1, "size", "int64")],
    "TensorShapeProto": [Field(2, "dim", "Dim", repeated=True), Field(3, "unknown_rank", "bool")],
}
_classes = declare(
    "tensorflow",
    {
        **SHAPE_MESSAGES,
        "TensorProto": [
            Field(1, "dtype", "int32"),
            Field(2, "tensor_shape", "TensorShapeProto"),
            Field(3, "version_number", "int32"),
            Field(4, "tensor_content", "bytes"),
            Field(5, "float_val", "float", repeated=True),
            Field(6, "double_val", "double", repeated=True),
            Field(7, "int_val", "int32", repeated=True),
            Field(8, "string_val", "bytes", repeated=True),
            Field(9, "scomplex_val", "float", repeated=True),
            Field(10, "int64_val", "int64", repeated=True),
            Field(11, "bool_val", "bool", repeated=True),
            Field(12, "dcomplex_val", "double", repeated=True),
            Field(13, "half_val", "int32", repeated=True),
            Field(15, "variant_val", "bytes", repeated=True),  # each a VariantTensorDataProto
            Field(16, "uint32_val", "uint32", repeated=True),
            Field(17, "uint64_val", "uint64", repeated=True),
        ],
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


def parse(kind: Any, payload: Buffer) -> Any:
    """Parse the payload as a message of class `kind`, or raise `CorruptRecordError`."""
    try:
        return kind.FromString(payload if type(payload) is bytes else memoryview(payload).tobytes())
    except (DecodeError, UnicodeDecodeError):
        raise CorruptRecordError(
            f"the bytes are no {kind.__name__}: they are damaged, or another kind of payload"
        ) from None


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
