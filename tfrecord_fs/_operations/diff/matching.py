"""Pairs the entries of two sides that have equal hashes, through temporary files.

An entry is a row of 64-bit words, of which the first two are its hash and the third is its record's
number. Entries are spread over partitions by their hash, and a partition that is too large for
memory is spread again.
"""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from tfrecord_fs._base.config import KIB, MIB
from tfrecord_fs._base.dealer import Dealer
from tfrecord_fs._storage.hash_partitions import LEVELS, HashPartitions
from tfrecord_fs._storage.spool import Spool

Entries: TypeAlias = npt.NDArray[np.uint64]

NUMBER = 2
_SPOOLED_BYTES, _RUN_BYTES = 256 * KIB, 4 * MIB
HELD_ENTRIES = 1 << 20


class EntrySpool:
    """Entries in the order they were added, in memory while they are few and then in a file."""

    def __init__(self, width: int) -> None:
        self.count, self._width = 0, width
        self._spool = Spool(_SPOOLED_BYTES)

    def add(self, entries: Entries) -> None:
        self._spool.append(entries.tobytes())
        self.count += len(entries)

    def slices(self, size: int) -> Iterator[Entries]:
        """The entries from the first on, so many at a time."""
        step = 8 * self._width * size
        for start in range(0, self._spool.size, step):
            data = self._spool.read(start, start + step)
            yield np.frombuffer(data, np.uint64).reshape(-1, self._width)

    def close(self) -> None:
        self._spool.close()


class Matches(NamedTuple):
    """Some entries of each side. `paired_a[i]` and `paired_b[i]` have the same hash."""

    paired_a: Entries
    paired_b: Entries
    only_a: Entries
    only_b: Entries


class Matcher:
    """Collects the entries of sides 0 and 1. Equal hashes are paired in the order of records."""

    def __init__(self, width: int, level: int = 0) -> None:
        self._width, self._level = width, level
        self._sides = [HashPartitions(level, _RUN_BYTES) for _ in range(2)]
        self._held = [bytearray(), bytearray()]
        self._first_hash: Entries | None = None
        self._is_one_hash = True

    def add(self, side: int, entries: Entries) -> None:
        if not len(entries):
            return
        if self._first_hash is None:
            self._first_hash = entries[0, :2].copy()
        self._is_one_hash = self._is_one_hash and bool((entries[:, :2] == self._first_hash).all())
        self._held[side] += entries.tobytes()
        if len(self._held[side]) >= _RUN_BYTES:
            self._spill(side)

    def matches(self) -> Iterator[Matches]:
        """Every entry, once."""
        none = self._parse(b"")
        for side in range(2):
            self._spill(side)
        for partition, count in enumerate(self._sides[0].rows + self._sides[1].rows):
            a, b = (Dealer(map(self._parse, side.read(partition))) for side in self._sides)
            is_small = count <= HELD_ENTRIES or self._level == LEVELS - 1
            if is_small or self._is_one_hash:  # With one hash, any two slices pair as the whole.
                size = None if is_small else HELD_ENTRIES // 2
                while any(
                    map(len, pair := [np.concatenate([none, *x.take(size)]) for x in (a, b)])
                ):
                    yield _match(*pair)
            else:
                with contextlib.closing(Matcher(self._width, self._level + 1)) as finer:
                    for side, dealer in enumerate((a, b)):
                        for entries in dealer.take(None):
                            finer.add(side, entries)
                    yield from finer.matches()

    def _spill(self, side: int) -> None:
        entries, self._held[side] = self._parse(self._held[side]), bytearray()
        self._sides[side].add(entries[:, 0], lambda rows: entries.take(rows, axis=0).tobytes())

    def _parse(self, data: bytes | bytearray) -> Entries:
        return np.frombuffer(data, np.uint64).reshape(-1, self._width)

    def close(self) -> None:
        for side in self._sides:
            side.close()


def _by_number(entries: Entries) -> Entries:
    numbers = entries[:, NUMBER]
    return entries if (numbers[:-1] <= numbers[1:]).all() else entries[numbers.argsort()]


def _match(a: Entries, b: Entries) -> Matches:
    if not (len(a) and len(b)):
        return Matches(a[:0], b[:0], a, b)
    a, b = _by_number(a), _by_number(b)
    first, second = (np.concatenate([a[:, lane], b[:, lane]]) for lane in (0, 1))
    order = first.argsort(kind="stable")
    is_new = np.diff(first[order]) != 0
    if (np.diff(second[order]) != 0)[~is_new].any():  # Two hashes share their first word.
        order = np.lexsort((second, first))
        is_new = (np.diff(first[order]) != 0) | (np.diff(second[order]) != 0)
    # Within each group of equal hashes, the entries of A come first.
    starts = np.flatnonzero(np.concatenate([[True], is_new]))
    in_a = np.add.reduceat(order < len(a), starts, dtype=np.int64)
    pairs = np.minimum(in_a, np.diff(starts, append=len(order)) - in_a)
    positions = np.arange(pairs.sum()) + np.repeat(starts - (pairs.cumsum() - pairs), pairs)
    rows_a, rows_b = order[positions], order[positions + np.repeat(in_a, pairs)] - len(a)
    paired = a.take(rows_a, axis=0), b.take(rows_b, axis=0)
    return Matches(*paired, np.delete(a, rows_a, axis=0), np.delete(b, rows_b, axis=0))
