"""Rebuilds a nested Arrow type with other types inside it."""

from collections.abc import Callable, Mapping

import pyarrow as pa

from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._formats.example.arrays import is_list

_WITHOUT_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
NO_LIST_VIEW_CASTS = "Arrow's cast of a list view gives wrong values; make it an ordinary list"


def is_list_view(data_type: pa.DataType) -> bool:
    return isinstance(data_type, pa.ListViewType | pa.LargeListViewType)


def with_inner_types(
    data_type: pa.DataType, change: Callable[[pa.DataType], pa.DataType]
) -> pa.DataType:
    """The type with `change` applied to the types directly inside it, if it has any."""

    def changed(field: pa.Field) -> pa.Field:
        return field.with_type(change(field.type))

    if pa.types.is_struct(data_type):
        return pa.struct(map(changed, data_type))
    if pa.types.is_map(data_type):
        return pa.map_(
            changed(data_type.key_field), changed(data_type.item_field), data_type.keys_sorted
        )
    if pa.types.is_dictionary(data_type):
        return pa.dictionary(data_type.index_type, change(data_type.value_type), data_type.ordered)
    return with_item(data_type, changed(data_type.value_field)) if is_list(data_type) else data_type


def with_item(list_type: pa.DataType, item: pa.Field) -> pa.DataType:
    if item == list_type.value_field:
        return list_type
    if pa.types.is_fixed_size_list(list_type):
        return pa.list_(item, list_type.list_size)
    return pa.list_(item) if pa.types.is_list(list_type) else pa.large_list(item)


def with_value_types(
    data_type: pa.DataType, replacements: Mapping[pa.DataType, pa.DataType]
) -> pa.DataType:
    """The type with these replacements, at any depth."""
    if isinstance(data_type, pa.FixedShapeTensorType) and data_type.value_type in replacements:
        data_type = data_type.storage_type  # Arrow casts no tensor to another type of tensor.
    changed = with_inner_types(data_type, lambda x: with_value_types(x, replacements))
    if is_list_view(data_type) and changed != data_type:
        raise SchemaError(f"{data_type} has to be cast, but {NO_LIST_VIEW_CASTS}")
    return next((new for old, new in replacements.items() if old == changed), changed)


def without_views(data_type: pa.DataType) -> pa.DataType:
    """The type with ordinary strings and bytes in place of the views that Polars exports."""
    return with_value_types(data_type, _WITHOUT_VIEWS)


def cast_without_views(array: pa.Array) -> pa.Array:
    """The same values without views, whose rows Arrow can neither take nor filter."""
    plain = without_views(array.type)
    return array if plain == array.type else array.cast(plain)
