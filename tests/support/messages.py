"""Random message types and payloads, and the rows that protobuf's own parser gives for them."""

import math
import struct

import pyarrow as pa
from google.protobuf import descriptor_pb2, duration_pb2, text_format, timestamp_pb2
from google.protobuf.descriptor_pb2 import FeatureSet
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as F
from google.protobuf.internal import api_implementation
from google.protobuf.message_factory import GetMessageClass

from tfrecord_fs._formats.example.payloads import RecordRef, pack
from tfrecord_fs._formats.message.columns import arrow_schema
from tfrecord_fs._formats.message.decoding import decode_payloads
from tfrecord_fs._formats.message.fields import is_map, is_repeated
from tfrecord_fs._formats.message.message_type import MessageType

IS_PURE_PYTHON = api_implementation.Type() == "python"  # protobuf, where it has no extension
TIMES = [".google.protobuf.Timestamp", ".google.protobuf.Duration"]
SCALARS = [x for x in F.Type.values() if x not in (F.TYPE_GROUP, F.TYPE_MESSAGE, F.TYPE_ENUM)]
KEYS = [x for x in SCALARS if x not in (F.TYPE_FLOAT, F.TYPE_DOUBLE, F.TYPE_BYTES)]
FIXED = {F.TYPE_FIXED32: 4, F.TYPE_SFIXED32: 4, F.TYPE_FIXED64: 8, F.TYPE_SFIXED64: 8}
FLOATS = {F.TYPE_FLOAT: "<f", F.TYPE_DOUBLE: "<d"}
INTEGERS = [0, 0, 1, 2, 127, 128, 300, 2**31 - 1, 2**31, 2**32, 2**63 - 1, 2**63, 2**64 - 1]
TEXTS = ["", "a", "b", "é", "\0", "a longer text, with ✓ and 🙂 in it", *"cdefghijklmn"]


def type_of(file, name):
    """A message type from a `FileDescriptorProto`, or from its text format."""
    if isinstance(file, str):
        file = text_format.Merge(file, descriptor_pb2.FileDescriptorProto(name="test.proto"))
    files = descriptor_pb2.FileDescriptorSet(file=[file])
    for module in (timestamp_pb2, duration_pb2):
        files.file.add().ParseFromString(module.DESCRIPTOR.serialized_pb)
        files.file[0].dependency.append(module.DESCRIPTOR.name)
    return MessageType(files.SerializeToString(), name)


def decode(message, payloads, names=None, **options):
    """The decoder's result, and its arrays as a batch that Arrow has validated."""
    parts = [pack(payloads[:1]), pack(payloads[1:])]
    decoded = decode_payloads(message, parts, lambda row: RecordRef(row, "f"), names, **options)
    schema = arrow_schema(message, names)
    assert [x.type for x in decoded.arrays.values()] == schema.types
    batch = pa.RecordBatch.from_arrays(list(decoded.arrays.values()), schema=schema)
    batch.validate(full=True)
    return decoded, batch


def random_type(rng, syntax):
    file = descriptor_pb2.FileDescriptorProto(name="test.proto", package="t", syntax=syntax)
    enum = file.enum_type.add(name="E")
    for name, number in ("ZERO", 0), ("ONE", 1), ("MINUS", -1), ("BIG", 300):
        enum.value.add(name=name, number=number)
    if syntax == "editions":
        file.edition = descriptor_pb2.EDITION_2023
        enum.options.features.enum_type = rng.choice([FeatureSet.OPEN, FeatureSet.CLOSED])
    file.message_type.add(name="Empty")
    for name in "ABC":
        message = file.message_type.add(name=name)
        numbers = rng.sample([*range(1, 19), 2047, 2048, 2**29 - 1], rng.randint(2, 8))
        members = rng.choice([0, 2, 3])
        if members:
            message.oneof_decl.add(name="choice")
        for i, number in enumerate(numbers):
            _add_field(rng, file, message, number, in_oneof=i < members)
    return type_of(file, "t.A")


