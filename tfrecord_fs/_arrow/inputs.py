"""Gathers records into groups, each of which becomes one chunk of a table."""

import bisect
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tfrecord_fs._config import MIB
from tfrecord_fs._example.arrays import Offsets
from tfrecord_fs._example.payloads import Locate, Payloads, RecordRef
from tfrecord_fs._framing.block import RecordBlock
from tfrecord_fs._framing.layout import HEADER_BYTES
from tfrecord_fs._storage.store import File

GROUP_BYTES = 4 * MIB  # enough to repay the work in Python for each column
GROUP_ROWS = 1 << 16


class Origin(NamedTuple):
    """So many consecutive rows come from this file."""

    file: File
    rows: int


@dataclass(frozen=True)
class DecodeInput:
    runs: Sequence[Payloads]
    origins: Sequence[Origin]
    locate: Locate  # It keeps no payloads alive, as it outlives the group.
    indices: range | Offsets  # each row's `__index`


class Grouper:
    """Cuts a stream of batches into groups, and numbers their rows from `first_index`."""

    def __init__(self, batches: Iterable[RecordBlock], files: Iterable[File], first_index: int = 0):
        self._batches = filter(len, batches)
        self._files = {file.url: file for file in files}
        self._index = first_index
        self._rest: RecordBlock | None = None

    def groups(self, max_rows: int = GROUP_ROWS, limit: int | None = None) -> Iterator[DecodeInput]:
        """The next `limit` records, or all. Nothing beyond them is asked for."""
        stop = None if limit is None else self._index + limit
        while batches := self._take(
            max_rows if stop is None else min(max_rows, stop - self._index)
        ):
            first, self._index = self._index, self._index + sum(map(len, batches))
            yield DecodeInput(
                [Payloads(batch.data, batch.starts, batch.ends) for batch in batches],
                [Origin(self._files[batch.url], len(batch)) for batch in batches],
                _locator(batches),
                range(first, self._index),
            )

    def _take(self, rows: int) -> list[RecordBlock]:
        taken: list[RecordBlock] = []
        room = GROUP_BYTES
        while rows and (batch := self._rest or next(self._batches, None)):
            fitting = bisect.bisect_right(batch.ends, batch.starts[0] + room)
            count = min(rows, fitting if taken else max(fitting, 1))
            self._rest = batch.cut(count, len(batch)) if count < len(batch) else None
            if count:
                taken.append(batch.cut(0, count))
                rows, room = rows - count, room - (batch.ends[count - 1] - batch.starts[0])
            if self._rest or room <= 0:
                break
        return taken


def _locator(batches: Sequence[RecordBlock]) -> Locate:
    first_rows = list(itertools.accumulate(map(len, batches), initial=0))
    places = [(batch.url, batch.first, batch.origin, batch.starts) for batch in batches]

    def locate(row: int) -> RecordRef:
        number = bisect.bisect_right(first_rows, row) - 1
        (url, first, origin, starts), i = places[number], row - first_rows[number]
        return RecordRef(first + i, url, origin + starts[i] - HEADER_BYTES)

    return locate


def origin_of_rows(origins: Sequence[Origin]) -> Offsets:
    """For each row, the number of its origin."""
    return np.repeat(np.arange(len(origins), dtype=np.int64), [x.rows for x in origins])
