"""Holds the records of a compressed stream back until damage to them would have shown.

Damaged compressed data can decode to a copy of an earlier frame, valid checksums included. The
damage shows only later, as a broken frame or in the codec's own checksum. So a block is released
when that checksum has matched, or when enough further bytes have decoded without an error. The
blocks that an error finds still held are searched for copies.
"""

import collections
from collections.abc import Iterable, Iterator

from tfrecord_fs._base.config import KIB, MIB, settings
from tfrecord_fs._base.errors import CorruptRecordError, TFRecordError, TruncatedError
from tfrecord_fs._formats.compression.codecs import Codec
from tfrecord_fs._formats.framing.block import RecordBlock
from tfrecord_fs._formats.framing.scanner import LARGE_RECORD, Item
from tfrecord_fs._shards.stream.copies import CopyFilter, SeenPayloads, first_repeat
from tfrecord_fs._shards.stream.decoding import CheckedPrefix

# bz2 finds damage at the end of a block and xz at the end of a chunk, which can take 2 MiB.
_DISTANCE: dict[Codec, int] = {"bz2": 2 * MIB, "xz": 2 * MIB}
_USUAL_DISTANCE = MIB
_LONGEST_HOLD = 4 * MIB  # Holding more costs a valid file measurable time in page faults.
# How far back a codec copies from at its default settings.
_REACH: dict[Codec, int] = {"bz2": 2 * MIB, "xz": 8 * MIB, "zstd": 8 * MIB}
_USUAL_REACH = 64 * KIB
# This many records at the start are compared with each other instead of held, so `head` is quick.
_OPENING_RECORDS = 32


class LookAhead:
    """Filters the items of one scan of a compressed fragment.

    Args:
        codec: The fragment's codec.
        checked: The chunks that are being scanned, which tell how far checksums have matched.
        recover: Whether the scan goes on after damage.
        concurrent_readers: How many readers share the read-ahead.
    """

    def __init__(
        self, codec: Codec, checked: CheckedPrefix, recover: bool, concurrent_readers: int
    ) -> None:
        self._codec, self._checked, self._recover = codec, checked, recover
        self._budget = settings.read_ahead_bytes // (4 * concurrent_readers)
        self._distance = _DISTANCE.get(codec, _USUAL_DISTANCE)
        self._reach = min(_REACH.get(codec, _USUAL_REACH), max(self._budget, _USUAL_REACH))
        self._held: collections.deque[RecordBlock] = collections.deque()
        self._released: collections.deque[RecordBlock] = collections.deque()  # within reach
        # A damaged bz2 block also gives its records in another order, which no repeat shows.
        self._may_reorder = codec == "bz2"
        self._opening = None if self._may_reorder else SeenPayloads(self._distance)
        self._hold_all_until = 0
        self._copies: CopyFilter | None = None  # in use from damage until `_suspect_until`
        self._suspect_until = 0

    def filter(self, items: Iterable[Item]) -> Iterator[Item]:
        """The same items in the same order, without the records that may be copies."""
        try:
            for item in items:
                if isinstance(item, RecordBlock):
                    yield from self._on_block(item)
                else:
                    yield from self._on_error(item)
                del item  # It may be one huge record, and the next is about to be read.
        except (TFRecordError, OSError):  # A limit or a failing store says nothing of the data.
            yield from self._release_all()
            raise
        yield from self._release_all()

    def _on_block(self, block: RecordBlock) -> Iterator[Item]:
        count, end = len(block), block.end
        if count == 1 and end - block.offset(0) >= LARGE_RECORD:
            # Holding it would keep one more large record in memory.
            self._opening = None
            yield from self._release_all()
            yield block
        elif self._copies and block.offset(0) < self._suspect_until:
            self._remember(block)
            yield from self._copies.add(block)
        else:
            if self._copies:
                yield from self._release_all()
            first = 0 if self._opening is None else self._count_opening(self._opening, block)
            if first:
                yield self._remember(block if first == count else block.cut(0, first))
            if first < count:
                self._held.append(block.cut(first, count) if first else block)
                trusted = end - self._distance if end >= self._hold_all_until else 0
                if (trusted := max(trusted, self._checked.end)) > 0:
                    yield from self._release(trusted)

    def _count_opening(self, seen: SeenPayloads, block: RecordBlock) -> int:
        """How many of the block's records need no holding, because they are first of their kind."""
        is_short = len(block) <= 4 * _OPENING_RECORDS  # Comparing it all is cheaper than a cut.
        repeats = seen.add(block if is_short else block.cut(0, _OPENING_RECORDS))
        if True in repeats:
            # Where records repeat, a copy often breaks no frame. Wait longer for the checksum.
            self._opening = None
            self._hold_all_until = block.offset(0) + min(_LONGEST_HOLD, self._budget)
            return repeats.index(True)
        if len(seen) >= _OPENING_RECORDS or block.end - self._checked.end > self._distance:
            self._opening = None
        return len(repeats)

    def _on_error(self, error: CorruptRecordError) -> Iterator[Item]:
        self._opening = None
        yield from self._release(self._checked.end)
        # Cutting a stream short does not change what comes before the cut.
        is_cut = isinstance(error, TruncatedError) and not self._copies
        if is_cut or (error.offset or 0) < self._checked.end:
            yield from self._release_all()
            yield error
        elif self._recover:
            if not self._copies:
                self._copies = CopyFilter(self._codec, self._released, self._reach, self._distance)
            while self._held:
                yield from self._copies.add(self._remember(self._held.popleft()))
            yield from self._copies.damage(error)
            self._suspect_until = (error.offset or 0) + (error.size or 0) + self._distance
        else:
            held, self._held = self._held, collections.deque()
            stop = held[0].first if held else None
            if not self._may_reorder:
                stop = first_repeat(self._released, held)
            for block in held:
                if kept := block if stop is None else block.cut(0, max(stop - block.first, 0)):
                    yield kept
            if stop is not None:
                error.args = (
                    f"{error}; reading stopped at record {stop:,}, because damaged compressed data "
                    'can turn that record and later ones into copies; on_error="skip" continues',
                )
            yield error

    def _release(self, offset: int) -> Iterator[RecordBlock]:
        """Release the held blocks that end at or before an offset."""
        while self._held and self._held[0].end <= offset:
            yield self._remember(self._held.popleft())

    def _release_all(self) -> Iterator[Item]:
        if self._copies:
            yield from self._copies.finish()
            self._copies = None
        if self._held:
            yield from self._release(self._held[-1].end)

    def _remember(self, block: RecordBlock) -> RecordBlock:
        self._released.append(block)
        oldest = block.origin - self._reach
        while oldest > 0 and self._released[0].end < oldest:
            self._released.popleft()
        return block
