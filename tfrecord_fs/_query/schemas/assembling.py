"""Builds a column from the features that `flattening.py` made of it."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from tfrecord_fs._formats.example.arrays import flags_of, is_list, lists_of, offsets_of, split_lists
from tfrecord_fs._formats.example.casting import conform
from tfrecord_fs._query.schemas.flattening import (
    EMPTY,
    NULLS,
    SEPARATOR,
    is_tensor,
    leaf_type,
    plain_type,
)


@dataclass(frozen=True)
class Assembly:
    """How a column is made of features: its type, and the type to decode each feature as."""

    type: pa.DataType
    features: Mapping[str, pa.DataType]

    @classmethod
    def of(cls, name: str, data_type: pa.DataType, markers: Container[str] | None = None) -> Self:
        """`markers` are a stored schema's `#nulls` and `#empty` features, or None without one."""
        return cls(data_type, _feature_types(name, data_type, markers))

    def column(self, name: str, arrays: Mapping[str, pa.Array], rows: int) -> pa.Array:
        """The column, from its features. If they disagree, it raises `Misfit` or `ValueError`."""
        return _assemble(name, self.type, arrays, rows)


def feature_leaves(columns: Iterable[tuple[str, pa.DataType]]) -> dict[str, pa.DataType]:
    """The type of the values in each feature that these columns become."""
    features = (Assembly.of(*column).features for column in columns)
    return {name: leaf_type(x) for types in features for name, x in types.items()}


def _item_type(list_type: pa.DataType) -> pa.DataType:
    return _item_type(list_type.value_type) if is_tensor(list_type) else list_type.value_type


def _feature_types(
    name: str, data_type: pa.DataType, markers: Container[str] | None
) -> dict[str, pa.DataType]:
    data_type, types = plain_type(data_type), dict[str, pa.DataType]()
    if pa.types.is_struct(data_type):
        for field in data_type:
            types |= _feature_types(name + SEPARATOR + field.name, field.type, markers)
        if name + NULLS in (markers or ()):  # Some shards had these list items without a type.
            types[name] = pa.null()
        return types | ({name + EMPTY: pa.int64()} if name + EMPTY in (markers or ()) else {})
    if is_list(data_type):
        for feature, item in _feature_types(name, _item_type(data_type), markers).items():
            types[feature] = pa.list_(item)
            if not is_list(item) and feature + NULLS in (markers or ()):
                types[feature + NULLS] = pa.list_(pa.int64())
        return types
    if markers is not None and data_type in (pa.float64(), pa.uint64()):
        return {name: pa.string() if data_type == pa.float64() else pa.int64()}
    # Arrow cannot take items from views.
    views = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}
    return {name: views.get(data_type, data_type)}


def _assemble(
    name: str, target: pa.DataType, arrays: Mapping[str, pa.Array], rows: int
) -> pa.Array:
    if name in arrays and arrays[name].type == target and name + NULLS not in arrays:
        return arrays[name]
    if isinstance(target, pa.BaseExtensionType):
        storage = _assemble(name, target.storage_type, arrays, rows)
        return pa.ExtensionArray.from_storage(target, storage)
    if isinstance(target, pa.RunEndEncodedType):
        import pyarrow.compute as pc

        values = _assemble(name, target.value_type, arrays, rows)
        return pc.run_end_encode(values, run_end_type=target.run_end_type)
    if isinstance(target, pa.DictionaryType):
        return conform(_assemble(name, target.value_type, arrays, rows), target)
    if isinstance(target, pa.MapType):
        lists = _assemble_list(name, plain_type(target), arrays)
        mask = lists.is_null() if lists.null_count else None
        return pa.MapArray.from_arrays(lists.offsets, *lists.values.flatten(), target, mask=mask)
    if pa.types.is_struct(target):
        return _assemble_struct(name, target, arrays, rows)
    if is_list(target):
        return _assemble_list(name, target, arrays)
    return arrays[name].view(target) if target == pa.uint64() else arrays[name].cast(target)


def _assemble_struct(
    name: str, target: pa.StructType, arrays: Mapping[str, pa.Array], rows: int
) -> pa.Array:
    """A struct is null where none of its features has a value."""
    children = [_assemble(name + SEPARATOR + x.name, x.type, arrays, rows) for x in target]
    valid = flags_of(arrays[name + EMPTY]) if name + EMPTY in arrays else np.zeros(rows, bool)
    for child in children:
        valid = valid | flags_of(child)
    validity = None if valid.all() else pa.array(valid).buffers()[1]
    return pa.Array.from_buffers(target, rows, [validity], children=children)


def _assemble_list(name: str, target: pa.DataType, arrays: Mapping[str, pa.Array]) -> pa.Array:
    item_type = _item_type(target)
    lists = {
        feature: arrays[feature]
        if is_list(data_type) or feature + NULLS not in arrays
        else _with_nulls(arrays[feature], arrays[feature + NULLS])
        for feature, data_type in _feature_types(name, item_type, arrays).items()
    }
    parts = {feature: split_lists(array) for feature, array in lists.items()}
    lengths = np.max([np.diff(offsets) for offsets, _ in parts.values()], axis=0)
    items = {}
    for feature, (offsets, values) in parts.items():
        # A row that lacks one of the parallel lists has nulls in its place.
        present = flags_of(lists[feature])
        if (np.diff(offsets) != lengths)[present].any():
            raise ValueError(f"the list {feature!r} is shorter than those beside it")
        items[feature] = _spread(values, np.repeat(present, lengths))
    valid = np.logical_or.reduce([flags_of(array) for array in lists.values()])
    values = _assemble(name, item_type, items, int(lengths.sum()))
    return conform(lists_of(offsets_of(lengths), values, None if valid.all() else valid), target)


def _with_nulls(lists: pa.Array, null_positions: pa.Array) -> pa.Array:
    """The lists with nulls inserted at the given positions."""
    (offsets, values), (null_offsets, nulls) = split_lists(lists), split_lists(null_positions)
    if null_positions.null_count == len(null_positions):
        return lists
    offsets, counts = offsets + null_offsets, np.diff(null_offsets)
    positions = nulls.to_numpy()
    is_value = np.ones(offsets[-1], bool)
    if ((positions >= 0) & (positions < np.repeat(np.diff(offsets), counts))).all():
        is_value[positions + np.repeat(offsets[:-1], counts)] = False
    if is_value.sum() != len(values):
        raise ValueError("the positions of its null items do not fit its lists")
    return lists_of(offsets, _spread(values, is_value), flags_of(lists) | flags_of(null_positions))


def _spread(values: pa.Array, is_value: np.ndarray) -> pa.Array:
    """The values in the slots that are flagged, and nulls in the others."""
    if is_value.all():
        return values
    return values.take(pa.array(np.cumsum(is_value) - 1, mask=~is_value))


def nested_fields(fields: Sequence[tuple[str, pa.DataType]]) -> list[pa.Field]:
    """The fields, with those named `a/b` gathered in a struct `a`.

    Raises:
        ValueError: One name is both a field and a struct.
    """
    groups: dict[str, list[tuple[str, pa.DataType]]] = {}
    for name, data_type in fields:
        groups.setdefault(name.partition(SEPARATOR)[0], []).append((name, data_type))
    nested = []
    for top, members in groups.items():
        inner = [(name[len(top) + 1 :], x) for name, x in members if name != top]
        if inner and len(inner) < len(members):
            raise ValueError(f"{top!r} is a feature, so it cannot also be a struct")
        children = nested_fields(inner)
        nested.append(pa.field(top, pa.struct(children) if inner else members[0][1]))
    return nested
