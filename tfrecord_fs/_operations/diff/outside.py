"""Partition keys and added columns, which `diff` compares like features of their records."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfrecord_fs._formats.example.feature_types import Kind
from tfrecord_fs._formats.example.mixed import Column, decode_any
from tfrecord_fs._query.arrow.encode import Findings, encode_rows, rows_of
from tfrecord_fs._query.arrow.inputs import RowOrigins
from tfrecord_fs._query.schemas.hive import folder_values
from tfrecord_fs._shards.sources.added import AddedColumns
from tfrecord_fs._shards.sources.fileset import FileSet


class OutsideValues(NamedTuple):
    """What belongs to a source's records, though no payload stores it."""

    partitions: Sequence[str]
    added: AddedColumns | None = None

    def columns(self, origins: RowOrigins) -> Iterator[Column]:
        """A column of text for each partition key, and the added ones as exact features."""
        if self.partitions:
            files, file_of_row = origins.files()
            values = list(map(folder_values, files))
            for key in self.partitions:
                texts = [x.get(key) for x in values]
                rows = np.flatnonzero(np.array([text is not None for text in texts])[file_of_row])
                cells = pa.array(texts, pa.binary()).take(file_of_row[rows])
                yield Column(key, Kind.BYTES, False, rows, cells, is_feature=False)
        if self.added:
            table = rows_of(self.added.take(origins.indices()), exact=True)
            yield from decode_any(list(encode_rows(table, findings=Findings(True))), strict=True)


def partition_keys(sources: Iterable[FileSet]) -> list[str]:
    """The keys whose value differs among the files of one of the sources."""
    keys: set[str] = set()
    for source in sources:
        values = list(map(folder_values, source.files))
        keys.update(key for key in set().union(*values) if len({x.get(key) for x in values}) > 1)
    return sorted(keys)
