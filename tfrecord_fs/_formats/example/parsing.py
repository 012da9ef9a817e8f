"""Parses Examples into NumPy arrays by the rules of `tf.io.parse_example`."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tfrecord_fs._base.config import MIB, settings
from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._base.threads import map_all
from tfrecord_fs._formats.example import ragged
from tfrecord_fs._formats.example.arrays import Flags, Offsets, offsets_of, split_lists
from tfrecord_fs._formats.example.casting import conform
from tfrecord_fs._formats.example.decoding import Decoded, decode_payloads
from tfrecord_fs._formats.example.feature_types import SEQUENCE, FeatureType, Kind
from tfrecord_fs._formats.example.payloads import Locate, origins_in_batch, pack
from tfrecord_fs._formats.example.specs import RaggedTensor, SparseTensor
from tfrecord_fs._formats.framing.layout import Buffer

_SLICE_BYTES = 4 * MIB
_KINDS = {
    **dict.fromkeys(["string", "bytes", "str", "object"], Kind.BYTES),
    "float32": Kind.FLOAT,
    "int64": Kind.INT64,
}
_DTYPES = {Kind.BYTES: object, Kind.FLOAT: np.float32, Kind.INT64: np.int64}


class _Lists(NamedTuple):
    """The values of one feature in all records, concatenated, with each record's offset."""

    values: npt.NDArray[Any]
    offsets: Offsets
    present: Flags
    locate: Locate

    @property
    def lengths(self) -> Offsets:
        return np.diff(self.offsets)

    def positions(self) -> tuple[Offsets, Offsets]:
        """For each value, the number of its record and its position within that record."""
        records = np.repeat(np.arange(len(self.present)), self.lengths)
        return records, np.arange(len(records)) - self.offsets[records]


_ReadFeature = Callable[[str, Kind], _Lists]


