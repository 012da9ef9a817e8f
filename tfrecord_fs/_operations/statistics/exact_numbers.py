"""Turns a stored schema's encodings of float64 and uint64 back into numbers."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from tfrecord_fs._formats.example.feature_types import Kind, nest
from tfrecord_fs._operations.statistics.columns import Column
from tfrecord_fs._query.schemas.assembling import Assembly
from tfrecord_fs._query.schemas.flattening import leaf_type
from tfrecord_fs._query.schemas.schema_files import find_schemas
from tfrecord_fs._query.schemas.stored_schema import distinct
from tfrecord_fs._storage.store import File

_ENCODED_AS = {pa.float64(): Kind.BYTES, pa.uint64(): Kind.INT64}


def exact_types(files: Sequence[File]) -> dict[str, pa.DataType]:
    """The features that are float64 or uint64, if stored schemas describe every file and agree."""
    found = find_schemas(files)
    if any(file not in found and file.size != 0 for file in files):
        return {}
    leaves: dict[str, set[pa.DataType]] = {}
    for column in (column for stored in distinct(found.values()) for column in stored.schema):
        for name, data_type in Assembly.of(column.name, column.type).features.items():
            leaves.setdefault(name, set()).update({leaf_type(data_type)} - {pa.null()})
    return {name: x for name, types in leaves.items() for x in _ENCODED_AS if types == {x}}


def as_numbers(column: Column, types: Mapping[str, pa.DataType]) -> Column:
    """The column in its exact type. One that does not have that type's encoding is kept."""
    leaf = types.get(column.name)
    if leaf is None or column.kind != _ENCODED_AS[leaf]:
        return column
    depth = 2 if column.is_sequence else int(pa.types.is_nested(column.cells.type))
    if leaf == pa.uint64():
        return column._replace(cells=column.cells.cast(nest(leaf, depth), safe=False))
    try:
        return column._replace(kind=Kind.FLOAT, cells=column.cells.cast(nest(leaf, depth)))
    except pa.ArrowInvalid:
        return column
