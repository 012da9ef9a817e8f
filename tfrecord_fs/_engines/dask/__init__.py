"""Examples as a Dask frame, and back."""

try:
    import dask.dataframe  # noqa: F401
except ImportError as error:
    raise ImportError("this needs Dask: install tfrecord-fs with its [dask] extra") from error

from tfrecord_fs._engines.dask import list_dtypes  # noqa: F401  (any process that runs our tasks needs it)
