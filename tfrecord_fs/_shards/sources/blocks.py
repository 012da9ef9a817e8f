"""The unit that a scan yields: payloads in one buffer, and where each of them came from."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from tfrecord_fs._base.dealer import Dealer
from tfrecord_fs._base.errors import CorruptRecordError
from tfrecord_fs._formats.example.payloads import Payloads, RecordRef, pack
from tfrecord_fs._formats.framing.block import RecordBlock
from tfrecord_fs._formats.framing.kernels import kernels
from tfrecord_fs._formats.framing.layout import HEADER_BYTES, OVERHEAD
from tfrecord_fs._storage.store import File

if TYPE_CHECKING:  # Streaming starts faster without NumPy.
    from tfrecord_fs._shards.index.format import Int64s


@dataclass(frozen=True, slots=True)
class Origins:
    """Where some records came from. It keeps no payload alive, so it can outlive its block.

    Attributes:
        file_numbers: For each record, which of `files` has it. None if there is only one file.
        records: Each record's number in its file.
        indices: Each record's number in the whole data set, which is its `__index`.
        frame_base: Added to `payload_starts`, it gives each frame's offset in the file.
        payload_starts: None for records that were fetched by number.
    """

    files: Sequence[File]
    file_numbers: "Int64s | None"
    records: "range | Int64s"
    indices: "range | Int64s"
    frame_base: int = 0
    payload_starts: memoryview | None = None

    def __len__(self) -> int:
        return len(self.records)

    def cut(self, start: int, stop: int) -> "Origins":
        rows = slice(start, stop)
        file_numbers = None if self.file_numbers is None else self.file_numbers[rows]
        starts = None if self.payload_starts is None else self.payload_starts[rows]
        records, indices = self.records[rows], self.indices[rows]
        return Origins(self.files, file_numbers, records, indices, self.frame_base, starts)

    def take(self, rows: "Int64s") -> "Origins":
        import numpy as np

        def pick(numbers: "range | Int64s") -> "Int64s":
            return rows + numbers.start if isinstance(numbers, range) else numbers[rows]

        file_numbers = None if self.file_numbers is None else self.file_numbers[rows]
        starts = self.payload_starts and np.asarray(self.payload_starts)[rows].data
        records, indices = pick(self.records), pick(self.indices)
        return Origins(self.files, file_numbers, records, indices, self.frame_base, starts)

    def reference(self, row: int) -> RecordRef:
        """One record, as an error names it."""
        file = self.files[0 if self.file_numbers is None else self.file_numbers[row]]
        starts = self.payload_starts
        offset = None if starts is None else self.frame_base + starts[row]
        return RecordRef(int(self.records[row]), file.url, offset)


@dataclass(frozen=True, slots=True)
class ScanBlock:
    """Verified records, whether they were streamed or fetched. There is at least one."""

    payloads: Payloads
    origins: Origins

    @classmethod
    def of(cls, block: RecordBlock, file: File, first_index: int) -> Self:
        """From what the frame scanner found in a file."""
        records = range(block.first, block.first + len(block))
        indices = range(first_index, first_index + len(block))
        origins = Origins([file], None, records, indices, block.origin - HEADER_BYTES, block.starts)
        return cls(Payloads.of(block), origins)

    @classmethod
    def single(cls, payload: bytes, file: File, record: int, index: int) -> Self:
        """One record that was fetched alone, by its number in a file and in the data set."""
        origins = Origins([file], None, range(record, record + 1), range(index, index + 1))
        return cls(pack([payload]), origins)

    def __len__(self) -> int:
        return self.payloads.rows

    def cut(self, start: int, stop: int) -> Self:
        payloads, origins = self.payloads.cut(start, stop), self.origins.cut(start, stop)
        return replace(self, payloads=payloads, origins=origins)

    def take(self, rows: "Int64s") -> Self:
        """Some records, in rising order. A few are copied, so that the buffer can be freed."""
        import numpy as np

        if len(rows) == len(self):
            return self
        data, starts, ends = self.payloads
        payloads = Payloads(data, np.asarray(starts)[rows].data, np.asarray(ends)[rows].data)
        if 2 * len(rows) < len(self):
            payloads = pack(kernels.slices(*payloads))
        return replace(self, payloads=payloads, origins=self.origins.take(rows))

    def copies(self) -> Iterator[bytes]:
        """The payloads as `bytes`, each made when it is reached."""
        return kernels.iter_slices(*self.payloads)

    def error_at(self, row: int, cause: str) -> CorruptRecordError:
        """The error for a record whose frame is valid and whose payload is not."""
        record, url, offset = self.origins.reference(row)
        at = "" if offset is None else f" at byte {offset:,}"
        size = self.payloads.ends[row] - self.payloads.starts[row] + OVERHEAD
        message = f"{url}: record {record:,}{at}: {cause}"
        return CorruptRecordError(message, url, offset, record, size)


def between(blocks: Iterable[ScanBlock], start: int, stop: int | None) -> Iterator[ScanBlock]:
    """The records from one position up to another. No block beyond them is asked for."""
    dealer = Dealer(blocks, cut=ScanBlock.cut)
    collections.deque(dealer.take(start), 0)  # This skips the earlier records.
    return dealer.take(None if stop is None else stop - start)