def _add_field(rng, file, message, number, in_oneof):
    field = message.field.add(name=f"f{number}", number=number, label=F.LABEL_OPTIONAL)
    kind = rng.choice([F.TYPE_MESSAGE, F.TYPE_MESSAGE, F.TYPE_ENUM, *rng.choices(SCALARS, k=4)])
    field.type = kind
    if kind in (F.TYPE_MESSAGE, F.TYPE_ENUM):
        messages = [".t.A", ".t.B", ".t.C", ".t.B", ".t.C", ".t.Empty", *TIMES]
        field.type_name = ".t.E" if kind == F.TYPE_ENUM else rng.choice(messages)
    shape = "oneof" if in_oneof else rng.choice(["one", "one", "optional", "list", "list", "map"])
    if shape == "map":
        entry = message.nested_type.add(name=f"F{number}Entry")
        entry.options.map_entry = True
        entry.field.add(name="key", number=1, label=F.LABEL_OPTIONAL, type=rng.choice(KEYS))
        entry.field.append(field)
        entry.field[1].name, entry.field[1].number = "value", 2
        field.label, field.type = F.LABEL_REPEATED, F.TYPE_MESSAGE
        field.type_name = f".t.{message.name}.{entry.name}"
        return
    if kind == F.TYPE_MESSAGE and rng.random() < 0.3:
        if file.syntax == "proto2":
            field.type = F.TYPE_GROUP
        elif file.syntax == "editions":
            field.options.features.message_encoding = FeatureSet.DELIMITED
    if shape == "oneof":
        field.oneof_index = 0
    elif shape == "list":
        field.label = F.LABEL_REPEATED
        is_number = kind not in (F.TYPE_MESSAGE, F.TYPE_STRING, F.TYPE_BYTES)
        if is_number and file.syntax != "editions":
            field.options.packed = rng.random() < 0.5
    elif shape == "optional" and file.syntax == "proto3":
        field.proto3_optional, field.oneof_index = True, len(message.oneof_decl)
        message.oneof_decl.add(name=f"_f{number}")
    elif shape == "one" and file.syntax == "editions" and kind in SCALARS:
        field.options.features.field_presence = FeatureSet.IMPLICIT
    elif file.syntax == "proto2" and kind == F.TYPE_INT32:
        field.default_value = "7"


def varint(number):
    number &= 2**64 - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def tagged(number, wire_type, body):
    length = varint(len(body)) if wire_type == 2 else b""
    end = varint(number << 3 | 4) if wire_type == 3 else b""
    return varint(number << 3 | wire_type) + length + body + end


def random_payload(rng, descriptor, unknown, depth=0):
    """Fields in any order and any number of times. `unknown` is the chance of undeclared ones."""
    if f".{descriptor.full_name}" in TIMES:
        sign = -1 if descriptor.name == "Duration" and rng.random() < 0.5 else 1
        seconds, nanos = (varint(sign * rng.choice([0, 1, 999_999_999])) for _ in range(2))
        return tagged(1, 0, seconds) + tagged(2, 0, nanos)
    fields = []
    for field in descriptor.fields:
        counts = [0, 0, 1, 2, 3, 10 * (not depth)] if is_repeated(field) else [0, 0, 1, 1, 1, 1, 2]
        for _ in range(rng.choice(counts) if depth < 3 or not field.message_type else 0):
            wire_type, body = _random_value(rng, field, unknown, depth)
            if wire_type in (0, 1, 5) and is_repeated(field) and rng.random() < 0.5:
                values = (
                    _random_value(rng, field, unknown, depth) for _ in range(rng.randrange(4))
                )
                wire_type, body = 2, b"".join(body for _, body in values)
            fields.append(tagged(field.number, wire_type, body))
    if rng.random() < unknown:
        bodies = {0: b"\x05", 1: bytes(8), 2: b"\xff", 3: tagged(1, 3, b"\x08\x01"), 5: bytes(4)}
        fields.append(tagged(rng.choice([19, 5000]), *rng.choice(list(bodies.items()))))
    if descriptor.fields and rng.random() < unknown:  # a declared number with another wire type
        field = rng.choice(list(descriptor.fields))
        fields.append(tagged(field.number, 1 if field.type == F.TYPE_GROUP else 3, b""))
        if field.type == F.TYPE_GROUP:
            fields[-1] += bytes(8)
    rng.shuffle(fields)
    return b"".join(fields)


def _random_value(rng, field, unknown, depth):
    if field.message_type:
        body = random_payload(rng, field.message_type, unknown / 4, depth + 1)
        return 3 if field.type == F.TYPE_GROUP else 2, body
    if field.enum_type:
        # The pure-Python parser crashes on a closed enum's undeclared number in a map.
        undeclared = [7] * bool((unknown and not IS_PURE_PYTHON) or not field.enum_type.is_closed)
        return 0, varint(rng.choice([0, 1, -1, 300, *undeclared]))
    if field.type in (F.TYPE_STRING, F.TYPE_BYTES):
        return 2, rng.choice(TEXTS).encode() + b"\xff" * (field.type == F.TYPE_BYTES)
    if field.type in FLOATS:
        body = struct.pack(FLOATS[field.type], rng.choice([0, -0.0, 0.1, math.inf, math.nan]))
    elif field.type in FIXED:
        body = rng.choice(INTEGERS).to_bytes(8, "little")[: FIXED[field.type]]
    else:
        return 0, varint(rng.choice(INTEGERS))
    return 5 if len(body) == 4 else 1, body


