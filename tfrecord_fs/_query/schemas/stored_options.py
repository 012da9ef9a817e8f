"""Turns the schemas stored beside a source's shards into the options of a table reader."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from tfrecord_fs._base.errors import SchemaError, warn
from tfrecord_fs._query.schemas.assembling import Assembly, nested_fields
from tfrecord_fs._query.schemas.flattening import SEPARATOR, has_struct, leaf_type
from tfrecord_fs._query.schemas.hive import folder_types
from tfrecord_fs._query.schemas.messages import with_message
from tfrecord_fs._query.schemas.options import KEEPS_CATEGORIES, SPECIAL_TYPES, TableOptions
from tfrecord_fs._query.schemas.schema_files import find_stored_types
from tfrecord_fs._query.schemas.stored_schema import StoredSchema, distinct
from tfrecord_fs._query.schemas.unifying import as_text
from tfrecord_fs._shards.sources.description import format_for
from tfrecord_fs._shards.sources.fileset import FileSet
from tfrecord_fs._storage.store import File


def with_stored_schema(options: TableOptions, files: Sequence[File]) -> TableOptions:
    """The options under which these files read as the table that was written, if one is stored.

    Types that the caller gave take precedence.
    """
    found, notes = find_stored_types(files)
    if given := options.format.message:  # Only the types of the partition keys still count.
        found = {file: replace(x, message=given) for file, x in found.items() if x.message}
        found = found if len(found) == len(files) else {}
    if (stored := _common_schema(found, files)) is None:
        keys = folder_types(files) if notes.text_keys else ()
        texts = {key: pa.string() for key in notes.text_keys if key in keys}
        return replace(options, overrides=texts | dict(options.overrides)) if texts else options
    fields = _columns(stored, options, files)
    if stored.message:
        options = with_message(options, format_for(stored.message))
        keys = {x: y.type for x, y in fields.items() if not stored.message.declares(x)}
        return replace(options, overrides=keys | dict(options.overrides), has_stored_schema=True)
    assembled, types = dict(options.assembled), dict[str, pa.DataType]()
    for name, column in fields.items():
        asked = options.overrides.get(name, column.type)
        assembly = Assembly.of(name, column.type, stored.markers)
        is_stored_as_written = name not in stored.keys and name not in options.described
        if is_stored_as_written and _needs_assembly(assembly, asked):
            assembled[name] = assembly
            types |= {**assembly.features, **Assembly.of(name, column.type).features}
        if name not in options.overrides and name not in stored.keys:
            asked = _shaped(name, asked, options)
        fields[name] = column.with_type(asked)
    types |= {name: column.type for name, column in fields.items()}
    fields |= {name: pa.field(name, data_type) for name, data_type in SPECIAL_TYPES.items()}
    names = options.columns
    if names is None:
        names = tuple(name for name in fields if name not in SPECIAL_TYPES)
    whole = options.schema
    if whole is None and fields.keys() >= set(names) and types.keys() >= options.overrides.keys():
        metadata = stored.schema.metadata if options.columns is None else None
        whole = pa.schema([fields[name] for name in names], metadata)
    return replace(
        options,
        overrides=types | dict(options.overrides),
        schema=whole,
        nested=False,
        assembled=assembled,
        categories=stored.categories,
        has_stored_schema=True,
    )


def with_stored_message(source: FileSet) -> FileSet:
    """The source with its stored message type, unless something else describes it."""
    description = source.description
    if description.is_raw or description.format.message or description.given is not None:
        return source
    found = find_stored_types(source.files)[0]
    if not any(x.message for x in found.values()):
        return source
    stored = _common_schema(found, source.files)
    described = description.with_message(stored and stored.message, description.decodes_items)
    return replace(source, description=described)


def _common_schema(
    found: Mapping[File, StoredSchema], files: Sequence[File]
) -> StoredSchema | None:
    if not found:
        return None
    if others := [file for file in files if file not in found and file.size != 0]:
        stranger = (
            f"{others[0].url}: the schema that is stored for {next(iter(found)).url} does not "
            "describe this file"
        )
        if encoded := [name for x in distinct(found.values()) for name in x.encoded]:
            raise SchemaError(
                f"{stranger}, and the feature {encoded[0]!r} is wrong without it; read them "
                "separately, or pass features=False (--features false) for the stored values"
            )
        warn(f"{stranger}, so all columns have their inferred types; read them separately")
        return None
    try:
        return functools.reduce(StoredSchema.merged, distinct(found.values()))
    except SchemaError as error:
        raise SchemaError(
            f"{files[0].url}: in the schemas that are stored for these files, {error}; "
            "read them separately"
        ) from None


def _columns(
    stored: StoredSchema, options: TableOptions, files: Sequence[File]
) -> dict[str, pa.Field]:
    """The stored columns, and of the partition keys those that the source has."""
    folders = folder_types(files, lambda key: key in stored.schema.names and key not in stored.keys)
    fields = [x for x in stored.schema if x.name in folders or x.name not in stored.keys]
    if options.nested and any(SEPARATOR in x.name for x in fields):
        try:
            fields = nested_fields([(x.name, x.type) for x in fields])
        except ValueError as error:
            raise SchemaError(f"{files[0].url}: {error}; read it without nested=True") from None
    columns = {x.name: _with_categories(x, stored) for x in fields}
    return columns | {key: pa.field(key, x) for key, x in folders.items() if key not in columns}


def _with_categories(column: pa.Field, stored: StoredSchema) -> pa.Field:
    """Give a dictionary column indices that are wide enough, and mark an order that matters."""
    categories = stored.categories.get(column.name)
    if categories is None or not pa.types.is_dictionary(data_type := column.type):
        return column
    if len(categories) > 2 ** (data_type.index_type.bit_width - 1):
        column = column.with_type(
            pa.dictionary(pa.int32(), data_type.value_type, data_type.ordered)
        )
    order_matters = data_type.ordered or stored.schema.pandas_metadata
    if order_matters and (values := categories.to_pylist()) != sorted(values):
        column = column.with_metadata({**(column.metadata or {}), KEEPS_CATEGORIES: b""})
    return column


def _needs_assembly(assembly: Assembly, asked: pa.DataType) -> bool:
    """Whether a column is more than one feature that is decoded straight into the type asked."""
    written = assembly.type
    changes_unit = _is_temporal(written) and _is_temporal(asked) and written != asked
    return (
        has_struct(written)
        or len(assembly.features) > 1
        or leaf_type(written) in (pa.float64(), pa.uint64())
        or pa.types.is_run_end_encoded(written)
        or changes_unit
    )


def _is_temporal(data_type: pa.DataType) -> bool:
    return bool(pa.types.is_temporal(leaf_type(data_type)))


def _shaped(name: str, data_type: pa.DataType, options: TableOptions) -> pa.DataType:
    """A stored type after the arguments `text` and `lists`."""
    if name in options.text_names:
        data_type = as_text(name, data_type)
    is_scalar = not pa.types.is_nested(data_type) and leaf_type(data_type) == data_type
    return pa.list_(data_type) if options.lists and is_scalar else data_type
