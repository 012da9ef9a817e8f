"""The Arrow schema that `store_schema=True` keeps, and how two of them combine."""

import base64
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa

from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._formats.example.arrays import size_of
from tfrecord_fs._formats.example.nested_types import without_views
from tfrecord_fs._query.schemas.assembling import Assembly, feature_leaves
from tfrecord_fs._query.schemas.orders import joined_order
from tfrecord_fs._query.schemas.unifying import common_type

if TYPE_CHECKING:
    from tfrecord_fs._formats.message.message_type import MessageType

_LARGEST_CATEGORIES = 4 * MIB  # A larger dictionary is data, and is rebuilt from the values read.
_DAMAGE = (
    TypeError,
    LookupError,
    AttributeError,
    RecursionError,
    StopIteration,
    OSError,
    SchemaError,
    pa.ArrowException,
)


@dataclass(frozen=True)
class StoredSchema:
    """All that a reader needs to turn some shards back into the table that was written.

    Attributes:
        markers: The `#nulls` and `#empty` features that the shards have.
        categories: The dictionary of each dictionary column, in its order.
        keys: The columns that are in folder names, and not in the records.
        message: The type of records that are messages. `schema` then has only the keys.
    """

    schema: pa.Schema
    markers: frozenset[str] = frozenset()
    categories: Mapping[str, pa.Array] = field(default_factory=dict)
    keys: tuple[str, ...] = ()
    message: "MessageType | None" = None

    @property
    def ordered(self) -> set[str]:
        """The columns of ordered categories."""
        return {x.name for x in self.schema if pa.types.is_dictionary(x.type) and x.type.ordered}

    @property
    def encoded(self) -> list[str]:
        """The features whose values read wrongly without this schema."""
        types = feature_leaves((x.name, x.type) for x in self.schema if x.name not in self.keys)
        return sorted(
            {*self.markers, *(x for x in types if types[x] in (pa.float64(), pa.uint64()))}
        )

    def merged(self, other: Self) -> Self:
        """The schema of the shards of both. A column that one of them lacks becomes nullable.

        Ordered categories get an order that agrees with both, or lose their order if none does.

        Raises:
            SchemaError: A column has two types whose values are encoded differently, or two
                columns have one feature.
        """
        if len({x.message and x.message.fingerprint for x in (self, other)}) > 1:
            one, two = (x.message.name if x.message else "Examples" for x in (self, other))
            two = "another version of it" if one == two else two
            raise SchemaError(f"some records are {one}, and others {two}")
        schema = self.schema
        if schema != other.schema:
            ours, theirs = ({x.name: x for x in y.schema} for y in (self, other))
            fields = [_common_field(ours.get(name), theirs.get(name)) for name in ours | theirs]
            _check_features_differ(fields)
            described = schema if schema.metadata else other.schema
            schema = pa.schema(fields, _metadata_for(fields, described))
        categories = {
            name: joined_categories(self.categories.get(name), other.categories.get(name))
            for name in {*self.categories, *other.categories}
        }
        for name in self.ordered & other.ordered & self.categories.keys() & other.categories.keys():
            order, _ = joined_order(*(x.categories[name].to_pylist() for x in (self, other)))
            if order is not None:
                categories[name] = pa.array(order, categories[name].type)
            elif pa.types.is_dictionary((column := schema.field(name)).type):
                unordered = pa.dictionary(column.type.index_type, column.type.value_type)
                schema = schema.set(schema.get_field_index(name), column.with_type(unordered))
        keys = tuple(dict.fromkeys(self.keys + other.keys))
        return type(self)(schema, self.markers | other.markers, categories, keys, self.message)

    @property
    def keeps_categories(self) -> bool:
        """Whether every dictionary is small enough to be stored."""
        return all(size_of(x) <= _LARGEST_CATEGORIES for x in self.categories.values())

    def check_orders_are_kept(self) -> None:
        """Refuse ordered categories that are too large to store, as their order would be lost."""
        for name, categories in self.categories.items():
            if size_of(categories) > _LARGEST_CATEGORIES and name in self.ordered:
                raise SchemaError(
                    f"column {name!r} has more than {_LARGEST_CATEGORIES // MIB} MiB of ordered "
                    "categories, whose order cannot be stored; make them unordered, or cast them "
                    "to their values"
                )

    def to_json(self) -> dict[str, Any]:
        kept = {name: x for name, x in self.categories.items() if size_of(x) <= _LARGEST_CATEGORIES}
        arrow: dict[str, Any] = {"arrow": base64.b64encode(self.schema.serialize()).decode()}
        # A release that knows no messages finds no "arrow", and so refuses the document.
        return {
            **({"message": self.message.to_document() | arrow} if self.message else arrow),
            "markers": sorted(self.markers),
            "categories": {name: _array_to_text(kept[name]) for name in sorted(kept)},
            "keys": list(self.keys),
        }

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        """Parse what `to_json` gave. Raises `ValueError` if the document is malformed."""
        try:
            message, arrow = None, document.get("message", document)["arrow"]
            if "message" in document:
                from tfrecord_fs._formats.message.message_type import MessageType

                message = MessageType.from_document(document["message"])
            schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(arrow)))
            texts, markers, keys = (
                dict(document["categories"]),
                document["markers"],
                document["keys"],
            )
            are_lists = type(markers) is type(keys) is list
            if not are_lists or {*map(type, [*texts, *markers, *keys])} - {str}:
                raise ValueError("its names are not lists of text")
            _check_readable(schema)
            categories = {name: _array_of(text) for name, text in texts.items()}
        except _DAMAGE as error:
            raise ValueError(f"{type(error).__name__}: {error}") from None
        return cls(schema, frozenset(markers), categories, tuple(keys), message)


