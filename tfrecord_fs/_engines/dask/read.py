"""The public function that reads Examples as a Dask frame."""

import uuid
from collections.abc import Iterable
from dataclasses import replace
from typing import Unpack

import dask.dataframe as dd
from dask.dataframe.dask_expr._collection import new_collection
from dask.tokenize import tokenize
from dask.utils import parse_bytes

from tfrecord_fs._arguments import check_count
from tfrecord_fs._arrow.options import SchemaLike, TableOptions, Text
from tfrecord_fs._arrow.pandas import DtypeBackend, check_backend
from tfrecord_fs._engines.dask.expressions import Cuts, ReadTFRecord
from tfrecord_fs._engines.dask.list_dtypes import teach_workers
from tfrecord_fs._engines.dask.tasks import Layout, Reader
from tfrecord_fs._index.locator import IndexLocator, fingerprint
from tfrecord_fs._scan.partitions import narrowed, partition
from tfrecord_fs._scan.passes import sample_plan
from tfrecord_fs._scan.scanning import Scanning
from tfrecord_fs._storage.connect import Options, Url
from tfrecord_fs._storage.listing import Source
from tfrecord_fs._tables.read import SourceArguments
from tfrecord_fs._workers import Tuning


def read_dask(
    source: Source,
    *,
    blocksize: int | str | None = "128MiB",
    columns: Iterable[str] | None = None,
    schema: SchemaLike = None,
    text: Text = False,
    lists: bool = False,
    dtype_backend: DtypeBackend = None,
    index_url: Url | None = None,
    index_storage_options: Options = None,
    **reading: Unpack[SourceArguments],
) -> dd.DataFrame:
    """Read Examples as a lazy Dask frame. The other arguments are those of `read_pandas`.

    This lists the files and infers the types from a sample; a later record that does not fit is a
    `SchemaError` that says what to pass. Only the columns that a computation uses are decoded.
    Integer columns are nullable, since any partition may lack a value. What `configure` has
    changed by now holds on the workers too, and `on_error` warns or is called there.

    Args:
        blocksize: The bytes of records to aim at in a partition. Small files are grouped; plain
            files, and compressed ones that have an index, are split. None makes each file one.
        index_url: The folder that `build_index` was given, if any.
        index_storage_options: Arguments for the filesystem of `index_url`.

    Example:
        >>> trips = tfr.read_dask("s3://bucket/trips", text=True)
        >>> trips.groupby("payment_type").fare.mean().compute()
    """
    check_backend(dtype_backend)
    size = parse_bytes(blocksize) if isinstance(blocksize, str) else blocksize
    check_count("blocksize", size, 1)
    options = TableOptions.of(columns, schema, text, lists)
    scanning = Scanning.of(source, **reading)
    locator = IndexLocator.of(
        scanning.files, index_url, index_storage_options, reading.get("filesystem")
    )
    scanning = replace(scanning, locator=locator)
    partitions = partition(scanning, size or 1, may_cut=size is not None)
    plan, tuning = sample_plan(options, scanning), Tuning.current()
    # A filesystem's own token changes with the process and holds no hint of the data.
    files = [(x.url, x.path, x.name, x.size, x.version or uuid.uuid4().hex) for x in scanning.files]
    token = tokenize(
        fingerprint(files, [(len(x.files), x.parts) for x in partitions]),
        (plan.schema.serialize().to_pybytes(), options.columns, sorted(options.overrides)),
        (scanning.codec, scanning.checksums, scanning.on_damage, dtype_backend, tuning.changes),
    )
    teach_workers(plan.schema)
    reader = Reader(narrowed(scanning, []), plan, dtype_backend, tuning)
    layout = Layout(reader, partitions, token)
    return new_collection(ReadTFRecord(Cuts(layout)))
