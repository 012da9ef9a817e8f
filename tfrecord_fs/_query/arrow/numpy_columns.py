"""One feature of some rows as flat NumPy values, from which padded batches and items are cut."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tfrecord_fs._base.nesting import Keys, nested
from tfrecord_fs._formats.connectors.item_layouts import Layout
from tfrecord_fs._formats.example.arrays import (
    STRING_TYPES,
    Flags,
    Offsets,
    arrow_of,
    empty_table,
    is_bytes,
    is_list,
    numpy_of,
    split_lists,
    unwrap,
    valid_flags,
)
from tfrecord_fs._query.schemas.flattening import leaf_type, plain_array, plain_type

Array: TypeAlias = NDArray[Any]

_LONG_LIST = 64  # Longer lists are padded faster one by one than through a mask.


class Level(NamedTuple):
    """One level of lists. It `is_open` unless a description fixes their length."""

    offsets: Offsets
    is_open: bool = True


@dataclass(frozen=True)
class Column:
    """Values of one shape and dtype, inside any levels of lists, outermost first.

    Attributes:
        missing: For each value, whether it is absent. None if none is.
        blank: What pads values that are objects: `""`, `b""`, or None for any other class.
    """

    values: Array
    levels: tuple[Level, ...] = ()
    missing: Flags | None = None
    blank: str | bytes | None = None

    @property
    def layout(self) -> Layout:
        dimensions = *(None if x.is_open else 1 for x in self.levels), *self.values.shape[1:]
        return Layout(dimensions, 0, self.values.dtype, self.blank)

    def filled(self, fill: Any) -> "Column":
        """This column with `fill` in place of each missing value."""
        if self.missing is None or fill is None:
            return self
        values = self.values.copy()
        values[self.missing] = fill
        return replace(self, values=values, missing=None)

    def first_missing(self, start: int, stop: int) -> int | None:
        """The first of these rows that lacks a value."""
        assert self.missing is not None
        for level in self.levels:
            start, stop = level.offsets[start], level.offsets[stop]
        if not self.missing[start:stop].any():
            return None
        row = start + int(self.missing[start:stop].reshape(stop - start, -1).any(axis=1).argmax())
        for level in reversed(self.levels):
            row = int(np.searchsorted(level.offsets, row, "right")) - 1
        return row

    def padded(self, start: int, stop: int, padding: Any, wider_by: int = 0) -> list[Array]:
        """Some rows as a new array, and then the lengths of the lists at each open level."""
        lengths = []
        for level in self.levels:
            bounds = level.offsets[start : stop + 1]
            lengths.append(bounds[1:] - bounds[:-1])
            start, stop = bounds[0], bounds[-1]
        values, inner = self.values[start:stop], list[Array]()
        for level, own in zip(reversed(self.levels), reversed(lengths), strict=True):
            width = int(own.max(initial=0)) + wider_by * level.is_open
            values, inner = (
                _pad(values, own, width, padding),
                [_pad(x, own, width, 0) for x in inner],
            )
            inner = [own, *inner] if level.is_open else inner
        return [values if self.levels else values.copy(), *inner]

    def item(self, row: int, depth: int = 0) -> Any:
        """One row's value, or None. The innermost list is an array unless it lacks a value."""
        if depth == len(self.levels):
            if self.missing is not None and self.missing[row].any():
                return None
            value = self.values[row]
            return value.copy() if isinstance(value, np.ndarray) else value
        start, stop = self.levels[depth].offsets[row : row + 2].tolist()
        if depth + 1 == len(self.levels) and (
            self.missing is None or not self.missing[start:stop].any()
        ):
            return self.values[start:stop].copy()
        return [self.item(inner, depth + 1) for inner in range(start, stop)]

    def to_arrow(self) -> pa.Array:
        flat, shape = np.ascontiguousarray(self.values).ravel(), self.values.shape[1:]
        valid = (
            None if self.missing is None else np.repeat(~self.missing, np.prod(shape, dtype=int))
        )
        if flat.dtype.kind in "biuf":
            array = arrow_of(flat, valid)
        else:
            array = pa.array(flat, mask=None if valid is None else ~valid)
        if shape and flat.dtype.kind in "biuf" and all(shape):
            storage = pa.FixedSizeListArray.from_arrays(array, int(np.prod(shape)))
            array = pa.ExtensionArray.from_storage(
                pa.fixed_shape_tensor(array.type, shape), storage
            )
        else:
            for axis in range(len(shape), 0, -1):
                count = int(np.prod(self.values.shape[:axis]))
                array = _lists(np.arange(count + 1) * shape[axis - 1], array)
        for level in reversed(self.levels):
            array = _lists(level.offsets, array)
        return array


