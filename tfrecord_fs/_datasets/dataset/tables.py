"""Reads a dataset's records as Arrow tables. Arrow is imported only when that happens."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tfrecord_fs._query.planner.planner import plan_scan
from tfrecord_fs._shards.sources.fileset import FileSet

if TYPE_CHECKING:
    import pyarrow as pa

    from tfrecord_fs._query.planner.query import Query
    from tfrecord_fs._query.schemas.options import TableOptions


class SampledQueries:
    """The queries of one opened dataset. Each takes its types from a sample of all files, once."""

    def __init__(self) -> None:
        self._known: list[tuple[TableOptions, Query]] = []

    def get(self, source: FileSet, *arguments: Any) -> "Query":
        """The query, with its types settled, for the arguments of `TableOptions.of`."""
        from tfrecord_fs._query.planner.query import Query
        from tfrecord_fs._query.schemas.options import TableOptions

        options = TableOptions.of(*arguments, defaults=source.table_defaults)  # type: ignore[misc]
        for given, query in self._known:
            if given == options:
                return query
        query = Query(replace(source, view=None), options)
        query.schema()
        self._known.append((options, query))
        return query


def strict_table(query: "Query", source: FileSet) -> "pa.Table":
    """A row of the query's types for every record of `source`, so damage is never skipped."""
    import pyarrow as pa

    resolved, strict = query.schema(), source.with_options(replace(source.options, on_damage=None))
    return pa.Table.from_batches(plan_scan(strict).with_schema(resolved).batches(), resolved.schema)


def batch_reader(query: "Query", source: FileSet) -> "pa.RecordBatchReader":
    """A stream of the records of `source`, as rows of the query's types."""
    import pyarrow as pa

    query = query.over(source)
    return pa.RecordBatchReader.from_batches(query.schema().schema, query.batches())
