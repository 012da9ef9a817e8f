"""Fits JSON objects to the structs and maps of a stored schema, where flattening alone cannot."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from tfrecord_fs._formats.example.arrays import is_list
from tfrecord_fs._formats.example.json_form import from_json_value
from tfrecord_fs._query.schemas.assembling import nested_fields
from tfrecord_fs._query.schemas.flattening import EMPTY, SEPARATOR, has_struct, leaf_type

_INTEGER = re.compile("0|-?[1-9][0-9]{0,19}")


class Maps(NamedTuple):
    """How a field holds maps."""

    depth: int  # how many lists are around each map
    has_integer_keys: bool


# For each field that holds structs: their own `Shape`, and `Maps` if they are the entries of maps.
Shape = Mapping[str, tuple["Shape", Maps | None]]


def shape_of(types: Mapping[str, pa.DataType]) -> Shape:
    return {
        name: (shape_of({x.name: x.type for x in leaf_type(kind)}), _maps_in(kind))
        for name, kind in types.items()
        if has_struct(kind)
    }


def _maps_in(data_type: pa.DataType, depth: int = 0) -> Maps | None:
    if pa.types.is_map(data_type):
        return Maps(depth, pa.types.is_integer(data_type.key_type))
    return _maps_in(data_type.value_type, depth + 1) if is_list(data_type) else None


def marked(document: Mapping[str, Any], shape: Shape) -> dict[str, Any]:
    """The object with its maps as lists of entries, and an `#empty` field beside each struct.

    That field is 1 where there is a struct, which tells a struct of nulls from a null.
    """
    fields = dict(document)
    for name in shape.keys() & document.keys():
        if name + EMPTY in document:
            raise ValueError(f"the name {name + EMPTY!r} is reserved in this folder; rename it")
        inner, maps = shape[name]
        value = document[name] if maps is None else _entries(document[name], *maps)
        fields[name], fields[name + EMPTY] = _for_objects(value, inner), _presence(name, value)
        if isinstance(value, list) and all(map(_is_blank, fields[name])):
            fields[name] = None  # Such a list has no flat form, and the marker describes it.
    return fields


def _is_blank(item: Any) -> bool:
    return item is None or (isinstance(item, dict) and all(x is None for x in item.values()))


def _entries(value: Any, depth: int, has_integer_keys: bool) -> Any:
    """A map may be spelled as an object, as `[key, value]` pairs, or as its entries."""
    if depth and isinstance(value, list):
        return [_entries(item, depth - 1, has_integer_keys) for item in value]
    if isinstance(value, dict):  # JSON spells every key of an object as text.
        value = [
            [int(key) if has_integer_keys and _INTEGER.fullmatch(key) else key, item]
            for key, item in value.items()
        ]
    if isinstance(value, list) and all(isinstance(x, list) and len(x) == 2 for x in value):
        return [{"key": key, "value": item} for key, item in value]
    return value


def _for_objects(value: Any, shape: Shape) -> Any:
    if isinstance(value, list):
        return [_for_objects(item, shape) for item in value]
    if not isinstance(value, dict):
        return value
    fields = marked(value, shape)
    # Once its text is bytes, a struct such as `{"base64": "..."}` is not taken for a plain value.
    return from_json_value(fields) if len(fields) == 1 else fields


def _presence(name: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_presence(name, item) for item in value]
    if not isinstance(value, dict | None):
        raise ValueError(f"field {name!r} holds a plain value, where the folder has objects")
    return None if value is None else 1


def with_new_fields(
    name: str, data_type: pa.DataType, own: Mapping[str, pa.DataType]
) -> pa.DataType:
    """The type, with a field added to its structs for each flat feature that they lack.

    Raises:
        ValueError: A new field is a plain value on one line and an object on another.
    """
    below = name + SEPARATOR
    inside = {x: kind for x, kind in own.items() if x.startswith(below) and not x.endswith(EMPTY)}
    if pa.types.is_struct(data_type):
        old = [x.with_type(with_new_fields(below + x.name, x.type, inside)) for x in data_type]
        known = tuple(below + x.name + SEPARATOR for x in data_type)
        new = [x for x in inside if not (x + SEPARATOR).startswith(known)]
        return pa.struct([*old, *nested_fields([(x[len(below) :], inside[x]) for x in new])])
    items = {x: kind.value_type for x, kind in inside.items() if is_list(kind)}
    if items and pa.types.is_map(data_type):
        values = with_new_fields(below + "value", data_type.item_type, items)
        return data_type if values == data_type.item_type else pa.map_(data_type.key_type, values)
    if items and is_list(data_type):
        item = with_new_fields(name, data_type.value_type, items)
        return data_type if item == data_type.value_type else pa.list_(item)
    return data_type
