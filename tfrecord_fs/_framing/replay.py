"""Going on in a compressed stream that had to be fetched and inflated again.

A byte that was garbled on its way can make inflate copy a whole record into another's place well
before anything fails. So the second reading has to confirm what the first has already given.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from tfrecord_fs._errors import CorruptRecordError
from tfrecord_fs._framing.block import RecordBlock
from tfrecord_fs._framing.kernels import kernels
from tfrecord_fs._framing.layout import FOOTER_BYTES, HEADER_BYTES, Buffer

Items = Iterator[RecordBlock | CorruptRecordError]


@dataclass
class DeliveredRecords:
    """What a scan has passed on so far."""

    checksums: bool  # whether the frames' own were verified
    records: int = 0
    crc: int = 0  # of their frames
    reports: int = 0

    def add(self, block: RecordBlock) -> None:
        start, end = block.starts[0] - HEADER_BYTES, block.ends[-1] + FOOTER_BYTES
        frames: Buffer = memoryview(block.data)[start:end]
        # A record that spanned chunks is held without its frame, and unverified frames may differ
        # from the one that it is given here.
        if start < 0 or not self.checksums:
            frames = kernels.frame_slices(block.data, block.starts, block.ends)
        self.crc = kernels.crc32c(frames, self.crc)
        self.records += len(block)

    def rest_of(self, items: Items, url: str) -> Items:
        """Of a new scan from the same start, what is still to be passed on."""
        again, rest = DeliveredRecords(self.checksums), None
        while again.records < self.records or again.reports < self.reports:
            item = next(items, None)
            if isinstance(item, RecordBlock) and again.records < self.records:
                count = min(len(item), self.records - again.records)
                again.add(item.cut(0, count))
                rest = item.cut(count, len(item))
            elif isinstance(item, CorruptRecordError) and again.reports < self.reports:
                again.reports += 1
            elif isinstance(item, CorruptRecordError):
                yield item  # This reading was garbled too, or the damage is real.
                again.reports = self.reports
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
