"""Converts the spec of a data set's elements to and from a serialized StructuredValue."""

import collections
from typing import Any

from tfrecord_fs._base.errors import CorruptRecordError, SchemaError
from tfrecord_fs._datasets.tfdata.parts import ComponentSpec
from tfrecord_fs._datasets.tfdata.protos import StructuredValue
from tfrecord_fs._datasets.tfdata.structure import Spec, is_named
from tfrecord_fs._formats.example.shared_protos import parse
from tfrecord_fs._formats.tensors.dtypes import by_number
from tfrecord_fs._formats.tensors.protos import write_shape

_SPARSE, _RAGGED, _REGISTERED = 1, 3, 12  # values of TypeSpecProto.type_spec_class
_NONE_NAME = "tf.NoneTensorSpec"
_MOST_DIMENSIONS = 254  # TensorFlow's limit


def decode_spec(payload: bytes) -> Spec:
    return _read(parse(StructuredValue, payload))


def _read(value: Any) -> Spec:
    kind = value.WhichOneof("kind")
    inner: Any = kind and getattr(value, kind)
    match kind:
        case "none_value":
            return None
        case "tensor_spec_value" | "bounded_tensor_spec_value":
            return ComponentSpec("dense", by_number(inner.dtype), _read_shape(inner.shape))
        case "type_spec_value":
            return _read_type_spec(inner)
        case "tuple_value" | "list_value":
            return tuple(map(_read, inner.values))
        case "dict_value":
            return {key: _read(inner.fields[key]) for key in sorted(inner.fields)}
        case "named_tuple_value":
            named = _named_tuple(inner.name, [pair.key for pair in inner.values])
            return named(*(_read(pair.value) for pair in inner.values))
    raise CorruptRecordError("the spec holds something other than tensors, tuples and dictionaries")


def _named_tuple(name: str, fields: list[str]) -> Any:
    try:
        return collections.namedtuple(name, fields, rename=True)
    except ValueError as error:
        raise CorruptRecordError(f"the spec has a malformed named tuple: {error}") from None


def _read_type_spec(message: Any) -> ComponentSpec | None:
    """Read a TypeSpecProto, which describes a sparse tensor, a ragged tensor or `None`."""
    name, state = message.type_spec_class_name, message.type_state.tuple_value.values
    if name == _NONE_NAME:
        return None
    expected = {_SPARSE: 2, _RAGGED: 4}.get(message.type_spec_class)
    if expected is None:
        raise SchemaError(
            f"components of {name or f'type spec class {message.type_spec_class}'} are not "
            "supported; only dense, sparse and ragged tensors are"
        )
    if len(state) != expected:
        raise CorruptRecordError(f"the spec's {name} has {len(state)} values, not {expected}")
    shape, dtype = _read_shape(state[0].tensor_shape_value), by_number(state[1].tensor_dtype_value)
    if message.type_spec_class == _SPARSE:
        return ComponentSpec("sparse", dtype, shape)
    splits = by_number(state[3].tensor_dtype_value)
    if splits.name not in ("int32", "int64"):
        raise CorruptRecordError(f"the spec's {name} has row splits of {splits.name}")
    if not 0 <= (ragged_rank := state[2].int64_value) <= _MOST_DIMENSIONS:
        raise CorruptRecordError(f"the spec's {name} has a ragged rank of {ragged_rank}")
    return ComponentSpec("ragged", dtype, shape, ragged_rank, splits)


def _read_shape(message: Any) -> tuple[int, ...] | None:
    return None if message.unknown_rank else tuple(dim.size for dim in message.dim)


def encode_spec(spec: Spec) -> bytes:
    value = StructuredValue()
    _write(value, spec)
    return value.SerializeToString(deterministic=True)


def _write(value: Any, spec: Spec) -> None:
    if spec is None:
        _write_type_spec(value, _REGISTERED, _NONE_NAME, 0)
    elif isinstance(spec, ComponentSpec):
        _write_part(value, spec)
    elif isinstance(spec, dict):
        value.dict_value.SetInParent()
        for key, child in spec.items():
            _write(value.dict_value.fields[key], child)
    elif is_named(spec):
        value.named_tuple_value.name = type(spec).__name__
        for key, child in spec._asdict().items():
            _write(value.named_tuple_value.values.add(key=key).value, child)
    else:
        value.tuple_value.SetInParent()
        for child in spec:
            _write(value.tuple_value.values.add(), child)


def _write_part(value: Any, part: ComponentSpec) -> None:
    if part.kind == "dense":
        value.tensor_spec_value.dtype = part.dtype.number
        _write_shape(value.tensor_spec_value.shape, part.shape)
        return
    if part.kind == "sparse":
        state = _write_type_spec(value, _SPARSE, "SparseTensorSpec", 3)
    else:
        state = _write_type_spec(value, _RAGGED, "RaggedTensorSpec", part.ragged_rank + 1)
    _write_shape(state.add().tensor_shape_value, part.shape)
    state.add(tensor_dtype_value=part.dtype.number)
    if part.kind == "ragged":
        state.add(int64_value=part.ragged_rank)
        state.add(tensor_dtype_value=part.splits.number)


def _write_type_spec(value: Any, number: int, name: str, flat_components: int) -> Any:
    """Make `value` a TypeSpecProto, and return the repeated field for its type state."""
    message = value.type_spec_value
    message.type_spec_class, message.type_spec_class_name = number, name
    message.num_flat_components = flat_components
    message.type_state.tuple_value.SetInParent()
    return message.type_state.tuple_value.values


def _write_shape(message: Any, shape: tuple[int, ...] | None) -> None:
    write_shape(message, shape or ())
    message.unknown_rank = shape is None
