"""Reads and writes components: arrays, and sparse and ragged tensors stored as variants."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from tfrecord_fs._base.budget import Budget
from tfrecord_fs._base.errors import CorruptRecordError, SchemaError
from tfrecord_fs._formats.example.shared_protos import parse
from tfrecord_fs._formats.example.specs import RaggedTensor, SparseTensor
from tfrecord_fs._formats.tensors.dense import (
    Array,
    Shape,
    as_array,
    read_dense,
    read_values,
    write_dense,
)
from tfrecord_fs._formats.tensors.dtypes import VARIANT
from tfrecord_fs._formats.tensors.protos import VariantTensorDataProto, serialize, write_shape

Component: TypeAlias = Array | SparseTensor | RaggedTensor

_SPARSE, _RAGGED = "tensorflow::Tensor", "RaggedTensorVariant"


def is_sparse(value: object) -> bool:
    """Whether a value has a sparse tensor's attributes, as TensorFlow's own classes do too."""
    return hasattr(value, "dense_shape") and hasattr(value, "indices")


def is_ragged(value: object) -> bool:
    return hasattr(value, "row_splits") and hasattr(value, "values")


def levels(ragged: Any) -> list[Any]:
    """List a ragged tensor's row splits, outermost first, and then its flat values."""
    return [ragged.row_splits, *levels(ragged.values)] if is_ragged(ragged) else [ragged]


def nest(arrays: Sequence[Array]) -> Array | RaggedTensor:
    """Build a ragged tensor from the list that `levels` returns."""
    return RaggedTensor(nest(arrays[1:]), arrays[0]) if len(arrays) > 1 else arrays[0]


def as_component(value: Any) -> Component:
    """Convert a value to a validated array, `SparseTensor` or `RaggedTensor`."""
    if is_sparse(value):
        shape, indices = _integers(value.dense_shape, "i8"), _integers(value.indices, "i8")
        if indices.shape == (0,):
            indices = indices.reshape(0, shape.size)
        sparse = SparseTensor(indices, as_array(value.values), shape)
        _check_sparse(sparse, SchemaError)
        return sparse
    if is_ragged(value):
        *splits, values = levels(value)
        dtype = "i4" if all(as_array(level).dtype == "i4" for level in splits) else "i8"
        arrays = [*(_integers(level, dtype) for level in splits), as_array(values)]
        _check_ragged(arrays, SchemaError)
        return nest(arrays)
    return as_array(value)


def _integers(value: Any, dtype: str) -> Array:
    array = as_array(value)
    if array.size and array.dtype.kind not in "iu":
        raise SchemaError(f"indices, shapes and row splits are integers, not {array.dtype}")
    return array.astype(dtype, copy=False)


def _check_sparse(sparse: SparseTensor, error: type[Exception]) -> None:
    indices, values, shape = sparse
    integers = indices.dtype == shape.dtype == np.int64
    if not (
        integers and values.ndim == shape.ndim == 1 and indices.shape == values.shape + shape.shape
    ):
        found = ", ".join(f"{array.dtype}{list(array.shape)}" for array in sparse)
        raise error(f"a sparse tensor needs int64[n, rank], n values and int64[rank], not {found}")


def _check_ragged(arrays: Sequence[Array], error: type[Exception]) -> None:
    if not arrays or not all(array.ndim for array in arrays):
        raise error("a ragged tensor needs values and row splits that have a dimension")
    rows = len(arrays[-1])
    for splits in reversed(arrays[:-1]):
        formed = splits.ndim == 1 and len(splits) and splits.dtype.kind == "i"
        if not (
            formed and splits[0] == 0 and splits[-1] == rows and np.all(splits[1:] >= splits[:-1])
        ):
            raise error(f"a ragged tensor's row splits must rise from 0 to its {rows:,} values")
        rows = len(splits) - 1


