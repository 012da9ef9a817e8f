"""Deals payloads out, in order, to shards of equal length."""

import contextlib
import pickle
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.progress import Advance
from tfrecord_fs._formats.example.payloads import Payloads
from tfrecord_fs._storage.spool import Spool

_SPOOL_MEMORY = 64 * MIB


@contextlib.contextmanager
def deal(
    payloads: Iterable[Payloads], shards: int, total: int | None, advance: Advance
) -> Iterator[Iterator[Iterator[Payloads]]]:
    """The payloads of each shard, to be used in turn. Without a `total` they are counted first."""
    with contextlib.ExitStack() as exits:
        if total is None and shards > 1:
            payloads, total = exits.enter_context(_spooled(payloads))
        source, bounds = (
            _Source(payloads, advance),
            [(total or 0) * n // shards for n in range(shards)],
        )
        counts = [bounds[n + 1] - bounds[n] for n in range(shards - 1)]
        yield map(source.take, [*counts, None])


class _Source:
    def __init__(self, payloads: Iterable[Payloads], advance: Advance) -> None:
        self._advance = advance
        self._payloads = iter(payloads)
        self._rest: Payloads | None = None

    def take(self, count: int | None) -> Iterator[Payloads]:
        """The next `count` payloads, or all that are left."""
        while count != 0 and (some := self._rest or next(self._payloads, None)):
            rows = some.rows if count is None else min(count, some.rows)
            self._rest = some.cut(rows) if rows < some.rows else None
            count = None if count is None else count - rows
            yield some.cut(0, rows)
            self._advance(rows)


@contextlib.contextmanager
def _spooled(payloads: Iterable[Payloads]) -> Iterator[tuple[Iterator[Payloads], int]]:
    """The payloads again and their number, by way of memory or else a temporary file."""
    with contextlib.closing(Spool(_SPOOL_MEMORY)) as spool:
        extents, total = [], 0
        for some in payloads:
            if some.rows:
                extents.append(spool.append(pickle.dumps(_detached(some))))
                total += some.rows
        parts = (pickle.loads(spool.read(*extent)) for extent in extents)
        yield (Payloads(data, memoryview(a), memoryview(b)) for data, a, b in parts), total


def _detached(payloads: Payloads) -> tuple[bytes, Any, Any]:
    first = payloads.starts[0]
    data = bytes(payloads.data[first : payloads.ends[-1]])
    return data, np.subtract(payloads.starts, first), np.subtract(payloads.ends, first)
