"""The public function that reads Examples as a Spark frame."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Unpack

from tfrecord_fs._engines.cluster_scan import BLOCKSIZE, parse_blocksize, plan_for_workers
from tfrecord_fs._engines.spark import require_spark
from tfrecord_fs._query.planner.query import Query
from tfrecord_fs._query.schemas.options import Filters, SchemaLike, Text
from tfrecord_fs._shards.sources.opening import Source, SourceOptions

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


def read_spark(
    spark: "SparkSession",
    source: Source,
    *,
    blocksize: int | str | None = BLOCKSIZE,
    columns: Iterable[str] | None = None,
    filters: Filters = None,
    schema: SchemaLike = None,
    text: Text = False,
    lists: bool = False,
    nested: bool = False,
    **reading: Unpack[SourceOptions],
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
        columns: Which columns, in this order; by default all, in name order. Other features are not
            decoded. `__index` is a row's number, `__filename` its file and `__record` its payload.
        filters: Which rows to keep: `(name, operator, value)` tuples as in `pandas.read_parquet`,
            or a `pyarrow.compute.Expression`.
        schema: A whole `pyarrow.Schema`, which also chooses the columns, or a mapping from some
            names to their types.
        text: The byte features to give as strings, or True for all that hold only UTF-8.
        lists: Keep every feature a list, so that shapes do not depend on the rows read.
        nested: Give features named `a/b` as the field `b` of a struct `a`.
        **reading: The options that every reader takes.

            - split: Take `source` as a TensorFlow Datasets folder, and read this split of it.
            - index_url: The folder that `build_index` was given, if any.
            - compression: By default detected from each file's content, whatever its name says.
            - checksums: False trusts the lengths alone, for files written with wrong checksums.
            - storage_options: Arguments for the fsspec filesystem.
            - index_storage_options: Arguments for the filesystem of `index_url`.
            - filesystem: An fsspec or pyarrow filesystem to use instead.
            - on_error: At damage, `"raise"`, `"skip"` with a warning, or call a function and go on.
            - progress: Whether to show a bar. By default, on long work in a terminal or notebook.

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
    query = Query.open(source, reading, columns, schema, text, lists, filters, nested)
    url = query.source.files[0].url
    types, plan = spark_schema(query.schema().schema, url), plan_for_workers(query, task_bytes)
    plan = plan.prepare(lambda function, tasks: map_on_executors(spark, function, tasks))
    return frame_of(spark, plan, types, url)
