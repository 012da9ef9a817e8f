"""Fetches windows of records in stored order, and hands them out in shuffled order."""

import collections
import itertools
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.errors import CorruptRecordError, TFRecordError
from tfrecord_fs._base.threads import Pool, wait
from tfrecord_fs._datasets.loader.stored_order import RECORD_OVERHEAD
from tfrecord_fs._query.planner.fetch import fetch_view
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.index.ranges import Merging
from tfrecord_fs._shards.sources.records import Records
from tfrecord_fs._shards.sources.views import Selected

_FETCHES_AT_ONCE = 4
_SMALLEST_FETCH, _LARGEST_FETCH = 4 * MIB, 16 * MIB
_SLACK_BYTES = 8 * MIB  # A window may pass the budget by this much, since its size is estimated.


@dataclass
class _Window:
    """Records in the order in which they are handed out.

    Attributes:
        payloads: They are filled in by the fetches, and cleared as they are handed out.
        unstarted: For each fetch that is still to start, its rows and their bytes.
        held_bytes: The size of the records that are being fetched, or wait to be handed out.
    """

    numbers: Int64s
    payloads: NDArray[np.object_]
    unstarted: collections.deque[tuple[Int64s, int]]
    fetches: list[Future[list[TFRecordError]]] = field(default_factory=list)
    held_bytes: int = 0
    done: int = 0


class WindowBuffer:
    """Holds one window, and fetches the next into the room that handing out records frees."""

    def __init__(
        self, records: Records, windows: Iterator[Int64s], budget: int, merging: Merging
    ) -> None:
        self._records, self._budget, self._merging = records, budget, merging
        self._plans = itertools.chain.from_iterable(map(self._plan, windows))
        self._pool = Pool(_FETCHES_AT_ONCE)
        # Planning fills the cache of index pages. glibc has a heap for each thread, so on changing
        # threads the room of an evicted page would not be reused, and memory would creep up.
        self._planner = Pool(1)
        self._current = _Window(np.zeros(0, np.int64), np.zeros(0, object), collections.deque())
        self._next: Future[_Window | None] | None = None

    def close(self) -> None:
        self._planner.close()
        self._pool.close()

    def take(self, count: int) -> tuple[list[bytes], Int64s]:
        """The next `count` payloads and their numbers, without those that `on_error` skips."""
        self._pool.owner.check()
        payloads: list[Any] = []
        numbers = [np.zeros(0, np.int64)]
        while len(payloads) < count:
            if self._current.done == len(self._current.numbers):
                self._advance()
            window = self._current
            rows = slice(window.done, min(window.done + count - len(payloads), len(window.numbers)))
            payloads += window.payloads[rows].tolist()
            window.payloads[rows] = None
            numbers.append(window.numbers[rows])
            taken, left = rows.stop - window.done, len(window.numbers) - window.done
            window.held_bytes -= window.held_bytes * taken // left
            window.done = rows.stop
        self._fetch_ahead()
        if self._records.on_damage and None in payloads:
            is_sound = [payload is not None for payload in payloads]
            return list(itertools.compress(payloads, is_sound)), np.concatenate(numbers)[is_sound]
        return payloads, np.concatenate(numbers)

    def _advance(self) -> None:
        """Make the next window the current one, once all its records have arrived."""
        window = wait(self._next) if self._next else next(self._plans)
        assert window, "the batches have more records than the windows"
        self._current = window
        while window.unstarted:
            self._start(window)
        self._next = self._planner.submit(next, self._plans, None)
        for fetch in window.fetches:
            for error in wait(fetch):
                assert self._records.on_damage
                self._records.on_damage(error)

    def _fetch_ahead(self) -> None:
        # An error in planning is raised when the reader gets to that window.
        if not (self._next and self._next.done()) or self._next.exception():
            return
        room = max(self._budget, _SLACK_BYTES) - self._current.held_bytes
        window = self._next.result()
        while window and window.unstarted and window.held_bytes + window.unstarted[0][1] <= room:
            self._start(window)

    def _start(self, window: _Window) -> None:
        rows, size = window.unstarted.popleft()
        window.held_bytes += size
        window.fetches.append(self._pool.submit(self._fetch, window, rows))

    def _fetch(self, window: _Window, rows: Int64s) -> list[TFRecordError]:
        """Fill in some rows. Returns the errors of those that stay empty, if damage is allowed."""
        errors: list[TFRecordError] = []
        wanted = window.numbers[rows]
        found: list[Any]
        try:
            found = self._records.take_any(wanted, _FETCHES_AT_ONCE, self._merging)
        except CorruptRecordError:
            if self._records.on_damage is None:
                raise
            sound: dict[int, bytes] = {}
            for some, fetched in fetch_view(Selected(self._records, wanted), errors.append):
                sound.update(zip(some.tolist(), fetched, strict=True))
            found = list(map(sound.get, wanted.tolist()))
        window.payloads[rows] = np.fromiter(found, object, len(found))
        return errors

    def _plan(self, numbers: Int64s) -> Iterator[_Window]:
        """The window with its fetches. One of unusually large records is read in several parts."""
        order = np.argsort(numbers)
        rising = numbers[order]
        totals = np.cumsum(self._records.sizes(rising) + RECORD_OVERHEAD)
        parts = min(-(-int(totals[-1]) // (self._budget + _SLACK_BYTES)), len(numbers))
        if parts > 1:
            del order, rising, totals
            for part in np.array_split(numbers, parts):
                yield from self._plan(part)
            return
        aim = min(max(self._budget // 8, _SMALLEST_FETCH), _LARGEST_FETCH)
        fetches = collections.deque(
            (order[start:stop], int(totals[stop - 1] - (totals[start - 1] if start else 0)))
            for start, stop in itertools.pairwise(_cuts(rising, totals, aim))
        )
        del order, rising, totals
        yield _Window(numbers, np.empty(len(numbers), object), fetches)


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
