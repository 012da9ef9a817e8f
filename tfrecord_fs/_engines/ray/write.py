"""The public function that writes a Ray dataset as a folder of shards."""

from typing import TYPE_CHECKING, Unpack

from tfrecord_fs._base.errors import needs_extra
from tfrecord_fs._base.keywords import expand_keywords
from tfrecord_fs._shards.sources.keywords import SchemaLike
from tfrecord_fs._storage.connect import Url
from tfrecord_fs._writing.options import WriterArguments
from tfrecord_fs._writing.table_writer import TableWriter

if TYPE_CHECKING:
    import ray.data


@expand_keywords
def write_ray(
    dataset: "ray.data.Dataset",
    folder_url: Url,
    *,
    schema: SchemaLike = None,
    **writing: Unpack[WriterArguments],
) -> list[str]:
    """Execute a Ray dataset, and write a shard for each task. Rows are as in `write_table`.

    The shards are published together, once all are written. Only one attempt at each task counts,
    so a worker that dies leaves each row once.

    Args:
        dataset: The rows. If the only column is `__record`, those payloads are written.
        folder_url: The folder, which every worker must be able to reach.
        schema: Types to cast to first. Asking for float32 accepts its rounding.

    Returns:
        The URLs of the new shards.

    Raises:
        FileExistsError: The folder has shards, and neither `mode` nor `overwrite` is given.
        ImportError: Ray Data is not installed.
        SchemaError: A column has no place in an Example, or its kind differs between tasks or
            from the shards that are appended to.

    Example:
        >>> import ray.data
        >>> trips = ray.data.from_items([{"day": 1, "miles": 3}, {"day": 2, "miles": 5}])
        >>> _ = tfr.write_ray(trips, "trips", partition_on="day")
        >>> tfr.read_table("trips").to_pydict()
        {'day': [1, 2], 'miles': [3, 5]}
    """
    with needs_extra("ray"):
        import ray.data

    from tfrecord_fs._engines.ray.datasink import TFRecordDatasink

    if not isinstance(dataset, ray.data.Dataset):
        raise TypeError(f"dataset is a Ray dataset, not {type(dataset).__name__}; see write_table")
    writer = TableWriter.open(folder_url, schema=schema, **writing)
    if writer.is_done:
        return []
    sink = TFRecordDatasink(writer, schema)
    with writer.shard_set.aborting():
        dataset.write_datasink(sink)
        return writer.commit(sink.receipts)
