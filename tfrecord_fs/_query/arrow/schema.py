"""Settles a table's schema from the options and from what the records have shown."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import pyarrow as pa

from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._formats.example.feature_types import LIST, FeatureType, Kind, nest
from tfrecord_fs._formats.example.payloads import Needed
from tfrecord_fs._query.arrow.inputs import INPUT_ROWS
from tfrecord_fs._query.schemas.assembling import Assembly, nested_fields
from tfrecord_fs._query.schemas.flattening import SEPARATOR
from tfrecord_fs._query.schemas.hive import folder_types
from tfrecord_fs._query.schemas.messages import message_schema
from tfrecord_fs._query.schemas.options import RECORD, SPECIAL_TYPES, TableOptions
from tfrecord_fs._storage.store import File

_BATCH_BYTES, _FEWEST_ROWS = 32 * MIB, 256


class SampleError(SchemaError):
    """The sample that the types were inferred from did not show everything."""


class UnknownFeatureError(SchemaError):
    """No record that was looked at has the feature `name`."""

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name


class _UnsampledFeatureError(UnknownFeatureError, SampleError):
    """No record of the sample has the feature, but another may."""


class SeenTypes(NamedTuple):
    """The features' types in so many records, which may be only a sample."""

    types: dict[str, FeatureType]
    rows: int
    is_sample: bool = False


