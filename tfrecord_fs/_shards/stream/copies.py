"""Tells the records that a damaged compressed stream has copied from those that really repeat.

A record that equals no earlier one is never a copy. For one that does there is no proof either
way, but copies lie next to the damage, while real repeats are found all through the data.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from tfrecord_fs._base.errors import CorruptRecordError
from tfrecord_fs._formats.compression.codecs import Codec
from tfrecord_fs._formats.framing.block import RecordBlock
from tfrecord_fs._formats.framing.scanner import Item

_REPEATS_THAT_PROVE = 8  # This many, away from any damage, show that the data repeats by itself.
_MOST_COPIED_RECORDS = 32  # One wrong match copies fewer frames than this.


class SeenPayloads:
    """The hashes of the payloads in at least the last `reach` bytes, and at most twice that."""

    def __init__(self, reach: int) -> None:
        self._reach = reach
        self._old: set[int] = set()
        self._new: set[int] = set()
        self._new_bytes = 0

    def __len__(self) -> int:
        return len(self._old) + len(self._new)

    def add(self, block: RecordBlock) -> list[bool]:
        """Add a block's records, and say of each whether it had been seen before."""
        if self._new_bytes > self._reach:
            self._old, self._new, self._new_bytes = self._new, set(), 0
        self._new_bytes += block.end - block.offset(0)
        keys = list(map(hash, block.payloads()))
        distinct = set(keys)
        if len(distinct) == len(keys) and not (distinct & self._new or distinct & self._old):
            self._new |= distinct
            return [False] * len(keys)
        repeats = []
        for key in keys:
            repeats.append(key in self._new or key in self._old)
            self._new.add(key)
        return repeats


def first_repeat(earlier: Iterable[RecordBlock], blocks: Sequence[RecordBlock]) -> int | None:
    """The number of the first record in `blocks` that equals one before it, or None."""
    seen = SeenPayloads(1 << 62)
    for block in earlier if blocks else ():
        seen.add(block)
    for block in blocks:
        if True in (repeats := seen.add(block)):
            return block.first + repeats.index(True)
    return None


class CopyFilter:
    """For a scan that goes on after damage: reports each streak of repeats that touches damage.

    Once the data has shown that it repeats by itself, every record is kept.

    Args:
        codec: The stream's codec.
        earlier: Blocks that were released before the damage showed.
        reach: How many bytes back the codec can copy from.
        distance: How many bytes it can take for damage to show.
    """

    def __init__(
        self, codec: Codec, earlier: Iterable[RecordBlock], reach: int, distance: int
    ) -> None:
        # A damaged bz2 block can decode as a loop, which repeats records until the block ends.
        self._loop_bytes = distance if codec == "bz2" else 0
        self._seen = SeenPayloads(reach + distance)
        self._real_repeats = sum(sum(self._seen.add(block)) for block in earlier)
        self._streak: list[RecordBlock] = []  # the repeats since the last new record or damage
        self._after_damage = False

    def add(self, block: RecordBlock) -> Iterator[Item]:
        """Take the next block, and give the records that are now known to be kept."""
        if self._real_repeats >= _REPEATS_THAT_PROVE:
            yield block
            return
        start = 0
        for is_repeat, flags in itertools.groupby(self._seen.add(block)):
            part = block.cut(start, start := start + len(list(flags)))
            if is_repeat:
                self._streak.append(part)
            else:
                yield from self.finish()
                self._after_damage = False
                yield part
        if self._real_repeats >= _REPEATS_THAT_PROVE or self._is_too_long(self._loop_bytes):
            yield from self.finish()

    def damage(self, error: CorruptRecordError) -> Iterator[Item]:
        """Take the next error, and give it after whatever it decides."""
        yield from self._end_streak(touches_damage=True, loop_bytes=self._loop_bytes)
        self._after_damage = True
        yield error

    def finish(self) -> Iterator[Item]:
        """Decide on the current streak, given that no damage follows it."""
        return self._end_streak(self._after_damage, loop_bytes=0)

    def _is_too_long(self, loop_bytes: int) -> bool:
        """Whether the streak is longer than damage could have made it."""
        streak = self._streak
        if (
            not streak
            or streak[-1].first + len(streak[-1]) - streak[0].first < _MOST_COPIED_RECORDS
        ):
            return False
        return streak[-1].end - streak[0].offset(0) > loop_bytes

    def _end_streak(self, touches_damage: bool, loop_bytes: int) -> Iterator[Item]:
        is_real = self._real_repeats >= _REPEATS_THAT_PROVE or self._is_too_long(loop_bytes)
        streak, self._streak = self._streak, []
        count = sum(map(len, streak))
        if is_real or not touches_damage:
            self._real_repeats += count
            yield from streak
        elif streak:
            size = streak[-1].end - streak[0].offset(0)
            error = streak[0].error_at(
                0,
                f"{count:,} record(s) next to the damage repeat earlier ones, as damaged "
                f"compressed data can make them do; skipped {size:,} bytes",
            )
            error.size = size
            yield error
