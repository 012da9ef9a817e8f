"""Keeping damaged deflate data from repeating records.

Damage can turn into an order to copy earlier output, whole records and their checksums included.
"""

import collections
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace

from tfrecord_fs._config import KIB
from tfrecord_fs._errors import CorruptRecordError
from tfrecord_fs._framing.batch import Batch

_REACH = 32 * KIB  # how far back deflate can copy from
_WATCHED = 8 * _REACH  # how long after damage a copy is suspect
_CAUSE = "it repeats an earlier record, as damaged compressed data can make it do; skipped"


def without_echoes(
    items: Iterable[Batch | CorruptRecordError],
) -> Iterator[Batch | CorruptRecordError]:
    """Report the copies that follow damage, unless records were repeating before it too."""
    recent: collections.deque[tuple[int, bytes]] = collections.deque()
    seen: set[bytes] = set()
    watch_until, repeating = -1, False
    for item in items:
        if isinstance(item, CorruptRecordError):
            if (item.offset or 0) > watch_until:
                seen = {payload for _, payload in recent}
                repeating = len(seen) < len(recent)
            watch_until = (item.offset or 0) + (item.size or 0) + _WATCHED
            yield item
            continue
        if item.offset(0) <= watch_until and not repeating:
            yield from _filtered(item, seen)
        else:
            yield item
        _remember(item, recent)


def _filtered(batch: Batch, seen: set[bytes]) -> Iterator[Batch | CorruptRecordError]:
    echoes = []
    for payload in batch.payloads():
        echoes.append(payload in seen)
        if len(payload) < _REACH:
            seen.add(payload)
    start = 0
    for is_echo, run in itertools.groupby(echoes):
        end = start + len(list(run))
        if is_echo:
            yield from (batch.error_at(i, _CAUSE) for i in range(start, end))
        else:
            starts, ends = batch.starts[start:end], batch.ends[start:end]
            yield replace(batch, starts=starts, ends=ends, first=batch.first + start)
        start = end


def _remember(batch: Batch, recent: collections.deque[tuple[int, bytes]]) -> None:
    """Keep the offsets and payloads of the records that deflate can still copy from."""
    horizon = batch.origin + batch.ends[-1] - _REACH
    numbers = itertools.takewhile(lambda i: batch.offset(i) >= horizon, reversed(range(len(batch))))
    for i in reversed(list(numbers)):
        recent.append((batch.offset(i), bytes(batch.data[batch.starts[i] : batch.ends[i]])))
    while recent and recent[0][0] < horizon:
        recent.popleft()
