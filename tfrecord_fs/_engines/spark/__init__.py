"""Examples as a Spark frame, and back. The public functions import Spark when they are called."""

from tfrecord_fs._base.errors import needs_extra


def require_spark() -> None:
    with needs_extra("spark"):
        import pyspark.sql.datasource  # noqa: F401  (PySpark 3 lacks it)
