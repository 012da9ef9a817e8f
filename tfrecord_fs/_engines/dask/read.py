"""The public function that reads Examples as a Dask frame."""

import pickle
import uuid
from typing import Unpack

import dask.dataframe as dd
from dask.tokenize import tokenize
from dask.utils import parse_bytes

from tfrecord_fs._base.arguments import check_count
from tfrecord_fs._base.keywords import expand_keywords
from tfrecord_fs._base.workers import Tuning
from tfrecord_fs._engines.cluster_scan import BLOCKSIZE, plan_for_workers
from tfrecord_fs._engines.dask.expressions import frame_of
from tfrecord_fs._engines.dask.list_dtypes import teach_workers
from tfrecord_fs._engines.dask.tasks import FramePlan
from tfrecord_fs._query.arrow.pandas import DtypeBackend, check_backend
from tfrecord_fs._query.arrow.schema import ResolvedSchema
from tfrecord_fs._query.planner.planner import ScanPlan
from tfrecord_fs._query.planner.query import Query
from tfrecord_fs._shards.sources.fileset import FileSet
from tfrecord_fs._shards.sources.keywords import ReaderOptions
from tfrecord_fs._shards.sources.opening import Source
from tfrecord_fs._storage.store import fingerprint


@expand_keywords
def read_dask(
    source: Source,
    *,
    blocksize: int | str | None = BLOCKSIZE,
    dtype_backend: DtypeBackend = None,
    **options: Unpack[ReaderOptions],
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
        dtype_backend: `"pyarrow"` or `"numpy_nullable"`, as in pandas.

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
    query = Query.open(source, options)
    plan, resolved = plan_for_workers(query, size), query.schema()
    teach_workers(resolved.schema)
    token = tokenize(
        _content_token(query.source, plan, resolved), dtype_backend, pickle.dumps(query.filter)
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
        table.format.fingerprint,
        (reading.codec, reading.checksums, reading.on_damage, Tuning.current().changes),
    )
