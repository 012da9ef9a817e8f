"""Fits new rows to the types of the folder that they join, so that an append changes no type."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import pyarrow as pa

from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._formats.example.arrays import empty_batch, is_list, unwrap
from tfrecord_fs._formats.example.casting import CAST_ERRORS
from tfrecord_fs._query.arrow.encode import Rows
from tfrecord_fs._query.schemas.flattening import SEPARATOR
from tfrecord_fs._query.schemas.hive import folder_types
from tfrecord_fs._query.schemas.options import types_of
from tfrecord_fs._query.schemas.orders import joined_order
from tfrecord_fs._query.schemas.stored_schema import StoredSchema, TypeNotes
from tfrecord_fs._query.schemas.unifying import adapted, with_leaf_type, with_required
from tfrecord_fs._shards.sources.keywords import SchemaLike
from tfrecord_fs._storage.store import File


@dataclass(frozen=True)
class FolderTypes:
    """What a folder has stored of its types.

    Attributes:
        fields: The columns of its stored schema.
        orders: The categories of its ordered columns.
        time_units: The types of its features of times, if it has no stored schema.
        key_types: The types that its folder names give to its keys, if it has no stored schema.
        digit_keys: The keys that it has noted as text, though some values look like integers.
    """

    fields: Mapping[str, pa.Field] = field(default_factory=dict)
    orders: Mapping[str, pa.Array] = field(default_factory=dict)
    time_units: Mapping[str, pa.DataType] = field(default_factory=dict)
    key_types: Mapping[str, pa.DataType] = field(default_factory=dict)
    digit_keys: Sequence[str] = ()

    @classmethod
    def without_schema(cls, notes: TypeNotes, shards: Sequence[File]) -> Self:
        types = folder_types(shards)
        texts = [key for key in notes.text_keys if key in types]
        return cls({}, {}, notes.time_units, types | dict.fromkeys(texts, pa.string()), texts)

    @classmethod
    def of(cls, schemas: Sequence[StoredSchema]) -> Self:
        try:
            stored = functools.reduce(StoredSchema.merged, schemas)
        except SchemaError:  # The commit refuses the rows, unless they replace those that clash.
            return cls()
        orders = {x: stored.categories[x] for x in stored.ordered if x in stored.categories}
        return cls({x.name: x for x in stored.schema}, orders)

    @property
    def types(self) -> dict[str, pa.DataType]:
        return {name: x.type for name, x in self.fields.items()}

    def fitted(self, rows: Rows, schema: SchemaLike) -> tuple[Rows, SchemaLike]:
        """Return rows that are checked as they are read, and `schema` in the folder's types."""
        if self.fields:
            checked = self._checked(empty_batch(rows.schema)).schema
            rows = Rows(checked, map(self._checked, rows.batches), rows.total)
        known = self.types
        for name, data_type in ({x.name: x.type for x in rows.schema} | types_of(schema)).items():
            if name in self.time_units:
                known[name] = with_leaf_type(data_type, self.time_units[name])

        def fitted(name: str, data_type: pa.DataType) -> pa.DataType:
            if name in self.orders and name in rows.schema.names:
                return rows.schema.field(name).type
            return adapted(data_type, known[name]) if name in known else data_type

        if isinstance(schema, pa.Schema):
            fields = (x.with_type(fitted(x.name, x.type)) for x in schema)
            return rows, pa.schema(fields, schema.metadata)
        changed = {x.name: x.type for x in rows.schema if fitted(x.name, x.type) != x.type}
        return rows, {name: fitted(name, x) for name, x in (changed | types_of(schema)).items()}

    def with_required(self, new: StoredSchema) -> StoredSchema:
        """The new rows' schema, with the folder's required fields marked as required."""
        fields = [with_required(x, self.fields.get(x.name, x)) for x in new.schema]
        return replace(new, schema=pa.schema(fields, new.schema.metadata))

    def _checked(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        for number, column in enumerate(batch.schema):
            if column.name in self.fields:
                _refuse_nulls(column.name, batch.column(number), self.fields[column.name])
            if column.name in self.orders:
                values = self._in_order(column.name, batch.column(number))
                batch = batch.set_column(number, column.with_type(values.type), values)
        return batch

    def _in_order(self, name: str, array: pa.Array) -> pa.Array:
        """The values as categories in the folder's order, with any new levels in their places."""
        import pyarrow.compute as pc

        order, index_type = self.orders[name], self.fields[name].type.index_type
        try:
            values = unwrap(array).cast(order.type)
            if pa.types.is_dictionary(array.type) and array.type.ordered:
                old, new = order.to_pylist(), array.dictionary.cast(order.type).to_pylist()
                joined, is_only = joined_order(old, new)
                if not is_only:
                    raise ValueError(f"the folder has {old[:20]}, and the new rows {new[:20]}")
                order = pa.array(joined, order.type)
            positions = pc.index_in(values, order)
            if positions.null_count > values.null_count:
                unknown = values.filter(positions.is_null()).drop_null()[0].as_py()
                raise ValueError(f"the folder has no level {unknown!r}")
        except CAST_ERRORS as error:
            raise SchemaError(
                f"column {name!r} has ordered categories, and no one order holds the new rows: "
                f"{error}; give them as an ordered category with all the levels"
            ) from None
        if len(order) <= 2 ** (index_type.bit_width - 1):
            positions = positions.cast(index_type)
        return pa.DictionaryArray.from_arrays(positions, order, ordered=True)


def _refuse_nulls(name: str, array: pa.Array, stored: pa.Field) -> None:
    """Refuse a null in a field that the folder requires, at any depth."""
    if not any(required_fields([stored])):
        return
    array = unwrap(array)
    if array.null_count and not stored.nullable:
        raise SchemaError(f"{name!r} is required in the folder, but the new rows lack a value")
    if pa.types.is_struct(array.type) and pa.types.is_struct(stored.type):
        present = array.drop_null()
        own = {x.name: values for x, values in zip(array.type, present.flatten(), strict=True)}
        for inner in stored.type:
            values = own[inner.name] if inner.name in own else pa.nulls(len(present))
            _refuse_nulls(name + SEPARATOR + inner.name, values, inner)
    elif is_list(array.type) and is_list(stored.type):
        _refuse_nulls(name, array.flatten(), stored.type.value_field)


def required_fields(fields: Iterable[pa.Field], above: str = "") -> Iterator[str]:
    """The paths of the fields that may not be null. A list's items are `name[]`."""
    for column in fields:
        if not column.nullable:
            yield above + column.name
        if pa.types.is_struct(column.type):
            yield from required_fields(column.type, above + column.name + SEPARATOR)
        elif is_list(column.type):
            yield from required_fields(
                [column.type.value_field.with_name(column.name + "[]")], above
            )