@dataclass(frozen=True)
class ResolvedSchema:
    """All that is needed to decode any records of a source into one schema. It can be pickled."""

    options: TableOptions
    schema: pa.Schema
    types: Mapping[str, FeatureType]  # what the records that were looked at have shown
    folders: frozenset[str]  # the columns that come from folder names

    @property
    def input_rows(self) -> int:
        """How many rows to decode at once. A null takes room too, so fewer in a wide table."""
        return max(min(INPUT_ROWS, _BATCH_BYTES // (8 * len(self.schema) + 1)), _FEWEST_ROWS)

    @property
    def needed(self) -> Needed | None:
        """What a payload must keep for these columns, or None if it must be whole."""
        if RECORD in (columns := self.schema.names):
            return None
        features = (self.options.features_of(x) for x in columns if x not in SPECIAL_TYPES)
        return self.options.format.needed(set[str]().union(*features))

    def select(self, columns: Sequence[str], skips_errors: bool = False) -> "ResolvedSchema":
        """A schema that decodes only these columns, and perhaps one more after them."""
        names = list(columns)
        if skips_errors and set(names) <= SPECIAL_TYPES.keys():
            # Only decoding finds the records to skip, and the rows must not depend on the columns.
            names += [name for name in self.schema.names if name not in SPECIAL_TYPES][:1]
        chosen = names
        if self.options.format.message:  # A column keeps the branches that were chosen of it.
            chosen = [x for name in names for x in self.options.features_of(name) or [name]]
        options = replace(self.options, columns=tuple(chosen))
        return replace(self, options=options, schema=pa.schema(map(self.schema.field, names)))


def resolve_schema(options: TableOptions, files: Sequence[File], seen: SeenTypes) -> ResolvedSchema:
    """The schema for some files, given the types that their records were seen to have."""
    types, rows, is_sample = seen
    folders = folder_types(files, types.__contains__)
    if options.schema is not None:
        return ResolvedSchema(
            options, _annotated(options.schema, options), types, frozenset(folders)
        )
    if options.format.message:
        schema = message_schema(options, folders, files[0].url)
        return ResolvedSchema(options, schema, {}, frozenset(folders))
    known = {*types, *folders, *options.overrides}
    _check_described(options, files, seen)
    inner = {x for name, part in options.assembled.items() for x in part.features if x != name}
    flat = sorted(known - inner - options.described_parts.difference(options.described))
    members = _members(flat, options.columns) if options.nested else {}
    names = flat if options.columns is None else options.columns
    asked = options.text_names if options.columns is None else options.features or ()
    if rows and (unknown := sorted(set(asked) - known - members.keys())):
        raise (_UnsampledFeatureError if is_sample else UnknownFeatureError)(
            f"{files[0].url}: there is no feature {unknown[0]!r} in the {rows:,} records "
            f"{'sampled' if is_sample else 'read'}; infer_schema lists the features, and "
            f"schema={{{unknown[0]!r}: type}} gives a column that may be all null",
            unknown[0],
        )
    given = {**folders, **{name: SPECIAL_TYPES[name] for name in options.specials}}
    given.update(options.overrides)

    def typed(name: str) -> tuple[str, pa.DataType]:
        return name, given[name] if name in given else _inferred(name, types.get(name), options)

    def struct(name: str) -> pa.Field:
        # An empty list of mappings is written as a feature without a kind, which holds nothing.
        empty = {x for x in _members(members[name], None, True) if x in types and not types[x].kind}
        inside = [typed(x) for x in members[name] if x not in empty]
        try:
            (field,) = nested_fields([("_" + x[len(name) :], y) for x, y in inside])
        except ValueError:
            clash = min(_members([x for x, _ in inside], None, True).keys() & dict(inside).keys())
            raise SchemaError(
                f"{files[0].url}: {clash!r} is a feature, so it cannot also be a struct of the "
                f"features {clash + '/...'!r}; read it without nested=True"
            ) from None
        return field.with_name(name)

    if options.columns is None and members:
        names = sorted({name.partition(SEPARATOR)[0] for name in names})
    fields = [struct(name) if name in members else pa.field(*typed(name)) for name in names]
    if structs := {x.name: Assembly.of(x.name, x.type) for x in fields if x.name in members}:
        options = replace(options, assembled={**options.assembled, **structs})
    return ResolvedSchema(
        options, _annotated(pa.schema(fields), options), types, frozenset(folders)
    )


def _check_described(options: TableOptions, files: Sequence[File], seen: SeenTypes) -> None:
    """Refuse a described feature that no record has, since its name is probably misspelled."""
    for name, column in options.wanted_described.items():
        if column.is_required and seen.rows and column.leaf.stored_names[0] not in seen.types:
            raise SchemaError(
                f"{files[0].url}: features describes {name!r}, which is in none of the "
                f"{seen.rows:,} records that were {'sampled' if seen.is_sample else 'read'}; if "
                f"it is rare, give its type with schema={{{name!r}: type}}"
            )


def _annotated(schema: pa.Schema, options: TableOptions) -> pa.Schema:
    """The schema with the metadata that the description gives its fields, in structs too."""

    def annotated(field: pa.Field, path: str) -> pa.Field:
        if path in options.metadata:
            return field.with_metadata({**(field.metadata or {}), **options.metadata[path]})
        if not pa.types.is_struct(field.type):
            return field
        inner = [annotated(x, path + SEPARATOR + x.name) for x in field.type]
        return field.with_type(pa.struct(inner))

    if not options.metadata:
        return schema
    return pa.schema([annotated(field, field.name) for field in schema], schema.metadata)


def _members(
    names: Sequence[str], columns: Sequence[str] | None, at_any_depth: bool = False
) -> dict[str, list[str]]:
    """The names inside each struct: each of `columns` that is one, or else each outermost one."""
    members: dict[str, list[str]] = {}
    for name in names:
        prefixes = [name[:n] for n, letter in enumerate(name) if letter == SEPARATOR]
        if columns is not None:
            prefixes = [prefix for prefix in prefixes if prefix in columns]
        for prefix in prefixes if at_any_depth or columns is not None else prefixes[:1]:
            members.setdefault(prefix, []).append(name)
    for name in members.keys() & set(names):
        members[name].append(name)
    return members


def _inferred(name: str, found: FeatureType | None, options: TableOptions) -> pa.DataType:
    kind, depth = (found.kind, found.depth) if found else (Kind.NONE, 0)
    is_text = name in options.text_names or bool(found and found.is_text)
    if found and is_text and kind not in (Kind.NONE, Kind.BYTES):
        raise SchemaError(f"text names {name!r}, which is {found} in {found.place}, not bytes")
    if options.lists and (kind or is_text):
        depth = max(depth, LIST)
    return nest(pa.string() if is_text else kind.arrow_type, depth)
