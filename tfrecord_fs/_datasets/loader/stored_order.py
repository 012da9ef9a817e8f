"""A view's records in the order in which they are stored, which is the order that reads cheaply."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from tfrecord_fs._datasets.loader.tickets import marked
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.index.numbering import distinct
from tfrecord_fs._shards.sources.joined import Combined, Concatenated, Mixed, rows_by_label
from tfrecord_fs._shards.sources.views import (
    Derived,
    Evened,
    Selected,
    Shuffled,
    Sliced,
    View,
    Whole,
)

_Rising: TypeAlias = range | Int64s  # record numbers that never fall

# What a record takes in the buffer beyond its frame: its `bytes` object and some array entries.
RECORD_OVERHEAD = 56
_MOST_SORTED = 1 << 23  # Sorting a scattered view takes 8 bytes for each record.
_RESOLVED_AT_ONCE = 1 << 16
_REPEATS_KEPT_APART = 16
_SAMPLE_STARTS, _SAMPLE_RECORDS = 64, 1024


class CompressedPart(NamedTuple):
    """The positions that lie in one compressed file.

    Attributes:
        cuts: The first position, each one that follows a restart point, and the end.
        is_aligned: Whether restart points lie between records, and not within them.
    """

    cuts: Int64s
    is_aligned: bool


class StoredOrder:
    """The records of a view that is not empty, sorted by where they are stored.

    Args:
        view: The records.
        offset: It is added to every number that `tickets` returns.

    Attributes:
        record_bytes: The mean size of a record in the buffer, from a fixed sample.
        gap_bytes: About how far apart most neighbours in that sample are at most.
        compressed: The parts that lie in compressed files, in order.
    """

    def __init__(self, view: View, offset: int = 0) -> None:
        self.length = view.length()
        self._view, self._offset = view, offset
        self._is_sorted = (found := _rising(view)) is not None
        lists = [numbers for numbers in found or () if len(numbers)]
        self._first_positions = np.cumsum([0, *map(len, lists)])
        # Every list is an arithmetic sequence: of numbers, or of indices into `_listed`.
        arrays = [numbers for numbers in lists if not isinstance(numbers, range)]
        self._listed = np.concatenate([np.zeros(0, np.int64), *arrays])
        indices = iter(np.cumsum([0, *map(len, arrays)]))
        rows = [
            (x.start, x.step, 0) if isinstance(x, range) else (next(indices), 1, 1) for x in lists
        ]
        self._sequences = np.array(rows, np.int64)
        self._may_repeat = may_repeat(view)
        sample = self._sample()
        self.fewest_in_block = view.records.fewest_in_block
        self.record_bytes = int(view.records.sizes(sample).mean()) + RECORD_OVERHEAD
        skipped = np.quantile(np.diff(sample, prepend=sample[0] - 1), 0.75) - 1
        self.gap_bytes = int(skipped * self.record_bytes)
        files = distinct(view.records.numbering.find_all(sample)[0]).tolist()
        # If no sampled file is compressed, the other files' indexes are not loaded to make sure.
        self.compressed = list(self._parts(lists)) if any(view.records.restarts(files)) else []

    def tickets(self, positions: Int64s) -> Int64s:
        numbers = self._numbers(positions)
        return marked(numbers, positions) if self._may_repeat else numbers

    def _numbers(self, positions: Int64s) -> Int64s:
        if not self._is_sorted:
            return self._view.resolve(positions) + self._offset
        if len(self._sequences) == 1:  # The usual case needs no search, and is much faster.
            start, step, _ = self._sequences[0].tolist()
            numbers = self._listed[positions] if len(self._listed) else positions * step + start
            return numbers + self._offset if self._offset else numbers
        which = np.searchsorted(self._first_positions, positions, "right") - 1
        starts, steps, is_listed = self._sequences.T
        numbers = starts[which] + (positions - self._first_positions[which]) * steps[which]
        if len(self._listed):
            rows = np.flatnonzero(is_listed[which])
            numbers[rows] = self._listed[numbers[rows]]
        return numbers + self._offset

    def _sample(self) -> Int64s:
        """The numbers of some neighbouring records at each of several evenly spaced positions."""
        starts = np.arange(_SAMPLE_STARTS) * self.length // _SAMPLE_STARTS
        positions = (starts[:, None] + np.arange(_SAMPLE_RECORDS if self._is_sorted else 1)).ravel()
        return distinct(self._numbers(positions[positions < self.length]) - self._offset)

    def _parts(self, lists: list[_Rising]) -> Iterator[CompressedPart]:
        records = self._view.records
        starts = np.array(records.numbering.starts())
        for first, numbers in zip(self._first_positions, lists, strict=False):
            files = np.flatnonzero(np.diff(_count_below(numbers, starts))).tolist()
            for file, restarts in zip(files, records.restarts(files), strict=True):
                if restarts:
                    bounds = np.append(starts[file] + restarts.records, starts[file + 1])
                    cuts = first + np.unique(_count_below(numbers, bounds))
                    yield CompressedPart(cuts, restarts.is_aligned)


def may_repeat(view: View) -> bool:
    """Whether a view may show one record at several positions."""
    if isinstance(view, Derived):
        return may_repeat(view.parent)
    if isinstance(view, Mixed):
        counts = zip(view.interleaving.counts(view.size), view.parts, strict=True)
        if any(count > part.length() for count, part in counts):
            return True
    if isinstance(view, Combined):
        return any(map(may_repeat, view.parts))
    if isinstance(view, Selected):
        numbers = view.numbers
        return not (numbers[1:] > numbers[:-1]).all() and len(distinct(numbers)) < len(numbers)
    spans = sorted(view.ranges() or (), key=lambda span: span[0])
    return any(end is None or start < end for (_, end), (start, _) in itertools.pairwise(spans))


def _count_below(numbers: _Rising, bounds: Int64s) -> Int64s:
    if isinstance(numbers, range):
        return np.clip(-((numbers.start - bounds) // numbers.step), 0, len(numbers))
    return np.searchsorted(numbers, bounds)


def _rising(view: View) -> list[_Rising] | None:
    """The view's numbers as rising lists, or None if those would take too much memory."""
    if isinstance(view, Shuffled):
        return _rising(view.parent)
    if isinstance(view, Concatenated):
        joined: list[_Rising] = []
        for part, offset in zip(view.parts, view.offsets, strict=True):
            if (own := _rising(part)) is None:
                return None
            joined += (_shifted(numbers, offset) for numbers in own)
        return joined
    if not (length := view.length()):
        return []
    if _is_arithmetic(view):
        first, last = sorted([view.resolve(0), view.resolve(length - 1)])
        return [range(first, last + 1, (last - first) // max(length - 1, 1) or 1)]
    if (ranges := view.ranges()) is not None:
        return [range(view.records.numbering.length())[start:stop] for start, stop in ranges]
    if length > _MOST_SORTED and not isinstance(view, Selected):
        return None
    numbers = np.empty(length, np.int64)
    for start in range(0, length, _RESOLVED_AT_ONCE):
        stop = min(start + _RESOLVED_AT_ONCE, length)
        numbers[start:stop] = view.resolve(np.arange(start, stop))
    numbers.sort()
    if np.all(numbers[1:] > numbers[:-1]):
        return [numbers]
    # The copies of an oversampled record go to different lists, or they would share a window.
    copies = (np.arange(length) - np.searchsorted(numbers, numbers)) % _REPEATS_KEPT_APART
    return [numbers[rows] for _, rows in rows_by_label(copies)]


def _is_arithmetic(view: View) -> bool:
    while isinstance(view, Sliced | Evened):
        view = view.parent
    return isinstance(view, Whole)


def _shifted(numbers: _Rising, offset: int) -> _Rising:
    if isinstance(numbers, range):
        return range(numbers.start + offset, numbers.stop + offset, numbers.step)
    return numbers + offset
