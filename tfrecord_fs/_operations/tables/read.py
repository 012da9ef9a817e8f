"""The public functions that read Examples as a table."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Unpack

import pyarrow as pa

from tfrecord_fs._base.arguments import check_count
from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._query.arrow.batches import rebatch
from tfrecord_fs._query.planner.query import Query
from tfrecord_fs._query.schemas.options import Filters, SchemaLike, Text
from tfrecord_fs._shards.sources.opening import Source, SourceOptions

if TYPE_CHECKING:
    import pandas as pd

    from tfrecord_fs._query.arrow.pandas import DtypeBackend


def read_table(
    source: Source,
    *,
    columns: Iterable[str] | None = None,
    filters: Filters = None,
    schema: SchemaLike = None,
    text: Text = False,
    lists: bool = False,
    nested: bool = False,
    limit: int | None = None,
    **reading: Unpack[SourceOptions],
) -> pa.Table:
    """Read Examples or SequenceExamples into an Arrow table, in types that fit every record.

    A feature is a column of `int64`, `float32` or `binary`, or of lists of these if some record
    has more than one value. A feature list is a list of lists, and what is missing is null.
    Folders named `key=value` below the source's folder are columns too. Shards that were written
    with `store_schema=True` give the table that was written.

    Args:
        source: The files, as in `list_files`, or a `Dataset` that has no `map`.
        columns: Which columns, in this order; by default all, in name order. Other features are not
            decoded. `__index` is a row's number, `__filename` its file and `__record` its payload.
        filters: Which rows to keep: `(name, operator, value)` tuples as in `pandas.read_parquet`,
            or a `pyarrow.compute.Expression`.
        schema: A whole `pyarrow.Schema`, which also chooses the columns, or a mapping from some
            names to their types.
        text: The byte features to give as strings, or True for all that hold only UTF-8.
        lists: Keep every feature a list, so that shapes do not depend on the rows read.
        nested: Give features named `a/b` as the field `b` of a struct `a`.
        limit: Read only so many rows.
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
    return Query.open(source, reading, columns, schema, text, lists, filters, nested).table(limit)


def read_pandas(
    source: Source,
    *,
    columns: Iterable[str] | None = None,
    filters: Filters = None,
    schema: SchemaLike = None,
    text: Text = False,
    lists: bool = False,
    nested: bool = False,
    limit: int | None = None,
    dtype_backend: "DtypeBackend" = None,
    **reading: Unpack[SourceOptions],
) -> "pd.DataFrame":
    """Read Examples into a pandas frame, with the columns that `read_table` gives.

    Byte and list columns are Arrow-backed, and an integer column with nulls is nullable, not
    float. A schema from `pyarrow.Schema.from_pandas` restores that frame's dtypes and index.

    Args:
        source: The files, as in `list_files`, or a `Dataset` that has no `map`.
        columns: Which columns, in this order; by default all, in name order. Other features are not
            decoded. `__index` is a row's number, `__filename` its file and `__record` its payload.
        filters: Which rows to keep: `(name, operator, value)` tuples as in `pandas.read_parquet`,
            or a `pyarrow.compute.Expression`.
        schema: A whole `pyarrow.Schema`, which also chooses the columns, or a mapping from some
            names to their types.
        text: The byte features to give as strings, or True for all that hold only UTF-8.
        lists: Keep every feature a list, so that shapes do not depend on the rows read.
        nested: Give features named `a/b` as the field `b` of a struct `a`.
        limit: Read only so many rows.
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
    query = Query.open(source, reading, columns, schema, text, lists, filters, nested)
    table = query.table(limit)
    try:
        return to_pandas(table, dtype_backend)
    except SchemaError as error:
        raise SchemaError(f"{query.source.files[0].url}: {error}") from error.__cause__


def read_batches(
    source: Source,
    *,
    batch_size: int | None = None,
    columns: Iterable[str] | None = None,
    filters: Filters = None,
    schema: SchemaLike = None,
    text: Text = False,
    lists: bool = False,
    nested: bool = False,
    **reading: Unpack[SourceOptions],
) -> pa.RecordBatchReader:
    """Stream Examples as Arrow batches, in bounded memory.

    The types come from a sample across the files. A later record that does not fit them is an
    error that says what to pass; nothing is dropped.

    Args:
        source: The files, as in `list_files`, or a `Dataset` that has no `map`.
        batch_size: The rows in each batch but the last; fewer where they would pass 64 MiB. By
            default a batch is a few MiB of records, which saves a copy.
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
    query = Query.open(source, reading, columns, schema, text, lists, filters, nested)
    batches = query.batches()
    sized = batches if batch_size is None else rebatch(batches, batch_size)
    return pa.RecordBatchReader.from_batches(query.schema().schema, sized)


def infer_schema(
    source: Source,
    *,
    columns: Iterable[str] | None = None,
    schema: SchemaLike = None,
    text: Text = False,
    lists: bool = False,
    nested: bool = False,
    limit: int | None = None,
    sample: bool = False,
    **reading: Unpack[SourceOptions],
) -> pa.Schema:
    """Find the schema that `read_table` gives with the same arguments, in bounded memory.

    Args:
        source: The files, as in `list_files`, or a `Dataset` that has no `map`.
        columns: Which columns, in this order; by default all, in name order. Other features are not
            decoded. `__index` is a row's number, `__filename` its file and `__record` its payload.
        schema: A whole `pyarrow.Schema`, which also chooses the columns, or a mapping from some
            names to their types.
        text: The byte features to give as strings, or True for all that hold only UTF-8.
        lists: Keep every feature a list, so that shapes do not depend on the rows read.
        nested: Give features named `a/b` as the field `b` of a struct `a`.
        limit: Read only so many rows.
        sample: Look only at the sample that `read_batches` uses, not at every record.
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
    query = Query.open(source, reading, columns, schema, text, lists, nested=nested)
    return (query.schema() if sample or limit == 0 else query.exact_schema(limit)).schema
