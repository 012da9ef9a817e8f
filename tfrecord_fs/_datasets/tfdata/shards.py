"""Reads one shard as flat elements. Its files hold a record for each component of an element."""

import contextlib
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from tfrecord_fs._base.errors import (
    CorruptRecordError,
    LimitError,
    SchemaError,
    TFRecordError,
    TruncatedError,
    report,
)
from tfrecord_fs._datasets.tfdata.components import ComponentReader
from tfrecord_fs._formats.compression.codecs import Codec
from tfrecord_fs._formats.framing.block import RecordBlock
from tfrecord_fs._formats.framing.kernels import kernels
from tfrecord_fs._formats.framing.layout import OVERHEAD
from tfrecord_fs._shards.stream import Fragment, FragmentReader
from tfrecord_fs._storage.store import File

_RECORDS_AT_ONCE = 8192  # copied out of their blocks at a time, in all open shards together
_FEWEST_AT_ONCE = 64  # the lower bound for one shard, however many are open


@dataclass(slots=True)
class _HeldRecords:
    """Consecutive payloads of one file, with the record number and the offset of the first."""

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
        """Remove the first `count` records and return them."""
        taken = replace(self, payloads=self.payloads[:count])
        del self.payloads[:count]
        self.first += count
        self.offset += taken.size
        return taken

    @property
    def size(self) -> int:
        return sum(map(len, self.payloads)) + OVERHEAD * len(self.payloads)

    def location(self) -> str:
        return f"{self.url}: record {self.first:,} at byte {self.offset:,}"

    def error(self, cause: str, kind: type[CorruptRecordError]) -> CorruptRecordError:
        return kind(f"{self.location()}: {cause}", self.url, self.offset, self.first, self.size)


@dataclass(frozen=True, slots=True)
class ShardReader:
    """Groups a shard's records into elements, and decodes each with its component's reader."""

    readers: Sequence[ComponentReader]
    codec: Codec | None
    fragment_reader: FragmentReader

    def read(self, files: Sequence[File]) -> Generator[tuple[Any, ...], None, None]:
        for file in files:
            with contextlib.closing(self._whole_elements(file)) as record_lists:
                for records in record_lists:
                    yield from self._elements(records)

    def _handle_damage(self, error: TFRecordError) -> None:
        report([error], self.fragment_reader.on_damage)

    def _whole_elements(self, file: File) -> Generator[_HeldRecords, None, None]:
        """Yield the file's records, a whole number of elements at a time."""
        width, held, aligned = len(self.readers), _HeldRecords(file.url), True
        step = max(_RECORDS_AT_ONCE // self.fragment_reader.concurrent_readers, _FEWEST_AT_ONCE)

        def lose_alignment(error: TFRecordError) -> None:
            nonlocal aligned
            aligned = width == 1
            held.payloads.clear()
            self._handle_damage(error)

        fragment_reader = replace(
            self.fragment_reader, on_damage=self.fragment_reader.on_damage and lose_alignment
        )
        with contextlib.closing(fragment_reader.blocks([Fragment(file, self.codec)])) as blocks:
            for block in blocks:
                for start in range(0, len(block), step):
                    held.add(block, start, start + step)
                    if len(held.payloads) < width:
                        continue
                    if not (aligned := aligned or self._realign(held)):
                        return
                    yield held.take(len(held.payloads) // width * width)
        if held.payloads and aligned:
            cause = f"the file ends after {len(held.payloads)} of an element's {width} components"
            self._handle_damage(held.error(cause, TruncatedError))

    def _realign(self, held: _HeldRecords) -> bool:
        """Drop held records up to the start of the next element, and return whether it was found.

        Damage loses an unknown number of records, and the format does not mark where an element
        starts. So exactly one starting position must fit the components' types and shapes.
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
        self._handle_damage(
            CorruptRecordError(f"{held.location()}: {cause}", held.url, held.offset, held.first)
        )
        return False

    def _elements(self, records: _HeldRecords) -> Iterator[tuple[Any, ...]]:
        """Decode records as elements. An element with a damaged component is handled as damage."""
        width = len(self.readers)
        while records.payloads:
            columns = [map(self.readers[i].read, records.payloads[i::width]) for i in range(width)]
            done = 0
            try:
                for element in zip(*columns, strict=True):
                    yield element
                    done += 1
                return
            except (CorruptRecordError, SchemaError, LimitError) as error:
                records.take(done * width)
                failed = records.take(width)
                if not isinstance(error, CorruptRecordError):
                    raise type(error)(f"{failed.location()}: {error}") from None
                self._handle_damage(
                    failed.error(f"the element is damaged: {error}", CorruptRecordError)
                )
