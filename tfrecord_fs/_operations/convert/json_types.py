"""Gives JSON Lines, which have no types of their own, those of the folder that they join."""

from collections.abc import Mapping, Set

import pyarrow as pa
import pyarrow.compute as pc

from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._formats.example.arrays import is_bytes
from tfrecord_fs._formats.example.casting import CAST_ERRORS, Misfit, conform
from tfrecord_fs._formats.example.feature_types import Kind, Storage, nest
from tfrecord_fs._operations.convert.json_fields import EXACT_INTEGERS
from tfrecord_fs._operations.convert.json_structs import shape_of, with_new_fields
from tfrecord_fs._query.arrow.encode import Rows
from tfrecord_fs._query.schemas.assembling import Assembly
from tfrecord_fs._query.schemas.flattening import (
    EMPTY,
    has_struct,
    leaf_type,
    leaf_values,
    list_depth,
)


def number_types(schema: pa.Schema, kinds: Mapping[str, Storage]) -> dict[str, pa.DataType]:
    """The types for fields of numbers, from the kinds in a folder that has no stored schema."""
    leaves = {Kind.FLOAT: pa.float64(), Kind.INT64: pa.int64()}
    return {
        name: nest(leaf, list_depth(schema.field(name).type))
        for name, kind in kinds.items()
        if (leaf := leaves.get(kind.kind)) is not None
    }


def in_types(rows: Rows, types: Mapping[str, pa.DataType], url: str) -> Rows:
    """The rows, with the fields that spell one of these columns replaced by that column.

    Other fields are kept, for the commit to add or to refuse. `url` names the source in errors.
    """
    own = {field.name: field.type for field in rows.schema}
    columns: dict[str, Assembly] = {}
    used: set[str] = set()
    for name, data_type in types.items():
        assembly = Assembly.of(name, _with_room(data_type))
        given = own.keys() & assembly.features.keys()
        markers = _markers(name, data_type, own.keys())
        misfits = sorted(x for x in given if not _spells(own[x], assembly.features[x]))
        if misfits and has_struct(data_type):
            x = misfits[0]
            raise _misfit(url, name, data_type, f"{x!r} is {own[x]}, not {assembly.features[x]}")
        if (given or markers) and not misfits:
            columns[name] = Assembly(assembly.type, {**assembly.features, **markers})
            used |= given | markers.keys()
            # Where no line has an object, the markers alone tell nulls from empty lists.
            structs = own.keys() & {marker.removesuffix(EMPTY) for marker in markers}
            used |= {x for x in structs if pa.types.is_null(leaf_type(own[x]))}
    owners = {x: name for name, assembly in columns.items() for x in assembly.features}
    kept = [field for field in rows.schema if field.name not in used]
    schema = pa.schema([*kept, *((name, x.type) for name, x in columns.items())])

    def column(batch: pa.RecordBatch, present: Set[str], name: str) -> pa.Array:
        assembly = columns[name]
        try:
            features = {
                x: _read_as(batch[x], target) if x in present else pa.nulls(len(batch), target)
                for x, target in assembly.features.items()
            }
            return assembly.column(name, features, len(batch))
        except (Misfit, *CAST_ERRORS) as error:
            raise _misfit(url, name, types[name], error) from None

    def typed(batch: pa.RecordBatch) -> pa.RecordBatch:
        present = set(names := batch.schema.names)
        built = dict.fromkeys(owners[name] for name in names if name in owners)
        result = batch.select([name for name in names if name not in used])
        arrays = [*result.columns, *(column(batch, present, name) for name in built)]
        return pa.record_batch(arrays, [*result.schema.names, *built]) if arrays else result

    return Rows(schema, map(typed, rows.batches), rows.total) if columns else rows


def _misfit(url: str, name: str, data_type: pa.DataType, cause: object) -> SchemaError:
    return SchemaError(
        f"{url}: field {name!r} does not fit the folder's {data_type}, so nothing was published: "
        f"{cause}. Give it another type with schema={{{name!r}: type}}, or write to another folder"
    )


def widened(
    types: Mapping[str, pa.DataType], schema: pa.Schema, url: str
) -> dict[str, pa.DataType]:
    """The types, with those flat fields of `schema` added that their structs lack."""
    own, wider = {field.name: field.type for field in schema}, dict(types)
    for name in shape_of(types):
        try:
            wider[name] = with_new_fields(name, types[name], own)
        except ValueError as error:
            raise _misfit(url, name, types[name], error) from None
    return wider


def _markers(name: str, data_type: pa.DataType, own: Set[str]) -> dict[str, pa.DataType]:
    """The types of the fields that `json_structs.marked` has added beside a column's structs."""
    if not has_struct(data_type):
        return {}
    features = Assembly.of(name, data_type, own).features
    return {x: kind for x, kind in features.items() if x.endswith(EMPTY) and x in own}


def _with_room(data_type: pa.DataType) -> pa.DataType:
    """The type, with room for new categories. The writer gives them the folder's order."""
    if pa.types.is_dictionary(data_type):
        is_narrow = data_type.index_type.bit_width < 32
        return pa.dictionary(
            pa.int32() if is_narrow else data_type.index_type, data_type.value_type
        )
    return data_type


def _spells(own: pa.DataType, target: pa.DataType) -> bool:
    """Whether JSON values of one type are how the values of another are written."""
    types, given, wanted = pa.types, leaf_type(own), leaf_type(target)
    if list_depth(own) > list_depth(target):
        return False
    if given == wanted or types.is_null(given):
        return True
    if is_bytes(given):
        is_time = types.is_timestamp(wanted) or types.is_date(wanted)
        return is_bytes(wanted) or is_time
    if types.is_boolean(given):
        return False
    return bool(types.is_integer(wanted) or types.is_floating(wanted))


def _read_as(array: pa.Array, target: pa.DataType) -> pa.Array:
    given, wanted = leaf_type(array.type), leaf_type(target)
    is_float = pa.types.is_floating(given)
    if is_float and pa.types.is_integer(wanted):
        if (largest := pc.max(pc.abs(leaf_values(array))).as_py() or 0) >= EXACT_INTEGERS:
            raise ValueError(f"{largest} is a float, and too large to stand for one integer")
    elif is_float and wanted != given:
        # As text, 0.1 is the decimal that the line spelled, and not the float64 nearest to it.
        array = array.cast(nest(pa.string(), list_depth(array.type)))
    return conform(array, target)
