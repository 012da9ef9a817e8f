"""Reads the batches of one reader, from any point of any epoch."""

import functools
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any

import numpy as np

from tfrecord_fs._base.errors import LimitError
from tfrecord_fs._datasets.loader.batching import Batching
from tfrecord_fs._datasets.loader.buffer import Reading
from tfrecord_fs._datasets.loader.division import Division, Stage
from tfrecord_fs._datasets.loader.ranks import Ranks
from tfrecord_fs._datasets.loader.sequence import InBlocks, InOrder
from tfrecord_fs._datasets.loader.states import VERSION, Position, StateFormat, restarts_hash
from tfrecord_fs._datasets.loader.tickets import MOST_RECORDS, numbers_of
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.index.ranges import FEW_BYTES
from tfrecord_fs._shards.sources.joined import JoinedRecords, rows_by_label
from tfrecord_fs._shards.sources.permutation import random_order, seed_of
from tfrecord_fs._shards.sources.records import Records
from tfrecord_fs._shards.sources.views import View

_PROBED_RECORDS = 8


class Epochs:
    """A loader's arguments, and the batches that follow from them. It keeps no position.

    Args:
        stage: The arguments that may change within an epoch, for a single rank and worker.
    """

    def __init__(
        self, view: View, seed: int, shuffle: bool, stage: Stage, ranks: Ranks, batching: Batching
    ) -> None:
        self.length, self.ranks, self.batching = view.length(), ranks, batching
        self._view, self._seed, self._shuffle, self._stage = view, seed, shuffle, stage
        if view.records.numbering.length() > MOST_RECORDS:
            raise LimitError(f"a loader takes at most {MOST_RECORDS:,} records")
        self._sequences: dict[int, tuple[InBlocks | InOrder, str]] = {}
        self._sequence(VERSION)
        self._states = StateFormat(view, seed, shuffle)

    @property
    def stage(self) -> Stage:
        return self._stage._replace(world_size=self.ranks.current()[1])

    def write_state(self, position: Position) -> dict[str, Any]:
        return self._states.write(position, self._restarts)

    def read_state(self, state: Mapping[str, Any]) -> Position:
        return self._states.read(state, self._restarts)

    def continued(self, stages: Sequence[Stage], workers: int) -> tuple[Stage, ...]:
        """The stages, ending in one of this loader's: the last if it is the same, or a new one."""
        own = self.stage._replace(workers=workers)
        is_same = stages and stages[-1]._replace(batches=0) == own
        return (*stages,) if is_same else (*stages, own)

    def last_length(self, stages: Sequence[Stage]) -> int:
        """The number of records that the last stage started with."""
        return functools.reduce(lambda length, stage: stage.left(length), stages[:-1], self.length)

    def batch_numbers(self, stages: Sequence[Stage], worker: int) -> range:
        """The batches that one worker of a rank has left in the last stage."""
        stage = stages[-1]
        first = stage.batches + (worker - stage.batches) % stage.workers
        return range(first, stage.steps(self.last_length(stages)), stage.workers)

    def batches(self, position: Position, worker: int) -> Generator[Any, None, None]:
        if not (own := self.batch_numbers(position.stages, worker)):
            return
        stage, length = position.stages[-1], self.last_length(position.stages)
        rank, readers = self.ranks.current()[0], stage.world_size * stage.workers
        windows = self._division(position).windows(rank, worker)
        merging = self._sequence(position.version).merging(stage.buffer_bytes, readers)
        counts = (stage.batch_records(length, rank, batch) for batch in own)
        reading = Reading(windows, stage.buffer_bytes, merging)
        yield from self.batching.batches(reading, counts, self._seed, position.epoch)

    def probes(self) -> list[Any]:
        """A few small batches that differ in every dimension in which batches may."""
        if not self.length:
            raise ValueError("the dataset is empty, so nothing tells the shapes of its batches")
        numbers = self._view.resolve(np.arange(_PROBED_RECORDS) * self.length // _PROBED_RECORDS)
        half, probes = _PROBED_RECORDS // 2 - 1, list[Any]()
        for batching, own in (self.batching, numbers[:half]), (self.batching.widened(), numbers):
            reading = Reading(iter([own]), self._stage.buffer_bytes, FEW_BYTES)
            probes += batching.batches(reading, [len(own)], self._seed, 0)
        return probes

    def _sequence(self, version: int) -> InBlocks | InOrder:
        if version not in self._sequences:
            is_shuffled = self._shuffle and self.length
            made = InBlocks(self._view, version) if is_shuffled else InOrder(self._view)
            self._sequences[version] = made, restarts_hash(made.compressed)
        return self._sequences[version][0]

    def _restarts(self, version: int) -> str:
        self._sequence(version)
        return self._sequences[version][1]

    def _division(self, position: Position) -> Division:
        first, length, sequence = position.stages[0], self.length, self._sequence(position.version)
        readers = first.world_size * first.workers
        tickets = sequence.of_epoch(first.buffer_bytes, readers, self._seed, position.epoch)
        for number, stage in enumerate(position.stages):
            window_records = sequence.window_records(stage.buffer_bytes)
            shuffle = functools.partial(self._window_order, position.epoch, number)
            division = Division(stage, length, tickets, window_records, shuffle)
            length, tickets = stage.left(length), division.unused
        return division

    def _window_order(
        self, epoch: int, stage: int, window: range, tickets: Callable[[], Int64s]
    ) -> Int64s:
        if not self._shuffle:
            return np.arange(len(window))
        seeds = self._seed, epoch, stage, window.start
        order = random_order(len(window), seed_of(*seeds))
        if not isinstance(records := self._view.records, JoinedRecords):
            return order
        return order[_evenly(records, numbers_of(tickets())[order], seeds)]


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
