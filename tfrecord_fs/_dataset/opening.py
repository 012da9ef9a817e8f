"""Opening a source as a dataset."""

import os
from typing import Any

from tfrecord_fs._compression.codecs import parse_codec
from tfrecord_fs._dataset.dataset import Dataset
from tfrecord_fs._dataset.tfrecords import TFRecords
from tfrecord_fs._errors import OnError
from tfrecord_fs._index.catalog import Catalog
from tfrecord_fs._index.locator import IndexLocator
from tfrecord_fs._sources.tfds import split_files
from tfrecord_fs._storage.connect import Options, Url, connect
from tfrecord_fs._storage.listing import Source, resolve


def open_dataset(
    source: Source,
    *,
    index_url: Url | None = None,
    key: str | None = None,
    split: str | None = None,
    compression: str | None = "infer",
    storage_options: Options = None,
    filesystem: Any = None,
    index_storage_options: Options = None,
    on_error: OnError = "raise",
    progress: bool | None = None,
) -> Dataset:
    """The records of a source as one list. This only lists the files, and never writes to them.

    A missing index is built when it is first needed, and kept in the local cache.

    Args:
        source: The files, as in `list_files`.
        index_url: The folder that `build_index` was given, if any.
        key: The feature that `Dataset.lookup` finds records by.
        split: Take `source` as a TensorFlow Datasets folder, and open this split of it.
        compression: By default told from each file's content.
        storage_options: Arguments for the fsspec filesystem.
        filesystem: An fsspec or pyarrow filesystem to use instead.
        index_storage_options: Arguments for the filesystem of `index_url`.
        on_error: What iteration does at damage, as in `read_records`. Asking for a damaged record
            by its index always raises.
        progress: Whether to show a bar. By default, on long work in a terminal or notebook.

    Example:
        >>> dataset = tfr.open_dataset("s3://bucket/train-*.gz")
        >>> tfr.decode_example(dataset[123_456])
        {'label': [3], 'text': [b'good']}
    """
    codec, counts = parse_codec(compression), None
    if split is None:
        files = resolve(source, storage_options, filesystem)
    elif isinstance(source, str | os.PathLike):
        files, counts = split_files(*connect(source, storage_options, filesystem), split)
    else:
        raise TypeError("with `split`, the source is the URL of one folder")
    locator = IndexLocator.of(files, index_url, index_storage_options, filesystem)
    return Dataset(TFRecords(Catalog(files, locator, codec, progress, counts), key), on_error)
