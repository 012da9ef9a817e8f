"""The flat elements of one shard, whose files hold a record for each component."""

import contextlib
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from tfrecord_fs._compression.codecs import Codec
from tfrecord_fs._errors import (
    CorruptRecordError,
    LimitError,
    SchemaError,
    TFRecordError,
    TruncatedError,
)
from tfrecord_fs._framing.block import RecordBlock
from tfrecord_fs._framing.kernels import kernels
from tfrecord_fs._framing.layout import OVERHEAD
from tfrecord_fs._pipeline import Fragment, FragmentReader
from tfrecord_fs._storage.store import File
from tfrecord_fs.tfdata._components import ComponentReader

_RECORDS_AT_ONCE, _FEWEST_AT_ONCE = 8192, 64  # in all shards together, and in one


@dataclass(slots=True)
class _HeldRecords:
    """Consecutive records of one file."""

    url: str
    first: int = 0
    offset: int = 0
    payloads: list[bytes] = field(default_factory=list)

    def add(self, block: RecordBlock, start: int, stop: int) -> None:
        if not self.payloads:
            self.first, self.offset = block.first + start, block.offset(start)
        self.payloads += kernels.slices(
            block.data, block.starts[start:stop], block.ends[start:stop]
        )

    def take(self, count: int) -> Self:
        """Remove the first records, and give them."""
        taken = replace(self, payloads=self.payloads[:count])
        del self.payloads[:count]
        self.first += count
        self.offset += taken.size
        return taken

    @property
    def size(self) -> int:
        return sum(map(len, self.payloads)) + OVERHEAD * len(self.payloads)

    def place(self) -> str:
        return f"{self.url}: record {self.first:,} at byte {self.offset:,}"

    def error(self, cause: str, kind: type[CorruptRecordError]) -> CorruptRecordError:
        return kind(f"{self.place()}: {cause}", self.url, self.offset, self.first, self.size)


@dataclass(frozen=True, slots=True)
class ShardReader:
    readers: Sequence[ComponentReader]
    codec: Codec | None
    scan: FragmentReader

    def read(self, files: Sequence[File]) -> Generator[tuple[Any, ...], None, None]:
        for file in files:
            with contextlib.closing(self._runs(file)) as runs:
                for run in runs:
                    yield from self._elements(run)

    def _report(self, error: TFRecordError) -> None:
        if self.scan.on_damage is None:
            raise error from None
        self.scan.on_damage(error)

    def _runs(self, file: File) -> Generator[_HeldRecords, None, None]:
        """The file's records, in runs of whole elements."""
        width, held, in_step = len(self.readers), _HeldRecords(file.url), True
        step = max(_RECORDS_AT_ONCE // self.scan.concurrent_readers, _FEWEST_AT_ONCE)

        def lose_step(error: TFRecordError) -> None:
            nonlocal in_step
            in_step = width == 1
            held.payloads.clear()
            self._report(error)

        scan = replace(self.scan, on_damage=self.scan.on_damage and lose_step)
        with contextlib.closing(scan.blocks([Fragment(file, self.codec)])) as blocks:
            for block in blocks:
                for start in range(0, len(block), step):
                    held.add(block, start, start + step)
                    if len(held.payloads) < width:
                        continue
                    if not (in_step := in_step or self._regain_step(held)):
                        return
                    yield held.take(len(held.payloads) // width * width)
        if held.payloads and in_step:
            cause = f"the file ends after {len(held.payloads)} of an element's {width} components"
            self._report(held.error(cause, TruncatedError))

    def _regain_step(self, held: _HeldRecords) -> bool:
        """After damage of unknown extent, drop records up to the next element's first.

        Nothing marks that one, so the types and shapes of the components must single it out.
        """
        width = len(self.readers)
        starts = [
            start
            for start in range(width)
            if all(self.readers[i - start].fits(held.payloads[i]) for i in range(width))
        ]
        if len(starts) == 1:
            held.take(starts[0])
            return True
        cause = (
            "the rest of the file is skipped: after the damage, the types and shapes of the "
            "components do not tell where an element starts"
        )
        self._report(
            CorruptRecordError(f"{held.place()}: {cause}", held.url, held.offset, held.first)
        )
        return False

    def _elements(self, run: _HeldRecords) -> Iterator[tuple[Any, ...]]:
        width = len(self.readers)
        while run.payloads:
            columns = [map(self.readers[i].read, run.payloads[i::width]) for i in range(width)]
            done = 0
            try:
                for element in zip(*columns, strict=True):
                    yield element
                    done += 1
                return
            except (CorruptRecordError, SchemaError, LimitError) as error:
                run.take(done * width)
                failed = run.take(width)
                if not isinstance(error, CorruptRecordError):
                    raise type(error)(f"{failed.place()}: {error}") from None
                self._report(failed.error(f"the element is damaged: {error}", CorruptRecordError))
