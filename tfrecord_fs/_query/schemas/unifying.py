"""Reconciles the types that two writes with a stored schema have given to one column."""

import contextlib
from collections.abc import Container

import pyarrow as pa

from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._formats.example.arrays import STRING_TYPES, is_bytes, is_list
from tfrecord_fs._formats.example.nested_types import with_inner_types, with_item, without_views
from tfrecord_fs._query.schemas.assembling import Assembly
from tfrecord_fs._query.schemas.flattening import (
    NULLS,
    is_tensor,
    leaf_type,
    list_depth,
    plain_type,
)

_TIME_FAMILIES = pa.types.is_date, pa.types.is_time, pa.types.is_duration


def common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    """A type in which columns of both types can be read, or None if their encodings differ."""
    if first == second:
        return first
    # Arrow unifies neither views nor dictionaries with other forms of the same values.
    for simplify in (lambda x: x), without_views, _without_wrappers:
        schemas = [pa.schema([("", simplify(x))]) for x in (first, second)]
        with contextlib.suppress(pa.ArrowInvalid, pa.ArrowTypeError):
            common = pa.unify_schemas(schemas, promote_options="permissive").types[0]
            return common if _reads_as(first, common) and _reads_as(second, common) else None
    return None


def adapted(new: pa.DataType, stored: pa.DataType, is_item: bool = False) -> pa.DataType:
    """The type to append a column in: the stored unit of time, and text for stored text.

    Untyped list items get the stored shape.
    """
    stored = plain_type(stored)
    if (plain := plain_type(new)) != new:
        if (changed := adapted(plain, stored, is_item)) == plain:
            return new
        if pa.types.is_map(new):
            return pa.map_(*(field.type for field in changed.value_type))
        is_categories = pa.types.is_dictionary(new)
        return pa.dictionary(new.index_type, changed, new.ordered) if is_categories else changed
    if pa.types.is_null(new) and is_item and pa.types.is_nested(stored):
        return _without_wrappers(stored)
    if is_bytes(new) and new not in STRING_TYPES and stored in STRING_TYPES:
        return pa.large_string() if stored == pa.large_string() else pa.string()
    if pa.types.is_timestamp(new) and pa.types.is_timestamp(stored):
        return pa.timestamp(stored.unit, new.tz)
    if any(is_a(new) and is_a(stored) for is_a in _TIME_FAMILIES):
        return stored
    if pa.types.is_struct(new) and pa.types.is_struct(stored):
        types = {x.name: x.type for x in stored}
        return pa.struct(
            x.with_type(adapted(x.type, types.get(x.name, x.type), is_item)) for x in new
        )
    if is_list(new) and is_list(stored) and not is_tensor(stored):
        return with_inner_types(new, lambda item: adapted(item, stored.value_type, True))
    return new


def with_required(new: pa.Field, stored: pa.Field) -> pa.Field:
    """The field, which may not be null wherever the stored one may not, at any depth."""
    data_type = new.type
    if pa.types.is_struct(data_type) and pa.types.is_struct(stored.type):
        inner = {x.name: x for x in stored.type}
        data_type = pa.struct(with_required(x, inner.get(x.name, x)) for x in data_type)
    elif is_list(data_type) and is_list(stored.type):
        data_type = with_item(
            data_type, with_required(data_type.value_field, stored.type.value_field)
        )
    return new.with_type(data_type).with_nullable(new.nullable and stored.nullable)


def schema_without_views(schema: pa.Schema) -> pa.Schema:
    return pa.schema((x.with_type(without_views(x.type)) for x in schema), schema.metadata)


def with_leaf_type(data_type: pa.DataType, leaf: pa.DataType) -> pa.DataType:
    """The same lists around values of another type."""
    plain = plain_type(data_type)
    return with_inner_types(plain, lambda x: with_leaf_type(x, leaf)) if is_list(plain) else leaf


def as_text(name: str, data_type: pa.DataType) -> pa.DataType:
    """The type of a column that the `text` argument names."""
    if is_list(data_type):
        return pa.list_(as_text(name, data_type.value_type))
    if not is_bytes(plain_type(data_type)):
        raise SchemaError(f"text names {name!r}, which is {data_type}, not bytes")
    return pa.string()


def _without_wrappers(data_type: pa.DataType) -> pa.DataType:
    plain = data_type if pa.types.is_map(data_type) else plain_type(data_type)
    return with_inner_types(without_views(plain), _without_wrappers)


def _reads_as(written: pa.DataType, common: pa.DataType) -> bool:
    ours = _encodings(written)
    theirs = _encodings(common, {name + NULLS for name, x in ours.items() if x[1] == "null"})
    for name, (depth, encoding) in ours.items():
        if encoding != "null":
            if theirs.get(name) != (depth, encoding):
                return False
        # Untyped items have a `#nulls` feature of their own depth, which a list would deepen.
        elif depth and name in theirs and theirs[name][0] != depth:
            return False
    return True


def _encodings(
    column_type: pa.DataType, markers: Container[str] = ()
) -> dict[str, tuple[int, str]]:
    """For each feature, its depth of lists and a name for the types whose values it could hold."""
    encodings = {}
    marked, plain = (Assembly.of("", column_type, x).features for x in (markers, None))
    for name, data_type in {**marked, **plain}.items():
        depth, data_type = list_depth(data_type), leaf_type(data_type)
        if is_bytes(data_type):
            encodings[name] = depth, "bytes"
        elif pa.types.is_decimal(data_type):
            encodings[name] = depth, "decimal"
        elif pa.types.is_integer(data_type) and data_type != pa.uint64():
            encodings[name] = depth, "integer"
        else:
            encodings[name] = depth, str(data_type)
    return encodings
