"""Applies a source's description to a table: its connectors first, and then any stored schema."""

from dataclasses import replace

import pyarrow as pa

from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._formats.connectors.columns import LeafColumn
from tfrecord_fs._formats.connectors.layout import is_within, leaves
from tfrecord_fs._formats.connectors.leaves import Connector
from tfrecord_fs._formats.example.arrays import is_bytes
from tfrecord_fs._query.schemas.flattening import leaf_type
from tfrecord_fs._query.schemas.messages import with_message
from tfrecord_fs._query.schemas.options import TableOptions
from tfrecord_fs._query.schemas.stored_options import with_stored_schema
from tfrecord_fs._shards.sources.added import AddedColumns
from tfrecord_fs._shards.sources.fileset import FileSet


def described_options(options: TableOptions, source: FileSet) -> TableOptions:
    """The options with every type that is known before a record is read.

    Types that the caller gave take precedence.
    """
    description = source.description
    if description.is_raw:
        return _with_added(options, description.added)
    if description.format.message:
        options = with_message(options, description.format)
    if (root := description.connectors) is not None:
        try:
            options = _with_connectors(options, root, is_given=description.given is not None)
        except SchemaError as error:
            raise SchemaError(f"{source.files[0].url}: {error}") from None
    if description.paths is not None and options.columns is None:
        options = options.choosing(_columns_at(description.paths, root, options.nested))
    return _with_added(with_stored_schema(options, source.files), description.added)


def _with_added(options: TableOptions, added: AddedColumns | None) -> TableOptions:
    if added is None:
        return options
    overrides = {field.name: field.type for field in added.schema} | dict(options.overrides)
    schema = options.schema
    if schema is not None and options.columns is None:  # A stored schema gave it.
        fields = [field.with_type(overrides[field.name]) for field in added.schema]
        schema = pa.schema([*schema, *fields], schema.metadata)
    assembled = {x: y for x, y in options.assembled.items() if x not in added.schema.names}
    return replace(options, overrides=overrides, schema=schema, assembled=assembled, added=added)


def with_stored_encodings(options: TableOptions) -> TableOptions:
    """The options under which described columns are the features that store them."""
    if not options.described:
        return options
    stored = (options.stored_names(column) for column in options.columns or ())
    columns = options.columns and tuple(dict.fromkeys(x for names in stored for x in names))
    overrides = {name: x for name, x in options.overrides.items() if name not in options.described}
    return replace(
        options, columns=columns, overrides=overrides, schema=None, described={}, metadata={}
    )


def _with_connectors(options: TableOptions, root: Connector, is_given: bool) -> TableOptions:
    described, types, metadata = {}, {}, {}
    for leaf in leaves(root):
        if leaf.obstacle:
            continue
        name, asked = leaf.path, options.overrides.get(leaf.path)
        is_text, is_required = name in options.text_names, is_given and asked is None
        column = LeafColumn(leaf, is_text, is_required)
        if column.metadata and (asked is None or pa.types.is_integer(leaf_type(asked))):
            metadata[name] = column.metadata
        if _is_described(column, asked, options.all_text):
            is_scalar = leaf_type(column.type) == column.type
            types[name] = pa.list_(column.type) if options.lists and is_scalar else column.type
            described[name] = column
    overrides = types | dict(options.overrides)
    return replace(options, overrides=overrides, described=described, metadata=metadata)


def _is_described(column: LeafColumn, asked: pa.DataType | None, all_text: bool) -> bool:
    """Whether the connector decodes a feature, or the caller's arguments do."""
    if asked is None:  # With `text=True`, only the records can tell whether bytes are text.
        return not (all_text and column.is_flat and leaf_type(column.type) == pa.binary())
    is_one_feature = len(column.leaf.stored_names) == 1
    wants_stored = is_one_feature and (column.is_flat or is_bytes(leaf_type(asked)))
    return asked == column.type or not wants_stored


def _columns_at(paths: tuple[str, ...], root: Connector | None, nested: bool) -> list[str]:
    """The columns at and below some paths, in the order of the paths."""
    if root is None or nested:
        return list(paths)
    return [leaf.path for path in paths for leaf in leaves(root) if is_within(leaf.path, path)]
