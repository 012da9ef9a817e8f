"""What tensors and other messages share: the declaration of a `TensorProto`, and parsing."""

from typing import Any

from google.protobuf.message import DecodeError

from tfrecord_fs._base.errors import CorruptRecordError
from tfrecord_fs._base.protos import Field
from tfrecord_fs._formats.framing.layout import Buffer

# TensorFlow's `DataType` enum in the order of its numbers, without the prefix `DT_`.
TYPE_NAMES = """
    INVALID FLOAT DOUBLE INT32 UINT8 INT16 INT8 STRING COMPLEX64 INT64 BOOL QINT8 QUINT8 QINT32
    BFLOAT16 QINT16 QUINT16 UINT16 COMPLEX128 HALF RESOURCE VARIANT UINT32 UINT64 FLOAT8_E5M2
    FLOAT8_E4M3FN FLOAT8_E4M3FNUZ FLOAT8_E4M3B11FNUZ FLOAT8_E5M2FNUZ INT4 UINT4 INT2 UINT2
    FLOAT4_E2M1FN
""".split()  # noqa: SIM905
SHAPE_MESSAGES = {
    "Dim": [Field(1, "size", "int64"), Field(2, "name", "string")],
    "TensorShapeProto": [Field(2, "dim", "Dim", repeated=True), Field(3, "unknown_rank", "bool")],
}
# The fields of a TensorProto after its dtype, in TensorFlow's order.
TENSOR_FIELDS = [
    Field(2, "tensor_shape", "TensorShapeProto"),
    Field(3, "version_number", "int32"),
    Field(4, "tensor_content", "bytes"),
    Field(13, "half_val", "int32", repeated=True),
    Field(5, "float_val", "float", repeated=True),
    Field(6, "double_val", "double", repeated=True),
    Field(7, "int_val", "int32", repeated=True),
    Field(8, "string_val", "bytes", repeated=True),
    Field(9, "scomplex_val", "float", repeated=True),
    Field(10, "int64_val", "int64", repeated=True),
    Field(11, "bool_val", "bool", repeated=True),
    Field(12, "dcomplex_val", "double", repeated=True),
    Field(14, "resource_handle_val", "bytes", repeated=True),  # each a ResourceHandleProto
    Field(15, "variant_val", "bytes", repeated=True),  # each a VariantTensorDataProto
    Field(16, "uint32_val", "uint32", repeated=True),
    Field(17, "uint64_val", "uint64", repeated=True),
    Field(18, "float8_val", "bytes"),
]


def parse(kind: Any, payload: Buffer) -> Any:
    """Parse the payload as a message of class `kind`, or raise `CorruptRecordError`."""
    try:
        return kind.FromString(payload if type(payload) is bytes else memoryview(payload).tobytes())
    except (DecodeError, UnicodeDecodeError):
        raise CorruptRecordError(
            f"not a valid {kind.DESCRIPTOR.full_name}: it is damaged, or another kind of payload"
        ) from None
