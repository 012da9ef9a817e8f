"""The public function that writes a table as Examples."""

from collections.abc import Iterable
from typing import Any

from tfrecord_fs._arrow.encode import rows_of
from tfrecord_fs._arrow.options import SchemaLike
from tfrecord_fs._progress import progress_bar
from tfrecord_fs._scan.planner import plan_scan
from tfrecord_fs._sources.opening import OpenedSource, open_source
from tfrecord_fs._storage.connect import Options, Url
from tfrecord_fs._tables.copy import copies_payloads, copy_plan
from tfrecord_fs._tables.read import read_batches
from tfrecord_fs._tables.target import Target
from tfrecord_fs._writing.indexing import IndexColumns
from tfrecord_fs._writing.table_writer import Mode


def write_table(
    data: Any,
    url: Url,
    *,
    schema: SchemaLike = None,
    shards: int | None = None,
    partition_on: str | Iterable[str] | None = None,
    mode: Mode | None = None,
    job_id: str | None = None,
    store_schema: bool = False,
    overwrite: bool = False,
    build_index: bool = False,
    index_columns: IndexColumns = None,
    compression: str | None = "infer",
    level: int | None = None,
    storage_options: Options = None,
    filesystem: Any = None,
    progress: bool | None = None,
) -> list[str]:
    """Write each row as an Example, to one file or a set of shards that appear together.

    Integers, bools, dates and times become `int64_list`; floats `float_list`; strings, bytes and
    decimals `bytes_list`. A list or a tensor is one feature, and a list of lists a feature list.
    A struct is a feature `a/b` for each field, and a list of structs is parallel lists.
    Null is left out, and NaN is kept. Reading with the table's own schema restores its types.
    A table whose only column is `__record` is written as those payloads.

    Args:
        data: A pandas or Polars frame, a mapping of columns, or any Arrow table or stream. A
            frame's index is written if it has a name. The payloads of a `Dataset` are copied
            byte for byte, unless `schema`, `partition_on` or `store_schema` is given.
        url: The file, or the name that the shards share. With `partition_on`, `mode` or `job_id`
            it is a folder, as in `write_dask`, and `shards` counts the files of each partition.
        schema: Types to cast to first: a whole `pyarrow.Schema`, or a mapping for some columns.
        shards: Write so many files of equal length, `url-00000-of-0000N`, keeping a compression
            suffix last. A stream of unknown length goes through a temporary file to be counted.
        partition_on: Columns that become `key=value` folders, and are left out of the records.
        mode: `"append"` adds to the folder's shards, and `"overwrite_partitions"` replaces those
            of the partitions that the rows are in. Several such jobs may run at once.
        job_id: A name for this write. If the folder has committed it before, nothing is written.
        store_schema: Keep the Arrow schema beside the shards, so that table readers give back
            exactly this table.
        overwrite: Replace shards that exist under this name, whatever their number.
        build_index: Store each file's index beside it.
        index_columns: Features to keep as stored columns too, or True for every feature with
            small values. It implies `build_index`.
        compression: The codec. By default it is told from the suffix.
        level: The compression level; 3 by default for gzip and zlib.
        storage_options: Arguments for the fsspec filesystem.
        filesystem: An fsspec or pyarrow filesystem to use instead.
        progress: Whether to show a bar. By default, on long work in a terminal or notebook.

    Returns:
        The URLs of the files written.

    Raises:
        SchemaError: A column has no place in an Example, or does not fit the folder that it is
            added to. A float64 that loses digits only warns.
        FileExistsError: There are shards or an unfinished write under this name, and `overwrite`
            is false.

    Example:
        >>> tfr.write_table({"label": [0, 1, 1]}, "s3://bucket/train.gz", shards=2)
        ['s3://bucket/train-00000-of-00002.gz', 's3://bucket/train-00001-of-00002.gz']
    """
    writer, _ = Target(
        url,
        shards,
        partition_on,
        mode,
        job_id,
        store_schema,
        overwrite,
        build_index,
        index_columns,
        compression,
        level,
        storage_options,
        filesystem,
    ).open(schema)
    if writer.is_done:
        return []
    if isinstance(data, OpenedSource):
        source = open_source(data, progress=progress)
        if schema is None and copies_payloads(source, writer):
            return copy_plan(plan_scan(source), writer, shards or 1)
        data = read_batches(data, schema=schema, progress=False)
    rows = rows_of(data, schema, writer.is_exact)
    with progress_bar(progress, "writing", rows.total, "rows") as advance:
        return writer.write_all(rows, shards or 1, advance)