def write_component(proto: Any, component: Component, budget: Budget) -> None:
    """Fill an empty TensorProto from a component that `as_component` returned."""
    if isinstance(component, SparseTensor):
        _write_variants(proto, (3,), _SPARSE, [[array] for array in component], budget)
    elif isinstance(component, RaggedTensor):
        _write_variants(proto, (), _RAGGED, [levels(component)], budget)
    else:
        write_dense(proto, component, budget)


def _write_variants(
    proto: Any, shape: Shape, type_name: str, variants: list[list[Array]], budget: Budget
) -> None:
    proto.dtype = VARIANT.number
    write_shape(proto.tensor_shape, shape)
    for arrays in variants:
        variant = VariantTensorDataProto(type_name=type_name)
        for array in arrays:
            write_dense(variant.tensors.add(), array, budget)
        proto.variant_val.append(serialize(variant))


def read_component(proto: Any, budget: Budget) -> Component:
    """Convert a TensorProto to a component. A batch of variants is stacked into one tensor."""
    if proto.dtype != VARIANT.number:
        return read_dense(proto, budget)
    # The serialized variants get a separate budget, so that their arrays are not counted twice.
    stored = read_values(proto, VARIANT, Budget())
    if not (stored.size and all(stored.flat)):
        raise SchemaError("a tensor of dtype variant with no values is not supported")
    variants = [parse(VariantTensorDataProto, variant) for variant in stored.flat]
    names = {variant.type_name for variant in variants}
    sparse = names == {_SPARSE} and stored.shape[-1:] == (3,)
    if not (sparse or names == {_RAGGED}):
        raise SchemaError(
            f"a variant of type {', '.join(map(repr, sorted(names)))} is not supported; "
            "only sparse and ragged tensors are"
        )
    arrays = [[read_dense(tensor, budget) for tensor in variant.tensors] for variant in variants]
    return _sparse(arrays, stored.shape[:-1]) if sparse else _ragged(arrays, stored.shape)


def _sparse(variants: list[list[Array]], batch: Shape) -> SparseTensor:
    """Stack sparse tensors, each stored as three variants, under leading dimensions `batch`."""
    if any(len(arrays) != 1 for arrays in variants):
        raise CorruptRecordError("a sparse tensor's variants must hold one tensor each")
    arrays = [array for (array,) in variants]
    rows = [SparseTensor(*arrays[i : i + 3]) for i in range(0, len(arrays), 3)]
    for row in rows:
        _check_sparse(row, CorruptRecordError)
    if not batch:
        return rows[0]
    indices, values, shapes = zip(*rows, strict=True)
    batch_indices = np.repeat(np.argwhere(np.ones(batch)), list(map(len, values)), axis=0)
    return SparseTensor(
        np.hstack([batch_indices, _join(indices)], dtype=np.int64),
        _join(values),
        np.array([*batch, *np.max(shapes, axis=0)], np.int64),
    )


def _ragged(rows: list[list[Array]], batch: Shape) -> Array | RaggedTensor:
    """Stack ragged tensors, each given as its `levels`, under leading dimensions `batch`."""
    for row in rows:
        _check_ragged(row, CorruptRecordError)
    if not batch:
        return nest(rows[0])
    if len(set(map(len, rows))) > 1:
        raise CorruptRecordError("the ragged tensors of a batch differ in their ragged rank")
    *splits, values = zip(*rows, strict=True)
    # Each batch dimension after the first becomes a ragged dimension with rows of equal length.
    lengths: list[Any] = [np.full(math.prod(batch[:i]), batch[i]) for i in range(1, len(batch))]
    lengths.append([len(row[0]) - bool(splits) for row in rows])
    lengths += [_join([np.diff(array) for array in level]) for level in splits]
    dtype = splits[0][0].dtype if splits else np.int64
    return nest(
        [*(np.cumsum(np.append(0, level), dtype=dtype) for level in lengths), _join(values)]
    )


def _join(arrays: Sequence[Array]) -> Array:
    if len({(array.dtype, array.shape[1:]) for array in arrays}) > 1:
        raise CorruptRecordError("the tensors of a batch differ in their type or inner shape")
    return np.concatenate(arrays)
