"""A message type as a value that can be hashed, stored and sent to workers."""

import base64
import contextlib
import difflib
import functools
import hashlib
import importlib
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from google.protobuf import json_format, message_factory
from google.protobuf.message import DecodeError, Message

from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._formats.example.shared_protos import parse
from tfrecord_fs._formats.framing.layout import Buffer
from tfrecord_fs._formats.message.classes import classes_in, descriptors_of
from tfrecord_fs._formats.message.fields import is_map, is_repeated

_VERSION = 1


@dataclass(frozen=True)
class MessageType:
    """One protobuf message type.

    Attributes:
        descriptors: A serialized `FileDescriptorSet` that declares the type, with its imports.
        name: The type's full name.
        module: The module of the user's generated class, which a worker tries to import.
    """

    descriptors: bytes = field(repr=False)
    name: str
    module: str | None = field(default=None, compare=False)

    @classmethod
    def of(cls, message: Any) -> Self:
        """The type that a `message` argument stands for."""
        if isinstance(message, cls):
            return message
        is_class = isinstance(message, type) and issubclass(message, Message)
        if not is_class or message is Message:
            given = message.__name__ if isinstance(message, type) else type(message).__name__
            raise TypeError(
                "message must be a protobuf message class, from generated code or from "
                f"load_message, not {'' if isinstance(message, type) else 'an instance of '}{given}"
            )
        result = cls(descriptors_of(message), message.DESCRIPTOR.full_name, message.__module__)
        vars(result)["message_class"] = message
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.descriptors, self.name, self.module)

    @functools.cached_property
    def descriptor(self) -> Any:
        """The descriptor, made without importing the user's code. Raises `ValueError` if none."""
        classes = classes_in(self.descriptors)
        if self.name not in classes:
            close = [name for name in classes if name.endswith(f".{self.name}")]
            close = close or difflib.get_close_matches(self.name, classes)
            hint = (
                f"did you mean {close[0]!r}?"
                if close
                else f"it has {list(classes)[-10:] or 'none'}"
            )
            raise ValueError(f"it declares no message {self.name!r}; {hint}")
        return classes[self.name].DESCRIPTOR

    @functools.cached_property
    def message_class(self) -> Any:
        """The user's own class if this process has it, and otherwise an equivalent one."""
        if self.module:
            path = self.name.removeprefix(f"{self.descriptor.file.package}.")
            with contextlib.suppress(ImportError, AttributeError):
                found = operator.attrgetter(path)(importlib.import_module(self.module))
                if _fingerprint(found.DESCRIPTOR) == self.fingerprint:
                    return found
        return message_factory.GetMessageClass(self.descriptor)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of all that decides the columns. File names and comments do not count."""
        return _fingerprint(self.descriptor)

    def declares(self, name: str) -> bool:
        """Whether a dotted name starts with one of the top fields."""
        return name.partition(".")[0] in self.descriptor.fields_by_name

    def fields_at(self, name: str) -> list[Any]:
        """The descriptor of each part of a dotted name, which passes through a map's values."""
        fields, message = [], self.descriptor
        for part in name.split("."):
            known = list(message.fields_by_name) if message else []
            if part not in known:
                raise no_field(self.name, name, part, known)
            fields.append(found := message.fields_by_name[part])
            holder = found.message_type.fields_by_name["value"] if is_map(found) else found
            message = holder.message_type
        return fields

    def to_document(self) -> dict[str, Any]:
        """The type as JSON to store. It names no module, so reading it runs no code."""
        text = base64.b64encode(self.descriptors).decode()
        return {"version": _VERSION, "name": self.name, "descriptors": text}

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> Self:
        """Raises a builtin error for anything but what `to_document` gave."""
        if document["version"] != _VERSION:
            raise ValueError(f"its message has version {document['version']}; upgrade tfrecord-fs")
        message = cls(base64.b64decode(document["descriptors"]), str(document["name"]))
        _ = message.descriptor
        return message

    def parse(self, payload: Buffer) -> Any:
        """One payload as a message. The caller adds the record's place to an error."""
        return parse(self.message_class, payload)

    def to_json(self, payload: Buffer) -> Any:
        """One payload as protobuf's JSON, in dicts and lists, with the fields' own names."""
        return as_json(self.parse(payload))


def no_field(message: str, path: str, part: str, known: list[str]) -> SchemaError:
    """The error for a dotted name whose `part` is not among the known fields."""
    close, listed = difflib.get_close_matches(part, known, 1), ", ".join(known[:30]) or "none"
    hint = f"did you mean {close[0]!r}?" if close else f"there are {listed}"
    return SchemaError(f"{message} has no field {path!r}; {hint}")


def as_json(message: Any) -> Any:
    descriptor = message.DESCRIPTOR
    try:
        return json_format.MessageToDict(
            message, preserving_proto_field_name=True, descriptor_pool=descriptor.file.pool
        )
    except (json_format.Error, DecodeError, TypeError, ValueError) as error:
        raise SchemaError(f"this {descriptor.full_name} has no JSON form: {error}") from None


def canonical(message: Any) -> bytes:
    """A message as protobuf serializes it, with ordered maps. Required fields may be unset."""
    return message.SerializePartialToString(deterministic=True)


def _fingerprint(root: Any) -> str:
    facts: dict[str, list[Any]] = {}
    waiting = [root]
    while waiting:
        if (message := waiting.pop()).full_name not in facts:
            facts[message.full_name] = list(map(_facts, message.fields))
            waiting += [x.message_type for x in message.fields if x.message_type]
    return hashlib.sha256(repr(list(facts.items())).encode()).hexdigest()[:32]


def _facts(field: Any) -> tuple[Any, ...]:
    enum, oneof = field.enum_type, field.containing_oneof
    return (
        *(field.name, field.number, field.type, is_repeated(field), is_map(field)),
        field.has_presence,
        oneof and oneof.name,
        field.message_type and field.message_type.full_name,
        enum and (enum.is_closed, [(value.name, value.number) for value in enum.values]),
    )
