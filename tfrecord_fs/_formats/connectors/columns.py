"""Builds the Arrow column of one described feature from the columns of its stored features."""

import functools
import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tfrecord_fs._base.budget import Budget
from tfrecord_fs._base.config import settings
from tfrecord_fs._base.errors import LimitError, SchemaError
from tfrecord_fs._formats.connectors.layout import Leaf
from tfrecord_fs._formats.connectors.leaves import ClassLabel, Shape, Tensor
from tfrecord_fs._formats.connectors.tensors import (
    check_kind,
    check_steps,
    complete_shape,
    from_buffer,
    typed,
)
from tfrecord_fs._formats.example.arrays import (
    Flags,
    Offsets,
    arrow_of,
    is_list,
    lists_of,
    numpy_of,
    offsets_of,
    split_bytes,
    split_lists,
    split_values,
    valid_flags,
)
from tfrecord_fs._formats.example.casting import Misfit
from tfrecord_fs._formats.field_metadata import CLASS_NAMES

_BYTES, _INT64 = np.dtype(object), np.dtype(np.int64)
_MOST_VALUES = 2**31 - 1  # of one Arrow list array
_EMPTY_LIST_BYTES = 8


class LeafColumn:
    """The column of one leaf. A record that lacks the feature gives a null.

    Attributes:
        type: A fixed-shape tensor if every dimension is declared, and otherwise nested lists.
            Pictures and sounds are the bytes of their files.
        is_flat: Whether the record stores the values themselves, instead of buffers or files.
        is_plain: Whether each row is the one value that its record stores.
        is_required: Whether it is a mistake if no record has the feature.
    """

    def __init__(self, leaf: Leaf, as_text: bool = False, is_required: bool = False) -> None:
        connector = leaf.connector
        tensor = Tensor((), "string") if leaf.is_file else connector
        assert isinstance(tensor, Tensor)
        self.leaf, self._tensor = leaf, tensor
        self.is_flat = leaf.is_flat
        self._may_be_empty = bool(leaf.lengths) or (self.is_flat and None in tensor.shape)
        self.is_required = is_required and not tensor.optional
        self._is_text = as_text  # A `Text` may hold any bytes, so it is a string only on request.
        # Arrow has no complex numbers, so their two parts are a last dimension.
        pair = (2,) if tensor.dtype.kind == "c" else ()
        self._dimensions: Shape = (*leaf.lengths, *tensor.shape, *pair)
        self.is_plain = not self._dimensions and tensor.encoding == "none"
        names = connector.given_names if isinstance(connector, ClassLabel) else None
        self.metadata = {CLASS_NAMES: json.dumps(names).encode()} if names else {}

    @functools.cached_property
    def type(self) -> pa.DataType:
        if math.prod(size or 1 for size in self._dimensions) > _MOST_VALUES:
            raise SchemaError(
                f"feature {self.leaf.path!r} is declared with the shape {self._dimensions}, which "
                "is too large for a table's column; features=False gives the stored values"
            )
        if self._tensor.dtype == _BYTES:
            data_type = pa.string() if self._is_text else pa.binary()
        else:
            data_type = _arrow_numbers(np.empty(0, self._tensor.dtype)).type
            if self._dimensions and all(self._dimensions):
                return pa.fixed_shape_tensor(data_type, self._dimensions)
        for size in reversed(self._dimensions):
            data_type = pa.list_(data_type, size or -1)
        return data_type

    def build(self, arrays: Mapping[str, pa.Array], rows: int) -> pa.Array:
        """The column of decoded features. Raises `Misfit` for the first row that does not fit."""
        names = self.leaf.stored_names
        stored = {name: arrays[name] if name in arrays else pa.nulls(rows) for name in names}
        return self._build_or_locate(stored, 0, rows)

    def _build_or_locate(self, stored: Mapping[str, pa.Array], first: int, rows: int) -> pa.Array:
        try:
            return self._with_nulls({x: y.slice(first, rows) for x, y in stored.items()})
        except (ValueError, LimitError) as error:
            if rows < 2:
                raise Misfit(first, str(error)) from None
        self._build_or_locate(stored, first, rows // 2)
        self._build_or_locate(stored, first + rows // 2, rows - rows // 2)
        raise LimitError(  # Each half fits, so no record is at fault.
            f"{rows:,} records together expand to more than one batch may hold; raise "
            "max_record_bytes with tfr.configure(), or read them as the items of open_dataset"
        )

    def _with_nulls(self, stored: Mapping[str, pa.Array]) -> pa.Array:
        values = stored[self.leaf.stored_names[0]]
        if values.type == self.type and self.is_plain:
            return values
        present: Flags | None
        if not self._may_be_empty:
            present = _counts_and_values(values)[0] > 0
        else:
            present = valid_flags(values) if self._tensor.optional else None
        if present is None or present.all():
            return self._column(stored)
        column = self._column({x: y.filter(arrow_of(present)) for x, y in stored.items()})
        return column.take(arrow_of(np.cumsum(present) - 1, present))

    def _column(self, stored: Mapping[str, pa.Array]) -> pa.Array:
        leaf, tensor = self.leaf, self._tensor
        array = stored[leaf.stored_names[0]]
        if is_list(array.type) and is_list(array.type.value_type):
            array = self._joined_steps(array)
        counts, values = _counts_and_values(array)
        levels, items = self._sequence_lengths(stored, counts)
        if self.is_flat:
            flat = self._typed(values)
            shapes = _shapes(tensor.shape, counts, items)
        else:
            if (wrong := counts != items).any():
                found, expected = counts[wrong][0], items[wrong][0]
                raise ValueError(f"it has {found:,} stored values instead of {expected:,}")
            flat, shapes = self._from_buffers(_as_bytes(values), stored)
        if isinstance(self.type, pa.FixedShapeTensorType):
            storage = pa.FixedSizeListArray.from_arrays(flat, self.type.storage_type.list_size)
            return pa.ExtensionArray.from_storage(self.type, storage)
        return self._nested(flat, levels, shapes)

    def _joined_steps(self, feature_lists: pa.Array) -> pa.Array:
        """A SequenceExample's feature lists, as the flat lists in which an Example has them."""
        offsets, steps = split_lists(feature_lists)
        step_offsets, values = split_lists(steps)
        check_steps(self.leaf, np.unique(np.diff(step_offsets)).tolist())
        return lists_of(step_offsets[offsets], values, None)

    def _sequence_lengths(
        self, stored: Mapping[str, pa.Array], counts: Offsets
    ) -> tuple[list[Offsets], Offsets]:
        """The lengths of the sequences at each depth, and how many tensors each row has."""
        leaf, levels = self.leaf, list[Offsets]()
        if not leaf.lengths:
            return levels, np.ones(len(counts), np.int64)
        items = counts
        for name in leaf.row_length_names(leaf.parts[0]):
            own, values = _counts_and_values(stored[name])
            lengths = _numbers(values, _INT64)
            if ((lengths < 0) | (lengths > _MOST_VALUES)).any():
                raise ValueError("one of its row lengths is negative or far too large")
            if levels and (own != items).any():
                raise ValueError("its row lengths do not add up to the number of inner sequences")
            levels += [lengths] if levels else [own, lengths]
            items = np.diff(offsets_of(lengths)[offsets_of(own)])
        if not levels:
            if self.is_flat and leaf.lengths[0] is not None:
                items = np.full(len(counts), leaf.lengths[0])
            elif self.is_flat:
                items = counts // (leaf.stored_per_value or 1)
            levels.append(items)
        for level, declared in zip(levels, leaf.lengths, strict=True):
            if declared is not None and (wrong := level[level != declared]).size:
                raise ValueError(f"a sequence has the length {wrong[0]:,}, not {declared:,}")
        return levels, items

    def _typed(self, values: pa.Array) -> pa.Array:
        if self._tensor.dtype != _BYTES:
            return _arrow_numbers(_numbers(values, self._tensor.dtype))
        try:
            return _as_bytes(values).cast(pa.string()) if self._is_text else _as_bytes(values)
        except pa.ArrowInvalid:
            raise ValueError("it is not UTF-8") from None

    def _from_buffers(
        self, buffers: pa.Array, stored: Mapping[str, pa.Array]
    ) -> tuple[pa.Array, NDArray[Any]]:
        """The values of all buffers, and the shape of each buffer as a row of a matrix."""
        leaf, tensor, rank = self.leaf, self._tensor, len(self._tensor.shape)
        if leaf.is_file:
            return buffers, np.empty((len(buffers), 0), np.int64)
        if tensor.encoding == "bytes" and not leaf.stores_shape and len(buffers):
            offsets, data = split_bytes(buffers)
            counts, rest = np.divmod(np.diff(offsets), tensor.dtype.itemsize)
            if not rest.any():  # Otherwise `from_buffer` says what is wrong.
                shapes = _shapes(tensor.shape, counts, np.ones_like(counts))
                return _arrow_numbers(np.frombuffer(data, tensor.dtype)), shapes
        declared = [tensor.shape] * len(buffers)
        if leaf.stores_shape:
            name = leaf.values_name(leaf.parts[1])
            sizes = _numbers(_counts_and_values(stored[name])[1], _INT64)
            if len(sizes) != len(buffers) * rank:
                raise ValueError(f"{name!r} has {len(sizes):,} sizes, not {len(buffers) * rank:,}")
            declared = list(map(tuple, sizes.reshape(-1, rank).tolist()))
        budget = Budget()
        arrays = [
            from_buffer(data, tensor, shape, budget)
            for data, shape in zip(buffers.to_pylist(), declared, strict=True)
        ]
        shapes = np.array([x.shape for x in arrays], np.int64).reshape(len(arrays), rank)
        flat = np.concatenate([np.empty(0, tensor.dtype), *(x.ravel() for x in arrays)])
        is_bytes = tensor.dtype == _BYTES
        values = self._typed(pa.array(flat, pa.binary())) if is_bytes else _arrow_numbers(flat)
        return values, shapes

    def _nested(self, values: pa.Array, levels: list[Offsets], shapes: NDArray[Any]) -> pa.Array:
        """Wrap flat values in a list for each dimension, from the innermost outwards."""
        for depth, size in reversed(list(enumerate(self._dimensions))):
            if size:
                values = pa.FixedSizeListArray.from_arrays(values, size)
                continue
            if (axis := depth - len(levels)) < 0:
                lengths = levels[depth]
            else:
                lists = shapes[:, :axis].prod(axis=1, dtype=np.float64)
                if lists.sum() > len(values) + settings.max_record_bytes // _EMPTY_LIST_BYTES:
                    raise ValueError(f"its shape stands for {lists.sum():,.0f} empty lists")
                lengths = np.repeat(shapes[:, axis], lists.astype(np.int64))
            if len(values) > _MOST_VALUES:
                raise ValueError(f"it has {len(values):,} values, more than a list can hold")
            values = pa.ListArray.from_arrays(
                arrow_of(offsets_of(lengths).astype(np.int32)), values
            )
        return values


def _counts_and_values(array: pa.Array) -> tuple[Offsets, pa.Array]:
    """The number of values in each row of a decoded feature, and all its values."""
    offsets, values = split_values(array)
    return np.diff(offsets), values


def _shapes(shape: Shape, counts: Offsets, items: Offsets) -> NDArray[Any]:
    """The shape of each tensor, where a row has `items` tensors and `counts` values in all."""
    size = math.prod(x for x in shape if x is not None)
    unknown = counts // np.maximum(items * size, 1) if None in shape else 1
    if (wrong := items * size * unknown != counts).any():
        outer = [] if items[wrong][0] == 1 else [int(items[wrong][0]) or None]
        complete_shape((*outer, *shape), int(counts[wrong][0]))  # It raises with the details.
        raise ValueError("it has values, but its sequences are empty")
    if None not in shape:
        return np.broadcast_to(np.array(shape, np.int64), (items.sum(), len(shape)))
    sizes = [unknown if x is None else np.full(len(items), x) for x in shape]
    return np.repeat(np.stack(sizes, axis=1), items, axis=0)


def _numbers(values: pa.Array, dtype: np.dtype[Any]) -> NDArray[Any]:
    if not len(values) or values.type == pa.binary():
        return typed(values[:1].to_pylist(), dtype)
    numbers = numpy_of(values)
    return numbers if numbers.dtype == dtype else typed(numbers, dtype)


def _as_bytes(values: pa.Array) -> pa.Array:
    if not len(values):
        return pa.nulls(0, pa.binary())
    if values.type != pa.binary():
        check_kind(numpy_of(values), _BYTES)
    return values


def _arrow_numbers(values: NDArray[Any]) -> pa.Array:
    """The numbers in the Arrow type that holds them exactly."""
    if values.dtype.kind == "c":
        return arrow_of(values.view(values.real.dtype))
    return arrow_of(values.astype(np.float32) if values.dtype.name == "bfloat16" else values)
