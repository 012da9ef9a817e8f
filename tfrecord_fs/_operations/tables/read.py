"""The public functions that read Examples as a table."""

from typing import TYPE_CHECKING, Unpack

import pyarrow as pa

from tfrecord_fs._base.arguments import check_count
from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._base.keywords import expand_keywords
from tfrecord_fs._query.arrow.batches import rebatch
from tfrecord_fs._query.planner.query import Query
from tfrecord_fs._shards.sources.keywords import ReaderOptions
from tfrecord_fs._shards.sources.opening import Source

if TYPE_CHECKING:
    import pandas as pd

    from tfrecord_fs._query.arrow.pandas import DtypeBackend


@expand_keywords
def read_table(
    source: Source,
    *,
    limit: int | None = None,
    **options: Unpack[ReaderOptions],
) -> pa.Table:
    """Read Examples or SequenceExamples into an Arrow table, in types that fit every record.

    A feature is a column of `int64`, `float32` or `binary`, or of lists of these if some record
    has more than one value. A feature list is a list of lists, and what is missing is null.
    Folders named `key=value` below the source's folder are columns too. Shards that were written
    with `store_schema=True` give the table that was written.

    Args:
        source: The files, as in `list_files`, or a `Dataset` that has no `map`.
        limit: Read only so many rows.

    Returns:
        A table with a row for each record.

    Raises:
        SchemaError: A feature has two kinds, or a value does not fit the type asked for.
        CorruptRecordError: A record is damaged or is not an Example. `on_error` covers both.

    Example:
        >>> _ = tfr.write_table({"label": [3, 5], "title": ["a", "b"]}, "train.tfrecord")
        >>> tfr.read_table("train.tfrecord", text=["title"]).to_pydict()
        {'label': [3, 5], 'title': ['a', 'b']}
    """
    check_count("limit", limit, 0)
    return Query.open(source, options).table(limit)


@expand_keywords
def read_pandas(
    source: Source,
    *,
    limit: int | None = None,
    dtype_backend: "DtypeBackend" = None,
    **options: Unpack[ReaderOptions],
) -> "pd.DataFrame":
    """Read Examples into a pandas frame, with the columns that `read_table` gives.

    Byte and list columns are Arrow-backed, and an integer column with nulls is nullable, not
    float. A schema from `pyarrow.Schema.from_pandas` restores that frame's dtypes and index.

    Args:
        source: The files, as in `list_files`, or a `Dataset` that has no `map`.
        limit: Read only so many rows.
        dtype_backend: `"pyarrow"` or `"numpy_nullable"`, as in pandas.

    Returns:
        A frame with a row for each record.

    Raises:
        SchemaError: A feature has two kinds, or a value does not fit the type asked for.
        CorruptRecordError: A record is damaged or is not an Example. `on_error` covers both.

    Example:
        >>> _ = tfr.write_table({"fare": [7.5, 12.0], "payment": ["Cash", "Card"]}, "trips")
        >>> frame = tfr.read_pandas("trips", text=True)
        >>> frame[frame.payment == "Cash"].fare.tolist()
        [7.5]
    """
    from tfrecord_fs._query.arrow.pandas import check_backend, to_pandas

    check_backend(dtype_backend)
    check_count("limit", limit, 0)
    query = Query.open(source, options)
    table = query.table(limit)
    try:
        return to_pandas(table, dtype_backend)
    except SchemaError as error:
        raise SchemaError(f"{query.source.files[0].url}: {error}") from error.__cause__


@expand_keywords
def read_batches(
    source: Source,
    *,
    batch_size: int | None = None,
    limit: int | None = None,
    **options: Unpack[ReaderOptions],
) -> pa.RecordBatchReader:
    """Stream Examples as Arrow batches, in bounded memory.

    The types come from a sample across the files. A later record that does not fit them is an
    error that says what to pass; nothing is dropped.

    Args:
        source: The files, as in `list_files`, or a `Dataset` that has no `map`.
        batch_size: The rows in each batch but the last; fewer where they would pass 64 MiB. By
            default a batch is a few MiB of records, which saves a copy.
        limit: Read only so many rows.

    Returns:
        A reader that can be iterated once.

    Raises:
        SchemaError: A record does not fit the sampled types, or the types asked for.
        CorruptRecordError: A record is damaged or is not an Example. `on_error` covers both.

    Example:
        >>> _ = tfr.write_table({"label": [1, 2, 3]}, "train.tfrecord")
        >>> [len(batch) for batch in tfr.read_batches("train.tfrecord", batch_size=2)]
        [2, 1]
    """
    check_count("batch_size", batch_size, 1)
    query = Query.open(source, options)
    check_count("limit", limit, 0)
    batches = query.batches(limit)
    sized = batches if batch_size is None else rebatch(batches, batch_size)
    return pa.RecordBatchReader.from_batches(query.schema().schema, sized)


@expand_keywords
def infer_schema(
    source: Source,
    *,
    limit: int | None = None,
    sample: bool = False,
    **options: Unpack[ReaderOptions],
) -> pa.Schema:
    """Find the schema that `read_table` gives with the same arguments, in bounded memory.

    Args:
        source: The files, as in `list_files`, or a `Dataset` that has no `map`.
        limit: Read only so many rows.
        sample: Look only at the sample that `read_batches` uses, not at every record.

    Returns:
        The name and type of each column.

    Raises:
        SchemaError: A feature has two kinds.
        CorruptRecordError: A record is damaged or is not an Example. `on_error` covers both.

    Example:
        >>> _ = tfr.write_table({"label": [3], "image": [b"..."]}, "train.tfrecord")
        >>> tfr.infer_schema("train.tfrecord").names
        ['image', 'label']
    """
    check_count("limit", limit, 0)
    query = Query.open(source, options)
    return (query.schema() if sample or limit == 0 else query.exact_schema(limit)).schema
