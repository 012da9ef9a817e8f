"""Parses Examples into NumPy arrays by the rules of `tf.io.parse_example`."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tfrecord_fs._config import MIB, settings
from tfrecord_fs._errors import SchemaError
from tfrecord_fs._example import ragged
from tfrecord_fs._example.arrays import Flags, Offsets, offsets_of, split_lists
from tfrecord_fs._example.casting import conform
from tfrecord_fs._example.decoding import Decoded, decode_payloads
from tfrecord_fs._example.feature_types import SEQUENCE, FeatureType, Kind
from tfrecord_fs._example.payloads import RecordRef, pack
from tfrecord_fs._example.specs import RaggedTensor, SparseTensor
from tfrecord_fs._framing.layout import Buffer
from tfrecord_fs._threads import map_all

_GROUP_BYTES = 4 * MIB
_KINDS = {
    **dict.fromkeys(["string", "bytes", "str", "object"], Kind.BYTES),
    "float32": Kind.FLOAT,
    "int64": Kind.INT64,
}
_DTYPES = {Kind.BYTES: object, Kind.FLOAT: np.float32, Kind.INT64: np.int64}


class _Lists(NamedTuple):
    """One feature of every record."""

    values: npt.NDArray[Any]
    offsets: Offsets
    present: Flags

    @property
    def lengths(self) -> Offsets:
        return np.diff(self.offsets)

    def places(self) -> tuple[Offsets, Offsets]:
        """For each value, its record and its position there."""
        records = np.repeat(np.arange(len(self.present)), self.lengths)
        return records, np.arange(len(records)) - self.offsets[records]


_Read = Callable[[str, Kind], _Lists]


def parse_examples(
    payloads: Iterable[Buffer] | Buffer, features: Mapping[str, Any]
) -> dict[str, Any]:
    """Parse a batch of serialized Examples, with the results and refusals of TensorFlow.

    Args:
        payloads: The Examples. One bare payload gives results without the batch dimension.
        features: For each name a `FixedLenFeature`, `FixedLenSequenceFeature`, `VarLenFeature`,
            `SparseFeature` or `RaggedFeature`: this package's, or TensorFlow's. A dtype is
            `"float32"`, `"int64"` or `"string"`.

    Returns:
        For each name a NumPy array, a `SparseTensor` or a `RaggedTensor`. Strings are `bytes`.

    Raises:
        ValueError: A spec is not valid.
        SchemaError: A record does not fit a spec.
        CorruptRecordError: A payload is not an Example.

    Example:
        >>> tfr.parse_examples(dataset.take([3, 1]), {"label": tfr.FixedLenFeature([], "int64")})
        {'label': array([7, 0])}
    """
    if not features:
        raise ValueError("features is empty; name at least one")
    for name, spec in features.items():
        if type(spec).__name__ not in _PARSERS:
            raise ValueError(f"feature {name!r}: a spec is one of {', '.join(_PARSERS)}")
    if isinstance(payloads, pa.Array | pa.ChunkedArray):
        payloads = payloads.to_pylist()
    elif hasattr(payloads, "numpy"):  # a batch from tf.data
        payloads = payloads.numpy()
    is_bare = isinstance(payloads, Buffer)
    batch: list[Any] = [payloads] if is_bare else list(payloads)
    for cls in set(map(type, batch)):
        if not issubclass(cls, Buffer):
            raise TypeError(f"a payload is bytes, not {cls.__name__}")
    keys = {key for name, spec in features.items() for key in _keys(name, spec)}
    read = _reader(batch, keys)
    results = {}
    for name, spec in features.items():
        try:
            result = _PARSERS[type(spec).__name__](name, spec, read)
        except (ValueError, TypeError, OverflowError) as error:
            raise ValueError(f"feature {name!r}: {error}") from None
        results[name] = _without_batch(result) if is_bare else result
    return results


def _keys(name: str, spec: Any) -> list[str]:
    """The features of the record that a spec reads."""
    partitions = [part.key for part in getattr(spec, "partitions", ()) if hasattr(part, "key")]
    indices = _as_list(getattr(spec, "index_key", ()))
    return [getattr(spec, "value_key", None) or name, *partitions, *indices]


def _as_list(one_or_more: Any) -> list[Any]:
    return [one_or_more] if isinstance(one_or_more, str | int) else list(one_or_more)


def _groups(payloads: Sequence[Buffer]) -> Iterator[slice]:
    """Slices of a few MiB, or of one payload."""
    offsets, start = offsets_of([len(payload) for payload in payloads]), 0
    while start < len(payloads):
        stop = max(int(offsets.searchsorted(offsets[start] + _GROUP_BYTES)) - 1, start + 1)
        yield slice(start, stop)
        start = stop


def _reader(payloads: Sequence[Buffer], keys: set[str]) -> _Read:
    def decode(group: slice) -> Decoded:
        return decode_payloads(
            [pack(payloads[group])], lambda row: RecordRef(group.start + row), keys
        )

    chunks = map_all(decode, _groups(payloads), settings.threads)

    def read(key: str, kind: Kind) -> _Lists:
        arrays = [_as_lists(chunk, key, kind) for chunk in chunks]
        arrays = arrays or [pa.array([], pa.list_(kind.arrow_type))]
        offsets, values = zip(*map(split_lists, arrays), strict=True)
        return _Lists(
            np.concatenate([part.to_numpy(zero_copy_only=False) for part in values]),
            offsets_of(np.concatenate([np.diff(part) for part in offsets])),
            np.concatenate([x.is_valid().to_numpy(zero_copy_only=False) for x in arrays]),
        )

    return read


def _as_lists(chunk: Decoded, key: str, kind: Kind) -> pa.Array:
    found, target = chunk.types.get(key), pa.list_(kind.arrow_type)
    if found is None or found.depth == SEQUENCE:  # TensorFlow does not see feature lists here.
        return pa.nulls(chunk.rows, target)
    if found.kind not in (kind, Kind.NONE):
        wanted = FeatureType(kind, 0, found.place)
        raise SchemaError(f"in {found.place}, feature {key!r} is {found}, not {wanted}")
    return conform(chunk.arrays[key], target)


def _dtype_name(dtype: Any) -> str:
    """The name of a TensorFlow or NumPy dtype, or of what NumPy takes for one."""
    return dtype if isinstance(dtype, str) else getattr(dtype, "name", None) or np.dtype(dtype).name


def _kind(dtype: Any) -> Kind:
    if _dtype_name(dtype) not in _KINDS:
        raise ValueError(f"dtype must be 'float32', 'int64' or 'string', not {dtype!r}")
    return _KINDS[_dtype_name(dtype)]


def _shape(shape: Any) -> tuple[int, ...]:
    sizes: list[Any] = [None] if shape is None else _as_list(shape)
    if any(size is None or operator.index(size) < 1 for size in sizes):
        raise ValueError(f"every dimension of the shape must be known and positive, not {shape}")
    return tuple(map(operator.index, sizes))


def _default(value: Any, kind: Kind, size: int) -> npt.NDArray[Any]:
    """A default as a flat array. It is reshaped, and never broadcast."""
    value = value.numpy() if hasattr(value, "numpy") else value
    flat = np.array(value, object if kind == Kind.BYTES else None).ravel()
    if len(flat) != size:
        raise ValueError(f"the default has {len(flat)} values, not {size}")
    if kind == Kind.BYTES and all(isinstance(item, str | bytes) for item in flat):
        return np.array([item.encode() if isinstance(item, str) else item for item in flat], object)
    if flat.dtype.kind not in {Kind.INT64: "biu", Kind.FLOAT: "iuf"}.get(kind, ""):
        raise ValueError(f"the default {value!r} is not of the feature's dtype")
    return np.array(flat.tolist(), _DTYPES[kind])


def _refuse(wrong: Flags, name: str, lengths: Offsets, expected: str) -> None:
    if wrong.any():
        record = int(wrong.argmax())
        raise SchemaError(
            f"in record {record}, feature {name!r} has {lengths[record]} values, not {expected}"
        )


def _fixed(name: str, spec: Any, read: _Read) -> npt.NDArray[Any]:
    kind, shape = _kind(spec.dtype), _shape(spec.shape)
    size = math.prod(shape)
    default = None if spec.default_value is None else _default(spec.default_value, kind, size)
    lists = read(name, kind)
    _refuse(lists.present & (lists.lengths != size), name, lists.lengths, str(size))
    if lists.present.all():
        return lists.values.reshape(-1, *shape)
    if default is None:
        record = lists.present.argmin()
        raise SchemaError(f"record {record} lacks the feature {name!r}, which has no default")
    result = np.tile(default, (len(lists.present), 1))
    result[lists.present] = lists.values.reshape(-1, size)
    return result.reshape(-1, *shape)


def _padded(name: str, spec: Any, read: _Read) -> npt.NDArray[Any]:
    kind, shape = _kind(spec.dtype), _shape(spec.shape)
    if not spec.allow_missing:
        raise ValueError("a FixedLenSequenceFeature needs allow_missing=True")
    zero = b"" if kind == Kind.BYTES else 0
    padding = _default(zero if spec.default_value is None else spec.default_value, kind, 1)
    lists, size = read(name, kind), math.prod(shape)
    _refuse(lists.lengths % size != 0, name, lists.lengths, f"a multiple of {size}")
    rows, longest = len(lists.present), int(lists.lengths.max(initial=0))
    result = np.full((rows, longest), padding, padding.dtype)
    result[np.arange(longest) < lists.lengths[:, None]] = lists.values
    return result.reshape(rows, longest // size, *shape)


def _var_len(name: str, spec: Any, read: _Read) -> SparseTensor:
    lists = read(name, _kind(spec.dtype))
    shape = np.array([len(lists.present), lists.lengths.max(initial=0)], np.int64)
    return SparseTensor(np.column_stack(lists.places()), lists.values, shape)


def _sparse(name: str, spec: Any, read: _Read) -> SparseTensor:
    lists, keys, sizes = read(spec.value_key, _kind(spec.dtype)), spec.index_key, _shape(spec.size)
    if len(_as_list(keys)) != len(sizes):
        raise ValueError("it needs one size for each index_key")
    axes = [lists.places()[0]]
    for key in _as_list(keys):
        indices = read(key, Kind.INT64)
        wrong = indices.lengths != lists.lengths
        _refuse(wrong, key, indices.lengths, f"as many as {spec.value_key!r}")
        axes.append(indices.values)
    order = slice(None) if spec.already_sorted else np.lexsort(axes[::-1])
    shape = np.array([len(lists.present), *sizes], np.int64)
    return SparseTensor(np.column_stack(axes)[order], lists.values[order], shape)


def _ragged(name: str, spec: Any, read: _Read) -> RaggedTensor:
    key, splits_dtype = spec.value_key or name, _dtype_name(spec.row_splits_dtype)
    if splits_dtype not in ("int32", "int64"):
        raise ValueError(f"row_splits_dtype must be 'int32' or 'int64', not {splits_dtype!r}")
    lists = read(key, _kind(spec.dtype))
    batch = RaggedTensor(lists.values, lists.offsets.astype(splits_dtype))
    for partition in reversed(spec.partitions):
        form, lengths = type(partition).__name__, np.diff(batch.row_splits)
        if form == "UniformRowLength":
            (length,) = _shape([partition.length])
            _refuse(lengths % length != 0, key, lengths, f"a multiple of {length}")
            batch = ragged.split_uniformly(batch, length)
        elif form in ("RowSplits", "RowLengths", "RowStarts", "RowLimits", "ValueRowIds"):
            numbers = read(partition.key, Kind.INT64)
            batch = ragged.split_by(batch, form, RaggedTensor(numbers.values, numbers.offsets))
            if spec.validate and not ragged.is_sound(batch.values):
                raise SchemaError(f"feature {partition.key!r} does not fit the values of {key!r}")
        else:
            raise ValueError(f"{partition!r} is not a partition of a RaggedFeature")
    return batch


def _without_batch(result: Any) -> Any:
    if isinstance(result, SparseTensor):
        return SparseTensor(result.indices[:, 1:], result.values, result.dense_shape[1:])
    return result.values if isinstance(result, RaggedTensor) else result[0, ...]


# By the name of the class, which TensorFlow's specs share with ours.
_PARSERS: dict[str, Callable[[str, Any, _Read], Any]] = {
    "FixedLenFeature": _fixed,
    "FixedLenSequenceFeature": _padded,
    "VarLenFeature": _var_len,
    "SparseFeature": _sparse,
    "RaggedFeature": _ragged,
}
