"""The public function that reads Examples as a Ray dataset."""

from typing import TYPE_CHECKING, Unpack

from tfrecord_fs._base.errors import needs_extra
from tfrecord_fs._base.keywords import expand_keywords
from tfrecord_fs._engines.cluster_scan import BLOCKSIZE, parse_blocksize
from tfrecord_fs._query.planner.query import Query
from tfrecord_fs._shards.sources.keywords import ReaderOptions
from tfrecord_fs._shards.sources.opening import Source

if TYPE_CHECKING:
    import ray.data


@expand_keywords
def read_ray(
    source: Source,
    *,
    blocksize: int | str | None = BLOCKSIZE,
    **options: Unpack[ReaderOptions],
) -> "ray.data.Dataset":
    """Read Examples as a lazy Ray dataset of Arrow blocks.

    This lists the files and infers the types from a sample. A later `select_columns` or
    `filter(expr=...)` is applied at the source, like `columns` and `filters`. What `configure` has
    changed by now holds on the workers too. `on_error` acts there, and their warnings are issued
    in this process.

    Args:
        source: The files, as in `list_files`, or a `Dataset` that has no `map`.
        blocksize: The bytes of records to aim at in a task. Small files are grouped; plain files,
            and compressed ones that have an index, are cut. None makes each file one task.

    Returns:
        A dataset. Its rows are in the source's order if Ray's `preserve_order` option is set.

    Raises:
        ImportError: Ray Data is not installed.
        SchemaError: On executing, a record does not fit the sampled types. It says what to pass.
        ValueError: The source is a pipe.

    Example:
        >>> _ = tfr.write_table({"fare": [7.5, 12.5]}, "trips", shards=2)
        >>> tfr.read_ray("trips@2", filters=[("fare", ">", 10)]).take_all()
        [{'fare': 12.5}]
    """
    with needs_extra("ray"):
        import ray.data

    from tfrecord_fs._engines.ray.datasource import TFRecordDatasource

    task_bytes = parse_blocksize(blocksize)
    query = Query.open(source, options)
    return ray.data.read_datasource(TFRecordDatasource(query, task_bytes))
