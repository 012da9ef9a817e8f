"""Examples as mappings from feature names to lists of Python values."""

from collections.abc import Mapping
from typing import Any

from tfrecord_fs._config import settings
from tfrecord_fs._example.kernels import kernels
from tfrecord_fs._example.payloads import Payloads
from tfrecord_fs._framing.layout import Buffer


def encode_example(mapping: Mapping[str, Any]) -> bytes:
    """Serialize a mapping as an Example. Equal mappings give equal bytes.

    Args:
        mapping: For each feature an integer, a float, bytes or a string (written as UTF-8), a list
            of these, an array of any shape (flattened) or a `Feature` message. Floats are stored
            as float32, and None is left out. A list of lists is a feature list, which makes the
            record a SequenceExample.

    Raises:
        SchemaError: A value has no place in an Example.
        LimitError: The Example would be over 2 GiB, or have too many features.

    Example:
        >>> payload = tfr.encode_example({"label": 3, "tokens": [7, 8], "name": "cat"})
    """
    payload = kernels and kernels.encode_mapping(mapping, settings.max_features)
    if payload is None:
        from tfrecord_fs._example import messages

        return messages.encode(mapping)
    return payload


def decode_example(payload: Buffer) -> dict[str, list[Any]]:
    """Parse a serialized Example or SequenceExample.

    Returns:
        For each feature a list of integers, floats or bytes, which is empty if the feature has no
        kind. For each feature list, a list of such lists.

    Raises:
        CorruptRecordError: The payload is malformed, or is some other message.
        SchemaError: One name is both a context feature and a feature list.

    Example:
        >>> tfr.decode_example(tfr.encode_example({"label": 3}))
        {'label': [3]}
    """
    features = kernels and kernels.decode_mapping(payload, settings.max_features)
    return _decode_irregular(payload) if features is None else features


def decode_ordinary(payloads: Payloads) -> list[dict[str, list[Any]] | None]:
    """Each record's features, or None for one that needs the slower `decode_example`."""
    decoded = kernels and kernels.decode_mappings(payloads, settings.max_features)
    return decoded or [None] * payloads.rows


def feature_values(payload: Buffer, name: str) -> list[Any] | None:
    """The values of one feature, or None if it is missing. The others are not decoded."""
    features = kernels and kernels.decode_mapping(payload, settings.max_features, name)
    return (_decode_irregular(payload) if features is None else features).get(name)


def _decode_irregular(payload: Buffer) -> dict[str, list[Any]]:
    from tfrecord_fs._example import messages  # Ordinary records never pay for importing protobuf.

    return messages.decode(payload)
