"""Examples as a Spark frame, and back. The public functions import Spark when they are called."""

import importlib


def require_spark() -> None:
    try:
        importlib.import_module("pyspark.sql.datasource")
    except ImportError as error:
        raise ImportError('this needs PySpark 4: pip install "tfrecord-fs[spark]"') from error
