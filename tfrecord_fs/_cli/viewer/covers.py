"""Reads one frame of each long episode for the gallery, where the files have parts."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from tfrecord_fs._base.errors import CorruptRecordError, NotSeekableError
from tfrecord_fs._datasets.html.first_records import fetched
from tfrecord_fs._datasets.html.layouts import cover_feature
from tfrecord_fs._datasets.html.presenters import Presenter
from tfrecord_fs._datasets.html.record import Record
from tfrecord_fs._shards.sources.partial import first_values, has_parts, large_counts
from tfrecord_fs._shards.sources.views import View

PAGE_RECORDS = 24
_KEPT = 4 * PAGE_RECORDS


class Covers:
    """Records that have their small features, and the first picture of the feature `name`."""

    def __init__(self, view: View, presenter: Presenter, name: str) -> None:
        self._view, self._presenter, self.name = view, presenter, name
        self._kept: dict[int, Record] = {}  # for the requests for a page's pictures

    @classmethod
    def find(cls, view: View, presenter: Presenter) -> Self | None:
        """The covers, if the first record has parts and its best picture is the first of many."""
        try:
            # Counting a file without an index would read all of it.
            if not has_parts(view.records, 0) or not view.length(1):
                return None
            numbers = view.resolve(np.arange(1))
            if not (counts := large_counts(view.records, numbers)[0]):
                return None
            (first,) = presenter.records([0], fetched(first_values(view.records, counts), numbers))
        except (CorruptRecordError, NotSeekableError):  # Reading whole records explains these.
            return None
        name = cover_feature([first])
        return (
            cls(view, presenter, name)
            if name and counts.get(name, 0) > 1 and not first.problem
            else None
        )

    def existing(self, positions: Sequence[int]) -> list[int]:
        length = self._view.length(max(positions, default=-1) + 1)
        return [position for position in positions if position < length]

    def record(self, position: int) -> Record:
        if not (found := self._kept.get(position)) and not self.existing([position]):
            raise LookupError(f"There is no record {position:,}.")
        return found or self.read([position])[0]

    def read(self, positions: Sequence[int]) -> list[Record]:
        """The records at positions that exist. One without parts is not fetched."""
        try:
            records = self._read(positions) if positions else []
        except CorruptRecordError as error:
            if len(positions) > 1:
                return [record for position in positions for record in self.read([position])]
            records = [Record(positions[0], {}, problem=f"This record is damaged. {error}")]
        kept = [*self._kept.items(), *((record.position, record) for record in records)]
        self._kept = dict(kept[-_KEPT:])
        return records

    def _read(self, positions: Sequence[int]) -> list[Record]:
        records, numbers = self._view.records, self._view.resolve(np.array(positions))
        counts = dict(zip(positions, large_counts(records, numbers), strict=True))
        is_cheap = np.array([x is not None for x in counts.values()])
        found = fetched(first_values(records, [self.name]), numbers[is_cheap])
        shown = self._presenter.records(np.array(positions)[is_cheap].tolist(), found)
        cheap = {x.position: self._with_count(x, counts[x.position] or {}) for x in shown}
        unread = "Its file has no parts. Open the record to read all of it."
        return [cheap.get(n) or Record(n, {}, problem=unread) for n in positions]

    def _with_count(self, record: Record, counts: dict[str, int]) -> Record:
        """Without the features that were left out. The picture is repeated to give its count."""
        features = {name: x for name, x in record.features.items() if name not in counts}
        if self.name in counts and len(values := record.features.get(self.name, ())):
            features[self.name] = [values[0]] * counts[self.name]
        return replace(record, features=features, problem=None)
