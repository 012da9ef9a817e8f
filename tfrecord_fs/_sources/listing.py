"""The public function that lists a source."""

from typing import Any

from tfrecord_fs._storage.connect import Options
from tfrecord_fs._storage.listing import Source, resolve


def list_files(
    source: Source, *, storage_options: Options = None, filesystem: Any = None
) -> list[str]:
    """The URLs of the files that a source names, in the order in which they are read.

    Args:
        source: A URL or path, a glob, a folder, `name@N`, an open binary file, or a list of these.
        storage_options: Arguments for the fsspec filesystem.
        filesystem: An fsspec or pyarrow filesystem to use instead.

    Raises:
        FileNotFoundError: Nothing matches.

    Example:
        >>> tfr.list_files("s3://bucket/train@2")
        ['s3://bucket/train-00000-of-00002', 's3://bucket/train-00001-of-00002']
    """
    return [file.store.url(file.path) for file in resolve(source, storage_options, filesystem)]
