"""The public functions that read Examples as a table."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import pyarrow as pa

from tfrecord_fs._arguments import check_count
from tfrecord_fs._arrow.options import SchemaLike, TableOptions, Text
from tfrecord_fs._errors import OnError
from tfrecord_fs._scan import passes
from tfrecord_fs._scan.scanning import Scanning
from tfrecord_fs._storage.connect import Options
from tfrecord_fs._storage.listing import Source

if TYPE_CHECKING:
    import pandas as pd

    from tfrecord_fs._arrow.pandas import DtypeBackend


class SourceArguments(TypedDict, total=False):
    """The arguments of `read_records`."""

    compression: str | None
    storage_options: Options
    filesystem: Any
    on_error: OnError
    progress: bool | None
    checksums: bool


def read_table(
    source: Source,
    *,
    columns: Iterable[str] | None = None,
    schema: SchemaLike = None,
    text: Text = False,
    lists: bool = False,
    limit: int | None = None,
    **reading: Unpack[SourceArguments],
) -> pa.Table:
    """Read Examples or SequenceExamples into an Arrow table, in types that fit every record.

    A feature is a column of `int64`, `float32` or `binary`, or of lists of these if some record
    has more than one value. A feature list is a list of lists, and what is missing is null.
    Folders named `key=value` below the source's folder are columns too.

    Args:
        source: The files, as in `list_files`.
        columns: Which columns, in this order; by default all, in name order. Other features are
            not decoded. `__index` is a row's number in the data set, `__filename` its file, and
            `__record` its payload.
        schema: A whole `pyarrow.Schema`, which also chooses the columns, or a mapping from some
            names to their types.
        text: The byte features to give as strings, or True for all that hold only UTF-8.
        lists: Keep every feature a list, so that shapes do not depend on the rows read.
        limit: Read only so many rows.
        **reading: `compression`, `storage_options`, `filesystem`, `on_error`, `progress` and
            `checksums`, as in `read_records`. `on_error` covers records that are not Examples.

    Raises:
        SchemaError: A feature has two kinds, or a value does not fit the type asked for.
        CorruptRecordError: A record is damaged, or is not an Example.

    Example:
        >>> tfr.read_table("s3://bucket/train-*", columns=["label", "title"], text=["title"])
    """
    check_count("limit", limit, 0)
    options, scanning = (
        TableOptions.of(columns, schema, text, lists),
        Scanning.of(source, **reading),
    )
    if limit == 0:
        return passes.sample_plan(options, scanning).schema.empty_table()
    return passes.read_whole(options, scanning, limit)


def read_pandas(
    source: Source,
    *,
    columns: Iterable[str] | None = None,
    schema: SchemaLike = None,
    text: Text = False,
    lists: bool = False,
    limit: int | None = None,
    dtype_backend: "DtypeBackend" = None,
    **reading: Unpack[SourceArguments],
) -> "pd.DataFrame":
    """Read Examples into a pandas frame. The other arguments are those of `read_table`.

    Byte and list columns are Arrow-backed, and an integer column with nulls is nullable, not
    float. A schema from `pyarrow.Schema.from_pandas` restores that frame's dtypes and index.

    Args:
        dtype_backend: `"pyarrow"` or `"numpy_nullable"`, as in pandas.

    Example:
        >>> frame = tfr.read_pandas("gs://bucket/trips", text=True)
        >>> frame[frame.payment_type == "Cash"].fare.mean()
    """
    from tfrecord_fs._arrow.pandas import check_backend, to_pandas

    check_backend(dtype_backend)
    table = read_table(
        source, columns=columns, schema=schema, text=text, lists=lists, limit=limit, **reading
    )
    return to_pandas(table, dtype_backend)


def read_batches(
    source: Source,
    *,
    batch_size: int | None = None,
    columns: Iterable[str] | None = None,
    schema: SchemaLike = None,
    text: Text = False,
    lists: bool = False,
    **reading: Unpack[SourceArguments],
) -> pa.RecordBatchReader:
    """Stream Examples as Arrow batches, in bounded memory. Other arguments are as in `read_table`.

    The types come from a sample across the files. A later record that does not fit them is a
    `SchemaError` that says what to pass; nothing is dropped.

    Args:
        batch_size: The rows in each batch but the last; fewer where they would pass 64 MiB. By
            default a batch is a few MiB of records, which saves a copy.

    Example:
        >>> for batch in tfr.read_batches("s3://bucket/train-*", batch_size=1024):
        ...     labels = batch["label"].to_numpy()
    """
    check_count("batch_size", batch_size, 1)
    options = TableOptions.of(columns, schema, text, lists)
    plan, batches = passes.stream(options, Scanning.of(source, **reading))
    sized = batches if batch_size is None else passes.rebatch(batches, batch_size)
    return pa.RecordBatchReader.from_batches(plan.schema, sized)


def infer_schema(
    source: Source,
    *,
    columns: Iterable[str] | None = None,
    schema: SchemaLike = None,
    text: Text = False,
    lists: bool = False,
    limit: int | None = None,
    sample: bool = False,
    **reading: Unpack[SourceArguments],
) -> pa.Schema:
    """The schema that `read_table` gives with the same arguments, found in bounded memory.

    Args:
        sample: Look only at the sample that `read_batches` uses, not at every record.

    Example:
        >>> tfr.infer_schema("s3://bucket/train-*").names
        ['image', 'label']
    """
    check_count("limit", limit, 0)
    options, scanning = (
        TableOptions.of(columns, schema, text, lists),
        Scanning.of(source, **reading),
    )
    if sample or limit == 0:
        return passes.sample_plan(options, scanning).schema
    return passes.infer_plan(options, scanning, limit).schema
