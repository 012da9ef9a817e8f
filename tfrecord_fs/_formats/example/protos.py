"""The Example and SequenceExample messages, and the test of whether a payload is one."""

from typing import Any

from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from tfrecord_fs._base.errors import CorruptRecordError
from tfrecord_fs._base.protos import Field, declare

_classes = declare(
    "tensorflow",
    {
        "BytesList": [Field(1, "value", "bytes", repeated=True)],
        "FloatList": [Field(1, "value", "float", repeated=True)],
        "Int64List": [Field(1, "value", "int64", repeated=True)],
        "Feature": [
            Field(1, "bytes_list", "BytesList", oneof="kind"),
            Field(2, "float_list", "FloatList", oneof="kind"),
            Field(3, "int64_list", "Int64List", oneof="kind"),
        ],
        "Features": [Field(1, "feature", "Feature", map_key="string")],
        "FeatureList": [Field(1, "feature", "Feature", repeated=True)],
        "FeatureLists": [Field(1, "feature_list", "FeatureList", map_key="string")],
        "Example": [Field(1, "features", "Features")],
        "SequenceExample": [
            Field(1, "context", "Features"),
            Field(2, "feature_lists", "FeatureLists"),
        ],
        # `Record` reads the same bytes with each map as a list of entries, because a list keeps
        # its order, and because upb drops a map's entry that has an unknown field. The key is in a
        # oneof so that it is written even when it is empty.
        "FeatureEntry": [Field(1, "key", "string", oneof="name"), Field(2, "value", "Feature")],
        "ListEntry": [Field(1, "key", "string", oneof="name"), Field(2, "value", "FeatureList")],
        "FeatureEntries": [Field(1, "entries", "FeatureEntry", repeated=True)],
        "ListEntries": [Field(1, "entries", "ListEntry", repeated=True)],
        "Record": [Field(1, "context", "FeatureEntries"), Field(2, "lists", "ListEntries")],
    },
    __name__,
)
BytesList = _classes["BytesList"]
FloatList = _classes["FloatList"]
Int64List = _classes["Int64List"]
Feature = _classes["Feature"]
Features = _classes["Features"]
FeatureList = _classes["FeatureList"]
FeatureLists = _classes["FeatureLists"]
Example = _classes["Example"]
SequenceExample = _classes["SequenceExample"]
Record = _classes["Record"]

Example.__doc__ = """The protobuf message `tf.train.Example`, without TensorFlow.

Example:
    >>> example = tfr.Example.FromString(tfr.encode_example({"label": 3}))
    >>> list(example.features.feature["label"].int64_list.value)
    [3]
"""
SequenceExample.__doc__ = """The protobuf message `tf.train.SequenceExample`, without TensorFlow.

Example:
    >>> example = tfr.SequenceExample.FromString(tfr.encode_example({"steps": [[1], [2, 3]]}))
    >>> len(example.feature_lists.feature_list["steps"].feature)
    2
"""

_OTHER_MESSAGE = "it has no features, only the fields of another protobuf message"
_VARINT, _FIXED64, _DELIMITED = 0, 1, 2  # protobuf's wire types


def parse(payload: bytes | bytearray | memoryview) -> tuple[dict[str, Any], dict[str, Any]]:
    """A payload's `Feature` messages and its `FeatureList` messages, each by name."""
    record = _parse_record(payload)
    return (
        {entry.key: entry.value for entry in record.context.entries},
        {entry.key: entry.value for entry in record.lists.entries},
    )


def normalize(payload: bytes | bytearray | memoryview) -> bytes:
    """The same Example in the ordinary encoding, which is the only one that the kernels read."""
    record = _parse_record(payload)
    record.DiscardUnknownFields()
    return SequenceExample.FromString(record.SerializeToString()).SerializeToString()


def _parse_record(payload: bytes | bytearray | memoryview) -> Any:
    payload = bytes(payload)
    try:
        record = Record.FromString(payload)
    except (DecodeError, UnicodeDecodeError):
        raise _not_an_example("it is malformed, or another kind of payload") from None
    # Protobuf parses most other messages as an Example without an error, so check the result.
    if entries := record.context.entries or record.lists.entries:
        if entries[0].key.startswith("\n") and not entries[0].HasField("value"):
            if _is_feature_entry(entries[0].key.encode()):
                raise _not_an_example("it is a list of Examples, as an ExampleListWithContext is")
            raise _not_an_example(_OTHER_MESSAGE)
    elif len(UnknownFieldSet(record.context if record.HasField("context") else record)):
        if _is_event(record):
            raise _not_an_example("it has the fields of a TensorBoard event")
        raise _not_an_example(_OTHER_MESSAGE)
    return record


def _is_feature_entry(data: bytes) -> bool:
    """Whether these bytes are a feature's name and its list of values."""
    try:
        return _classes["FeatureEntry"].FromString(data).value.WhichOneof("kind") is not None
    except (DecodeError, UnicodeDecodeError):
        return False


def _is_event(record: Any) -> bool:
    """Whether the fields are those of an Event: one wall time, then a step, version or summary."""
    unknown = UnknownFieldSet(record)
    fields = [unknown[i] for i in range(len(unknown))]
    shape = [(field.field_number, field.wire_type) for field in fields]
    if shape[:1] != [(1, _FIXED64)] or record.HasField("lists"):
        return False
    at = 2 if shape[1:2] == [(2, _VARINT)] else 1
    if shape[at : at + 1] == [(3, _DELIMITED)]:
        return bytes(fields[at].data).startswith(b"brain.Event:")
    if shape[at:] == [(5, _DELIMITED)]:
        return bytes(fields[at].data).startswith(b"\n")
    return len(shape) == at == 2


def _not_an_example(cause: str) -> CorruptRecordError:
    cure = (
        "give its type as message= (--proto and --message); read_records gives any payload as bytes"
    )
    return CorruptRecordError(f"not an Example: {cause}; {cure}")
