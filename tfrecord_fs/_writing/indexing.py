"""What a writer stores beside each shard, from the frames that it writes and with no reading."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple, Self

from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.errors import TFRecordError, warn
from tfrecord_fs._formats.compression.codecs import Codec
from tfrecord_fs._formats.example.format import EXAMPLES
from tfrecord_fs._formats.example.payloads import Payloads
from tfrecord_fs._formats.framing.block import RecordBlock
from tfrecord_fs._formats.framing.kernels import kernels
from tfrecord_fs._formats.framing.layout import ANY_LENGTH, CHECK_NONE
from tfrecord_fs._formats.payload_format import PayloadFormat
from tfrecord_fs._storage.spool import Spool
from tfrecord_fs._storage.store import File

# A plain write needs neither NumPy nor Arrow, so what does is imported where it is used.
if TYPE_CHECKING:
    from tfrecord_fs._formats.compression.inflate import RestartPoint
    from tfrecord_fs._query.stored_columns.facts import ColumnFacts
    from tfrecord_fs._query.stored_columns.writer import ColumnChoice, ColumnWriter
    from tfrecord_fs._shards.index.format import Index, Summary
    from tfrecord_fs._shards.index.shard_keys import KeyFeature

IndexColumns = bool | Iterable[str] | None

SPOOL_MEMORY = 8 * MIB


@dataclass(frozen=True)
class Indexing:
    """Each shard gets an index, and with it these stored columns, keys and perhaps parts."""

    columns: "ColumnChoice | None" = None
    keys: "frozenset[KeyFeature]" = field(default_factory=frozenset)
    parts: bool = False
    format: PayloadFormat = EXAMPLES

    @classmethod
    def of(
        cls, build_index: bool, index_columns: IndexColumns = None, parts: bool = False
    ) -> Self | None:
        """From a writer's arguments. None if no index is to be stored."""
        if index_columns is None or index_columns is False:
            return cls(parts=bool(parts)) if build_index or parts else None
        from tfrecord_fs._query.stored_columns.writer import ColumnChoice

        return cls(ColumnChoice.of(index_columns), parts=bool(parts))


class Indexed(NamedTuple):
    """A file whose index is stored, as the manifests list it."""

    file: File
    summary: "Summary"
    columns: "ColumnFacts | None"

    @classmethod
    def of(cls, file: File, index: "Index") -> Self:
        return cls(file, index.summary, column_facts(index))


