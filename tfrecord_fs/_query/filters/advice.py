"""Says how the columns of a filter can be used, where Arrow has no function for their types."""

from collections.abc import Iterable

import pyarrow as pa

from tfrecord_fs._formats.example.arrays import is_bytes
from tfrecord_fs._query.filters.scope import Path, Scope, Unfit, innermost
from tfrecord_fs._query.schemas.unifying import schema_without_views


def advice(paths: Iterable[Path], schema: pa.Schema) -> str:
    scope = Scope(schema_without_views(schema))
    try:
        return "; ".join(_for_column(scope, path) for path in paths) or "its values' types differ"
    except Unfit as error:
        return str(error)


def _for_column(scope: Scope, path: Path) -> str:
    operand = scope.column(path)
    name = ".".join(part if part.isidentifier() else f'"{part}"' for part in path)
    data_type = innermost(pa.field("", operand.type)).type
    if pa.types.is_struct(data_type) and data_type.num_fields:
        return f"name a field of {name}, such as {name}.{data_type.field(0).name}"
    if pa.types.is_null(data_type):
        return f"no record has a value for {name}, so test it with `{name} is null`"
    kind, value = "a number", "3"
    if operand.numbers:
        kind, value = "a name or a number", f"'{next(iter(operand.numbers))}'"
    elif is_bytes(data_type):
        kind, value = "a text", "'abc'"
    elif pa.types.is_boolean(data_type):
        kind, value = "true or false", "true"
    elif pa.types.is_duration(data_type):
        kind, value = "an interval", "interval 5 second"
    elif pa.types.is_temporal(data_type):
        kind, value = "a time", "'10:30:00'" if pa.types.is_time(data_type) else "'2024-01-31'"
    if operand.is_list:
        return (
            f"{name} is a list, so write an SQL condition such as `list_contains({name}, {value})`,"
            f" `{value} < ANY({name})`, `{name}[1] = {value}` or `len({name}) > 0`"
        )
    return f"compare {name} with {kind}, as in `{name} = {value}`"
