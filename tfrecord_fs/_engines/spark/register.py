"""The public function that gives a Spark session the TFRecord format."""

from typing import TYPE_CHECKING, Any

from tfrecord_fs._engines.spark import require_spark
from tfrecord_fs._storage.connect import Options

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


def register_spark(
    spark: "SparkSession",
    name: str = "tfrecord",
    *,
    storage_options: Options = None,
    index_storage_options: Options = None,
    filesystem: Any = None,
) -> None:
    """Make `spark.read.format(name)` and `frame.write.format(name)` read and write Examples.

    `load` takes the options `blocksize`, `columns`, `text`, `lists`, `nested`, `split`,
    `index_url`, `compression`, `checksums` and `on_error` as in `read_spark`, and `where` as an SQL
    condition.

    Its option `features` is the URL of a features.json, `true` or `false`.

    `save` takes `partition_on`, `job_id`, `store_schema`, `build_index`, `index_columns`,
    `compression` and `level` as in `write_spark`, and Spark's `partitionOverwriteMode`. Its mode
    must be `append` or `overwrite`. Lists of names have commas between them, or are JSON.

    Both take `proto`, `proto_path` and `message` for protobuf messages, as the command line does.

    Credentials are given here, because Spark shows options in its plans. What `configure` has
    changed by now holds for the format.

    Args:
        spark: The session. Its executors need this package installed.
        name: The format's name. Register one name for each set of credentials.
        storage_options: Arguments for the fsspec filesystem.
        index_storage_options: Arguments for the filesystem of `index_url`.
        filesystem: An fsspec or pyarrow filesystem to use instead.

    Raises:
        ImportError: PySpark 4 is not installed.
        TypeError: `spark` is no session.

    Example:
        >>> from pathlib import Path
        >>> from pyspark.sql import SparkSession
        >>> spark = SparkSession.builder.getOrCreate()
        >>> tfr.register_spark(spark)
        >>> folder = str(Path("numbers").absolute())
        >>> spark.range(10).write.format("tfrecord").mode("append").save(folder)
        >>> spark.read.format("tfrecord").option("where", "id > 6").load(folder).count()
        3
    """
    require_spark()
    from tfrecord_fs._engines.spark.jobs import WarningRelay, check_session
    from tfrecord_fs._engines.spark.source import named_source

    check_session(spark)
    access = {
        "storage_options": storage_options,
        "index_storage_options": index_storage_options,
        "filesystem": filesystem,
    }
    spark.dataSource.register(named_source(name, access, WarningRelay(spark)))
