"""Deals payloads out, in order, to shards of equal length."""

import contextlib
import pickle
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.dealer import Dealer, equal_counts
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
        dealer = Dealer(payloads, lambda some: some.rows, Payloads.cut)

        def take(count: int | None) -> Iterator[Payloads]:
            for some in dealer.take(count):
                yield some
                advance(some.rows)

        yield map(take, equal_counts(total or 0, shards))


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
