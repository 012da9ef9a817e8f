"""The public function that writes a Ray dataset as a folder of shards."""

from typing import TYPE_CHECKING, Unpack

from tfrecord_fs._engines.ray import require_ray
from tfrecord_fs._shards.sources.keywords import SchemaLike
from tfrecord_fs._storage.connect import Url
from tfrecord_fs._writing.options import WriterArguments
from tfrecord_fs._writing.table_writer import TableWriter

if TYPE_CHECKING:
    import ray.data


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
        schema: Types to cast to first.
        **writing: The options that every writer of tables takes.

            - partition_on: Columns that become `key=value` folders, and leave the records.
            - mode: `"append"` adds to the folder's shards. `"overwrite_partitions"` replaces only
              the partitions that get rows. Several such jobs may run at once.
            - job_id: A name for this write. If the folder has committed it, nothing is written.
            - store_schema: Keep the Arrow schema, so that readers give back exactly this table.
            - overwrite: Replace all existing shards. They stay until the new ones are written, so
              they can be the job's input.
            - build_index: Store each shard's index beside it, and a manifest.
            - index_columns: Features to keep as stored columns too, or True for every feature
              with small values. It implies `build_index`.
            - compression: The codec. By default it is told from the suffix of the target's name.
            - level: The compression level; 3 by default for gzip and zlib.
            - storage_options: Arguments for the fsspec filesystem.
            - filesystem: An fsspec or pyarrow filesystem to use instead.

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
    require_ray()
    import ray.data

    from tfrecord_fs._engines.ray.datasink import TFRecordDatasink

    if not isinstance(dataset, ray.data.Dataset):
        raise TypeError(f"dataset is a Ray dataset, not {type(dataset).__name__}; see write_table")
    writer = TableWriter.open(folder_url, schema=schema, **writing)
    if writer.is_done:
        return []
    sink = TFRecordDatasink(writer, schema)
    with writer.aborting():
        dataset.write_datasink(sink)
        return writer.commit(sink.receipts)
