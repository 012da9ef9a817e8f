"""The values of `key=value` folders, which `diff` compares like features of their records."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from tfrecord_fs._formats.example.feature_types import Kind
from tfrecord_fs._formats.example.mixed import Column
from tfrecord_fs._query.schemas.hive import folder_values
from tfrecord_fs._shards.sources.fileset import FileSet
from tfrecord_fs._storage.store import File


def partition_keys(sources: Iterable[FileSet]) -> list[str]:
    """The keys whose value differs among the files of one of the sources."""
    keys: set[str] = set()
    for source in sources:
        values = list(map(folder_values, source.files))
        keys.update(key for key in set().union(*values) if len({x.get(key) for x in values}) > 1)
    return sorted(keys)


def partition_columns(
    keys: Sequence[str], files: Sequence[File], file_of_row: np.ndarray
) -> Iterator[Column]:
    """A column of text for each key. `file_of_row` has each record's position in `files`."""
    values = list(map(folder_values, files)) if keys else []
    for key in keys:
        texts = [x.get(key) for x in values]
        rows = np.flatnonzero(np.array([text is not None for text in texts])[file_of_row])
        cells = pa.array(texts, pa.binary()).take(file_of_row[rows])
        yield Column(key, Kind.BYTES, False, rows, cells, is_feature=False)
