"""The public function that writes a Spark frame as a folder of shards."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from tfrecord_fs._arrow.options import SchemaLike
from tfrecord_fs._engines.spark import require_spark
from tfrecord_fs._storage.connect import Options, Url
from tfrecord_fs._writing.table_writer import Mode, TableWriter

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def write_spark(
    frame: "DataFrame",
    folder_url: Url,
    *,
    schema: SchemaLike = None,
    partition_on: str | Iterable[str] | None = None,
    mode: Mode | None = None,
    job_id: str | None = None,
    overwrite: bool = False,
    store_schema: bool = False,
    build_index: bool = False,
    index_columns: bool | Iterable[str] | None = None,
    compression: str | None = "infer",
    level: int | None = None,
    storage_options: Options = None,
    filesystem: Any = None,
) -> list[str]:
    """Compute a Spark frame, and write a shard for each partition. Rows are as in `write_table`.

    The shards are published together, once all are written. Only one attempt at each task counts,
    so a lost executor or a speculative task leaves each row once.

    Args:
        frame: The rows. If the only column is `__record`, those payloads are written.
        folder_url: The folder, which every worker must be able to reach.
        schema: Types to cast to first.
        partition_on: Columns that become `key=value` folders, and are left out of the records.
        mode: `"append"` adds to the folder's shards. `"overwrite_partitions"` replaces only the
            partitions that get rows.
        job_id: A name for this job. If the folder has committed it before, nothing is written.
        overwrite: Replace all of the folder's shards. They stay until all the new ones are
            written, so they can be the job's input.
        store_schema: Keep the Arrow schema beside the shards, so that readers restore the types.
        build_index: Store each shard's index, and a manifest.
        index_columns: The features to keep as stored columns, as in `build_index`.
        compression: The codec. By default it is told from the suffix of the folder's name.
        level: The compression level; 3 by default for gzip and zlib.
        storage_options: Arguments for the fsspec filesystem.
        filesystem: An fsspec or pyarrow filesystem to use instead.

    Returns:
        The URLs of the new shards.

    Raises:
        FileExistsError: The folder has shards, and neither `mode` nor `overwrite` is given.
        ImportError: PySpark 4 is not installed.
        SchemaError: A column's type has no place in an Example, or its kind differs from the
            shards that are appended to. A value that has none fails the job with Spark's
            `PythonException`.

    Example:
        >>> from pyspark.sql import SparkSession
        >>> spark = SparkSession.builder.getOrCreate()
        >>> trips = spark.sql("values (1, 3), (2, 5)").toDF("day", "miles")
        >>> _ = tfr.write_spark(trips, "trips", partition_on="day")
        >>> tfr.read_table("trips").to_pydict()
        {'day': [1, 2], 'miles': [3, 5]}
    """
    require_spark()
    from pyspark.sql import DataFrame

    from tfrecord_fs._engines.spark.jobs import map_partitions
    from tfrecord_fs._engines.spark.writer import ShardWriter

    if not isinstance(frame, DataFrame):
        raise TypeError(f"frame is a Spark frame, not {type(frame).__name__}; see write_table")
    writer = TableWriter.open(
        folder_url,
        schema=schema,
        partition_on=partition_on,
        mode=mode,
        job_id=job_id,
        overwrite=overwrite,
        store_schema=store_schema,
        build_index=build_index,
        index_columns=index_columns,
        compression=compression,
        level=level,
        storage_options=storage_options,
        filesystem=filesystem,
    )
    if writer.is_done:
        return []
    shards = ShardWriter(writer, frame.schema)
    with writer.aborting():
        return writer.commit(map_partitions(frame, shards.stage))