def expected_row(message, outer=()):
    """The row for a parsed message. A message that stays bytes is given as `stable` bytes."""
    outer = (*outer, message.DESCRIPTOR)

    def value_of(field, value):
        if field.enum_type:
            declared = field.enum_type.values_by_number
            return declared[value].name if value in declared else str(value)
        if not field.message_type:
            return repr(value)  # It tells -0.0 from 0.0, and makes NaN equal to itself.
        if f".{field.message_type.full_name}" in TIMES:
            return value.seconds * 10**9 + value.nanos
        if field.message_type in outer or not field.message_type.fields:
            return stable(value)
        return expected_row(value, outer)

    row = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if is_map(field):
            item = field.message_type.fields_by_name["value"]
            row[field.name] = sorted((key, value_of(item, value[key])) for key in value)
        elif is_repeated(field):
            row[field.name] = [value_of(field, item) for item in value]
        elif field.has_presence and not message.HasField(field.name):
            row[field.name] = None
        else:
            row[field.name] = value_of(field, value)
    return row


def stable(message):
    return message.SerializePartialToString(deterministic=True)


def rows_of(batch, descriptor):
    """A batch's rows in the form of `expected_row`."""

    def value_of(field, scalar):
        if not scalar.is_valid:
            return None
        if isinstance(scalar, pa.MapScalar):
            item = field.message_type.fields_by_name["value"]
            pairs = [(x[0].as_py(), value_of(item, x[1])) for x in scalar.values]
            return sorted(pairs, key=lambda pair: pair[0])
        if isinstance(scalar, pa.ListScalar):
            return [value_of(field, item) for item in scalar.values]
        if isinstance(scalar, pa.StructScalar):
            fields = field.message_type.fields_by_name
            return {name: value_of(fields[name], item) for name, item in scalar.items()}
        if pa.types.is_temporal(scalar.type):
            return scalar.value
        if field.message_type:
            return stable(GetMessageClass(field.message_type).FromString(scalar.as_py()))
        return scalar.as_py() if field.enum_type else repr(scalar.as_py())

    return [
        {x: value_of(descriptor.fields_by_name[x], batch[x][row]) for x in batch.schema.names}
        for row in range(len(batch))
    ]


# A proto2 type with one field of each shape.
SCENE_FILE = """
package: "t"
enum_type { name: "Kind" value { name: "CAR" number: 0 } value { name: "BIKE" number: 2 } }
message_type {
  name: "Scene"
  field { name: "id" number: 1 type: TYPE_STRING }
  field { name: "tracks" number: 2 label: LABEL_REPEATED type_name: "Track" }
  field { name: "count" number: 3 type: TYPE_INT32 oneof_index: 0 }
  field { name: "score" number: 4 type: TYPE_FLOAT oneof_index: 0 }
  field { name: "by_name" number: 5 label: LABEL_REPEATED type_name: "ByNameEntry" }
  field { name: "parent" number: 6 type_name: "Scene" }
  oneof_decl { name: "size" }
  extension_range { start: 100 end: 200 }
  nested_type {
    name: "Track"
    field { name: "x" number: 1 type: TYPE_DOUBLE }
    field { name: "kind" number: 2 type_name: "Kind" }
    field { name: "seen" number: 3 type_name: ".google.protobuf.Timestamp" }
    field { name: "note" number: 4 type: TYPE_STRING }
  }
  nested_type {
    name: "ByNameEntry"
    options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_STRING }
    field { name: "value" number: 2 type_name: "Track" }
  }
}
message_type {
  name: "Strict"
  field { name: "x" number: 1 label: LABEL_REQUIRED type: TYPE_UINT64 }
}
extension { name: "extra" number: 100 type: TYPE_INT32 extendee: "Scene" }
"""
SCENE = type_of(SCENE_FILE, "t.Scene")


def scene(by_name=None, **fields):
    tracks = {name: SCENE.message_class.Track(**x) for name, x in (by_name or {}).items()}
    return SCENE.message_class(by_name=tracks, **fields).SerializeToString()
