"""Divides a sequence of records among ranks and workers, and finds what they have not yet used.

A *reader* is one worker of one rank. Each reader gets a consecutive part of the sequence, which it
cuts into *windows* and shuffles one window at a time. What the readers have not used is a sequence
again, so an epoch can go on under any other division.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfrecord_fs._datasets.loader.sequence import Numbers
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.sources.joined import rows_by_label

# Gives the order in which a window is handed out, from its positions and a function that finds its
# record numbers. That takes a pass through every earlier stage, so only a mixture calls it.
Shuffle: TypeAlias = Callable[[range, Callable[[], Int64s]], Int64s]


class Stage(NamedTuple):
    """A part of an epoch that was read with one set of arguments, and how many batches it had."""

    world_size: int
    workers: int
    batch_size: int
    drop_last: int
    buffer_bytes: int
    batches: int = 0

    def steps(self, length: int) -> int:
        """The number of batches that each rank gets of so many records."""
        step = self.world_size * self.batch_size
        return length // step if self.drop_last else -(-length // step)

    def batch_records(self, length: int, rank: int, batch: int) -> int:
        """The size of one batch. Only the last two can be short."""
        steps, size = self.steps(length), self.batch_size
        if self.drop_last or batch < steps - 2:
            return size
        last = len(range(rank, length, self.world_size)) - (steps - 1) * size
        if last == 0 and steps > 1:  # The rank divides a batch, so as not to have an empty one.
            return size // 2 if batch == steps - 1 else size - size // 2
        return last if batch == steps - 1 else size

    def used(self, length: int, rank: int, worker: int, batches: int) -> int:
        """How many records a worker gives to the first `batches` batches of its rank."""
        own = range(worker, batches, self.workers)
        last = sum(self.batch_records(length, rank, batch) for batch in own[-2:])
        return len(own[:-2]) * self.batch_size + last

    def used_by_all(self, length: int, batches: int) -> Int64s:
        """`used` for each reader: the workers of rank 0, then those of rank 1, and so on."""
        readers = (divmod(n, self.workers) for n in range(self.world_size * self.workers))
        return np.array([self.used(length, *reader, batches) for reader in readers], np.int64)

    def left(self, length: int) -> int:
        """How many of `length` records this stage's batches have not used."""
        if self.batches == self.steps(length) and not self.drop_last:
            return 0
        if self.drop_last or self.batches < self.steps(length) - 1:
            return length - self.batches * self.world_size * self.batch_size
        return int(length - self.used_by_all(length, self.batches).sum())


class Division:
    """One stage's division of the `length` records that `numbers` gives."""

    def __init__(
        self, stage: Stage, length: int, numbers: Numbers, window_records: int, shuffle: Shuffle
    ) -> None:
        self._stage, self._numbers, self._shuffle = stage, numbers, shuffle
        self._window_records = window_records
        # The records that `drop_last` leaves out count as those of one more reader, which is idle.
        counts = stage.used_by_all(length, stage.steps(length))
        self._counts = np.append(counts, length - counts.sum())
        self._used = np.append(stage.used_by_all(length, stage.batches), 0)
        self._starts = np.cumsum(self._counts) - self._counts
        self._unused_starts = np.cumsum([0, *(self._counts - self._used)])
        self._unused_bits: dict[int, NDArray[np.uint8]] = {}

    def _window_at(self, reader: int, done: int) -> range:
        """The positions of the window that a reader is in after handing out `done` records."""
        start, count = int(self._starts[reader]), int(self._counts[reader])
        windows = -(-count // self._window_records)  # They are equal, so that the last is not tiny.
        number = ((done + 1) * windows - 1) // count
        return range(start + number * count // windows, start + (number + 1) * count // windows)

    def _numbers_in(self, window: range) -> Int64s:
        return self._numbers(np.arange(window.start, window.stop))

    def _shuffled(self, window: range) -> Int64s:
        numbers = self._numbers_in(window)
        return numbers[self._shuffle(window, lambda: numbers)]

    def windows(self, rank: int, worker: int) -> Iterator[Int64s]:
        """The numbers that a reader has yet to hand out, in that order, a window at a time."""
        reader = rank * self._stage.workers + worker
        start, done = int(self._starts[reader]), int(self._used[reader])
        while done < self._counts[reader]:
            window = self._window_at(reader, done)
            yield self._shuffled(window)[start + done - window.start :]
            done = window.stop - start

    def unused(self, positions: Int64s) -> Int64s:
        """The numbers at these positions of the sequence that the stage's batches left over."""
        readers = np.searchsorted(self._unused_starts, positions, "right") - 1
        offsets = positions - self._unused_starts[readers]
        found = self._starts[readers] + self._used[readers] + offsets
        for reader, rows in rows_by_label(readers):
            done = int(self._used[reader])
            window = self._window_at(reader, done)
            taken = int(self._starts[reader]) + done - window.start
            inside = rows[found[rows] < window.stop]
            if taken and len(inside):
                left = self._left_in(reader, window, taken)
                found[inside] = window.start + left[offsets[inside]]
        return self._numbers(found)

    def _left_in(self, reader: int, window: range, taken: int) -> Int64s:
        """The rising offsets of the records that are left in a reader's half-used window."""
        # Keeping the answer stops the work from multiplying with each earlier stage.
        if reader not in self._unused_bits:
            is_left = np.ones(len(window), bool)
            is_left[self._shuffle(window, lambda: self._numbers_in(window))[:taken]] = False
            self._unused_bits[reader] = np.packbits(is_left)
        return np.flatnonzero(np.unpackbits(self._unused_bits[reader]))
