"""Reads the batches of one reader, from any point of any epoch."""

import contextlib
import functools
from collections.abc import Callable, Generator, Sequence
from typing import Any

import numpy as np

from tfrecord_fs._datasets.dataset.dataset import Dataset, sound_items_of, view_of
from tfrecord_fs._datasets.loader.buffer import WindowBuffer
from tfrecord_fs._datasets.loader.division import Division, Stage
from tfrecord_fs._datasets.loader.sequence import InBlocks, InOrder
from tfrecord_fs._datasets.loader.states import StateFormat
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.sources.joined import JoinedRecords, rows_by_label
from tfrecord_fs._shards.sources.permutation import random_order, seed_of
from tfrecord_fs._shards.sources.records import Records


class Epochs:
    """A loader's arguments, and the batches that follow from them. It keeps no position.

    Attributes:
        stage: The arguments that may change within an epoch, for a single worker.
    """

    def __init__(
        self,
        dataset: Dataset,
        seed: int,
        shuffle: bool,
        stage: Stage,
        rank: int,
        collate_fn: Callable[[list[Any]], Any] | None,
    ) -> None:
        self.stage, self.length = stage, len(dataset)
        self._dataset, self._seed, self._shuffle = dataset, seed, shuffle
        self._rank, self._collate_fn = rank, collate_fn
        view = view_of(dataset)
        self._records = view.records
        self._sequence = InBlocks(view) if shuffle and self.length else InOrder(view)
        self.states = StateFormat(view, seed, shuffle, self._sequence.compressed)

    def continued(self, stages: Sequence[Stage], workers: int) -> list[Stage]:
        """The stages, ending in one of this loader's: the last if it is the same, or a new one."""
        own = self.stage._replace(workers=workers)
        is_same = stages and stages[-1]._replace(batches=0) == own
        return [*stages] if is_same else [*stages, own]

    def last_length(self, stages: Sequence[Stage]) -> int:
        """The number of records that the last stage started with."""
        return functools.reduce(lambda length, stage: stage.left(length), stages[:-1], self.length)

    def batches(
        self, epoch: int, stages: Sequence[Stage], worker: int
    ) -> Generator[Any, None, None]:
        """The batches that one worker of this rank has left in the last stage."""
        stage, length = stages[-1], self.last_length(stages)
        first = stage.batches + (worker - stage.batches) % stage.workers
        if not (own := range(first, stage.steps(length), stage.workers)):
            return
        windows = self._division(epoch, stages).windows(self._rank, worker)
        merging = self._sequence.merging(stage.buffer_bytes, stage.world_size * stage.workers)
        buffer = WindowBuffer(self._records, windows, stage.buffer_bytes, merging)
        with contextlib.closing(buffer):
            for batch in own:
                count = stage.batch_records(length, self._rank, batch)
                items, _ = sound_items_of(self._dataset, *buffer.take(count))
                yield self._collate_fn(items) if self._collate_fn else items

    def _division(self, epoch: int, stages: Sequence[Stage]) -> Division:
        first, length = stages[0], self.length
        readers = first.world_size * first.workers
        numbers = self._sequence.of_epoch(first.buffer_bytes, readers, self._seed, epoch)
        for number, stage in enumerate(stages):
            window_records = self._sequence.window_records(stage.buffer_bytes)
            shuffle = functools.partial(self._window_order, epoch, number)
            division = Division(stage, length, numbers, window_records, shuffle)
            length, numbers = stage.left(length), division.unused
        return division

    def _window_order(
        self, epoch: int, stage: int, window: range, numbers: Callable[[], Int64s]
    ) -> Int64s:
        if not self._shuffle:
            return np.arange(len(window))
        seeds = self._seed, epoch, stage, window.start
        order = random_order(len(window), seed_of(*seeds))
        if not isinstance(self._records, JoinedRecords):
            return order
        return order[_evenly(self._records, numbers()[order], seeds)]


def _evenly(records: Records, numbers: Int64s, seeds: tuple[int, ...]) -> Int64s:
    """An order of `numbers` that spreads each source evenly, so every batch has its proportion.

    A source that is itself a combination has its own sources spread in the same way.
    """
    if not isinstance(records, JoinedRecords):
        return np.arange(len(numbers))
    times = np.empty(len(numbers))
    for source, rows in rows_by_label(records.source_of(numbers)):
        own, own_seeds = numbers[rows] - records.offsets[source], (*seeds, source)
        ordered = rows[_evenly(records.sources[source], own, own_seeds)]
        times[ordered] = (np.arange(len(rows)) + seed_of(*own_seeds) / 2**64) / len(rows)
    return np.argsort(times, kind="stable")
