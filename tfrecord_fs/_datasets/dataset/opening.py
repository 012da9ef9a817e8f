"""The public function that opens a source as a dataset."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tfrecord_fs._base.errors import OnError
from tfrecord_fs._datasets.dataset.dataset import Dataset
from tfrecord_fs._shards.sources.opening import Source, open_source
from tfrecord_fs._shards.sources.tfrecords import TFRecords
from tfrecord_fs._shards.sources.views import rebased
from tfrecord_fs._storage.connect import Options, Url
from tfrecord_fs._storage.data_cache import with_data_cache

if TYPE_CHECKING:
    from tfrecord_fs._query.schemas.options import SchemaLike, Text


def open_dataset(
    source: Source,
    *,
    key: str | None = None,
    schema: "SchemaLike" = None,
    text: "Text" = False,
    lists: bool = False,
    split: str | None = None,
    data_cache: str | os.PathLike[str] | None = None,
    data_cache_bytes: int | None = None,
    index_url: Url | None = None,
    compression: str | None = "infer",
    checksums: bool = True,
    storage_options: Options = None,
    index_storage_options: Options = None,
    filesystem: Any = None,
    on_error: OnError = "raise",
    progress: bool | None = None,
) -> Dataset:
    """Open the records of a source as one list. This only lists the files.

    A missing index is built when it is first needed, and kept in the local cache. `schema`,
    `text` and `lists` apply wherever the dataset is read as a table. `on_error` applies to
    iteration: asking for a damaged record by its index always raises.

    Args:
        source: The files, as in `list_files`, or a `Dataset` that has no `map`.
        key: The feature that `Dataset.lookup` finds records by.
        schema: A whole `pyarrow.Schema`, which also chooses the columns, or a mapping from some
            names to their types.
        text: The byte features to give as strings, or True for all that hold only UTF-8.
        lists: Keep every feature a list, so that shapes do not depend on the rows read.
        split: Take `source` as a TensorFlow Datasets folder, and read this split of it.
        data_cache: A local folder in which to keep the bytes that are fetched, for later reads.
        data_cache_bytes: The most that it may hold. The default is half of the disk's free space.
        index_url: The folder that `build_index` was given, if any.
        compression: By default detected from each file's content, whatever its name says.
        checksums: False trusts the lengths alone, for files written with wrong checksums.
        storage_options: Arguments for the fsspec filesystem.
        index_storage_options: Arguments for the filesystem of `index_url`.
        filesystem: An fsspec or pyarrow filesystem to use instead.
        on_error: At damage, `"raise"`, `"skip"` with a warning, or call a function and go on.
        progress: Whether to show a bar. By default, on long work in a terminal or notebook.

    Returns:
        A sequence of the payloads.

    Raises:
        FileNotFoundError: The source names no file.

    Example:
        >>> _ = tfr.write_table({"label": range(1000)}, "s3://bucket/train.gz", shards=2)
        >>> dataset = tfr.open_dataset("s3://bucket/train-*")
        >>> len(dataset), tfr.decode_example(dataset[765])
        (1000, {'label': [765]})
    """
    opened = open_source(
        source,
        split=split,
        index_url=index_url,
        compression=compression,
        checksums=checksums,
        storage_options=storage_options,
        index_storage_options=index_storage_options,
        filesystem=filesystem,
        on_error=on_error,
        progress=progress,
    )
    opened = replace(opened, files=with_data_cache(opened.files, data_cache, data_cache_bytes))
    if schema is not None or text is not False or lists:
        from tfrecord_fs._query.schemas.options import table_defaults

        defaults = table_defaults(schema, text, lists, opened.table_defaults)
        opened = replace(opened, table_defaults=defaults)
    return Dataset(rebased(opened.view, TFRecords.of(opened, key)))
