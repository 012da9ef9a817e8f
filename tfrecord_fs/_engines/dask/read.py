"""The public function that reads Examples as a Dask frame."""

import pickle
import uuid
from collections.abc import Iterable
from typing import Unpack

import dask.dataframe as dd
from dask.tokenize import tokenize
from dask.utils import parse_bytes

from tfrecord_fs._base.arguments import check_count
from tfrecord_fs._base.workers import Tuning
from tfrecord_fs._engines.dask.expressions import frame_of
from tfrecord_fs._engines.dask.list_dtypes import teach_workers
from tfrecord_fs._engines.dask.tasks import FramePlan
from tfrecord_fs._query.arrow.pandas import DtypeBackend, check_backend
from tfrecord_fs._query.arrow.schema import ResolvedSchema
from tfrecord_fs._query.planner.planner import ScanPlan
from tfrecord_fs._query.planner.query import Query
from tfrecord_fs._query.schemas.options import Filters, SchemaLike, Text
from tfrecord_fs._shards.index.locator import fingerprint
from tfrecord_fs._shards.sources.fileset import FileSet
from tfrecord_fs._shards.sources.opening import Source, SourceOptions


def read_dask(
    source: Source,
    *,
    blocksize: int | str | None = "128MiB",
    columns: Iterable[str] | None = None,
    filters: Filters = None,
    schema: SchemaLike = None,
    text: Text = False,
    lists: bool = False,
    nested: bool = False,
    dtype_backend: DtypeBackend = None,
    **reading: Unpack[SourceOptions],
) -> dd.DataFrame:
    """Read Examples as a lazy Dask frame.

    This lists the files and infers the types from a sample. Only the columns that a computation
    uses are decoded, a selection such as `frame[frame.label == 3]` prunes like `filters`, and `len`
    uses the indexes. Integer columns are nullable, since any partition may lack a value. What
    `configure` has changed by now holds on the workers too, and `on_error` acts there.

    Args:
        source: The files, as in `list_files`, or a `Dataset` that has no `map`.
        blocksize: The bytes of records to aim at in a partition. Small files are grouped; plain
            files, and compressed ones that have an index, are cut. None makes each file one.
        columns: Which columns, in this order; by default all, in name order. Other features are not
            decoded. `__index` is a row's number, `__filename` its file and `__record` its payload.
        filters: Which rows to keep: `(name, operator, value)` tuples as in `pandas.read_parquet`,
            or a `pyarrow.compute.Expression`.
        schema: A whole `pyarrow.Schema`, which also chooses the columns, or a mapping from some
            names to their types.
        text: The byte features to give as strings, or True for all that hold only UTF-8.
        lists: Keep every feature a list, so that shapes do not depend on the rows read.
        nested: Give features named `a/b` as the field `b` of a struct `a`.
        dtype_backend: `"pyarrow"` or `"numpy_nullable"`, as in pandas.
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
        A frame whose partitions are in the source's order.

    Raises:
        SchemaError: On computing, a record does not fit the sampled types. It says what to pass.
        ValueError: The source is a pipe.

    Example:
        >>> _ = tfr.write_table({"fare": [7.5, 12.5]}, "trips", shards=2)
        >>> float(tfr.read_dask("trips@2").fare.mean().compute())
        10.0
    """
    check_backend(dtype_backend)
    size = parse_bytes(blocksize) if isinstance(blocksize, str) else blocksize
    check_count("blocksize", size, 1)
    query = Query.open(source, reading, columns, schema, text, lists, filters, nested)
    opened, plan, resolved = (
        query.source,
        query.table_plan(size or 1, size is not None),
        query.schema(),
    )
    teach_workers(resolved.schema)
    token = tokenize(
        _content_token(opened, plan, resolved), dtype_backend, pickle.dumps(query.filter)
    )
    return frame_of(FramePlan(query, plan, dtype_backend, token))


def _content_token(source: FileSet, plan: ScanPlan, schema: ResolvedSchema) -> str:
    """A hash of all that decides the rows. A filesystem's own token says nothing of its data."""
    files = [(x.url, x.path, x.name, x.size, x.version or uuid.uuid4().hex) for x in source.files]
    reading, table = source.options, schema.options
    return tokenize(
        fingerprint(files, [(len(task.fragments), task.part) for task in plan.tasks]),
        source.view and uuid.uuid4().hex,
        (schema.schema.serialize().to_pybytes(), table.columns, sorted(table.overrides)),
        (reading.codec, reading.checksums, reading.on_damage, Tuning.current().changes),
    )
