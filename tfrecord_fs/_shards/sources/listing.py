"""The public function that lists a source."""

from typing import Any

from tfrecord_fs._shards.sources.opening import Source, open_source
from tfrecord_fs._storage.connect import Options


def list_files(
    source: Source,
    *,
    storage_options: Options = None,
    filesystem: Any = None,
    split: str | None = None,
) -> list[str]:
    """List the files that a source names, in the order in which they are read.

    Args:
        source: A URL or path, a glob, a folder, `name@N`, an open binary file, a list of these,
            or a `Dataset`.
        storage_options: Arguments for the fsspec filesystem.
        filesystem: An fsspec or pyarrow filesystem to use instead.
        split: For a TensorFlow Datasets folder, the split to list. The default is all.

    Returns:
        The URL of each file.

    Raises:
        FileNotFoundError: Nothing matches.

    Example:
        >>> _ = tfr.write_table({"id": [1, 2]}, "s3://bucket/train", shards=2)
        >>> tfr.list_files("s3://bucket/train@2")
        ['s3://bucket/train-00000-of-00002', 's3://bucket/train-00001-of-00002']
    """
    opened = open_source(
        source, "all", split=split, storage_options=storage_options, filesystem=filesystem
    )
    return [file.store.url(file.path) for file in opened.files]
