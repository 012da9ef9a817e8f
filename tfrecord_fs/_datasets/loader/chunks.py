"""A loader's buffer for columns, which has no Python object for a record.

Each fetch deals its records out to the chunks of the window, which are its consecutive rows in the
shuffled order. A chunk is put in order when its turn comes, and is freed after that.
"""

import contextlib
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.errors import TFRecordError, report
from tfrecord_fs._base.threads import map_on_cores
from tfrecord_fs._datasets.batches.reading import ColumnReader, Rows
from tfrecord_fs._datasets.loader.buffer import FETCHES_AT_ONCE, Reading, Window, WindowBuffer
from tfrecord_fs._datasets.loader.tickets import numbers_of
from tfrecord_fs._formats.example.arrays import Flags, arrow_of
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.sources.joined import rows_by_label

_CHUNK_BYTES, _MOST_CHUNKS, _MOST_WORKERS = 6 * MIB, 64, 3

_Piece: TypeAlias = tuple[Int64s, Rows]  # rows of a chunk, and their records


@dataclass
class _Chunks:
    size: int  # the rows in each
    pieces: list[list[_Piece]]


class Chunk(NamedTuple):
    """Consecutive rows of an epoch. `batch` lacks those that are not `kept`."""

    tickets: Int64s
    kept: Flags
    batch: pa.RecordBatch


class ChunkBuffer(WindowBuffer[_Chunks]):
    def __init__(self, reader: ColumnReader, reading: Reading) -> None:
        self._reader = reader
        super().__init__(reader.records, reading)

    def room_for(self, count: int, size: int) -> _Chunks:
        kinds = self._reader.schema.schema.types
        if all(map(pa.types.is_primitive, kinds)):  # Numbers take less room than their payloads.
            size = min(size, count * sum(kind.bit_width for kind in kinds) // 8)
        rows = -(-count // min(size // _CHUNK_BYTES + 1, _MOST_CHUNKS))
        return _Chunks(rows, [[] for _ in range(0, count, rows)])

    def fetch_bytes(self, numbers: Int64s) -> int:
        # Each fetch would read the same row groups of stored columns again.
        return 1 << 60 if self._reader.prefers_stored(numbers) else super().fetch_bytes(numbers)

    def fetch(self, window: Window[_Chunks], rows: Int64s) -> list[TFRecordError]:
        numbers, chunks = numbers_of(window.tickets[rows]), window.held
        is_first = np.diff(numbers, prepend=-1) > 0
        found, errors = self._reader.read(numbers[is_first], FETCHES_AT_ONCE, self.merging)
        sources = np.cumsum(is_first) - 1
        if errors:
            is_kept = np.isin(numbers, found.numbers)
            rows, sources = rows[is_kept], np.searchsorted(found.numbers, numbers[is_kept])
        for chunk, own in rows_by_label((rows // chunks.size).astype(np.uint8)):
            chunks.pieces[chunk].append((rows[own] - chunk * chunks.size, found.take(sources[own])))
        return errors

    def chunks(self) -> Generator[Chunk, None, None]:
        """Every chunk of every window, decoded and put in order ahead of the reader."""
        while window := self.window():
            results = map_on_cores(self._ordered, self._handed_out(window), _MOST_WORKERS)
            with contextlib.closing(results):
                for chunk, errors in results:
                    report(errors, self.records.on_damage)
                    yield chunk

    def _handed_out(self, window: Window[_Chunks]) -> Iterator[tuple[Int64s, list[_Piece]]]:
        while window.held.pieces:
            tickets = window.tickets[window.done : window.done + window.held.size]
            window.done += len(tickets)
            self.fetch_ahead()
            yield tickets, window.held.pieces.pop(0)

    def _ordered(self, job: tuple[Int64s, list[_Piece]]) -> tuple[Chunk, list[TFRecordError]]:
        tickets, pieces = job
        rows, batches, errors = [np.empty(0, np.int64)], [], []
        for is_decoded in True, False:
            if some := [piece for piece in pieces if piece[1].is_decoded == is_decoded]:
                own = np.concatenate([own for own, _ in some])
                order = _rising_order(own, len(tickets))
                decoded, own_errors = self._reader.decoded([found for _, found in some], order)
                own = own[order]
                is_kept = np.isin(numbers_of(tickets[own]), decoded.numbers) if own_errors else ...
                rows.append(own[is_kept])
                batches.append(decoded.batch)
                errors += own_errors
        pieces.clear()
        placed, batch = np.concatenate(rows), self._reader.joined(batches)
        if len(batches) > 1:
            batch = batch.take(arrow_of(_rising_order(placed, len(tickets))))
        kept = np.zeros(len(tickets), bool)
        kept[placed] = True
        return Chunk(tickets, kept, batch), errors


def _rising_order(rows: Int64s, count: int) -> Int64s:
    """Like `argsort` for distinct rows below `count`, and much faster."""
    sources = np.full(count, -1)
    sources[rows] = np.arange(len(rows))
    return sources[sources >= 0]
