"""The arguments that shape a table, checked once."""

import collections
import functools
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from tfrecord_fs._formats.example.format import EXAMPLES
from tfrecord_fs._formats.payload_format import PayloadFormat
from tfrecord_fs._query.schemas.assembling import Assembly
from tfrecord_fs._query.schemas.flattening import SEPARATOR, has_struct
from tfrecord_fs._shards.sources.keywords import SchemaLike, Text

if TYPE_CHECKING:
    from tfrecord_fs._formats.connectors.columns import LeafColumn
    from tfrecord_fs._shards.sources.added import AddedColumns

INDEX, FILENAME, RECORD = "__index", "__filename", "__record"
SPECIAL_TYPES = {INDEX: pa.int64(), FILENAME: pa.string(), RECORD: pa.binary()}

UNNAMED_INDEX = re.compile(r"__index_level_\d+__")  # what Arrow calls a frame's unnamed index
KEEPS_CATEGORIES = b"tfrecord_fs.categories"  # marks a field whose dictionary has its stored order


@dataclass(frozen=True)
class TableOptions:
    """Which columns to give, and what is known of their types before any record is read.

    Attributes:
        overrides: The types that are given for columns, and for the features of assembled ones.
        nested: Whether to gather features named `a/b` in structs.
        assembled: The columns that are built from their features, such as structs.
        categories: The stored dictionary of each dictionary column.
        has_stored_schema: Whether a stored schema has given every feature's type.
        described: The features that connectors decode, such as tensors.
        added: The columns that `with_columns` added, which no record stores.
        unread: The partition keys to take from folder names without looking in the records.
        metadata: The metadata of some features' fields, such as the names of classes.
    """

    columns: tuple[str, ...] | None = None  # None for all that the records have
    overrides: Mapping[str, pa.DataType] = field(default_factory=dict)
    schema: pa.Schema | None = None  # if it is given whole, and so nothing is inferred
    text_names: frozenset[str] = frozenset()
    all_text: bool = False
    lists: bool = False
    nested: bool = False
    assembled: Mapping[str, Assembly] = field(default_factory=dict)
    categories: Mapping[str, pa.Array] = field(default_factory=dict)
    has_stored_schema: bool = False
    described: Mapping[str, "LeafColumn"] = field(default_factory=dict)
    metadata: Mapping[str, Mapping[bytes, bytes]] = field(default_factory=dict)
    added: "AddedColumns | None" = None
    format: PayloadFormat = EXAMPLES
    unread: frozenset[str] = frozenset()

    @classmethod
    def of(
        cls,
        columns: Iterable[str] | None = None,
        schema: SchemaLike = None,
        text: Text = False,
        lists: bool = False,
        nested: bool = False,
        format: PayloadFormat = EXAMPLES,
    ) -> "TableOptions":
        """From the arguments of `read_table`."""
        names = None if columns is None else checked_names("columns", columns)
        overrides, whole = types_of(schema), None
        if isinstance(schema, pa.Schema):
            names = tuple(overrides) if names is None else names
            whole = pa.schema([_field_of(schema, name) for name in names], schema.metadata)
        text_names = frozenset(() if isinstance(text, bool) else checked_names("text", text))
        assembled = {name: Assembly.of(name, x) for name, x in overrides.items() if has_struct(x)}
        inner = {name: x for part in assembled.values() for name, x in part.features.items()}
        shape = text is True, bool(lists), bool(nested) and whole is None
        return cls(names, inner | overrides, whole, text_names, *shape, assembled, format=format)

    def choosing(self, columns: Iterable[str]) -> "TableOptions":
        """These options for other columns, which a whole schema need not have."""
        return replace(self, columns=tuple(dict.fromkeys(columns)), schema=None)

    @property
    def specials(self) -> list[str]:
        return [name for name in self.columns or () if name in SPECIAL_TYPES]

    @functools.cached_property
    def features(self) -> frozenset[str] | None:
        """The features to decode, or None for all. With `nested`, `wants` may add to them."""
        if self.columns is None:
            return None
        names = (name for column in self.columns for name in self.features_of(column))
        return frozenset(names).difference(SPECIAL_TYPES)

    def features_of(self, column: str) -> Iterable[str]:
        """The stored features from which a column is built, or the chosen branches of a field."""
        if column in self.added_names or column in self.unread:
            return ()
        if self.format.message:
            return [x for x in self.columns or () if x.partition(".")[0] == column] or [column]
        features = self.assembled[column].features if column in self.assembled else (column,)
        return [name for feature in features for name in self.stored_names(feature)]

    def leaves_of(self, column: str) -> Iterable[str]:
        """The stored columns that can give a column."""
        features = self.features_of(column)
        if not (message := self.format.message):
            return features
        from tfrecord_fs._formats.message.columns import leaf_names

        return leaf_names(message, filter(message.declares, features))

    def stored_names(self, feature: str) -> Iterable[str]:
        """The features that store one. A described one may have lengths and shapes beside it."""
        return (
            self.described[feature].leaf.stored_names if feature in self.described else (feature,)
        )

    @functools.cached_property
    def added_names(self) -> list[str]:
        """The added columns that are wanted."""
        names = self.added.schema.names if self.added else []
        return [name for name in names if self.columns is None or name in self.columns]

    @property
    def needs_numbers(self) -> bool:
        """Whether a column depends on each record's number in the whole data set."""
        return INDEX in self.specials or bool(self.added_names)

    @functools.cached_property
    def cast_features(self) -> frozenset[str]:
        """The features that are cast to a given type, and so may mix integers and floats."""
        return frozenset(self.overrides.keys() - self.described.keys())

    @functools.cached_property
    def described_parts(self) -> frozenset[str]:
        """The stored features of all described ones."""
        return frozenset(name for feature in self.described for name in self.stored_names(feature))

    @functools.cached_property
    def wanted_described(self) -> Mapping[str, "LeafColumn"]:
        """The described features that are columns, or belong in one."""
        return {
            x: y for x, y in self.described.items() if all(map(self.wants, y.leaf.stored_names))
        }

    def wants(self, feature: str) -> bool:
        """Whether a feature is one of the columns, or belongs in one."""
        if self.features is None or feature in self.features:
            return True
        return self.nested and feature.startswith(tuple(x + SEPARATOR for x in self.columns or ()))

    @functools.cached_property
    def decoded_types(self) -> Mapping[str, pa.DataType]:
        """The type to give each feature in `overrides`, before any column is assembled."""
        types = dict(self.overrides)
        for column in self.assembled if self.columns is None else self.columns:
            if assembly := self.assembled.get(column):
                types |= {name: x for name, x in assembly.features.items() if name in types}
        return types


