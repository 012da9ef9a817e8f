"""Indexes a shard from the frames that a writer writes, with no reading."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.errors import TFRecordError, warn
from tfrecord_fs._formats.compression.codecs import Codec
from tfrecord_fs._formats.compression.inflate import RestartPoint
from tfrecord_fs._formats.compression.survey import thin
from tfrecord_fs._formats.framing.block import RecordBlock
from tfrecord_fs._formats.framing.kernels import kernels
from tfrecord_fs._formats.framing.layout import ANY_LENGTH, CHECK_NONE
from tfrecord_fs._shards.index.container import Container
from tfrecord_fs._shards.index.format import KIND, Index, IndexWriter
from tfrecord_fs._shards.index.locator import IndexLocator
from tfrecord_fs._storage.spool import Spool
from tfrecord_fs._storage.store import File
from tfrecord_fs._writing.index_extras import IndexExtras
from tfrecord_fs._writing.indexing import SPOOL_MEMORY, Indexed, Indexing

if TYPE_CHECKING:  # An index without columns needs no Arrow.
    from tfrecord_fs._query.stored_columns.facts import ColumnFacts


class _Sealed(NamedTuple):
    """A finished index that is not yet bound to a version of its file."""

    spool: Spool
    extent: tuple[int, int]  # where the index is in the spool
    parquet: list[tuple[int, int]]  # where the chunks of its stored columns are
    facts: "ColumnFacts | None"

    def read_index(self, start: int, end: int) -> bytes:
        return self.spool.read(self.extent[0] + start, self.extent[0] + end)


class ShardIndexer:
    """Indexes a shard's frames. If a record rules out columns or keys, the index omits them."""

    def __init__(self, file: File, indexing: Indexing) -> None:
        def warn_of(cause: TFRecordError) -> None:
            warn(f"{file.url} gets an index without stored columns or keys: {cause}")

        self._file, self._url, self._index = file, file.url, IndexWriter()
        self._extras: IndexExtras | None = IndexExtras(file.url, indexing, warn_of)
        self._sealed: _Sealed | None = None

    def add(self, frames: bytes) -> None:
        found = kernels.scan(frames, 0, ANY_LENGTH, CHECK_NONE)
        starts, ends = (np.frombuffer(bounds, np.int64) for bounds in found[:2])
        position = self._index.records, self._index.plain_size
        self._index.add(ends - starts)
        assert self._extras
        self._extras.add(RecordBlock(frames, starts.data, ends.data, self._url, *position))

    def seal(self, codec: Codec, points: Sequence[RestartPoint], spool: Spool) -> _Sealed:
        """End the shard, and move all that is held for it to a spool, which shards can share."""
        file = replace(self._file, size=points[-1].bit // 8 if points else self._index.plain_size)
        index = Index.from_bytes(self._index.finish(file, codec, thin(list(points))), self._url)
        parquet: list[tuple[int, int]] = []
        assert self._extras
        facts, *sections = self._extras.finish(lambda x: parquet.extend(map(spool.append, x)), True)
        start = spool.size
        for chunk in index.with_sections(file, *sections):
            spool.append(chunk)
        self._index, self._extras = IndexWriter(), None
        self._sealed = _Sealed(spool, (start, spool.size), parquet, facts)
        return self._sealed

    def store(self, file: File, codec: Codec, points: Sequence[RestartPoint]) -> Indexed | None:
        """Store the published file's index. It is a cache, so a failure only warns."""
        if (index_path := IndexLocator().sidecar(file)) is None:
            warn(f"{self._url}: no index was stored, as its store gives no version to bind it to")
            return None
        try:
            sealed = self._sealed or self.seal(codec, points, Spool(SPOOL_MEMORY))
            head = sealed.read_index(0, min(sealed.extent[1] - sealed.extent[0], MIB))
            index = Index(Container(index_path.url, KIND, head, sealed.read_index))
            if sealed.parquet:
                from tfrecord_fs._query.stored_columns.facts import columns_path

                columns_path(index_path).put(sealed.spool.read(*x) for x in sealed.parquet)
            index_path.put(index.with_sections(file, {}, {}))
        except OSError as error:  # Raising would say that the old file is still there.
            warn(f"{self._url} was written, but its index could not be stored ({error})")
            return None
        return Indexed(file, index.summary_for(file), sealed.facts)

    def close(self) -> None:
        if self._extras:
            self._extras.close()
