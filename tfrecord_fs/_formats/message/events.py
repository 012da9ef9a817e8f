"""The `Event` message of TensorBoard's log files, and how to recognize such a file."""

import functools
import re

from tfrecord_fs._base.protos import Field, declare
from tfrecord_fs._formats.framing.layout import Buffer
from tfrecord_fs._formats.message.classes import descriptors_of
from tfrecord_fs._formats.message.message_type import MessageType

# An optional wall time and step, and then the file's version.
_FIRST_EVENT = re.compile(rb"(\x09.{8})?(\x10[\x80-\xff]{0,9}.)?\x1a.brain\.Event:", re.DOTALL)

_DATA_TYPES = """
    INVALID FLOAT DOUBLE INT32 UINT8 INT16 INT8 STRING COMPLEX64 INT64 BOOL QINT8 QUINT8 QINT32
    BFLOAT16 QINT16 QUINT16 UINT16 COMPLEX128 HALF RESOURCE VARIANT UINT32 UINT64 FLOAT8_E5M2
    FLOAT8_E4M3FN FLOAT8_E4M3FNUZ FLOAT8_E4M3B11FNUZ FLOAT8_E5M2FNUZ INT4 UINT4 INT2 UINT2
    FLOAT4_E2M1FN
"""
_ENUMS = {
    "DataType": {f"DT_{name}": number for number, name in enumerate(_DATA_TYPES.split())},
    "DataClass": {
        f"DATA_CLASS_{name}": number
        for number, name in enumerate(["UNKNOWN", "SCALAR", "TENSOR", "BLOB_SEQUENCE"])
    },
    "Level": {"UNKNOWN": 0, "DEBUGGING": 10, "INFO": 20, "WARN": 30, "ERROR": 40, "FATAL": 50},
    "SessionStatus": {"STATUS_UNSPECIFIED": 0, "START": 1, "STOP": 2, "CHECKPOINT": 3},
}
_MESSAGES = {
    "Event": [
        Field(1, "wall_time", "double"),
        Field(2, "step", "int64"),
        Field(3, "file_version", "string", oneof="what"),
        Field(4, "graph_def", "bytes", oneof="what"),
        Field(5, "summary", "Summary", oneof="what"),
        Field(6, "log_message", "LogMessage", oneof="what"),
        Field(7, "session_log", "SessionLog", oneof="what"),
        Field(8, "tagged_run_metadata", "TaggedRunMetadata", oneof="what"),
        Field(9, "meta_graph_def", "bytes", oneof="what"),
        Field(10, "source_metadata", "SourceMetadata"),
    ],
    "LogMessage": [Field(1, "level", "Level"), Field(2, "message", "string")],
    "SessionLog": [
        Field(1, "status", "SessionStatus"),
        Field(2, "checkpoint_path", "string"),
        Field(3, "msg", "string"),
    ],
    "TaggedRunMetadata": [Field(1, "tag", "string"), Field(2, "run_metadata", "bytes")],
    "SourceMetadata": [Field(1, "writer", "string")],
    "Summary": [Field(1, "value", "SummaryValue", repeated=True)],
    "SummaryValue": [
        Field(7, "node_name", "string"),
        Field(1, "tag", "string"),
        Field(9, "metadata", "SummaryMetadata"),
        Field(2, "simple_value", "float", oneof="value"),
        Field(3, "obsolete_old_style_histogram", "bytes", oneof="value"),
        Field(4, "image", "Image", oneof="value"),
        Field(5, "histo", "HistogramProto", oneof="value"),
        Field(6, "audio", "Audio", oneof="value"),
        Field(8, "tensor", "TensorProto", oneof="value"),
    ],
    "SummaryMetadata": [
        Field(1, "plugin_data", "PluginData"),
        Field(2, "display_name", "string"),
        Field(3, "summary_description", "string"),
        Field(4, "data_class", "DataClass"),
    ],
    "PluginData": [Field(1, "plugin_name", "string"), Field(2, "content", "bytes")],
    "Image": [
        Field(1, "height", "int32"),
        Field(2, "width", "int32"),
        Field(3, "colorspace", "int32"),
        Field(4, "encoded_image_string", "bytes"),
    ],
    "HistogramProto": [
        Field(1, "min", "double"),
        Field(2, "max", "double"),
        Field(3, "num", "double"),
        Field(4, "sum", "double"),
        Field(5, "sum_squares", "double"),
        Field(6, "bucket_limit", "double", repeated=True),
        Field(7, "bucket", "double", repeated=True),
    ],
    "Audio": [
        Field(1, "sample_rate", "float"),
        Field(2, "num_channels", "int64"),
        Field(3, "length_frames", "int64"),
        Field(4, "encoded_audio_string", "bytes"),
        Field(5, "content_type", "string"),
    ],
    "TensorProto": [
        Field(1, "dtype", "DataType"),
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
    ],
    "TensorShapeProto": [Field(2, "dim", "Dim", repeated=True), Field(3, "unknown_rank", "bool")],
    "Dim": [Field(1, "size", "int64"), Field(2, "name", "string")],
}


@functools.cache
def event_type() -> MessageType:
    """The type of every record in an event file."""
    event = declare("tensorflow", _MESSAGES, __name__, _ENUMS)["Event"]
    return MessageType(descriptors_of(event), event.DESCRIPTOR.full_name)


def has_event_name(path: str) -> bool:
    """Whether TensorBoard would read a file of this name."""
    name = path.rpartition("/")[2]
    return "tfevents" in name and not name.endswith(".profile-empty")


def is_event_file(path: str, first_payload: Buffer) -> bool:
    """Whether the first record gives an event file's version or, under such a name, a wall time."""
    head = bytes(first_payload[:40])
    return bool(_FIRST_EVENT.match(head)) or (has_event_name(path) and head[:1] == b"\x09")