def types_of(schema: SchemaLike) -> dict[str, pa.DataType]:
    """The type that a `schema` argument gives each column that it names."""
    if isinstance(schema, pa.Schema):
        checked_names("schema", schema.names)
        return {x.name: x.type for x in schema if not UNNAMED_INDEX.fullmatch(x.name)}
    if not isinstance(schema, Mapping | None):
        kind = type(schema).__name__
        raise TypeError(f"schema is a pyarrow.Schema or a mapping of names to types, not {kind}")
    return {name: _arrow_type(name, given) for name, given in (schema or {}).items()}


def _arrow_type(name: str, given: Any) -> pa.DataType:
    if isinstance(given, pa.DataType):
        return given
    try:
        if not isinstance(given, str):
            return pa.from_numpy_dtype(given)
        return pa.type_for_alias("binary" if given == "bytes" else given)
    except (TypeError, ValueError, NotImplementedError):
        raise ValueError(
            f"schema: {given!r}, given for {name!r}, is not a type; use a pyarrow type, or a name "
            "such as 'string', 'bool', 'int32', 'float64' or 'timestamp[us]'"
        ) from None


def _field_of(schema: pa.Schema, name: str) -> pa.Field:
    if (position := schema.get_field_index(name)) >= 0:
        return schema.field(position)
    if name not in SPECIAL_TYPES:
        raise ValueError(f"columns names {name!r}, which is not in the schema")
    return pa.field(name, SPECIAL_TYPES[name])


def checked_names(argument: str, given: Iterable[str]) -> tuple[str, ...]:
    names = (given,) if isinstance(given, str) else tuple(given)
    for name, count in collections.Counter(names).items():
        if not isinstance(name, str):
            raise TypeError(f"{argument} takes names as strings, not {name!r}")
        if count > 1:
            raise ValueError(f"{argument} names {name!r} more than once")
    return names
