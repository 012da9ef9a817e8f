"""Fits Arrow schemas and batches to the types that Spark has."""

import pyarrow as pa
from pyspark.errors import PySparkTypeError
from pyspark.sql.pandas.types import from_arrow_type, to_arrow_schema
from pyspark.sql.types import StructField, StructType

from tfrecord_fs._base.errors import SchemaError

_WIDER = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.float16(): pa.float32(),
    pa.date64(): pa.date32(),
    pa.time32("s"): pa.time64("ns"),
    pa.time32("ms"): pa.time64("ns"),
    pa.string_view(): pa.string(),
    pa.binary_view(): pa.binary(),
}
_MOST_DIGITS = 38  # of a decimal in Spark


def spark_schema(schema: pa.Schema, url: str) -> StructType:
    """The Spark types that hold these columns' values. `url` names the source in errors."""
    fields = []
    for field in schema:
        try:
            fields.append(StructField(field.name, from_arrow_type(_widened(field.type), True)))
        except PySparkTypeError:
            raise SchemaError(
                f"{url}: Spark has no type for column {field.name!r}, which is {field.type}; "
                f"leave it out with columns, or change it with schema={{{field.name!r}: type}}"
            ) from None
    return StructType(fields)


def arrow_schema(schema: StructType) -> pa.Schema:
    """The schema of the batches that Spark exchanges with Python for these columns."""
    return to_arrow_schema(schema, timezone="UTC")


def fitted(batch: pa.RecordBatch, schema: pa.Schema, url: str) -> pa.RecordBatch:
    """The batch in a schema from `arrow_schema`. A value that would change is an error."""
    columns = []
    for field in schema:
        if not field.nullable and batch[field.name].null_count:
            raise SchemaError(f"{url}: column {field.name!r} has nulls, which the schema forbids")
        try:
            columns.append(batch[field.name].cast(field.type))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise SchemaError(
                f"{url}: column {field.name!r} does not fit Spark's {field.type} ({error}); "
                f"give it another type with schema={{{field.name!r}: type}}"
            ) from None
    return pa.RecordBatch.from_arrays(columns, schema=schema) if columns else batch.select([])


def _widened(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return _widened(kind.value_type)
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        if pa.types.is_map(kind):
            return pa.map_(_widened(kind.key_type), _widened(kind.item_type))
        return pa.list_(_widened(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct((field.name, _widened(field.type)) for field in kind)
    if isinstance(kind, pa.BaseExtensionType):
        return _widened(kind.storage_type)
    if pa.types.is_decimal(kind) and not 0 <= kind.scale <= kind.precision <= _MOST_DIGITS:
        raise PySparkTypeError("Spark has no such decimal")
    return _WIDER.get(kind, kind)
