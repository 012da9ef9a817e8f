"""The public function that reads Examples as a Spark frame."""

from typing import TYPE_CHECKING, Unpack

from tfrecord_fs._base.keywords import expand_keywords
from tfrecord_fs._engines.cluster_scan import BLOCKSIZE, parse_blocksize, plan_for_workers
from tfrecord_fs._engines.spark import require_spark
from tfrecord_fs._query.planner.query import Query
from tfrecord_fs._shards.sources.keywords import ReaderOptions
from tfrecord_fs._shards.sources.opening import Source

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


@expand_keywords
def read_spark(
    spark: "SparkSession",
    source: Source,
    *,
    blocksize: int | str | None = BLOCKSIZE,
    **options: Unpack[ReaderOptions],
) -> "DataFrame":
    """Read Examples as a Spark frame, through Arrow batches and without a JAR.

    This lists the files, infers the types from a sample, and has the executors find where to cut
    large files. Spark tells a Python source nothing reliable about a later `select` or `where`, so
    give `columns` and `filters` here to read less. What `configure` has changed by now holds on
    the executors too. `on_error` acts there, and their warnings are issued in this process,
    or only logged there if Spark stops the task early, as for `limit`.

    Args:
        spark: The session. Its executors need this package installed.
        source: The files, as in `list_files`, or a `Dataset` that has no `map`.
        blocksize: The bytes of records to aim at in a task. Small files are grouped; plain files,
            and compressed ones that have an index, are cut. None makes each file one task.

    Returns:
        A frame whose partitions are in the source's order. An Arrow type that Spark lacks becomes
        the nearest that holds its values, such as `decimal(20,0)` for `uint64`.

    Raises:
        ImportError: PySpark 4 is not installed.
        SchemaError: Spark has no type for a column. A record that does not fit the sampled types
            fails the job with Spark's `PythonException`, whose message says what to pass.
        TypeError: `spark` is no session.
        ValueError: The source is a pipe.

    Example:
        >>> from pyspark.sql import SparkSession
        >>> spark = SparkSession.builder.getOrCreate()
        >>> _ = tfr.write_table({"fare": [7.5, 12.5]}, "trips", shards=2)
        >>> tfr.read_spark(spark, "trips@2", filters=[("fare", ">", 10)]).collect()
        [Row(fare=12.5)]
    """
    require_spark()
    from tfrecord_fs._engines.spark.jobs import check_session, map_on_executors
    from tfrecord_fs._engines.spark.reader import frame_of
    from tfrecord_fs._engines.spark.types import spark_schema

    check_session(spark)
    task_bytes = parse_blocksize(blocksize)
    query = Query.open(source, options)
    url = query.source.files[0].url
    types, plan = spark_schema(query.schema().schema, url), plan_for_workers(query, task_bytes)
    plan = plan.prepare(lambda function, tasks: map_on_executors(spark, function, tasks))
    return frame_of(spark, plan, types, url)
