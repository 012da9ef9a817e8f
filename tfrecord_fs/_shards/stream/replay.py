"""Resumes a compressed stream that had to be downloaded and decompressed again.

A byte that was garbled in transit can make the codec copy a whole record into another's place long
before anything fails. So the second scan has to confirm what the first has already delivered.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from tfrecord_fs._base.errors import CorruptRecordError
from tfrecord_fs._formats.framing.block import RecordBlock
from tfrecord_fs._formats.framing.kernels import kernels
from tfrecord_fs._formats.framing.layout import FOOTER_BYTES, HEADER_BYTES, Buffer
from tfrecord_fs._formats.framing.scanner import Item


@dataclass
class DeliveredRecords:
    """A summary of the records and errors that a scan has delivered so far."""

    checksums: bool  # whether the scan verifies the frames' checksums
    records: int = 0
    crc: int = 0  # of their frames
    errors: int = 0

    def add(self, block: RecordBlock) -> None:
        start, end = block.starts[0] - HEADER_BYTES, block.ends[-1] + FOOTER_BYTES
        frames: Buffer = memoryview(block.data)[start:end]
        if not block.has_payloads:
            frames = block.data
        elif start < 0 or not self.checksums:
            # A record that spanned chunks comes without its frame, and two scans may cut their
            # chunks differently. Framing the payloads anew gives both the same bytes.
            frames = kernels.frame_slices(block.data, block.starts, block.ends)
        self.crc = kernels.crc32c(frames, self.crc)
        self.records += len(block)

    def rest_of(self, items: Iterator[Item], url: str) -> Iterator[Item]:
        """Skip the items of a second scan that were already delivered, which must match."""
        again, rest = DeliveredRecords(self.checksums), None
        while again.records < self.records or again.errors < self.errors:
            item = next(items, None)
            if isinstance(item, RecordBlock) and again.records < self.records:
                count = min(len(item), self.records - again.records)
                again.add(item.cut(0, count))
                rest = item.cut(count, len(item))
            elif isinstance(item, CorruptRecordError) and again.errors < self.errors:
                again.errors += 1
            elif isinstance(item, CorruptRecordError):
                yield item  # The second download was garbled too, or the damage is real.
                again.errors = self.errors
            else:
                break
        if again != self:
            raise ConnectionError(
                f"{url}: the store sent a wrong byte once, and some of the {self.records:,} "
                "records read before it showed are wrong; read the file again"
            )
        if rest:
            yield rest
        yield from items
