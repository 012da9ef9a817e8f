"""The public function that opens a source as a dataset."""

from dataclasses import replace
from typing import Unpack

from tfrecord_fs._base.keywords import expand_keywords
from tfrecord_fs._datasets.dataset.dataset import Dataset
from tfrecord_fs._query.keys import StoredKey
from tfrecord_fs._shards.sources.fileset import FileSet
from tfrecord_fs._shards.sources.keywords import ReaderOptions
from tfrecord_fs._shards.sources.opening import Source, open_with_filters
from tfrecord_fs._shards.sources.tfrecords import TFRecords
from tfrecord_fs._shards.sources.views import View, rebased


@expand_keywords
def open_dataset(
    source: Source, *, key: str | None = None, **options: Unpack[ReaderOptions]
) -> Dataset:
    """Open the records of a source as one list. This only lists the files.

    The items are payloads, decoded dicts with `features`, or messages with `message`. A missing
    index is built when it is first needed, and kept in the local cache.
    `columns`, `schema`, `text`, `lists` and
    `nested` apply wherever the dataset is read as a table. `on_error` applies to iteration: asking
    for a damaged record by its index always raises.

    Args:
        source: The files, as in `list_files`, or a `Dataset` that has no `map`.
        key: The feature that `Dataset.lookup` finds records by.

    Returns:
        A sequence of the items.

    Raises:
        FileNotFoundError: The source names no file.

    Example:
        >>> _ = tfr.write_table({"label": range(1000)}, "s3://bucket/train.gz", shards=2)
        >>> dataset = tfr.open_dataset("s3://bucket/train-*")
        >>> len(dataset), tfr.decode_example(dataset[765])
        (1000, {'label': [765]})
    """
    opened, filters = open_with_filters(source, options)
    if key is not None or options.get("features") is True:
        from tfrecord_fs._query.schemas.stored_options import with_stored_message

        opened = with_stored_message(opened)
    if shape := opened.description.table_shape:
        from tfrecord_fs._query.schemas.options import TableOptions

        TableOptions.of(**shape)  # A mistake in them is reported now.
    dataset = Dataset(view_with_options(opened, key), opened.description.item_decoder())
    return dataset if filters is None else dataset.filter(filters)


def view_with_options(source: FileSet, key: str | None = None) -> View:
    """The source's view, or all its records, read with the source's own options and description."""
    stored_form = None if key is None else StoredKey(replace(source, view=None), key)
    return rebased(source.view, TFRecords.of(source, key, stored_form))
