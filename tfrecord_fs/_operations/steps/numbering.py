"""A second numbering, from an item to a record and an offset. Its memory follows the records."""

import abc
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfrecord_fs._base.errors import CorruptRecordError, report
from tfrecord_fs._base.threads import map_all
from tfrecord_fs._formats.connectors.item_layouts import Layouts
from tfrecord_fs._formats.example.arrays import offsets_of
from tfrecord_fs._formats.example.payloads import RecordRef
from tfrecord_fs._shards.index.finding import files_at_once
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.index.numbering import Numbering
from tfrecord_fs._shards.index.parts import ShardParts
from tfrecord_fs._shards.index.parts_catalog import PartsCatalog
from tfrecord_fs._shards.index.ranges import Restarts
from tfrecord_fs._shards.sources.fileset import FileSet
from tfrecord_fs._shards.sources.joined import rows_by_label
from tfrecord_fs._shards.sources.records import CutRecords, Location
from tfrecord_fs._shards.sources.tfrecords import TFRecords
from tfrecord_fs._shards.sources.views import View, Whole


class Sample(NamedTuple):
    """A record that has a feature. `values` is their number, or 2 for any more."""

    is_feature_list: bool
    values: int
    number: int


class Counted:
    """The records of a view, with the parts of their files. Making one builds what is missing.

    Attributes:
        numbers: Each position's record, in the whole data set.
    """

    def __init__(self, source: FileSet, view: View) -> None:
        self.source, self.view = replace(source, view=view), view
        self.parts = PartsCatalog(TFRecords.of(replace(source, view=view)).catalog, builds=True)
        if isinstance(view, Whole):  # The pass that builds parts then counts the records too.
            self.parts.load(range(len(source.files)))
        self.numbers = view.resolve(np.arange(view.length()))

    def __getstate__(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if name != "numbers"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, numbers=state["view"].resolve(np.arange(state["view"].length())))

    def by_file(self) -> Iterator[tuple[int, Int64s, Int64s]]:
        """Each file that the view touches, with its positions, and their records in that file."""
        if len(self.numbers):
            files, records = self.view.records.numbering.find_all(self.numbers)
            yield from ((file, rows, records[rows]) for file, rows in rows_by_label(files))

    def samples(self) -> dict[str, Sample]:
        """For each feature of the view's files, the first record that shows its full depth."""
        found: dict[str, Sample] = {}
        files, workers = [file for file, _, _ in self.by_file()], files_at_once(self.source.files)
        self.parts.load(files)

        def read(file: int) -> list[tuple[str, Sample]]:
            first = self.view.records.numbering.starts()[file]

            def ask(parts: ShardParts) -> list[tuple[str, Sample]]:
                pages = ((first + span.start, counts) for span, counts in parts.counts())
                return [
                    (x, _sample(y, start)) for start, counts in pages for x, y in counts.items()
                ]

            return self.parts.use(file, ask) or []

        for name, sample in itertools.chain.from_iterable(map_all(read, files, workers)):
            if name not in found or sample[:2] > found[name][:2]:
                found[name] = sample
        return found

    def counts(self, names: Sequence[str]) -> dict[str, Int64s]:
        """For each position, the `count_values` of these features, if some record has them."""
        groups, found = list(self.by_file()), dict[str, Int64s]()
        self.parts.load([file for file, _, _ in groups])

        def read(file: int) -> tuple[int | None, list[tuple[range, dict[str, Int64s]]]]:
            def ask(parts: ShardParts) -> Any:
                pages = [
                    (span, {x: own[x] for x in names if x in own}) for span, own in parts.counts()
                ]
                return parts.first_other, pages

            return self.parts.use(file, ask) or (None, [])

        workers = files_at_once(self.source.files)
        for start in range(0, len(groups), 4 * workers):
            some = groups[start : start + 4 * workers]
            answers = map_all(read, [file for file, _, _ in some], workers)
            for (file, rows, records), (other, pages) in zip(some, answers, strict=True):
                self._report_other(file, other, records)
                for span, counts in pages:
                    inside = (records >= span.start) & (records < span.stop)
                    for name, own in counts.items():
                        if name not in found:
                            found[name] = np.zeros(len(self.numbers), np.int64)
                        found[name][rows[inside]] = own.take(
                            records[inside] - span.start, mode="clip"
                        )
        return found

    def reference(self, position: int) -> RecordRef:
        return self.view.records.reference(int(self.numbers[position]))

    def _report_other(self, file: int, record: int | None, shown: Int64s) -> None:
        if record is None or record not in shown:
            return
        url = self.source.files[file].url
        error = CorruptRecordError(f"{RecordRef(record, url)} is not an Example", url, None, record)
        report([error], self.view.records.on_damage)


def _sample(counts: Int64s, first: int) -> Sample:
    ranks = (counts & 1) * 4 + np.minimum(counts >> 1, 2)
    row = int(ranks.argmax())
    return Sample(bool(counts[row] & 1), min(int(counts[row] >> 1), 2), first + row)


class Items(CutRecords):
    """Items that are cut from the values of a view's records.

    Args:
        sizes: How many values each record of the view gives.
        length: The number of items.

    Attributes:
        starts: For each record its first value among those of all, and then their total.
    """

    layouts: Layouts
    values_per_item = 1

    def __init__(self, counted: Counted, sizes: Int64s, length: int) -> None:
        self.counted, self.starts = counted, offsets_of(sizes)
        self.files, self.on_damage = counted.source.files, counted.view.records.on_damage
        self.numbering = Numbering([length, *[0] * (len(self.files) - 1)])

    def positions_of(self, values: Int64s) -> Int64s:
        """For some of all values, the position of the record that has each."""
        return np.searchsorted(self.starts, values, "right") - 1

    @abc.abstractmethod
    def table(self, numbers: Int64s, names: Sequence[str]) -> pa.RecordBatch:
        """Some features of these rising items, by the names that `filter` takes."""

    def reference(self, number: int) -> RecordRef:
        return self.counted.reference(self.position_of(number))

    def locate(self, number: int) -> Location:
        return self.counted.view.records.locate(int(self.counted.numbers[self.position_of(number)]))

    def restarts(self, files: Sequence[int]) -> list[Restarts | None]:
        return [None] * len(files)

    def identity(self) -> list[object]:
        return [self.counted.numbers, self.starts]

    def position_of(self, number: int) -> int:
        """The position of the record in which an item starts."""
        return int(self.positions_of(np.array(number * self.values_per_item)))