def columns_of(
    keys: Keys, array: pa.Array, levels: tuple[Level, ...] = ()
) -> Iterator[tuple[Keys, Column]]:
    """An Arrow column's leaves. A list of structs gives a list for each field."""
    shape = tuple(array.type.shape) if isinstance(array.type, pa.FixedShapeTensorType) else None
    array = plain_array(array)
    if pa.types.is_struct(array.type):
        for field, child in zip(array.type, array.flatten(), strict=True):
            yield from columns_of((*keys, field.name), child, levels)
    elif pa.types.is_null(array.type) and not levels:  # An Example's feature without a kind
        yield keys, Column(np.empty(0, np.float32), (Level(np.zeros(len(array) + 1, np.int64)),))
    elif _is_dense(array.type):
        values, missing = _dense(array)
        values = values if shape is None else values.reshape(len(array), *shape)
        if missing is not None:
            missing = missing.reshape(values.shape)
        leaf = leaf_type(array.type)
        blank = "" if leaf in STRING_TYPES else b"" if is_bytes(leaf) else None
        yield keys, Column(values, levels, missing, blank)
    else:
        offsets, items = split_lists(array)
        is_open = not pa.types.is_fixed_size_list(array.type)
        yield from columns_of(keys, items, (*levels, Level(offsets, is_open)))


def batch_columns(
    batch: pa.RecordBatch | pa.Table, keys: Mapping[str, Keys] | None = None
) -> dict[Keys, Column]:
    """The leaves of all columns. `keys` has the place of each column that is not at the top."""
    found: dict[Keys, Column] = {}
    for name, array in zip(batch.schema.names, batch.columns, strict=True):
        whole = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
        found.update(columns_of((keys or {}).get(name, (name,)), whole))
    return found


def row_of(columns: Mapping[Keys, Column], row: int) -> Any:
    """One row as nested dicts of NumPy values."""
    return nested({keys: column.item(row) for keys, column in columns.items()})


def layouts_in(schema: pa.Schema, keys: Mapping[str, Keys] | None = None) -> dict[Keys, Layout]:
    return {x: y.layout for x, y in batch_columns(empty_table(schema), keys).items()}


def _is_dense(data_type: pa.DataType) -> bool:
    """Whether every value of the type has the same shape."""
    if pa.types.is_fixed_size_list(data_type := plain_type(data_type)):
        return _is_dense(data_type.value_type)
    return not (is_list(data_type) or pa.types.is_struct(data_type))


def _dense(array: pa.Array) -> tuple[Array, Flags | None]:
    """The values of a dense type, and which are missing in the same shape."""
    array = unwrap(array)
    valid, data_type, types = valid_flags(array), array.type, pa.types
    missing = None if valid is None else ~valid
    if types.is_fixed_size_list(data_type):
        size = data_type.list_size
        values, inner = _dense(array.values.slice(array.offset * size, len(array) * size))
        values = values.reshape(len(array), size, *values.shape[1:])
        if missing is None and inner is None:
            return values, None
        flags = np.zeros(values.shape, bool) if inner is None else inner.reshape(values.shape)
        flags[missing if missing is not None else slice(0)] = True
        return values, flags
    if types.is_integer(data_type) or types.is_floating(data_type) or types.is_boolean(data_type):
        return numpy_of(array), missing
    if types.is_null(data_type):
        return np.zeros(len(array), np.float32), missing
    if types.is_timestamp(data_type) or types.is_duration(data_type) or types.is_date(data_type):
        whole = numpy_of(array.view(pa.int32() if data_type.bit_width == 32 else pa.int64()))
        unit = getattr(data_type, "unit", "D" if data_type == pa.date32() else "ms")
        kind = "m" if types.is_duration(data_type) else "M"
        return whole.astype(np.int64).view(f"{kind}8[{unit}]"), missing
    return np.fromiter(array.to_pylist(), object, len(array)), missing


def _pad(values: Array, lengths: Offsets, width: int, padding: Any) -> Array:
    shape = (len(lengths), width, *values.shape[1:])
    if len(values) == len(lengths) * width:
        return values.reshape(shape).copy()
    is_zero = values.dtype.kind in "biuf" and np.ndim(padding) == 0 and padding == 0
    padded = np.zeros(shape, values.dtype) if is_zero else np.full(shape, padding, values.dtype)
    if width < _LONG_LIST:
        padded[np.arange(width) < lengths[:, None]] = values
        return padded
    bounds = itertools.pairwise(itertools.accumulate(lengths.tolist(), initial=0))
    for row, (start, stop) in enumerate(bounds):
        padded[row, : stop - start] = values[start:stop]
    return padded


def _lists(offsets: Offsets, items: pa.Array) -> pa.Array:
    return pa.ListArray.from_arrays(arrow_of(offsets.astype(np.int32)), items)
