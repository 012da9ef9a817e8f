"""Takes rows of any table. Arrow cannot take those of its view types or of run-end encoding."""

from typing import Any, TypeVar

import pyarrow as pa

from tfrecord_fs._formats.example.nested_types import cast_without_views, without_views

T = TypeVar("T", pa.Table, pa.RecordBatch)


def takeable_schema(schema: pa.Schema) -> pa.Schema:
    """The schema with the nearest types whose rows Arrow can take."""
    return pa.schema((x.with_type(_takeable(x.type)) for x in schema), schema.metadata)


def takeable(column: Any) -> Any:
    """An array or chunked array with the same values, in a type whose rows Arrow can take."""
    if pa.types.is_run_end_encoded(column.type):
        import pyarrow.compute as pc

        column = pc.run_end_decode(column)
    return cast_without_views(column)


def take_rows(rows: T, positions: Any) -> T:
    """Like `rows.take`, for every type."""
    try:
        return rows.take(positions)
    except pa.ArrowNotImplementedError:
        columns = [_as_type(takeable(x).take(positions), x.type) for x in rows.columns]
        return type(rows).from_arrays(columns, schema=rows.schema)


def _takeable(data_type: pa.DataType) -> pa.DataType:
    is_encoded = pa.types.is_run_end_encoded(data_type)
    return without_views(data_type.value_type if is_encoded else data_type)


def _as_type(column: Any, target: pa.DataType) -> Any:
    if pa.types.is_run_end_encoded(target):
        import pyarrow.compute as pc

        return pc.run_end_encode(column, run_end_type=target.run_end_type)
    return column if column.type == target else column.cast(target)
