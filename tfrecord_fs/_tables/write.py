"""The public function that writes a table as Examples."""

import contextlib
from typing import Any

from tfrecord_fs._arrow.encode import encode_rows, rows_of
from tfrecord_fs._arrow.options import SchemaLike
from tfrecord_fs._compression.codecs import codec_for_writing
from tfrecord_fs._progress import progress_bar
from tfrecord_fs._scan.planner import plan_scan
from tfrecord_fs._sources.opening import OpenedSource, open_source
from tfrecord_fs._storage.connect import Options, Url, connect
from tfrecord_fs._tables.copy import copy_plan, warn_of_lost_partitions
from tfrecord_fs._tables.read import read_batches
from tfrecord_fs._writing.layouts import named_layout
from tfrecord_fs._writing.shard_set import ShardSet


def write_table(
    data: Any,
    url: Url,
    *,
    schema: SchemaLike = None,
    shards: int | None = None,
    overwrite: bool = False,
    build_index: bool = False,
    compression: str | None = "infer",
    level: int | None = None,
    storage_options: Options = None,
    filesystem: Any = None,
    progress: bool | None = None,
) -> list[str]:
    """Write each row as an Example, to one file or a set of shards that appear together.

    Integers, bools, dates and times become `int64_list`; floats `float_list`; strings, bytes and
    decimals `bytes_list`. A list or a tensor is one feature, and a list of lists a feature list.
    Null is left out, and NaN is kept. Reading with the table's own schema restores its types.
    A table whose only column is `__record` is written as those payloads.

    Args:
        data: A pandas or Polars frame, a mapping of columns, or any Arrow table or stream. A
            frame's index is written if it has a name. The payloads of a `Dataset` are copied
            byte for byte, unless `schema` is given.
        url: The file, or the name that the shards share.
        schema: Types to cast to first: a whole `pyarrow.Schema`, or a mapping for some columns.
        shards: Write so many files of equal length, `url-00000-of-0000N`, keeping a compression
            suffix last. A stream of unknown length goes through a temporary file to be counted.
        overwrite: Replace shards that exist under this name, whatever their number.
        build_index: Store each file's index beside it.
        compression: The codec. By default it is told from the suffix.
        level: The compression level; 3 by default for gzip and zlib.
        storage_options: Arguments for the fsspec filesystem.
        filesystem: An fsspec or pyarrow filesystem to use instead.
        progress: Whether to show a bar. By default, on long work in a terminal or notebook.

    Returns:
        The URLs of the files written.

    Raises:
        SchemaError: A column has no place in an Example. A float64 that loses digits only warns.
        FileExistsError: There are shards or an unfinished write under this name, and `overwrite`
            is false.

    Example:
        >>> tfr.write_table({"label": [0, 1, 1]}, "s3://bucket/train.gz", shards=2)
        ['s3://bucket/train-00000-of-00002.gz', 's3://bucket/train-00001-of-00002.gz']
    """
    store, path = connect(url, storage_options, filesystem)
    shard_set, _ = ShardSet.open(
        named_layout(store, path, shards),
        codec_for_writing(compression, path),
        level=level,
        build_index=build_index,
        overwrite=overwrite,
    )
    if isinstance(data, OpenedSource):
        if schema is None:
            source = open_source(data, progress=progress)
            warn_of_lost_partitions(source, path)
            return copy_plan(plan_scan(source), shard_set, shards or 1)
        data = read_batches(data, schema=schema, progress=False)
    rows = rows_of(data, schema)
    with (
        contextlib.closing(encode_rows(rows, schema)) as payloads,
        progress_bar(progress, "writing", rows.total, "rows") as advance,
    ):
        return shard_set.write(payloads, shards or 1, rows.total, advance)
