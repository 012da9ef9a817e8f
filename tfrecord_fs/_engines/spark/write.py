"""The public function that writes a Spark frame as a folder of shards."""

from typing import TYPE_CHECKING, Unpack

from tfrecord_fs._base.keywords import expand_keywords
from tfrecord_fs._engines.spark import require_spark
from tfrecord_fs._shards.sources.keywords import SchemaLike
from tfrecord_fs._storage.connect import Url
from tfrecord_fs._writing.options import WriterArguments
from tfrecord_fs._writing.table_writer import TableWriter

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


@expand_keywords
def write_spark(
    frame: "DataFrame",
    folder_url: Url,
    *,
    schema: SchemaLike = None,
    **writing: Unpack[WriterArguments],
) -> list[str]:
    """Compute a Spark frame, and write a shard for each partition. Rows are as in `write_table`.

    The shards are published together, once all are written. Only one attempt at each task counts,
    so a lost executor or a speculative task leaves each row once. `mode="overwrite"` follows the
    session's `partitionOverwriteMode`.

    Args:
        frame: The rows. If the only column is `__record`, those payloads are written.
        folder_url: The folder, which every worker must be able to reach.
        schema: Types to cast to first. Asking for float32 accepts its rounding.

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
    from tfrecord_fs._engines.spark.types import arrow_schema
    from tfrecord_fs._engines.spark.writer import stage_partition

    if not isinstance(frame, DataFrame):
        raise TypeError(f"frame is a Spark frame, not {type(frame).__name__}; see write_table")
    if writing.get("mode") == "overwrite" and writing.get("partition_on"):
        scope = frame.sparkSession.conf.get("spark.sql.sources.partitionOverwriteMode")
        if str(scope).lower() == "dynamic":
            writing["mode"] = "overwrite_partitions"
    writer = TableWriter.open(folder_url, schema=schema, **writing)
    if writer.is_done:
        return []
    writer.check(arrow_schema(frame.schema))
    with writer.shard_set.aborting():
        return writer.commit(map_partitions(frame, lambda x: stage_partition(writer, x)))
