"""The public function that reads Examples as a Ray dataset."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Unpack

from tfrecord_fs._engines.cluster_scan import BLOCKSIZE, parse_blocksize
from tfrecord_fs._engines.ray import require_ray
from tfrecord_fs._query.planner.query import Query
from tfrecord_fs._query.schemas.options import Filters, SchemaLike, Text
from tfrecord_fs._shards.sources.opening import Source, SourceOptions

if TYPE_CHECKING:
    import ray.data


def read_ray(
    source: Source,
    *,
    blocksize: int | str | None = BLOCKSIZE,
    columns: Iterable[str] | None = None,
    filters: Filters = None,
    schema: SchemaLike = None,
    text: Text = False,
    lists: bool = False,
    nested: bool = False,
    **reading: Unpack[SourceOptions],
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
        columns: Which columns, in this order; by default all, in name order. Other features are not
            decoded. `__index` is a row's number, `__filename` its file and `__record` its payload.
        filters: Which rows to keep: `(name, operator, value)` tuples as in `pandas.read_parquet`,
            or a `pyarrow.compute.Expression`.
        schema: A whole `pyarrow.Schema`, which also chooses the columns, or a mapping from some
            names to their types.
        text: The byte features to give as strings, or True for all that hold only UTF-8.
        lists: Keep every feature a list, so that shapes do not depend on the rows read.
        nested: Give features named `a/b` as the field `b` of a struct `a`.
        **reading: The options that every reader takes.

            - split: Take `source` as a TensorFlow Datasets folder, and read this split of it.
            - index_url: The folder that `build_index` was given, if any.
            - compression: By default detected from each file's content, whatever its name says.
            - checksums: False trusts the lengths alone, for files written with wrong checksums.
            - storage_options: Arguments for the fsspec filesystem.
            - index_storage_options: Arguments for the filesystem of `index_url`.
            - filesystem: An fsspec or pyarrow filesystem to use instead.
            - on_error: At damage, `"raise"`, `"skip"` with a warning, or call a function and go on.
            - progress: Whether to show a bar. By default, on long work in a terminal or notebook.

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
    require_ray()
    import ray.data

    from tfrecord_fs._engines.ray.datasource import TFRecordDatasource

    task_bytes = parse_blocksize(blocksize)
    query = Query.open(source, reading, columns, schema, text, lists, filters, nested)
    return ray.data.read_datasource(TFRecordDatasource(query, task_bytes))
