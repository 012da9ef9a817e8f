"""Payloads that lie in a few buffers, and where in their files they came from."""

import contextvars
import itertools
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from tfrecord_fs._formats.framing.block import RecordBlock
from tfrecord_fs._formats.framing.layout import Buffer


class Payloads(NamedTuple):
    """Payload `i` is `data[starts[i]:ends[i]]`. The offsets are int64s, and ascend."""

    data: Buffer
    starts: memoryview
    ends: memoryview

    @classmethod
    def of(cls, block: RecordBlock) -> "Payloads":
        return cls(block.data, block.starts, block.ends)

    @property
    def rows(self) -> int:
        return len(self.starts)

    @property
    def span(self) -> int:
        """The bytes from the start of the first payload to the end of the last."""
        return self.ends[-1] - self.starts[0] if self.rows else 0

    def cut(self, start: int, stop: int | None = None) -> "Payloads":
        return Payloads(self.data, self.starts[start:stop], self.ends[start:stop])


class RecordRef(NamedTuple):
    """A record, as an error names it."""

    record: int
    url: str | None = None
    offset: int | None = None

    def __str__(self) -> str:
        return f"record {self.record}" + (f" of {self.url}" if self.url else "")


class Needed(NamedTuple):
    """The large values that a reader needs of each record, by their names in an outline.

    With `first_only`, it needs only the first values of each, such as an episode's first frame.
    """

    names: frozenset[str]
    is_example: bool = True
    first_only: bool = False


def joined_needs(needs: Sequence[Needed | None]) -> Needed | None:
    """What serves several readers of one format. None stands for whole payloads."""
    if len(known := [needed for needed in needs if needed]) < len(needs):
        return None
    return known[0]._replace(names=frozenset().union(*(needed.names for needed in known)))


Locate: TypeAlias = Callable[[int], RecordRef]


# While a loader's `collate_fn` runs: the payloads of its batch, and where each came from.
current_batch = contextvars.ContextVar[tuple[Sequence[object], Locate] | None](
    "batch", default=None
)


def origins_in_batch(payloads: Sequence[object]) -> Locate:
    """Names each payload by its record if a loader fetched it, and otherwise by its position."""
    batch, locate = current_batch.get() or ((), RecordRef)

    def origin(position: int) -> RecordRef:
        rows = (row for row, payload in enumerate(batch) if payload is payloads[position])
        return next(map(locate, rows), RecordRef(position))

    return origin


def pack(payloads: Sequence[Buffer]) -> Payloads:
    offsets = memoryview(array("q", itertools.accumulate(map(len, payloads), initial=0)))
    return Payloads(b"".join(payloads), offsets[:-1], offsets[1:])


def unpack(parts: Iterable[Payloads]) -> Iterator[memoryview]:
    for part in parts:
        data = memoryview(part.data)
        for start, end in zip(part.starts, part.ends, strict=True):
            yield data[start:end]
