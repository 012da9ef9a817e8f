"""Plans the writing of a TFRecord source as TFRecord, so that its table stays the same.

A table is more than its payloads: folder names hold columns, and a stored schema holds types.
"""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from tfrecord_fs._query.planner.query import Query
from tfrecord_fs._query.schemas.flattening import leaf_type
from tfrecord_fs._query.schemas.hive import folder_types, folder_values, values_in
from tfrecord_fs._query.schemas.options import RECORD, types_of
from tfrecord_fs._query.schemas.schema_files import find_stored_types
from tfrecord_fs._query.schemas.stored_schema import StoredSchema, distinct
from tfrecord_fs._query.schemas.unifying import with_leaf_type
from tfrecord_fs._storage.store import File
from tfrecord_fs._writing.folder_job import FolderJob
from tfrecord_fs._writing.source_types import SourceTypes
from tfrecord_fs._writing.table_writer import TableWriter
from tfrecord_fs._writing.target import Target


class Rewrite(NamedTuple):
    """What to read, and the writer that takes it."""

    query: Query
    writer: TableWriter
    copies_payloads: bool  # whether the records are written as they are, without a table


def open_rewrite(
    query: Query, to: Target, numbered: bool = False
) -> tuple[Rewrite, Sequence[File]]:
    """Open a named target. Return the plan, and the shards that `Target.open` found there.

    A target that replaces its source takes over the partitions, the stored schema and the indexes.
    """
    files, description = query.source.files, query.source.description
    if to.options.message is None and query.options.format.message:
        to = replace(to, options=replace(to.options, message=query.options.format.message))
    if to.options.overwrite and to.is_root_of(files):
        to = to.as_folder()
    if not numbered:
        to.check_hides_no_source(files)
    replaced, (described, notes) = to.replaced_among(files), find_stored_types(files)
    is_copy = description.shows_payloads and not description.is_raw
    keeps_schema = bool(described) and to.options.store_schema is None and bool(replaced or is_copy)
    if keeps_schema and not query.options.has_stored_schema:
        if replaced:
            raise ValueError(
                f"{next(iter(described)).url}: the source is not read in this file's stored "
                "schema, which replacing the file would destroy; pass store_schema=True to store "
                "the types that are read, or store_schema=False to store none"
            )
        keeps_schema = False
    if replaced:
        to = to.succeeding(replaced)
    writer, old = to.open(None, numbered, keeps_schema)
    outer_keys = list(values_in(writer.shard_set.layout.root)) if replaced else []
    source_types = SourceTypes(distinct(described.values()), notes, outer_keys)
    writer = replace(writer, source_types=source_types)
    if replaced and isinstance(writer.shard_set, FolderJob) and to.is_root_of(files):
        writer = replace(writer, shard_set=writer.shard_set.rewriting(files))
    if replaced:
        writer, chosen = writer.succeeding(replaced), query.options.columns
        if chosen is not None and not set(writer.keys) <= set(chosen):
            query = query.choosing([*chosen, *writer.keys])
    return plan_rewrite(query, writer, described), old


def plan_rewrite(
    query: Query, writer: TableWriter, described: Mapping[File, StoredSchema] | None = None
) -> Rewrite:
    """The plan for an open writer. `described` has the source's stored schemas, if known."""
    files, description = query.source.files, query.source.description
    query, keys = query.with_stored_encodings(), folder_types(files)
    if writer.format.message or query.options.format.message:
        return _rewrite_messages(query, writer)
    schemas = distinct((find_stored_types(files)[0] if described is None else described).values())
    # Only a table's types can be fitted to the folder that it joins.
    joins = isinstance(writer.shard_set, FolderJob) and writer.shard_set.mode
    has_types = query.options.has_stored_schema and (joins or any(x.encoded for x in schemas))
    if writer.is_exact or has_types or not description.shows_payloads:
        return _rounding_on_write(query, writer)
    unnamed = _unnamed_keys(files, writer)
    if not (unnamed or writer.keys):
        return Rewrite(query, writer, True)
    query = copy.copy(query)
    if not query.options.has_stored_schema:
        if unnamed <= set(writer.keys) <= keys.keys():
            options = query.options.choosing([RECORD, *writer.keys])
            query.options = replace(options, unread=frozenset(writer.keys))
        elif not writer.keys:  # As lists, an empty feature stays apart from a missing one.
            query.options = replace(query.options, lists=True)
    return Rewrite(query, writer, False)


def _unnamed_keys(files: Sequence[File], writer: TableWriter) -> set[str]:
    """The keys of the source's folders whose values the target's own path does not give."""
    named, values = values_in(writer.shard_set.layout.root), list(map(folder_values, files))
    return {key for key in folder_types(files) if any(x.get(key) != named.get(key) for x in values)}


def _rewrite_messages(query: Query, writer: TableWriter) -> Rewrite:
    """Whole messages are copied with their unknown fields, also into new partitions."""
    source, is_same = query.source, query.options.format.fingerprint == writer.format.fingerprint
    in_folders = _unnamed_keys(source.files, writer) <= set(writer.keys)
    if not (is_same and in_folders and source.description.shows_payloads):
        return Rewrite(query.without_loss(), writer, False)
    query = query.choosing([RECORD, *writer.keys])
    return Rewrite(query, writer, not (writer.keys or writer.is_exact))


def _rounding_on_write(query: Query, writer: TableWriter) -> Rewrite:
    """Leave the casts to float32 that `schema` asks for to the writer, as readers never round."""
    asked, options = types_of(query.source.description.table_shape.get("schema")), query.options
    narrow = {
        name: x
        for name, x in asked.items()
        if leaf_type(x) == pa.float32()
        and name in options.overrides
        and name in (options.columns or [name])
    }
    if narrow:
        wide = {name: with_leaf_type(x, pa.float64()) for name, x in narrow.items()}
        query, whole = copy.copy(query), options.schema and _with_types(options.schema, wide)
        query.options = replace(options, overrides={**options.overrides, **wide}, schema=whole)
        writer = replace(writer, schema=narrow)
    return Rewrite(query, writer, False)


def _with_types(schema: pa.Schema, types: Mapping[str, pa.DataType]) -> pa.Schema:
    return pa.schema((x.with_type(types.get(x.name, x.type)) for x in schema), schema.metadata)
