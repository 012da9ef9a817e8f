"""Makes message classes from descriptors, in such a way that classes and instances can be pickled.

pickle and cloudpickle store a class as its module and qualified name. So the qualified name of a
class made here holds its descriptors, and this module's `__getattr__` makes the class again.
"""

import base64
import functools
import graphlib
import threading
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError

from tfrecord_fs._formats.message.fields import is_map, is_repeated

_SEPARATOR = " from descriptors "
_lock = threading.Lock()  # Two threads must not make two classes for one message.


def classes_in(descriptors: bytes) -> dict[str, Any]:
    """The class of each message in a serialized `FileDescriptorSet`, by full name."""
    with _lock:
        return _build(descriptors)


def descriptors_of(cls: Any) -> bytes:
    """A serialized `FileDescriptorSet` with the file that declares a class, and its imports."""
    if cls.__module__ == __name__:
        return _parse_name(cls.__qualname__)[1]
    files, waiting = {}, [cls.DESCRIPTOR.file]
    while waiting:
        if (file := waiting.pop()).name not in files:
            files[file.name] = descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb)
            waiting += file.dependencies
    return descriptor_pb2.FileDescriptorSet(file=files.values()).SerializeToString()


def __getattr__(qualified_name: str) -> Any:
    if _SEPARATOR not in qualified_name:
        raise AttributeError(f"module {__name__!r} has no attribute {qualified_name!r}")
    name, descriptors = _parse_name(qualified_name)
    return classes_in(descriptors)[name]


def _parse_name(qualified_name: str) -> tuple[str, bytes]:
    name, _, packed = qualified_name.partition(_SEPARATOR)
    return name.replace("/", "."), zlib.decompress(base64.b64decode(packed))


@functools.cache
def _build(descriptors: bytes) -> dict[str, Any]:
    pool = descriptor_pool.DescriptorPool()
    packed = base64.b64encode(zlib.compress(descriptors)).decode()
    classes = {}
    for file in _imports_first(descriptors):
        try:
            added = pool.AddSerializedFile(file.SerializeToString())
        except TypeError as error:
            raise ValueError(f"protobuf refuses {file.name}: {error}") from None
        for descriptor in _with_nested(added.message_types_by_name.values()):
            cls: Any = message_factory.GetMessageClass(descriptor)
            cls.__module__ = __name__
            cls.__qualname__ = descriptor.full_name.replace(".", "/") + _SEPARATOR + packed
            cls.__reduce__ = _reduce  # Protobuf's own seeks a nested type in the default pool.
            classes[descriptor.full_name] = cls
            if outer := descriptor.containing_type:  # Pure-Python protobuf does not do this.
                setattr(classes[outer.full_name], descriptor.name, cls)
    return classes


def _reduce(message: Any) -> tuple[Any, ...]:
    return type(message), (), message.__getstate__()


def _with_nested(messages: Iterable[Any]) -> Iterator[Any]:
    for message in messages:
        _check_known_form(message)
        if not message.GetOptions().map_entry:
            yield message
            yield from _with_nested(message.nested_types)


def _check_known_form(message: Any) -> None:
    """Refuse a map's entry or a time that protoc would not have declared so."""
    fields = [(x.name, x.number) for x in message.fields if not is_repeated(x)]
    types = [x.type for x in message.fields]
    if message.GetOptions().map_entry:
        is_right = (
            fields == [("key", 1), ("value", 2)]
            and len(types) == 2
            and not message.fields[0].message_type
        )
    elif message.full_name in ("google.protobuf.Timestamp", "google.protobuf.Duration"):
        integers = [FieldDescriptor.TYPE_INT64, FieldDescriptor.TYPE_INT32]
        is_right = fields == [("seconds", 1), ("nanos", 2)] and types == integers
    else:
        is_right = not any(is_map(x) and not is_repeated(x) for x in message.fields)
    if not is_right:
        raise ValueError(f"{message.full_name} does not have the fields that protobuf gives it")


def _imports_first(descriptors: bytes) -> list[descriptor_pb2.FileDescriptorProto]:
    try:
        files = {x.name: x for x in descriptor_pb2.FileDescriptorSet.FromString(descriptors).file}
        imports = {name: file.dependency for name, file in files.items()}
        order = list(graphlib.TopologicalSorter(imports).static_order())
    except (DecodeError, graphlib.CycleError):
        order = []
    if not order:
        raise ValueError(
            "it is not a serialized FileDescriptorSet, and its name does not end in .proto"
        )
    if missing := [name for name in order if name not in files]:
        raise ValueError(f"it lacks the import {missing[0]}; give protoc --include_imports")
    return [files[name] for name in order]
