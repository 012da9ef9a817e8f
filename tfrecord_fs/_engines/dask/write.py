"""The public function that writes a Dask frame as a folder of shards."""

from collections.abc import Mapping, Sequence
from typing import Unpack

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
from dask.base import compute as compute_all
from dask.base import get_scheduler
from dask.callbacks import Callback
from dask.delayed import Delayed, delayed

from tfrecord_fs._base.errors import SchemaError, holding_warnings
from tfrecord_fs._base.keywords import expand_keywords
from tfrecord_fs._base.progress import no_progress, progress_bar
from tfrecord_fs._engines.dask.expressions import meta_of, pandas_sources
from tfrecord_fs._engines.dask.sharding import Job
from tfrecord_fs._formats.example.arrays import STRING_TYPES
from tfrecord_fs._query.arrow.pandas import from_pandas
from tfrecord_fs._query.schemas.options import types_of
from tfrecord_fs._shards.sources.keywords import SchemaLike
from tfrecord_fs._storage.connect import Url
from tfrecord_fs._writing.options import WriterArguments
from tfrecord_fs._writing.table_writer import TableWriter, TaskReceipt


@expand_keywords
def write_dask(
    data: dd.DataFrame | dd.Series,
    folder_url: Url,
    *,
    schema: SchemaLike = None,
    compute: bool = True,
    progress: bool | None = None,
    **writing: Unpack[WriterArguments],
) -> list[str] | Delayed:
    """Write a shard for each partition, and then `_SUCCESS`. Rows are written as in `write_table`.

    The shards are published together, once all are written. A task may be run again, or twice
    at once.

    Args:
        data: A Dask frame or series. If its only column is `__record`, those payloads are written.
        folder_url: The folder.
        schema: Types to cast to first. Numbers and times have the frame's `dtypes` by default.
            Asking for float32 accepts its rounding.
        compute: False gives a `Delayed` that does the work.
        progress: Whether to show a bar. By default, on long work in a terminal or notebook.

    Returns:
        The URLs of the new shards.

    Raises:
        FileExistsError: The folder has shards or an unfinished write, and neither `mode` nor
            `overwrite` is given.
        SchemaError: A column has no place in an Example, or its kind differs between partitions
            or from the folder's.

    Example:
        >>> import dask.dataframe as dd
        >>> trips = dd.from_dict({"day": [1, 1, 2], "miles": [3, 8, 5]}, npartitions=1)
        >>> tfr.write_dask(trips, "s3://bucket/trips", partition_on="day")[0]
        's3://bucket/trips/day=1/part-00000.tfrecord'
    """
    if isinstance(data, dd.Series):
        data = data.to_frame()
    if not isinstance(data, dd.DataFrame):
        raise TypeError(f"data is a Dask frame, not {type(data).__name__}; see write_table")
    meta = meta_of(data)
    writer = TableWriter.open(folder_url, schema=_one_schema(meta, schema), **writing)
    if writer.is_done:
        return [] if compute else delayed(list)()
    with holding_warnings():  # The tasks will give the same warnings.
        writer.check(from_pandas(meta, types_of(writer.schema)).schema)
    _refuse_objects_made_text(data, types_of(schema))
    frames, token = _partitions(data), writer.shard_set.job
    integers = [name for name, dtype in data.dtypes.items() if dtype.kind in "iu"]
    write = delayed(Job(writer, len(frames), integers).write, name=f"write-tfrecord-{token}")
    tasks = [write(frame, i, dask_key_name=(write.key, i)) for i, frame in enumerate(frames)]
    if compute:  # The last step is taken here, where the loss of a worker cannot interrupt it.
        with writer.shard_set.aborting():
            return writer.commit(_compute(tasks, progress))
    return delayed(writer.commit)(tasks, dask_key_name=f"finish-tfrecord-{token}")


def _one_schema(meta: pd.DataFrame, schema: SchemaLike) -> SchemaLike:
    """The types for all partitions: in one, pandas may have turned integers into floats."""
    if isinstance(schema, pa.Schema):
        return schema
    with holding_warnings():
        declared = from_pandas(meta, {}).schema
    kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_temporal
    types = {x.name: x.type for x in declared if any(is_kind(x.type) for is_kind in kinds)}
    return types | types_of(schema)


def _refuse_objects_made_text(data: dd.DataFrame, given: Mapping[str, pa.DataType]) -> None:
    """By default `from_pandas` turns every object into its `str`, so that [1, 2] is "[1, 2]"."""
    texts = {name for name, dtype in data.dtypes.items() if isinstance(dtype, pd.StringDtype)}
    for frame, converts_objects in pandas_sources(data):
        for name, values in frame.items():
            if not (converts_objects and name in texts and values.dtype == object):
                continue
            if given.get(str(name)) in STRING_TYPES:  # The caller wants text.
                continue
            if pd.api.types.infer_dtype(values.dropna()) not in ("string", "bytes", "empty"):
                raise SchemaError(
                    f"column {name!r} would be text, since dd.from_pandas turned its objects "
                    "into strings; give it a pd.ArrowDtype first, or make the frame under "
                    "dask.config.set({'dataframe.convert-string': False}). To write the text, pass "
                    f"schema={{{name!r}: 'string'}}"
                )


def _partitions(data: dd.DataFrame) -> list[Delayed]:
    """The frame's own partitions. Full optimization may merge those of a Parquet source."""
    optimized = data.optimize()
    kept = optimized if optimized.npartitions == data.npartitions else data.simplify()
    return kept.to_delayed(optimize_graph=False)


def _compute(tasks: Sequence[Delayed], progress: bool | None) -> Sequence[TaskReceipt]:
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
