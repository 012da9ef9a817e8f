"""Stores the index of one file, with its keys and columns, from at most one pass over it."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

from tfrecord_fs._base.errors import (
    CorruptRecordError,
    LimitError,
    NotSeekableError,
    StaleIndexError,
)
from tfrecord_fs._base.progress import Advance, no_progress
from tfrecord_fs._formats.example.format import EXAMPLES
from tfrecord_fs._formats.payload_format import PayloadFormat
from tfrecord_fs._shards.index.builder import build
from tfrecord_fs._shards.index.container import BadIndexError
from tfrecord_fs._shards.index.fetching import spot_check
from tfrecord_fs._shards.index.finding import cache_path, read_index
from tfrecord_fs._shards.index.format import Index
from tfrecord_fs._shards.index.locator import IndexPath
from tfrecord_fs._shards.index.parts import SECTION as PARTS
from tfrecord_fs._shards.index.parts import ShardParts
from tfrecord_fs._shards.index.shard_keys import (
    KEYS_PREFIX,
    KeyFeature,
    has_keys,
)
from tfrecord_fs._shards.sources.fileset import ReadOptions
from tfrecord_fs._shards.stream import Fragment, FragmentReader
from tfrecord_fs._storage.store import File, unseekable
from tfrecord_fs._writing.index_extras import IndexExtras
from tfrecord_fs._writing.indexing import Indexed, Indexing, column_facts

if TYPE_CHECKING:  # An index without columns needs no Arrow.
    from tfrecord_fs._query.stored_columns.facts import ColumnFacts
    from tfrecord_fs._query.stored_columns.writer import ColumnChoice

Action: TypeAlias = Literal["built", "kept", "adopted"]

_MOST_TRIES = 8


class Outcome(NamedTuple):
    action: Action
    index_url: str
    indexed: Indexed


@dataclass(frozen=True, slots=True)
class Indexer:
    """Indexes one file at a time, in this process or another."""

    options: ReadOptions
    force: bool = False
    adopt: bool = False
    key: KeyFeature | None = None
    columns: "ColumnChoice | None" = None
    parts: bool = False
    format: PayloadFormat = EXAMPLES

    def __call__(
        self, file: File, advance: Advance = no_progress, concurrent_readers: int = 1
    ) -> Outcome:
        # A large index is read in parts, so another process may replace it meanwhile. The job
        # then starts again from the new index.
        for _ in range(_MOST_TRIES - 1):
            with contextlib.suppress(BadIndexError):
                return self._index(file, advance, concurrent_readers)
        return self._index(file, advance, concurrent_readers)

    def _index(self, file: File, advance: Advance, concurrent_readers: int) -> Outcome:
        index_path = self.options.locator.sidecar(file)
        if index_path is None:
            raise _cannot_store(file)
        stored = None if self.force else _undamaged_index(index_path)
        # A fetch checks the offset that it uses, but nothing would notice a wrong stored value.
        if stored and not stored.summary.describes(file):
            facts, has_parts = column_facts(stored), stored.has_section(PARTS)
            if facts or has_parts:
                return self._anew(facts, has_parts)(file, advance, concurrent_readers)
        action, data, index = self._reusable(file, index_path, stored)
        keys = frozenset(() if self.key is None or has_keys(index, self.key) else [self.key])
        columns, parts = self._missing_columns(index, index_path), self._lacks_parts(index)
        if index is None or keys or columns or parts:
            reader = FragmentReader(None, self.options.checksums, advance, concurrent_readers)
            missing = Indexing(columns, keys, parts, self.format)
            return self._scan(file, index_path, reader, index, missing)
        advance(file.size or 0)
        if data is not None:
            index_path.put(data)
        return Outcome(action, index_path.url, Indexed.of(file, index))

    def _anew(self, facts: "ColumnFacts | None", has_parts: bool) -> "Indexer":
        """An indexer that reuses nothing, and stores again what an earlier index had."""
        from tfrecord_fs._query.stored_columns.writer import ColumnChoice

        if facts and facts.message and self.columns is None:
            facts = None  # Without their type, the columns of messages cannot be built again.
        columns = (self.columns or ColumnChoice()).including(facts) if facts else self.columns
        return replace(self, force=True, columns=columns, parts=self.parts or has_parts)

    def _lacks_parts(self, index: Index | None) -> bool:
        if not self.parts or index is None or not index.has_section(PARTS):
            return self.parts
        try:
            return self.options.checksums and not ShardParts(index).verified
        except BadIndexError:
            return True

    def _reusable(
        self, file: File, index_path: IndexPath, stored: Index | None
    ) -> tuple[Action, bytes | None, Index | None]:
        """An index that needs no pass over the file, and its bytes if they are yet to be stored."""
        if self.force:
            return "built", None, None
        if stored and stored.summary.describes(file):
            return "kept", None, stored
        if stored and self.adopt:
            data = _adopt(file, stored, self.options.checksums)
            return "adopted", data, Index.from_bytes(data, index_path.url)
        cached = _undamaged_index(cache_path(file))
        # Parts in the cache lack the columns that come with stored parts, so they are not copied.
        if cached and cached.summary.describes(file) and not cached.has_section(PARTS):
            return "built", cached.adopted_by(file), cached
        return "built", None, None

    def _missing_columns(self, index: Index | None, index_path: IndexPath) -> "ColumnChoice | None":
        """The columns to store, with those stored before, or None if there is nothing to do."""
        if self.columns is None or (facts := column_facts(index)) is None:
            return self.columns
        from tfrecord_fs._query.stored_columns.parquet import is_intact

        is_trusted = facts.verified or not self.options.checksums
        is_done = is_trusted and self.columns.is_met_by(facts) and is_intact(index_path, facts)
        return None if is_done else self.columns.including(facts)

    def _scan(
        self,
        file: File,
        index_path: IndexPath,
        reader: FragmentReader,
        index: Index | None,
        missing: Indexing,
    ) -> Outcome:
        """Read the file for whatever is missing, and store its new index."""
        codec, has_extras = self.options.codec, missing.keys or missing.columns or missing.parts

        def store_columns(chunks: Iterable[bytes]) -> None:
            from tfrecord_fs._query.stored_columns.facts import columns_path

            columns_path(index_path).put(chunks)

        with contextlib.closing(IndexExtras(file.url, missing, None, index)) as extras:
            if index is None:
                limits = reader.advance, reader.concurrent_readers, reader.checksums
                data = build(file, codec, *limits, extras.add if has_extras else None)
                index = Index.from_bytes(data, index_path.url)
            else:
                for block in reader.blocks([Fragment(file, codec)]):
                    extras.add(block)
            facts, first, last = extras.finish(store_columns, reader.checksums)
        index_path.put(index.with_sections(file, first, last))
        return Outcome("built", index_path.url, Indexed(file, index.summary_for(file), facts))


def _undamaged_index(index_path: IndexPath) -> Index | None:
    try:
        index = read_index(index_path)
        if index:
            index.check_all()
    except (BadIndexError, LimitError):
        return None
    return index


def _cannot_store(file: File) -> Exception:
    if not file.seekable:
        return unseekable(file)
    if file.version:
        return ValueError(f"{file.url}: nothing can be stored beside this URL; give index_url")
    return NotSeekableError(
        f"{file.url}: its store gives no version for it, so a stored index could not be trusted; "
        "open_dataset still works, with an index in memory"
    )


def _adopt(file: File, index: Index, checksums: bool) -> bytes:
    """Bind the index to the file after a spot check, without the values that it stores."""
    summary = index.summary
    why = f"it has {file.size:,} bytes, and the indexed file had {summary.size:,}"
    if summary.size == file.size:
        try:
            spot_check(file, index, checksums)
            return index.adopted_by(file, _holds_no_values)
        except CorruptRecordError as error:
            why = f"record {error.record:,} is not where the index says"
    raise StaleIndexError(f"{file.url}: not a copy of the indexed file: {why}; index it anew")


def _holds_no_values(section: str) -> bool:
    return section != "columns" and not section.startswith((KEYS_PREFIX, PARTS))
