"""Keeping damaged deflate data from repeating records.

Damage can turn into an order to copy earlier output, whole records and their checksums included.
A copy reaches back 32 KiB at most and has a broken record at each end, so an echo is a short run
between two damaged places, of records that all came just before.
"""

import collections
from collections.abc import Iterable, Iterator

from tfrecord_fs._config import KIB
from tfrecord_fs._errors import CorruptRecordError
from tfrecord_fs._framing.block import RecordBlock
from tfrecord_fs._framing.layout import OVERHEAD

_REACH = 32 * KIB
_CAUSE = "it repeats an earlier record, as damaged compressed data can make it do; skipped"


class _Recent:
    """The last records given, as far back as deflate can copy from."""

    def __init__(self) -> None:
        self._payloads: collections.deque[bytes] = collections.deque()
        self._bytes = 0

    def add(self, block: RecordBlock) -> RecordBlock:
        first = len(block)
        while first and block.ends[-1] - block.starts[first - 1] < _REACH:
            first -= 1
        for start, end in zip(block.starts[first:], block.ends[first:], strict=True):
            self._payloads.append(bytes(block.data[start:end]))
            self._bytes += end - start + OVERHEAD
        while self._bytes > 2 * _REACH:
            self._bytes -= len(self._payloads.popleft()) + OVERHEAD
        return block

    def is_echo(self, run: list[RecordBlock]) -> bool:
        """Where the data repeats by itself, a repeat shows nothing."""
        payloads = [payload for block in run for payload in block.payloads()]
        before, now = set(self._payloads), set(payloads)
        return now <= before and (len(before), len(now)) == (len(self._payloads), len(payloads))


def without_echoes(
    items: Iterable[RecordBlock | CorruptRecordError],
) -> Iterator[RecordBlock | CorruptRecordError]:
    """The items, with a report in place of each echoed record."""
    recent = _Recent()
    run: list[RecordBlock] | None = (
        None  # held back since the last damage, while it could be an echo
    )
    for item in items:
        if isinstance(item, CorruptRecordError):
            if run and item.size and recent.is_echo(run):
                yield from (block.error_at(i, _CAUSE) for block in run for i in range(len(block)))
            else:
                yield from map(recent.add, run or ())
            run = [] if item.size else None
            yield item
        elif run is None:
            yield recent.add(item)
        else:
            run.append(item)
            if item.origin + item.ends[-1] - run[0].offset(0) >= _REACH:
                yield from map(recent.add, run)
                run = None
    yield from map(recent.add, run or ())
