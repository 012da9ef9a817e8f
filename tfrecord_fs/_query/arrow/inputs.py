"""Regroups by rows and bytes: a scan's blocks for the decoder, and batches for their readers."""

import bisect
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tfrecord_fs._base.config import KIB, MIB
from tfrecord_fs._formats.example.arrays import Offsets
from tfrecord_fs._formats.example.payloads import Payloads, RecordRef
from tfrecord_fs._shards.index.numbering import as_array
from tfrecord_fs._shards.sources.blocks import Origins, ScanBlock
from tfrecord_fs._storage.store import File

# Each column of an input costs some microseconds of Python, which its bytes have to repay. If
# inputs did not grow with the number of columns, time would be quadratic in that number.
INPUT_BYTES, _BYTES_PER_COLUMN, _LARGEST_INPUT = 4 * MIB, 4 * KIB, 256 * MIB
INPUT_ROWS = 1 << 16


def input_bytes(columns: int, per_column: int = _BYTES_PER_COLUMN) -> int:
    """The size of an input for a table of so many columns."""
    return max(INPUT_BYTES, columns * per_column)


class RowOrigins:
    """The origins of several blocks, addressed by row."""

    def __init__(self, parts: Sequence[Origins]) -> None:
        self._parts = parts
        self._first_rows = list(itertools.accumulate(map(len, parts), initial=0))

    def __len__(self) -> int:
        return self._first_rows[-1]

    def reference(self, row: int) -> RecordRef:
        number = bisect.bisect_right(self._first_rows, row) - 1
        return self._parts[number].reference(row - self._first_rows[number])

    def indices(self) -> Offsets:
        """Each row's `__index`."""
        return np.concatenate([as_array(part.indices) for part in self._parts])

    def files(self) -> tuple[list[File], Offsets]:
        """The files that the rows came from, and for each row the position of its own."""
        files: list[File] = []
        positions = []
        for part in self._parts:
            numbers = np.zeros(1, np.int64) if part.file_numbers is None else part.file_numbers
            used, inverse = np.unique(numbers, return_inverse=True)
            positions.append(np.broadcast_to(inverse + len(files), len(part)))
            files += (part.files[number] for number in used.tolist())
        return files, np.concatenate(positions)


@dataclass(frozen=True)
class DecodeInput:
    """The records that become one chunk of each column."""

    blocks: Sequence[ScanBlock]

    @property
    def payloads(self) -> list[Payloads]:
        return [block.payloads for block in self.blocks]

    @functools.cached_property
    def origins(self) -> RowOrigins:
        return RowOrigins([block.origins for block in self.blocks])


class InputCutter:
    """Cuts a stream of blocks into inputs of about `size` bytes, which may change meanwhile."""

    def __init__(self, blocks: Iterable[ScanBlock], size: int | None = None) -> None:
        self.size = size or input_bytes(0)
        self._blocks = iter(blocks)
        self._rest: ScanBlock | None = None

    def peek(self) -> ScanBlock | None:
        """The block that the next input starts with."""
        self._rest = self._rest or next(self._blocks, None)
        return self._rest

    def inputs(self, max_rows: int = INPUT_ROWS, limit: int | None = None) -> Iterator[DecodeInput]:
        """The next `limit` records, or all. No block beyond them is asked for."""
        while blocks := self._take(max_rows if limit is None else min(max_rows, limit)):
            if limit is not None:
                limit -= sum(map(len, blocks))
            yield DecodeInput(blocks)

    def _take(self, rows: int) -> list[ScanBlock]:
        taken: list[ScanBlock] = []
        room = min(self.size, _LARGEST_INPUT)
        while rows and (block := self.peek()):
            _, starts, ends = block.payloads
            fitting = bisect.bisect_right(ends, starts[0] + room)
            count = min(rows, fitting if taken else max(fitting, 1))
            self._rest = block.cut(count, len(block)) if count < len(block) else None
            if count:
                taken.append(block.cut(0, count) if self._rest else block)
                rows, room = rows - count, room - (ends[count - 1] - starts[0])
            if self._rest or room <= 0:
                break
        return taken


def batch_groups(
    batches: Iterable[pa.RecordBatch], max_rows: int, enough_bytes: int
) -> Iterator[list[pa.RecordBatch]]:
    """Slices of the batches, in groups that end at `max_rows` or once they have `enough_bytes`."""
    held: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in batches:
        row_bytes = batch.get_total_buffer_size() // max(len(batch), 1)
        while batch:
            count = min(len(batch), max_rows - rows)
            held.append(batch[:count])
            batch = batch[count:] or None  # An empty slice would keep a huge batch in memory.
            rows, size = rows + count, size + row_bytes * count
            if rows == max_rows or size >= enough_bytes:
                yield held
                held, rows, size = [], 0, 0
    if held:
        yield held
