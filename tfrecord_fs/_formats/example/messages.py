"""Mappings to and from Examples through protobuf: the kernels' reference, and their fallback."""

import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from tfrecord_fs._base.errors import LimitError, SchemaError
from tfrecord_fs._formats.example import protos
from tfrecord_fs._formats.example.limits import MAX_EXAMPLE_BYTES, check_feature_count, too_large
from tfrecord_fs._formats.example.nested_values import flatten_mapping
from tfrecord_fs._formats.example.rounding import RoundingError, check_numbers

_BYTES = (bytes, bytearray, memoryview)
_KIND_OF_DTYPE = {
    **dict.fromkeys("biu", "int64_list"),
    **dict.fromkeys("SU", "bytes_list"),
    "f": "float_list",
}


def values_of(feature: Any) -> list[Any]:
    """The values of a `Feature` message."""
    kind = feature.WhichOneof("kind")
    return list(getattr(feature, kind).value) if kind else []


def array_of(feature: Any) -> Any:
    """The numbers of a `Feature` message as an array. Bytes stay in a list."""
    import numpy as np

    dtype = {"int64_list": np.int64, "float_list": np.float32}.get(feature.WhichOneof("kind"))
    return np.array(values_of(feature), dtype) if dtype else values_of(feature)


def decode(
    payload: bytes | bytearray | memoryview, values_of: Callable[[Any], Any] = values_of
) -> dict[str, Any]:
    """The values of each feature, and for each feature list the values of each step."""
    context, lists = protos.parse(payload)
    check_feature_count(len(context) + len(lists))
    features = {name: values_of(feature) for name, feature in context.items()}
    for name, steps in lists.items():
        if name in features:
            raise SchemaError(f"{name!r} is both a context feature and a feature list")
        features[name] = [values_of(step) for step in steps.feature]
    return features


def encode(mapping: Mapping[str, Any]) -> bytes:
    """The Example, or the SequenceExample if a value is a list of lists."""
    mapping = flatten_mapping(mapping)
    record = protos.Record(context={})
    for name in sorted(mapping):
        if mapping[name] is not None:
            try:
                _add(record, name, mapping[name])
            except RoundingError as error:
                lossy = "" if error.is_overflow else ", or numpy.float32(value) to accept that"
                raise SchemaError(
                    f"feature {name!r} cannot be written: {error}; pass an integer or "
                    f"str(value) to keep it exactly{lossy}"
                ) from None
            except (TypeError, ValueError, OverflowError) as error:
                raise SchemaError(f"feature {name!r} cannot be written: {error}") from None
            except LimitError as error:
                raise LimitError(f"feature {name!r}: {error}") from None
    check_feature_count(len(record.context.entries) + len(record.lists.entries))
    # Sum the entries' sizes, because `ByteSize` fails on a message that is too large.
    size = sum(entry.ByteSize() for entry in (*record.context.entries, *record.lists.entries))
    if size > MAX_EXAMPLE_BYTES:
        raise too_large(size)
    return record.SerializeToString()


def _add(record: Any, name: str, value: Any) -> None:
    message_name = getattr(getattr(value, "DESCRIPTOR", None), "full_name", None)
    if message_name in ("tensorflow.Feature", "tensorflow.FeatureList"):
        part = record.context if message_name == "tensorflow.Feature" else record.lists
        part.entries.add(key=name, value={}).value.MergeFromString(value.SerializeToString())
        return
    values, declared = _flat(value)
    if values and all(map(_is_list, values)):
        steps = [_flat(step) for step in values]
        kind = _kind([value for step, _ in steps for value in step]) or steps[0][1]
        feature_list = record.lists.entries.add(key=name, value={}).value
        for step, _ in steps:
            _fill(feature_list.feature.add(), kind, step)
    else:
        feature = record.context.entries.add(key=name, value={}).value
        _fill(feature, _kind(values) or declared, values)


def _is_list(value: Any) -> bool:
    if isinstance(value, (str, *_BYTES)):
        return False
    return isinstance(value, Sequence) or (hasattr(value, "__array__") and _ndim(value) > 0)


def _ndim(array: Any) -> int:
    return len(getattr(array, "shape", (0,)))


def _flat(value: Any) -> tuple[list[Any], str | None]:
    """A scalar, list or array as a list of Python values, and the kind that its dtype implies."""
    if hasattr(value, "__array__") and not isinstance(value, (str, *_BYTES)):
        import numpy as np

        if getattr(value, "null_count", None) and hasattr(value, "to_pylist"):
            return value.to_pylist(), None  # NumPy would turn Arrow's nulls into NaN.
        array = np.asanyarray(value)
        return array.ravel().tolist(), _KIND_OF_DTYPE.get(array.dtype.kind)
    values = value if _is_list(value) else [value]
    return [_scalar(item) for item in values], None


def _scalar(item: Any) -> Any:
    return item.item() if hasattr(item, "item") and _ndim(item) == 0 else item


def _kind(values: Iterable[Any]) -> str | None:
    kinds = set(map(_kind_of_type, set(map(type, values))))
    if kinds == {"int64_list", "float_list"}:
        return "float_list"
    if len(kinds) > 1:
        raise TypeError("it mixes numbers with bytes or strings")
    return kinds.pop() if kinds else None


def _kind_of_type(cls: type) -> str:
    if issubclass(cls, (str, *_BYTES)):
        return "bytes_list"
    if issubclass(cls, numbers.Integral):
        return "int64_list"
    if issubclass(cls, numbers.Real):
        return "float_list"
    raise TypeError(
        f"it holds a {cls.__name__} where an integer, a float, bytes or a string must be"
    )


def _fill(feature: Any, kind: str | None, values: list[Any]) -> None:
    if kind is None:
        return
    if kind == "bytes_list":
        values = [value.encode() if isinstance(value, str) else bytes(value) for value in values]
        if (size := sum(map(len, values))) > MAX_EXAMPLE_BYTES:
            raise too_large(size)
    elif kind == "int64_list":
        values = [int(value) for value in values]
        if values and not -(2**63) <= min(values) <= max(values) < 2**63:
            raise ValueError(f"{max(values, key=abs)} does not fit in an int64")
    else:
        check_numbers(values)
        values = [float(value) for value in values]
    target = getattr(feature, kind)
    target.SetInParent()
    target.value.extend(values)
