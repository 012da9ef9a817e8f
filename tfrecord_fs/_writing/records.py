"""What a writer accepts as a record, and the payload and frame that it becomes."""

import contextlib
from collections.abc import Mapping
from typing import Any, Protocol, TypeAlias

from tfrecord_fs._formats.example.mappings import encode_example
from tfrecord_fs._formats.framing.kernels import kernels
from tfrecord_fs._formats.framing.layout import OVERHEAD, Buffer


class _Message(Protocol):
    def SerializeToString(self) -> bytes: ...


Record: TypeAlias = Buffer | _Message | Mapping[str, Any]


def payload_of(record: Any) -> bytes:
    if type(record) is bytes:
        return record
    if isinstance(record, Mapping):
        return encode_example(record)
    if hasattr(record, "SerializeToString"):
        return record.SerializeToString()
    with contextlib.suppress(TypeError):
        view = memoryview(record)
        if "O" not in view.format:  # An array of objects holds only pointers.
            return view.tobytes()
    advice = "; encode text with .encode()" if isinstance(record, str) else ""
    kind = type(record).__name__
    raise TypeError(f"a record is bytes-like, a protobuf message or a mapping, not {kind}{advice}")


def frame_record(payload: Record) -> bytes:
    """One record's bytes in a plain file.

    Args:
        payload: Bytes-like data, a protobuf message, or a mapping, which becomes an Example.

    Returns:
        The frame: the payload's length, the payload, and a checksum after each.

    Raises:
        TypeError: The payload is none of those.

    Example:
        >>> tfr.frame_record(b"a").hex()
        '01000000000000000175de4161786ee428'
    """
    return kernels.frame([payload_of(payload)])


def framed_size(payload: Record) -> int:
    """The number of bytes that a record takes in a plain file.

    Args:
        payload: Bytes-like data, a protobuf message, or a mapping, which becomes an Example.

    Returns:
        The payload's size plus 16.

    Raises:
        TypeError: The payload is none of those.

    Example:
        >>> tfr.framed_size(b"abc")
        19
    """
    return len(payload if type(payload) is bytes else payload_of(payload)) + OVERHEAD
