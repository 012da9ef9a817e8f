"""Reads a dataset's records as Arrow tables. Arrow is imported only when that happens."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tfrecord_fs._query.planner.planner import plan_scan
from tfrecord_fs._shards.sources.description import Description
from tfrecord_fs._shards.sources.fileset import FileSet
from tfrecord_fs._storage.connect import Options, connect_near
from tfrecord_fs._storage.naming.listing import resolve_in
from tfrecord_fs._storage.store import File

if TYPE_CHECKING:
    import pyarrow as pa

    from tfrecord_fs._query.arrow.encode import Rows
    from tfrecord_fs._query.planner.query import Query


class SampledQueries:
    """The queries of one opened dataset. Each takes its types from a sample of all files, once."""

    def __init__(self) -> None:
        self._known: list[tuple[Description, Query]] = []

    def get(self, source: FileSet, shape: Mapping[str, Any] | None = None) -> "Query":
        """The query, with its types settled, for the source's description and these arguments."""
        from tfrecord_fs._query.planner.query import Query

        description = source.description.with_table_shape(shape or {})
        for known, query in self._known:
            if known == description:
                return query
        query = Query(replace(source, view=None, description=description))
        query.schema()
        self._known.append((description, query))
        return query


def strict_table(query: "Query", source: FileSet) -> "pa.Table":
    """A row of the query's types for every record of `source`, so damage is never skipped."""
    import pyarrow as pa

    resolved, strict = query.schema(), source.with_options(on_damage=None)
    return pa.Table.from_batches(plan_scan(strict).with_schema(resolved).batches(), resolved.schema)


def rows_to_add(data: Any, near: File, storage_options: Options) -> "Rows":
    """The rows of a table, or of the Parquet files at a URL, which may share a file's store."""
    from tfrecord_fs._operations.convert.parquet import read_parquet
    from tfrecord_fs._query.arrow.encode import rows_of

    if isinstance(data, str | os.PathLike):
        return read_parquet(resolve_in(*connect_near(near, data, storage_options)), None)
    return rows_of(data, exact=True)
