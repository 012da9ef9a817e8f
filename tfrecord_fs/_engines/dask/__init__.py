"""Examples as a Dask frame, and back."""

from tfrecord_fs._base.errors import needs_extra

with needs_extra("dask"):
    import dask.dataframe  # noqa: F401

from tfrecord_fs._engines.dask import list_dtypes  # noqa: F401  (any process that runs our tasks needs it)
