"""Declares protobuf messages in private descriptor pools, so they never clash with TensorFlow's."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_FieldProto = descriptor_pb2.FieldDescriptorProto


class Field(NamedTuple):
    """One field of a proto3 message."""

    number: int
    name: str
    type: str  # a scalar type such as "int64", or a message or enum of the same `declare` call
    repeated: bool = False
    oneof: str | None = None
    map_key: str | None = None  # the scalar type of the keys, if the field is a map


def declare(
    package: str,
    messages: Mapping[str, Sequence[Field]],
    module: str,
    enums: Mapping[str, Mapping[str, int]] | None = None,
) -> dict[str, Any]:
    """Build a class for each message, and return the classes by name.

    Instances can be pickled if the caller assigns the class to that name in `module`.
    """
    file = descriptor_pb2.FileDescriptorProto(
        name=f"{module}.proto", package=package, syntax="proto3"
    )
    for name, numbers in (enums or {}).items():
        file.enum_type.add(name=name, value=[{"name": x, "number": n} for x, n in numbers.items()])
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for field in fields:
            _add_field(message, _as_entries(message, field) if field.map_key else field)
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    classes = {}
    for name in messages:
        descriptor = pool.FindMessageTypeByName(f"{package}.{name}")
        classes[name] = message_factory.GetMessageClass(descriptor)
        classes[name].__module__ = module
    return classes


def _as_entries(message: descriptor_pb2.DescriptorProto, field: Field) -> Field:
    """Declare the entry message of a map field, and return the equivalent repeated field."""
    entry = message.nested_type.add(name=field.name.title().replace("_", "") + "Entry")
    entry.options.map_entry = True
    _add_field(entry, Field(1, "key", str(field.map_key)))
    _add_field(entry, Field(2, "value", field.type))
    return Field(field.number, field.name, entry.name, repeated=True)


def _add_field(message: descriptor_pb2.DescriptorProto, field: Field) -> None:
    label = _FieldProto.LABEL_REPEATED if field.repeated else _FieldProto.LABEL_OPTIONAL
    added = message.field.add(name=field.name, number=field.number, label=label)
    if field.type.islower():
        added.type = getattr(_FieldProto, f"TYPE_{field.type.upper()}")
    else:
        added.type_name = field.type  # The pool finds out whether this is a message or an enum.
    if field.oneof:
        if all(oneof.name != field.oneof for oneof in message.oneof_decl):
            message.oneof_decl.add(name=field.oneof)
        added.oneof_index = [oneof.name for oneof in message.oneof_decl].index(field.oneof)