def column_facts(index: "Index | None") -> "ColumnFacts | None":
    """The facts of an index's stored columns, if it has any."""
    if index is None or not index.has_section("columns"):
        return None
    from tfrecord_fs._query.stored_columns.facts import ColumnFacts

    return ColumnFacts.in_index(index)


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
        from tfrecord_fs._shards.index.format import IndexWriter
        from tfrecord_fs._shards.index.parts import PartsWriter
        from tfrecord_fs._shards.index.shard_keys import KeyWriter

        self._file, self._url, self._index = file, file.url, IndexWriter()
        self._sealed: _Sealed | None = None
        self._keys = {key: KeyWriter(key) for key in sorted(indexing.keys, key=repr)}
        self._columns: ColumnWriter | None = None
        self._parts = PartsWriter() if indexing.parts else None
        self._has_asked = bool(indexing.columns or indexing.keys)
        if indexing.columns or indexing.parts:  # Parts bring the small features' columns with them.
            from tfrecord_fs._query.stored_columns import writer

            choice = indexing.columns or writer.ColumnChoice(all_small=True, format=indexing.format)
            self._columns = writer.ColumnWriter(file.url, choice)

    def add(self, frames: bytes) -> None:
        import numpy as np

        found = kernels.scan(frames, 0, ANY_LENGTH, CHECK_NONE)
        starts, ends = (np.frombuffer(bounds, np.int64) for bounds in found[:2])
        position = self._index.records, self._index.plain_size
        self._index.add(ends - starts)
        if self._parts:
            self._parts.add(Payloads(frames, starts.data, ends.data))
        try:
            if self._columns:
                self._columns.add(Payloads(frames, starts.data, ends.data))
            for writer in self._keys.values():
                writer.add(RecordBlock(frames, starts.data, ends.data, self._url, *position))
        except TFRecordError as error:
            self._give_up_extras(error)

    def seal(self, codec: Codec, points: Sequence["RestartPoint"], spool: Spool) -> _Sealed:
        """End the shard, and move all that is held for it to a spool, which shards can share."""
        from tfrecord_fs._formats.compression.survey import thin
        from tfrecord_fs._shards.index.format import Index, IndexWriter
        from tfrecord_fs._shards.index.shard_keys import section_of

        file = replace(self._file, size=points[-1].bit // 8 if points else self._index.plain_size)
        index = Index.from_bytes(self._index.finish(file, codec, thin(list(points))), self._url)
        parquet: list[tuple[int, int]] = []
        facts = None
        try:
            if self._columns:
                facts = self._columns.finish(lambda data: parquet.extend(map(spool.append, data)))
        except TFRecordError as error:
            self._give_up_extras(error)
        keys = {section_of(key): writer.finish() for key, writer in self._keys.items()}
        first, last = self._parts.finish(verified=True) if self._parts else ({}, {})
        if facts:
            facts = replace(facts, has_parts=bool(self._parts))
            first = {**facts.section(), **first}
        start, self._parts = spool.size, None
        for chunk in index.with_sections(file, first, {**keys, **last}):
            spool.append(chunk)
        self._index, self._columns, self._keys = IndexWriter(), None, {}
        self._sealed = _Sealed(spool, (start, spool.size), parquet, facts)
        return self._sealed

    def store(self, file: File, codec: Codec, points: Sequence["RestartPoint"]) -> Indexed | None:
        """Store the published file's index. It is a cache, so a failure only warns."""
        from tfrecord_fs._shards.index.container import Container
        from tfrecord_fs._shards.index.format import KIND, Index
        from tfrecord_fs._shards.index.locator import IndexLocator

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
        if self._columns:
            self._columns.close()

    def _give_up_extras(self, cause: TFRecordError) -> None:
        self.close()
        self._columns, self._keys = None, {}
        if self._has_asked:
            warn(f"{self._url} gets an index without stored columns or keys: {cause}")


def write_manifests(
    shards: Iterable[Indexed | None], keeps: Callable[[str], bool] = lambda name: True
) -> None:
    """Enter a job's indexed files in their manifests, and keep the rows that `keeps` accepts."""
    if not (indexed := list(filter(None, shards))):
        return
    from tfrecord_fs._shards.index.locator import IndexLocator
    from tfrecord_fs._shards.index.manifest import update_manifests

    update_manifests(IndexLocator(), [(x.file, x.summary) for x in indexed], keeps)
    if stored := [(x.file, x.columns) for x in indexed if x.columns]:
        from tfrecord_fs._query.stored_columns.manifest import update_column_manifests

        update_column_manifests(IndexLocator(), stored, keeps)


def warn_of_unknown_columns(shards: Iterable[Indexed | None]) -> None:
    """Warn if `index_columns` named a feature that none of a job's records has."""
    if not (stored := [(x.file, x.columns) for x in shards if x and x.columns]):
        return
    from tfrecord_fs._query.schemas.hive import folder_values

    known = {name for file, facts in stored for name in (*facts.kinds, *folder_values(file))}
    known |= {name.partition(".")[0] for name in known} if stored[0][1].message else set()
    asked = {x.partition(".")[0] if stored[0][1].message else x for x in stored[0][1].asked}
    if known and (unknown := sorted(asked - known)):
        warn(f"{stored[0][0].url}: no record has the feature {unknown[0]!r}, so it is no column")
