"""The public function that writes a table as Examples."""

from dataclasses import replace
from typing import Any, Unpack

from tfrecord_fs._base.keywords import expand_keywords
from tfrecord_fs._base.progress import progress_bar
from tfrecord_fs._operations.tables.copy import copy_plan
from tfrecord_fs._operations.tables.rewriting import open_rewrite
from tfrecord_fs._query.arrow.encode import rows_of
from tfrecord_fs._query.planner.planner import plan_scan
from tfrecord_fs._query.planner.query import Query
from tfrecord_fs._shards.sources.keywords import SchemaLike
from tfrecord_fs._shards.sources.opening import OpenedSource, open_source
from tfrecord_fs._storage.connect import Url
from tfrecord_fs._writing.options import WriteOptions, WriterArguments
from tfrecord_fs._writing.target import Target


@expand_keywords
def write_table(
    data: Any,
    url: Url,
    *,
    schema: SchemaLike = None,
    shards: int | None = None,
    progress: bool | None = None,
    **writing: Unpack[WriterArguments],
) -> list[str]:
    """Write each row as an Example, to one file or a set of shards that appear together.

    Integers, bools, dates and times become `int64_list`; floats `float_list`; strings, bytes and
    decimals `bytes_list`. A list or a tensor is one feature, and a list of lists a feature list.
    A struct is a feature `a/b` for each field, and a list of structs is parallel lists.
    Null is left out, and NaN is kept. Reading with the table's own schema restores its types.
    A table whose only column is `__record` is written as those payloads.

    Args:
        data: A pandas or Polars frame, a mapping of columns, or any Arrow table or stream. A
            frame's index is written if it has a name. A `Dataset` is written as by `convert`.
        url: The file, or the name that the shards share. With `partition_on`, `mode` or `job_id`
            it is a folder, as in `write_dask`, and `shards` counts the files of each partition.
        schema: Types to cast to first: a whole `pyarrow.Schema`, or a mapping for some columns.
            Asking for float32 accepts its rounding.
        shards: Write so many files of equal length, `url-00000-of-0000N`, keeping a compression
            suffix last. A stream of unknown length goes through a temporary file to be counted.
        progress: Whether to show a bar. By default, on long work in a terminal or notebook.

    Returns:
        The URLs of the files written.

    Raises:
        SchemaError: A column has no place in an Example, or does not fit the folder that it is
            added to, or float32 would move a value by 0.005 or more.
        FileExistsError: The name has a file, shards or an unfinished write, and `overwrite` does
            not allow replacing them.

    Example:
        >>> tfr.write_table({"label": [0, 1, 1]}, "s3://bucket/train.gz", shards=2)
        ['s3://bucket/train-00000-of-00002.gz', 's3://bucket/train-00001-of-00002.gz']
    """
    to = Target(url, shards, WriteOptions.of(writing))
    if isinstance(data, OpenedSource):
        source = open_source(data, progress=progress, schema=schema)
        (query, writer, copies_payloads), _ = open_rewrite(Query(source), to)
        if writer.is_done:
            return []
        if copies_payloads:
            return copy_plan(plan_scan(source), writer, shards or 1)
        data = query.over(source.with_options(progress=False)).reader()
        writer = replace(writer, schema=schema)
    elif (writer := to.open(schema)[0]).is_done:
        return []
    rows = rows_of(data, schema, writer.is_exact, writer.format)
    with progress_bar(progress, "writing", rows.total, "rows") as advance:
        return writer.write_all(rows, shards or 1, advance)
