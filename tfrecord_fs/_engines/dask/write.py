"""The public function that writes a Dask frame as a folder of shards."""

import uuid
from collections.abc import Iterable, Sequence
from typing import Any

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
from dask.base import compute as compute_all
from dask.base import get_scheduler
from dask.callbacks import Callback
from dask.dataframe.dask_expr.io import FromPandas
from dask.delayed import Delayed, delayed

from tfrecord_fs._arrow.options import SchemaLike, types_of
from tfrecord_fs._arrow.pandas import from_pandas
from tfrecord_fs._compression.codecs import SEEKABLE, codec_for_writing
from tfrecord_fs._compression.compressors import check_level
from tfrecord_fs._engines.dask.folder import Folder
from tfrecord_fs._engines.dask.sharding import Job, Receipt
from tfrecord_fs._errors import NotSeekableError, holding_warnings, warn
from tfrecord_fs._progress import no_progress, progress_bar
from tfrecord_fs._storage.connect import Options, Url, connect
from tfrecord_fs._workers import Tuning


def write_dask(
    data: dd.DataFrame | dd.Series,
    folder_url: Url,
    *,
    schema: SchemaLike = None,
    partition_on: str | Iterable[str] | None = None,
    overwrite: bool = False,
    build_index: bool = False,
    compute: bool = True,
    compression: str | None = "infer",
    level: int | None = None,
    storage_options: Options = None,
    filesystem: Any = None,
    progress: bool | None = None,
) -> list[str] | Delayed:
    """Write a shard for each partition, and then `_SUCCESS`. Rows are written as in `write_table`.

    A shard appears whole or not at all, and a task that is run again replaces its own shard.

    Args:
        data: A Dask frame or series. If its only column is `__record`, those payloads are written.
        folder_url: The folder.
        schema: Types to cast to first. Numbers and times have the frame's `dtypes` by default.
        partition_on: Columns that become `key=value` folders, and are left out of the records.
        overwrite: Replace the folder's shards. They stay until all the new ones are written, so
            they can be the job's input.
        build_index: Store each shard's index, and a manifest.
        compute: False gives a `Delayed` that does the work.
        compression: By default told from the suffix of the folder's name. This, `level`,
            `storage_options` and `filesystem` are as in `RecordWriter`.
        progress: Whether to show a bar. By default, on long work in a terminal or notebook.

    Returns:
        The URLs of the shards.

    Raises:
        FileExistsError: The folder has shards, and `overwrite` is false.
        SchemaError: A column has no place in an Example, or its kind differs between partitions.

    Example:
        >>> trips = dd.read_parquet("s3://bucket/trips")
        >>> tfr.write_dask(trips, "gs://bucket/trips", partition_on="day", compression="gzip")
    """
    if isinstance(data, dd.Series):
        data = data.to_frame()
    if not isinstance(data, dd.DataFrame):
        raise TypeError(f"data is a Dask frame, not {type(data).__name__}; see write_table")
    store, path = connect(folder_url, storage_options, filesystem)
    codec = codec_for_writing(compression, path.rstrip("/"))
    check_level(codec, level)
    if build_index and codec not in SEEKABLE:
        raise NotSeekableError(f"{store.label(path)}: {codec} cannot be indexed; use gzip or zlib")
    keys = [partition_on] if isinstance(partition_on, str) else list(partition_on or ())
    folder, schema = Folder.of(store, path, codec, overwrite), _one_schema(data._meta, schema)
    frames = _partitions(data)
    integers = [name for name, dtype in data.dtypes.items() if dtype.kind in "iu"]
    tuning = Tuning.current()
    job = Job(folder, len(frames), schema, integers, keys, codec, level, build_index, tuning)
    job.check(data._meta)
    _warn_of_objects_made_text(data)
    run = uuid.uuid4().hex
    write = delayed(job.write, name=f"write-tfrecord-{run}")
    tasks = [write(frame, i, dask_key_name=(write.key, i)) for i, frame in enumerate(frames)]
    if compute:  # The last step is taken here, where the loss of a worker cannot interrupt it.
        return job.finish(_compute(tasks, progress))
    return delayed(job.finish)(tasks, dask_key_name=f"finish-tfrecord-{run}")


def _one_schema(meta: pd.DataFrame, schema: SchemaLike) -> SchemaLike:
    """The types for all partitions: in one, pandas may have turned integers into floats."""
    if isinstance(schema, pa.Schema):
        return schema
    with holding_warnings():
        declared = from_pandas(meta, {}).schema
    kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_temporal
    types = {x.name: x.type for x in declared if any(is_kind(x.type) for is_kind in kinds)}
    return types | types_of(schema)


def _warn_of_objects_made_text(data: dd.DataFrame) -> None:
    """By default `from_pandas` turns every object into its `str`, so that [1, 2] is "[1, 2]"."""
    texts = {name for name, dtype in data.dtypes.items() if isinstance(dtype, pd.StringDtype)}
    for source in data.expr.find_operations(FromPandas):
        for name, values in pd.DataFrame(source.frame._data).items():
            if not (source.pyarrow_strings_enabled and name in texts and values.dtype == object):
                continue
            if pd.api.types.infer_dtype(values.dropna()) not in ("string", "bytes", "empty"):
                warn(
                    f"column {name!r} is written as text, since dd.from_pandas turned its objects "
                    "into strings; give it a pd.ArrowDtype first, or make the frame under "
                    "dask.config.set({'dataframe.convert-string': False})"
                )


def _partitions(data: dd.DataFrame) -> list[Delayed]:
    """The frame's own partitions. Full optimization may merge those of a Parquet source."""
    optimized = data.optimize()
    kept = optimized if optimized.npartitions == data.npartitions else data.simplify()
    return kept.to_delayed(optimize_graph=False)


def _compute(tasks: Sequence[Delayed], progress: bool | None) -> Sequence[Receipt]:
    with progress_bar(progress, "writing", len(tasks), "partitions") as advance:
        if advance is no_progress:
            return compute_all(*tasks)
        client = getattr(get_scheduler(collections=tasks), "__self__", None)
        if client is None or not hasattr(client, "gather"):
            keys = {task.key for task in tasks}
            with Callback(posttask=lambda key, *_: advance(key in keys)):
                return compute_all(*tasks)
        from distributed import as_completed

        futures = client.compute(tasks)
        try:
            for _ in as_completed(futures, with_results=True):
                advance(1)
            return client.gather(futures)
        finally:
            client.cancel(futures)