@dataclass(frozen=True)
class TypeNotes:
    """What a write without a stored schema keeps of the types that its shards do not show.

    Attributes:
        text_keys: The partition keys that are text, though some values look like integers.
        time_units: The type of each feature of times, without any zone.
    """

    text_keys: tuple[str, ...] = ()
    time_units: Mapping[str, pa.DataType] = field(default_factory=dict)

    def merged(self, other: Self) -> Self:
        keys = tuple(sorted({*self.text_keys, *other.text_keys}))
        return type(self)(keys, {**self.time_units, **other.time_units})

    def to_json(self) -> dict[str, Any]:
        units = {name: str(x) for name, x in self.time_units.items()}
        return {"version": 1, "text_keys": list(self.text_keys), "time_units": units}


def parse_entry(document: Any) -> StoredSchema | TypeNotes:
    """Undo the `to_json` of either class. Raises `ValueError` for anything else."""
    if not (isinstance(document, Mapping) and "text_keys" in document):
        return StoredSchema.from_json(document)
    if (version := document.get("version")) != 1:
        raise ValueError(f"its notes on types have version {version}; upgrade tfrecord-fs")
    keys, units = document["text_keys"], document.get("time_units", {})
    if (type(keys), type(units)) != (list, dict) or {*map(type, [*keys, *units.values()])} - {str}:
        raise ValueError("its notes on types are not text")
    return TypeNotes(tuple(keys), {name: pa.type_for_alias(x) for name, x in units.items()})


def _check_readable(schema: pa.Schema) -> None:
    """Arrow checks a schema's structure, but neither its names nor its metadata."""
    if len(set(schema.names)) < len(schema):
        raise ValueError("two columns have one name")
    _check_features_differ(schema)  # This also decodes the names of nested fields.
    _metadata_for(schema, schema)


def distinct(schemas: Iterable[StoredSchema]) -> list[StoredSchema]:
    """The schemas without repeats. In `find_stored_types`, files of one schema share an object."""
    return list({id(schema): schema for schema in schemas}.values())


def categories_of(array: pa.Array) -> pa.Array | None:
    """The dictionary to store for a column, if it has one."""
    is_kept = isinstance(array, pa.DictionaryArray) and not pa.types.is_nested(
        array.type.value_type
    )
    return array.dictionary if is_kept and not array.dictionary.null_count else None


def joined_categories(first: pa.Array | None, second: pa.Array | None) -> pa.Array:
    """The first categories, and then those that only the second have."""
    if first is None or second is None or not len(first):
        return first if second is None else second
    if size_of(first) > _LARGEST_CATEGORIES or first.equals(second):
        return first
    schemas = [pa.schema([("", without_views(x.type))]) for x in (first, second)]
    try:
        common = pa.unify_schemas(schemas, promote_options="permissive").types[0]
        return pa.concat_arrays([first.cast(common), second.cast(common)]).unique()
    except pa.ArrowException:
        raise SchemaError(f"a column has categories of {first.type} and {second.type}") from None


def with_categories(array: pa.DictionaryArray, categories: pa.Array) -> pa.DictionaryArray:
    """The same values, encoded with the stored dictionary if that has them all."""
    import pyarrow.compute as pc

    try:
        categories = categories.cast(array.type.value_type)
        positions = pc.index_in(array.dictionary, categories).cast(array.type.index_type)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # The caller asked for another type.
        return array
    if positions.null_count:
        return array
    indices = positions.take(array.indices)
    return pa.DictionaryArray.from_arrays(indices, categories, ordered=array.type.ordered)


def _common_field(first: pa.Field | None, second: pa.Field | None) -> pa.Field:
    if first is None or second is None:
        only: pa.Field = second if first is None else first
        return only.with_nullable(True)
    if (common := common_type(first.type, second.type)) is None:
        raise SchemaError(f"column {first.name!r} is both {first.type} and {second.type}")
    return first.with_type(common).with_nullable(first.nullable or second.nullable)


def _check_features_differ(fields: Iterable[pa.Field]) -> None:
    owners: dict[str, str] = {}
    for column in fields:
        for feature in Assembly.of(column.name, column.type).features:
            if (owner := owners.setdefault(feature, column.name)) != column.name:
                raise SchemaError(
                    f"the columns {owner!r} and {column.name!r} are both the feature {feature!r}"
                )


def _metadata_for(fields: Iterable[pa.Field], described: pa.Schema) -> Any:
    """A schema's metadata, without the pandas dtypes of columns that now have another type."""
    if not (pandas := described.pandas_metadata):
        return described.metadata
    types = {x.name: x.type for x in fields}
    changed = {x.name for x in described if x.type != types[x.name]}
    changed -= {name for name in pandas["index_columns"] if isinstance(name, str)}
    pandas["columns"] = [x for x in pandas["columns"] if x.get("field_name") not in changed]
    return {**described.metadata, b"pandas": json.dumps(pandas).encode()}


def _array_to_text(array: pa.Array) -> str:
    sink, batch = pa.BufferOutputStream(), pa.record_batch([array], names=["values"])
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return base64.b64encode(sink.getvalue()).decode()


def _array_of(text: str) -> pa.Array:
    batch = pa.ipc.open_stream(base64.b64decode(text)).read_next_batch()
    batch.validate(full=True)
    return batch.column(0)
