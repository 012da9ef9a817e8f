"""The Example and SequenceExample messages, and the test of whether a payload is one."""

from typing import Any

from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from tfrecord_fs._errors import CorruptRecordError
from tfrecord_fs._protos import Field, declare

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
        # The same bytes with each map as a list of entries. A list keeps its order, and upb drops
        # a map's entry if it has an unknown field. The oneof has an empty key written too.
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

_EVENT_TAG = b"\x09"  # An Event starts with its wall time: field 1, a double.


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
    # Protobuf takes most other messages for an Example, so the signs have to be looked for.
    if entries := record.context.entries or record.lists.entries:
        if entries[0].key.startswith("\n") and not entries[0].HasField("value"):
            raise _not_an_example("it looks like a list of Examples (ExampleListWithContext)")
    elif len(UnknownFieldSet(record.context if record.HasField("context") else record)):
        if payload.startswith(_EVENT_TAG):
            raise _not_an_example("it looks like a TensorBoard event")
        raise _not_an_example("it has no features, only the fields of another protobuf message")
    return record


def _not_an_example(cause: str) -> CorruptRecordError:
    return CorruptRecordError(f"not an Example: {cause}; read_records gives any payload as bytes")
