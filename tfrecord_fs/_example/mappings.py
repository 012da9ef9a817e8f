"""Examples as mappings from feature names to lists of Python values."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from tfrecord_fs._example import messages

if TYPE_CHECKING:
    from tfrecord_fs._framing.batch import Batch


def encode_example(mapping: Mapping[str, Any]) -> bytes:
    """Serialize a mapping as an Example."""
    return messages.encode(mapping)


def decode_example(payload: bytes | bytearray | memoryview) -> dict[str, list[Any]]:
    """Parse a serialized Example or SequenceExample."""
    return messages.decode(payload)


def encode_examples(mappings: Iterable[Mapping[str, Any]]) -> list[bytes]:
    return [encode_example(mapping) for mapping in mappings]


def decode_examples(batch: "Batch") -> list[dict[str, list[Any]]]:
    return [decode_example(payload) for payload in batch.payloads()]


def feature_values(payload: bytes | bytearray | memoryview, name: str) -> list[Any] | None:
    """The values of one feature, or None if the Example does not have it."""
    return decode_example(payload).get(name)
