"""A source as a Polars `LazyFrame`, into which Polars pushes columns, predicates and limits."""

import contextlib
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Unpack

from tfrecord_fs._base.errors import needs_extra
from tfrecord_fs._base.keywords import expand_keywords
from tfrecord_fs._engines.scan import EngineScan
from tfrecord_fs._formats.example.arrays import empty_table
from tfrecord_fs._query.planner.query import Query
from tfrecord_fs._query.schemas.unifying import schema_without_views
from tfrecord_fs._shards.sources.keywords import ReaderOptions
from tfrecord_fs._shards.sources.opening import Source

if TYPE_CHECKING:
    import polars as pl


@expand_keywords
def scan_polars(
    source: Source,
    *,
    limit: int | None = None,
    **options: Unpack[ReaderOptions],
) -> "pl.LazyFrame":
    """Open Examples as a Polars `LazyFrame`.

    A query decodes only the columns that it uses, and its comparisons prune folders, shards and
    records. The types come from the stored columns, or else from a sample.

    Args:
        source: The files, as in `list_files`, or a `Dataset` that has no `map`.
        limit: Read only so many rows.

    Returns:
        A frame that can be collected any number of times, and joined with itself.

    Raises:
        SchemaError: A filter does not fit its columns or, on collecting, a record its types.
        ValueError: The source is a pipe.

    Example:
        >>> import polars as pl
        >>> _ = tfr.write_table({"id": [0, 1, 2], "label": [3, 5, 3]}, "train.tfrecord")
        >>> frame = tfr.scan_polars("train.tfrecord")
        >>> frame.filter(pl.col("label") == 3).collect()["id"].to_list()
        [0, 2]
    """
    with needs_extra("polars"):
        import polars as pl
        from polars.io.plugins import register_io_source

    query = Query.open(source, options)
    scan = EngineScan.of(query, limit)
    types = pl.DataFrame(empty_table(scan.schema).select(scan.names_for_counting())).schema
    frame = register_io_source(functools.partial(_frames, scan, types), schema=types)
    if types.names() == scan.schema.names:
        return frame
    return frame.select(pl.nth(list(map(types.names().index, scan.schema.names))))


def _frames(
    scan: EngineScan,
    types: "pl.Schema",
    columns: list[str] | None,
    predicate: "pl.Expr | None",
    limit: int | None,
    _batch_size: int | None,
) -> Iterator["pl.DataFrame"]:
    """The rows of one `collect`. The limit precedes the predicate, and Polars rechecks neither."""
    import polars as pl

    from tfrecord_fs._engines.polars_predicates import prefilter

    names = types.names() if columns is None else columns
    if predicate is not None and limit is None:
        scan = scan.where(prefilter(predicate, schema_without_views(scan.schema)))
    yield pl.DataFrame(schema={name: types[name] for name in names})  # for a scan with no rows
    with contextlib.closing(scan.batches(names, limit)) as batches:
        for batch in batches:
            frame = pl.DataFrame(batch)
            yield frame if predicate is None else frame.filter(predicate)
