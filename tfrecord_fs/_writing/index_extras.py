"""Builds what an index holds beside its offsets: keys, stored columns and parts."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from tfrecord_fs._base.errors import OnDamage, TFRecordError, report
from tfrecord_fs._formats.example.payloads import Payloads
from tfrecord_fs._formats.framing.block import RecordBlock
from tfrecord_fs._shards.index.container import Sections
from tfrecord_fs._shards.index.parts import SECTION as PARTS
from tfrecord_fs._shards.index.parts import PartsWriter
from tfrecord_fs._shards.index.shard_keys import KeyWriter, section_of
from tfrecord_fs._writing.indexing import Indexing, column_facts

if TYPE_CHECKING:  # An index without columns needs no Arrow.
    from tfrecord_fs._query.stored_columns.facts import ColumnFacts
    from tfrecord_fs._shards.index.format import Index


class IndexExtras:
    """Takes all records of one shard in order, from a writer or from a pass over its file.

    Args:
        on_misfit: Receives the error of a record that rules out the keys or the columns that were
            asked for. The index then has neither. None raises the error.
        earlier: The shard's index so far, whose stored columns and parts stay.
    """

    def __init__(
        self,
        url: str,
        indexing: Indexing,
        on_misfit: OnDamage | None,
        earlier: "Index | None" = None,
    ) -> None:
        self._on_misfit, self._facts = on_misfit, column_facts(earlier)
        self._keys = {key: KeyWriter(key) for key in sorted(indexing.keys, key=repr)}
        self._parts = PartsWriter() if indexing.parts else None
        self._has_parts = indexing.parts or bool(earlier and earlier.has_section(PARTS))
        self._columns, self._asks_for_columns = None, bool(indexing.columns)
        # Parts bring columns of the small features with them, if the records allow that.
        if indexing.columns or (indexing.parts and not self._facts):
            from tfrecord_fs._query.stored_columns.writer import ColumnChoice, ColumnWriter

            choice = indexing.columns or ColumnChoice(all_small=True, format=indexing.format)
            self._columns = ColumnWriter(url, choice)

    def add(self, block: RecordBlock) -> None:
        payloads = Payloads.of(block)
        if self._parts:
            self._parts.add(payloads)
        try:
            for writer in self._keys.values():
                writer.add(block)
        except TFRecordError as error:
            self._give_up(error, is_asked=True)
        try:
            if self._columns:
                self._columns.add(payloads)
        except TFRecordError as error:
            self._give_up(error, self._asks_for_columns)

    def finish(
        self, store_columns: Callable[[Iterable[bytes]], object], verified: bool
    ) -> tuple["ColumnFacts | None", Sections, Sections]:
        """The stored columns' facts, and the sections for the front and the end of the index."""
        facts = self._facts
        try:
            if self._columns:
                facts = replace(self._columns.finish(store_columns), verified=verified)
        except TFRecordError as error:
            self._give_up(error, self._asks_for_columns)
        first, last = self._parts.finish(verified) if self._parts else ({}, {})
        if facts:
            facts = replace(facts, has_parts=self._has_parts)
            first = {**facts.section(), **first}
        keys = {section_of(key): writer.finish() for key, writer in self._keys.items()}
        return facts, first, {**keys, **last}

    def close(self) -> None:
        if self._columns:
            self._columns.close()
        self._columns = None

    def _give_up(self, cause: TFRecordError, is_asked: bool) -> None:
        self.close()
        if is_asked:
            self._keys = {}
            report([cause], self._on_misfit)
