"""The `Event` message of TensorBoard's log files, and how to recognize such a file."""

import functools

from tfrecord_fs._base.protos import Field, declare
from tfrecord_fs._formats.example.shared_protos import SHAPE_MESSAGES, TENSOR_FIELDS, TYPE_NAMES
from tfrecord_fs._formats.message.classes import descriptors_of
from tfrecord_fs._formats.message.message_type import MessageType

_ENUMS = {
    "DataType": {f"DT_{name}": number for number, name in enumerate(TYPE_NAMES)},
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
    "TensorProto": [Field(1, "dtype", "DataType"), *TENSOR_FIELDS],
    **SHAPE_MESSAGES,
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
