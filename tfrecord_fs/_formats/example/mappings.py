"""Examples as mappings from feature names to lists of Python values."""

import functools
import numbers
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import ModuleType
from typing import Any

from tfrecord_fs._base.config import settings
from tfrecord_fs._formats.example.kernels import kernels
from tfrecord_fs._formats.example.nested_values import flatten_mapping
from tfrecord_fs._formats.example.payloads import Payloads
from tfrecord_fs._formats.framing.layout import Buffer


def encode_example(mapping: Mapping[str, Any]) -> bytes:
    """Serialize a mapping as an Example. Equal mappings give equal bytes.

    Args:
        mapping: For each feature an integer, a float, bytes or a string (written as UTF-8), a list
            of these, an array of any shape (flattened) or a `Feature` message. Floats are stored
            as float32, and None is left out. A list of lists is a feature list, which makes the
            record a SequenceExample. A mapping inside becomes features named `a/b`, and a list of
            mappings parallel lists.

    Returns:
        The payload.

    Raises:
        SchemaError: A value has no place in an Example, or float32 would move it by 0.005 or more.
            A cast with `numpy.float32` accepts the rounding.
        LimitError: The Example would be over 2 GiB, or have too many features.

    Example:
        >>> payload = tfr.encode_example({"label": 3, "tokens": [7, 8], "name": "cat"})
        >>> tfr.decode_example(payload)["tokens"]
        [7, 8]
    """
    encoded = kernels and kernels.encode_mapping(mapping, settings.max_features)
    if encoded is None:
        return _messages().encode(mapping)
    return encoded if isinstance(encoded, bytes) else encoded[0]


def encode_noting_loss(mapping: Mapping[str, Any], known: set[str]) -> tuple[bytes, Sequence[str]]:
    """The Example, and the features outside `known` that lost digits in becoming float32."""
    encoded = kernels and kernels.encode_mapping(mapping, settings.max_features)
    if isinstance(encoded, bytes):
        return encoded, ()
    if encoded is None:
        mapping = flatten_mapping(mapping)
        payload = _messages().encode(mapping)
        return payload, [x for x in mapping if x not in known and _loses_digits(mapping[x])]
    payload, rounded = encoded
    return payload, () if known.issuperset(rounded) else sorted(set(rounded) - known)


def _messages() -> ModuleType:
    from tfrecord_fs._formats.example import messages  # Ordinary records never import protobuf.

    return messages


def _loses_digits(value: Any) -> bool:
    """Whether a feature is stored as floats, and float32 does not hold one of its numbers."""
    values = _numbers(value)
    if all(issubclass(kind, numbers.Integral) for kind in set(map(type, values))):
        return False
    narrow = array("f", values).tolist()
    return narrow != values and any(a != b and a == a for a, b in zip(narrow, values, strict=True))


def _numbers(value: Any) -> list[Any]:
    """The numbers in a feature's value, at any depth, as Python's own."""
    if isinstance(value, str | bytes | bytearray | memoryview):
        return []
    if hasattr(value, "__array__"):
        import numpy as np

        flat = np.asarray(value).ravel()
        return flat.tolist() if flat.dtype.kind in "iuf" else _numbers(flat.tolist())
    if not isinstance(value, Sequence):
        return [value] if isinstance(value, numbers.Real) else []
    if set(map(type, value)) <= {int, float}:
        return list(value)
    return [number for item in value for number in _numbers(item)]


def decode_example(payload: Buffer, *, numpy: bool = False) -> dict[str, Any]:
    """Parse a serialized Example or SequenceExample.

    Args:
        payload: One record's bytes.
        numpy: Give numbers as writable int64 and float32 arrays instead of lists, which is faster
            for long features. Bytes stay in a list.

    Returns:
        For each feature a list of integers, floats or bytes, which is empty if the feature has no
        kind. For each feature list, a list of such lists.

    Raises:
        CorruptRecordError: The payload is malformed, or is some other message.
        SchemaError: One name is both a context feature and a feature list.

    Example:
        >>> tfr.decode_example(tfr.encode_example({"label": 3}))
        {'label': [3]}
        >>> tfr.decode_example(tfr.encode_example({"x": [0.5, 2.0], "id": "a"}), numpy=True)
        {'id': [b'a'], 'x': array([0.5, 2. ], dtype=float32)}
    """
    if not numpy:
        features = kernels and kernels.decode_mapping(payload, settings.max_features)
        return _messages().decode(payload) if features is None else features
    makers = _array_makers()
    features = kernels and kernels.decode_mapping(payload, settings.max_features, None, *makers)
    return _messages().decode(payload, _messages().array_of) if features is None else features


@functools.cache
def _array_makers() -> tuple[Any, Any, Any]:
    import numpy as np  # Decoding to lists does without it.

    return np.empty, np.dtype(np.int64), np.dtype(np.float32)


def decode_in_bulk(function: Callable[[Any], Any], payloads: list[bytes]) -> list[Any] | None:
    """Each payload's result, without a Python call for each, if `function` is `decode_example`.

    A `functools.partial` that only sets `numpy` counts too. For other functions the result is None.
    Short arrays of one feature may be rows of a shared array.
    """
    numpy = False
    if isinstance(function, functools.partial) and not function.args:
        if function.keywords.keys() - {"numpy"}:
            return None
        numpy, function = function.keywords.get("numpy", False), function.func
    if function is not decode_example or not kernels:
        return None
    decoded = decode_ordinary(payloads, numpy)
    if None not in decoded:
        return decoded
    return [
        decode_example(payload, numpy=numpy) if features is None else features
        for payload, features in zip(payloads, decoded, strict=True)
    ]


def decode_ordinary(
    payloads: Payloads | list[bytes], numpy: bool = False, names: Iterable[str] | None = None
) -> list[Any]:
    """Each record's features, or None if it needs `decode_example`. `names` chooses some."""
    if not kernels:
        return [None] * (payloads.rows if isinstance(payloads, Payloads) else len(payloads))
    only = None if names is None else tuple(sorted(name.encode() for name in names))
    makers = _array_makers() if numpy else ()
    return kernels.decode_mappings(payloads, settings.max_features, only, *makers)


def feature_values(payload: Buffer, name: str) -> list[Any] | None:
    """The values of one feature, or None if it is missing. The others are not decoded."""
    features = kernels and kernels.decode_mapping(payload, settings.max_features, (name.encode(),))
    return (_messages().decode(payload) if features is None else features).get(name)