def parse_examples(
    payloads: Iterable[Buffer] | Buffer, features: Mapping[str, Any]
) -> dict[str, Any]:
    """Parse a batch of serialized Examples into NumPy arrays, as `tf.io.parse_example` does.

    Args:
        payloads: The serialized Examples. A single payload that is not in a list gives results
            without the batch dimension.
        features: A mapping from each name to a `FixedLenFeature`, `FixedLenSequenceFeature`,
            `VarLenFeature`, `SparseFeature` or `RaggedFeature`. TensorFlow's own spec objects are
            accepted too.

    Returns:
        A dictionary with a NumPy array, a `SparseTensor` or a `RaggedTensor` for each name.
        Strings are `bytes`.

    Raises:
        ValueError: `features` is empty, or a spec is not valid.
        TypeError: A payload is not bytes.
        SchemaError: A record does not fit a spec.
        CorruptRecordError: A payload is not an Example.

    Example:
        >>> payloads = [tfr.encode_example({"label": 7}), tfr.encode_example({"label": 0})]
        >>> tfr.parse_examples(payloads, {"label": tfr.FixedLenFeature([], "int64")})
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
    """The names of the stored features that a spec reads."""
    partitions = [part.key for part in getattr(spec, "partitions", ()) if hasattr(part, "key")]
    indices = _as_list(getattr(spec, "index_key", ()))
    return [getattr(spec, "value_key", None) or name, *partitions, *indices]


def _as_list(one_or_more: Any) -> list[Any]:
    return [one_or_more] if isinstance(one_or_more, str | int) else list(one_or_more)


def _slices(payloads: Sequence[Buffer]) -> Iterator[slice]:
    """Divide the payloads into slices of up to `_SLICE_BYTES`, each with at least one payload."""
    offsets, start = offsets_of([len(payload) for payload in payloads]), 0
    while start < len(payloads):
        stop = max(int(offsets.searchsorted(offsets[start] + _SLICE_BYTES)) - 1, start + 1)
        yield slice(start, stop)
        start = stop


def _reader(payloads: Sequence[Buffer], keys: set[str]) -> _ReadFeature:
    """Decode the features in `keys` on all threads, and return a function that reads one."""

    locate = origins_in_batch(payloads)

    def decode(rows: slice) -> Decoded:
        return decode_payloads([pack(payloads[rows])], lambda row: locate(rows.start + row), keys)

    decoded_slices = map_all(decode, _slices(payloads), settings.threads)

    def read(key: str, kind: Kind) -> _Lists:
        arrays = [_as_lists(decoded, key, kind) for decoded in decoded_slices]
        arrays = arrays or [pa.array([], pa.list_(kind.arrow_type))]
        offsets, values = zip(*map(split_lists, arrays), strict=True)
        return _Lists(
            np.concatenate([part.to_numpy(zero_copy_only=False) for part in values]),
            offsets_of(np.concatenate([np.diff(part) for part in offsets])),
            np.concatenate([x.is_valid().to_numpy(zero_copy_only=False) for x in arrays]),
            locate,
        )

    return read


def _as_lists(decoded: Decoded, key: str, kind: Kind) -> pa.Array:
    """One feature as an Arrow array of lists of `kind`, with a null where it is missing."""
    found, target = decoded.types.get(key), pa.list_(kind.arrow_type)
    if found is None or found.depth == SEQUENCE:  # `tf.io.parse_example` ignores feature lists.
        return pa.nulls(decoded.rows, target)
    if found.kind not in (kind, Kind.NONE):
        wanted = FeatureType(kind, 0, found.place)
        raise SchemaError(f"in {found.place}, feature {key!r} is {found}, not {wanted}")
    return conform(decoded.arrays[key], target)


def _dtype_name(dtype: Any) -> str:
    """The name of a TensorFlow dtype, or of anything that `np.dtype` accepts."""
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
    """Convert a default value to a flat array. It must have `size` values: none is broadcast."""
    value = value.numpy() if hasattr(value, "numpy") else value
    flat = np.array(value, object if kind == Kind.BYTES else None).ravel()
    if len(flat) != size:
        raise ValueError(f"the default has {len(flat)} values, not {size}")
    if kind == Kind.BYTES and all(isinstance(item, str | bytes) for item in flat):
        return np.array([item.encode() if isinstance(item, str) else item for item in flat], object)
    if flat.dtype.kind not in {Kind.INT64: "biu", Kind.FLOAT: "iuf"}.get(kind, ""):
        raise ValueError(f"the default {value!r} is not of the feature's dtype")
    return np.array(flat.tolist(), _DTYPES[kind])


def _check_lengths(
    wrong: Flags, name: str, lengths: Offsets, expected: str, locate: Locate
) -> None:
    if wrong.any():
        row = int(wrong.argmax())
        raise SchemaError(
            f"in {locate(row)}, feature {name!r} has {lengths[row]} values, not {expected}"
        )


def _parse_fixed_len(name: str, spec: Any, read: _ReadFeature) -> npt.NDArray[Any]:
    kind, shape = _kind(spec.dtype), _shape(spec.shape)
    size = math.prod(shape)
    default = None if spec.default_value is None else _default(spec.default_value, kind, size)
    lists = read(name, kind)
    _check_lengths(
        lists.present & (lists.lengths != size), name, lists.lengths, str(size), lists.locate
    )
    if lists.present.all():
        return lists.values.reshape(-1, *shape)
    if default is None:
        record = lists.locate(int(lists.present.argmin()))
        raise SchemaError(f"{record} lacks the feature {name!r}, which has no default")
    result = np.tile(default, (len(lists.present), 1))
    result[lists.present] = lists.values.reshape(-1, size)
    return result.reshape(-1, *shape)


def _parse_fixed_len_sequence(name: str, spec: Any, read: _ReadFeature) -> npt.NDArray[Any]:
    kind, shape = _kind(spec.dtype), _shape(spec.shape)
    if not spec.allow_missing:
        raise ValueError("a FixedLenSequenceFeature needs allow_missing=True")
    zero = b"" if kind == Kind.BYTES else 0
    padding = _default(zero if spec.default_value is None else spec.default_value, kind, 1)
    lists, size = read(name, kind), math.prod(shape)
    _check_lengths(
        lists.lengths % size != 0, name, lists.lengths, f"a multiple of {size}", lists.locate
    )
    rows, longest = len(lists.present), int(lists.lengths.max(initial=0))
    result = np.full((rows, longest), padding, padding.dtype)
    result[np.arange(longest) < lists.lengths[:, None]] = lists.values
    return result.reshape(rows, longest // size, *shape)


def _parse_var_len(name: str, spec: Any, read: _ReadFeature) -> SparseTensor:
    lists = read(name, _kind(spec.dtype))
    shape = np.array([len(lists.present), lists.lengths.max(initial=0)], np.int64)
    return SparseTensor(np.column_stack(lists.positions()), lists.values, shape)


def _parse_sparse(name: str, spec: Any, read: _ReadFeature) -> SparseTensor:
    lists, keys, sizes = read(spec.value_key, _kind(spec.dtype)), spec.index_key, _shape(spec.size)
    if len(_as_list(keys)) != len(sizes):
        raise ValueError("it needs one size for each index_key")
    axes = [lists.positions()[0]]
    for key in _as_list(keys):
        indices = read(key, Kind.INT64)
        wrong = indices.lengths != lists.lengths
        _check_lengths(wrong, key, indices.lengths, f"as many as {spec.value_key!r}", lists.locate)
        axes.append(indices.values)
    order = slice(None) if spec.already_sorted else np.lexsort(axes[::-1])
    shape = np.array([len(lists.present), *sizes], np.int64)
    return SparseTensor(np.column_stack(axes)[order], lists.values[order], shape)


def _parse_ragged(name: str, spec: Any, read: _ReadFeature) -> RaggedTensor:
    key, splits_dtype = spec.value_key or name, _dtype_name(spec.row_splits_dtype)
    if splits_dtype not in ("int32", "int64"):
        raise ValueError(f"row_splits_dtype must be 'int32' or 'int64', not {splits_dtype!r}")
    lists = read(key, _kind(spec.dtype))
    batch = RaggedTensor(lists.values, lists.offsets.astype(splits_dtype))
    for partition in reversed(spec.partitions):
        form, lengths = type(partition).__name__, np.diff(batch.row_splits)
        if form == "UniformRowLength":
            (length,) = _shape([partition.length])
            _check_lengths(
                lengths % length != 0, key, lengths, f"a multiple of {length}", lists.locate
            )
            batch = ragged.split_uniformly(batch, length)
        elif form in ("RowSplits", "RowLengths", "RowStarts", "RowLimits", "ValueRowIds"):
            numbers = read(partition.key, Kind.INT64)
            batch = ragged.split_by(batch, form, RaggedTensor(numbers.values, numbers.offsets))
            if spec.validate and not ragged.has_valid_splits(batch.values):
                raise SchemaError(f"feature {partition.key!r} does not fit the values of {key!r}")
        else:
            raise ValueError(f"{partition!r} is not a partition of a RaggedFeature")
    return batch


def _without_batch(result: Any) -> Any:
    """Remove the batch dimension from the result for a batch of one record."""
    if isinstance(result, SparseTensor):
        return SparseTensor(result.indices[:, 1:], result.values, result.dense_shape[1:])
    return result.values if isinstance(result, RaggedTensor) else result[0, ...]


# Parsers are chosen by the name of the spec's class, so that TensorFlow's specs work too.
_PARSERS: dict[str, Callable[[str, Any, _ReadFeature], Any]] = {
    "FixedLenFeature": _parse_fixed_len,
    "FixedLenSequenceFeature": _parse_fixed_len_sequence,
    "VarLenFeature": _parse_var_len,
    "SparseFeature": _parse_sparse,
    "RaggedFeature": _parse_ragged,
}
