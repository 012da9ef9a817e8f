"""Verified records that lie in one buffer."""

from dataclasses import dataclass

from tfrecord_fs._base.errors import CorruptRecordError
from tfrecord_fs._formats.framing.kernels import kernels
from tfrecord_fs._formats.framing.layout import FOOTER_BYTES, HEADER_BYTES, OVERHEAD, Buffer


@dataclass(frozen=True, slots=True)
class RecordBlock:
    """Consecutive records of one file: payload `i` is `data[starts[i]:ends[i]]`."""

    data: Buffer
    starts: memoryview  # of int64
    ends: memoryview  # of int64
    url: str  # without credentials
    first: int  # the number, in its file, of the first record
    origin: int  # the offset of `data[0]` in the file's decompressed bytes

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def end(self) -> int:
        """Where the last frame ends in the file's decompressed bytes."""
        return self.origin + self.ends[-1] + FOOTER_BYTES

    @property
    def has_payloads(self) -> bool:
        """False for a large record that was verified but not kept. `data` is then its checksum."""
        return len(self.data) >= self.ends[-1]

    def cut(self, start: int, stop: int) -> "RecordBlock":
        starts, ends = self.starts[start:stop], self.ends[start:stop]
        return RecordBlock(self.data, starts, ends, self.url, self.first + start, self.origin)

    def payloads(self) -> list[bytes]:
        return kernels.slices(self.data, self.starts, self.ends)

    def offset(self, i: int) -> int:
        """Where the frame of record `i` starts in the file's decompressed bytes."""
        return self.origin + self.starts[i] - HEADER_BYTES

    def error_at(self, i: int, cause: str) -> CorruptRecordError:
        """The error for a record whose frame is valid and whose payload is not."""
        record, offset = self.first + i, self.offset(i)
        message = f"{self.url}: record {record:,} at byte {offset:,}: {cause}"
        size = self.ends[i] - self.starts[i] + OVERHEAD
        return CorruptRecordError(message, self.url, offset, record, size)
