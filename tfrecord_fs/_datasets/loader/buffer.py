"""Fetches windows of records in stored order, and hands them out in shuffled order."""

import abc
import collections
import itertools
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.errors import CorruptRecordError, TFRecordError, report
from tfrecord_fs._base.halving import items_or_errors
from tfrecord_fs._base.threads import Pool, wait
from tfrecord_fs._datasets.loader.stored_order import RECORD_OVERHEAD
from tfrecord_fs._datasets.loader.tickets import numbers_of
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.index.ranges import Merging
from tfrecord_fs._shards.sources.records import Records

T = TypeVar("T")

FETCHES_AT_ONCE = 4
_SMALLEST_FETCH, _LARGEST_FETCH = 4 * MIB, 16 * MIB
_SLACK_BYTES = 8 * MIB  # A window may pass the budget by this much, since its size is estimated.


class Reading(NamedTuple):
    """What one reader fetches: the tickets of each window, within a budget of bytes."""

    windows: Iterator[Int64s]
    budget: int
    merging: Merging


@dataclass
class Window(Generic[T]):
    """Records in the order in which they are handed out.

    Attributes:
        held: What the fetches fill in. It is cleared as the records are handed out.
        unstarted: For each fetch that is still to start, its rows and their bytes.
        started_bytes: The size of the records whose fetches have started.
    """

    tickets: Int64s
    held: T
    unstarted: collections.deque[tuple[Int64s, int]]
    fetches: list[Future[list[TFRecordError]]] = field(default_factory=list)
    started_bytes: int = 0
    done: int = 0


class WindowBuffer(abc.ABC, Generic[T]):
    """Holds one window, and fetches the next into the room that handing out records frees."""

    def __init__(self, records: Records, reading: Reading) -> None:
        self.records, self.merging, self._budget = records, reading.merging, reading.budget
        self._plans = itertools.chain.from_iterable(map(self._plan, reading.windows))
        self._pool = Pool(FETCHES_AT_ONCE)
        # Planning fills the cache of index pages. glibc has a heap for each thread, so on changing
        # threads the room of an evicted page would not be reused, and memory would creep up.
        self._planner = Pool(1)
        self._current: Window[T] | None = None
        self._next: Future[Window[T] | None] | None = None

    def close(self) -> None:
        self._planner.close()
        self._pool.close()

    @abc.abstractmethod
    def room_for(self, count: int, size: int) -> T:
        """An empty holder for a window of so many records and bytes."""

    @abc.abstractmethod
    def fetch(self, window: Window[T], rows: Int64s) -> list[TFRecordError]:
        """Fill in some rows. Returns the errors of those that stay empty, if damage is allowed."""

    def fetch_bytes(self, numbers: Int64s) -> int:
        """The size to aim at in each fetch of a window that has these rising numbers."""
        return min(max(self._budget // 8, _SMALLEST_FETCH), _LARGEST_FETCH)

    def window(self) -> Window[T] | None:
        """The first window with records to hand out, once all have arrived. None after the last."""
        self._pool.owner.check()
        if self._current and self._current.done < len(self._current.tickets):
            return self._current
        self._current = window = wait(self._next) if self._next else next(self._plans, None)
        if window is None:
            return None
        while window.unstarted:
            self._start(window)
        self._next = self._planner.submit(next, self._plans, None)
        for fetch in window.fetches:
            report(wait(fetch), self.records.on_damage)
        return window

    def fetch_ahead(self) -> None:
        # An error in planning is raised when the reader gets to that window.
        if not (self._current and self._next and self._next.done()) or self._next.exception():
            return
        current, window = self._current, self._next.result()
        # A value that several records share is freed only with the last of them.
        freed = (current.done / len(current.tickets)) ** self.records.sharing
        room = max(self._budget, _SLACK_BYTES) - current.started_bytes * (1 - freed)
        while window and window.unstarted and window.started_bytes + window.unstarted[0][1] <= room:
            self._start(window)

    def _start(self, window: Window[T]) -> None:
        rows, size = window.unstarted.popleft()
        window.started_bytes += size
        window.fetches.append(self._pool.submit(self.fetch, window, rows))

    def _plan(self, tickets: Int64s) -> Iterator[Window[T]]:
        """The window with its fetches. One of unusually large records is read in several parts."""
        # Sorting numbers with their rows in the low bits is much faster than `argsort`.
        row_bits = (len(tickets) - 1).bit_length()
        packed = np.sort(numbers_of(tickets) << row_bits | np.arange(len(tickets)))
        order, rising = packed & ((1 << row_bits) - 1), packed >> row_bits
        totals = np.cumsum(self.records.sizes(rising) + RECORD_OVERHEAD)
        size = int(totals[-1])
        if (parts := min(-(-size // (self._budget + _SLACK_BYTES)), len(tickets))) > 1:
            del packed, order, rising, totals
            for part in np.array_split(tickets, parts):
                yield from self._plan(part)
            return
        fetches = collections.deque(
            (order[start:stop], int(totals[stop - 1] - (totals[start - 1] if start else 0)))
            for start, stop in itertools.pairwise(_cuts(rising, totals, self.fetch_bytes(rising)))
        )
        del packed, order, rising, totals
        yield Window(tickets, self.room_for(len(tickets), size), fetches)


class PayloadBuffer(WindowBuffer[NDArray[np.object_]]):
    """A buffer with one object for each record."""

    def room_for(self, count: int, size: int) -> NDArray[np.object_]:
        return np.empty(count, object)

    def fetch(self, window: Window[NDArray[np.object_]], rows: Int64s) -> list[TFRecordError]:
        def take(some: slice) -> list[Any]:
            return self.records.take_any(numbers[some], FETCHES_AT_ONCE, self.merging)

        numbers, errors = numbers_of(window.tickets[rows]), []
        if self.records.on_damage is None:
            found = take(slice(None))
        else:
            found = items_or_errors(take, len(numbers), CorruptRecordError)
            if errors := [x for x in found if isinstance(x, TFRecordError)]:
                found = [None if isinstance(x, TFRecordError) else x for x in found]
        window.held[rows] = np.fromiter(found, object, len(found))
        return errors

    def take(self, count: int) -> tuple[list[bytes], Int64s]:
        """The next `count` payloads and their tickets, without those that `on_error` skips."""
        payloads: list[Any] = []
        tickets = [np.zeros(0, np.int64)]
        while len(payloads) < count:
            window = self.window()
            assert window, "the batches have more records than the windows"
            rows = slice(window.done, min(window.done + count - len(payloads), len(window.tickets)))
            payloads += window.held[rows].tolist()
            window.held[rows], window.done = None, rows.stop
            tickets.append(window.tickets[rows])
        self.fetch_ahead()
        if self.records.on_damage and type(None) in set(map(type, payloads)):
            is_kept = [payload is not None for payload in payloads]
            return list(itertools.compress(payloads, is_kept)), np.concatenate(tickets)[is_kept]
        return payloads, np.concatenate(tickets)


def _cuts(numbers: Int64s, totals: Int64s, aim: int) -> Iterator[int]:
    """The bounds of fetches of about `aim` bytes. Each is at a wide gap, so between two blocks."""
    start = 0
    while start < len(numbers):
        yield start
        before = totals[start - 1] if start else 0
        low, high = np.searchsorted(totals, [before + aim // 2, before + aim * 3 // 2]).tolist()
        if high >= len(numbers) or low == len(numbers) - 1:
            break
        start = low + 1 + int(np.argmax(np.diff(numbers[low : max(high, low + 1) + 1])))
    yield len(numbers)
