"""Flattens nested columns into features named `a/b`. `assembling.py` is its inverse.

docs/tables.md specifies the encodings. Those that only a stored schema can undo are called exact.
"""

import numpy as np
import pyarrow as pa

from tfrecord_fs._formats.example.arrays import (
    Flags,
    Offsets,
    arrow_of,
    flags_of,
    is_list,
    lists_of,
    offsets_of,
    split_lists,
    unwrap,
    valid_flags,
)

SEPARATOR = "/"
NULLS = "#nulls"  # the suffix of the feature that has the positions of a list's null items
EMPTY = "#empty"  # the suffix of the feature that marks a struct which has only null fields

Features = list[tuple[str, pa.Array]]


def plain_type(data_type: pa.DataType) -> pa.DataType:
    """The type without extension, dictionary or run-end wrappers. A map is a list of structs."""
    if isinstance(data_type, pa.BaseExtensionType):
        return plain_type(data_type.storage_type)
    if isinstance(data_type, pa.DictionaryType | pa.RunEndEncodedType):
        return plain_type(data_type.value_type)
    if isinstance(data_type, pa.MapType):
        return pa.list_(pa.struct([("key", data_type.key_type), ("value", data_type.item_type)]))
    return data_type


def plain_array(array: pa.Array) -> pa.Array:
    """The array without wrappers, and with a map as the list of structs that `plain_type` gives."""
    if isinstance(array := unwrap(array), pa.MapArray):
        return array.view(plain_type(array.type))  # A cast would match the entries' fields by name.
    return array


def leaf_type(data_type: pa.DataType) -> pa.DataType:
    """The type of the values inside any lists and wrappers."""
    data_type = plain_type(data_type)
    return leaf_type(data_type.value_type) if is_list(data_type) else data_type


def list_depth(data_type: pa.DataType) -> int:
    """How many lists are around the values."""
    return 1 + list_depth(data_type.value_type) if is_list(data_type) else 0


def leaf_values(array: pa.Array) -> pa.Array:
    """The values inside any lists, without the nulls."""
    while is_list(array.type):
        array = array.flatten()
    return array.drop_null() if array.null_count else array


def has_struct(data_type: pa.DataType) -> bool:
    return pa.types.is_struct(leaf_type(data_type))


def is_tensor(data_type: pa.DataType) -> bool:
    """Whether fixed-size lists are nested, in which case their values are stored as one list."""
    is_fixed = pa.types.is_fixed_size_list
    return is_fixed(data_type) and is_fixed(data_type.value_type)


def flatten(name: str, array: pa.Array, exact: bool) -> Features:
    """A column's features. Each has an item for every row, and holds no struct."""
    if not (exact or has_struct(array.type)):
        return [(name, array)]
    array = plain_array(array)
    if pa.types.is_struct(array.type):
        return _flatten_struct(name, array, exact)
    if is_list(array.type):
        return _flatten_list(name, array, exact)
    if exact and array.type == pa.float64():
        return [(name, array.cast(pa.large_string()))]  # the shortest text that gives it back
    return [(name, array.view(pa.int64()) if exact and array.type == pa.uint64() else array)]


def _flatten_struct(name: str, array: pa.StructArray, exact: bool) -> Features:
    if not array.type.num_fields and not exact:
        raise ValueError("a struct without fields has no features; drop it")
    features = [
        feature
        for field, child in zip(array.type, array.flatten(), strict=True)
        for feature in flatten(name + SEPARATOR + field.name, child, exact)
    ]
    if exact:
        is_empty = flags_of(array)
        for _, values in features:
            is_empty = is_empty & ~flags_of(values)
        if is_empty.any():
            features.append((name + EMPTY, arrow_of(is_empty.astype(np.int64), is_empty)))
    return features


def _flatten_list(name: str, array: pa.Array, exact: bool) -> Features:
    (offsets, items), valid, data_type = split_lists(array), valid_flags(array), array.type
    while is_tensor(data_type):
        if items.null_count:
            raise ValueError("a tensor holds a null list, which an Example cannot; fill or drop it")
        data_type = items.type
        offsets, items = offsets * data_type.list_size, items.flatten()
    parts = flatten(name, items, exact)
    if not parts:
        raise ValueError("a list of structs without fields has no features; drop it")
    features, has_full_part = [], any(not values.null_count for _, values in parts)
    for feature, values in parts:
        has_null_items = values.null_count and not is_list(values.type)
        if exact and (has_null_items or pa.types.is_null(values.type)):
            features += _without_nulls(feature, offsets, values, valid)
        elif has_null_items and has_full_part:
            features.append((feature, _without_null_rows(offsets, values, valid)))
        else:
            features.append((feature, lists_of(offsets, values, valid)))
    return features


def _without_null_rows(offsets: Offsets, values: pa.Array, valid: Flags | None) -> pa.Array:
    """Lists that are null where all their items are, which a parallel list can tell a reader."""
    has_value = np.diff(offsets_of(flags_of(values))[offsets]) > 0
    is_kept = has_value | (np.diff(offsets) == 0)
    return lists_of(offsets, values, is_kept if valid is None else is_kept & valid)


def _without_nulls(name: str, offsets: Offsets, values: pa.Array, valid: Flags | None) -> Features:
    """Lists without their null items, and for each list that had some, their positions."""
    is_null = ~flags_of(values)
    null_offsets = offsets_of(is_null)[offsets]
    counts = np.diff(null_offsets)
    positions = np.flatnonzero(is_null) - np.repeat(offsets[:-1], counts)
    if pa.types.is_string_view(values.type) or pa.types.is_binary_view(values.type):
        values = values.cast(pa.large_binary())  # Arrow cannot filter views.
    # A list of the null type has no kind and so reads as null, unless its marker is there.
    is_marked = valid if pa.types.is_null(values.type) else counts > 0
    return [
        (name, lists_of(offsets - null_offsets, values.drop_null(), valid)),
        (name + NULLS, lists_of(null_offsets, arrow_of(positions), is_marked)),
    ]
