"""Downloads long byte ranges as chunks, and reads ahead from one file into the next."""

import collections
import contextlib
from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple

from tfrecord_fs._base.config import KIB, MIB, settings
from tfrecord_fs._base.errors import NotSeekableError
from tfrecord_fs._base.progress import Advance, no_progress
from tfrecord_fs._base.threads import checkpoint
from tfrecord_fs._formats.framing.kernels import kernels
from tfrecord_fs._formats.framing.layout import Buffer
from tfrecord_fs._storage.buffers import Buffers
from tfrecord_fs._storage.fetcher import Fetcher
from tfrecord_fs._storage.forking import in_one_process
from tfrecord_fs._storage.local import LOCAL
from tfrecord_fs._storage.store import File

# Larger chunks would mean fewer connections within the read-ahead, and so a slower stream.
_FIRST_CHUNK, _SMALLEST_CHUNK, _LARGEST_CHUNK = 256 * KIB, 32 * KIB, 2 * MIB
_STILL_IN_DOUBT = 8 * MIB  # A decompressor can be this far ahead of the record that fails.
_buffers = Buffers(_LARGEST_CHUNK)  # Readers share them, so that a short read finds warm ones.


class ByteRange(NamedTuple):
    file: File
    start: int = 0
    end: int | None = None  # None for the file's end


class _Request(NamedTuple):
    file: File
    start: int
    end: int
    byte_range: int  # the position of its `ByteRange` in the list


def _by_ranges(byte_range: ByteRange) -> bool:
    whole = byte_range.start == 0 and byte_range.end is None
    return byte_range.file.seekable and not (whole and byte_range.file.store.sequential)


def _chunks(byte_ranges: Sequence[ByteRange], concurrent_readers: int) -> Iterator[_Request]:
    # Each reader always holds one chunk, so chunks shrink when very many readers share the budget.
    planned, allowed = 0, max(settings.read_ahead_bytes // concurrent_readers, _SMALLEST_CHUNK)
    for number, byte_range in enumerate(byte_ranges):
        if _by_ranges(byte_range):
            file, start, end = byte_range
            end = file.size or 0 if end is None else end
            while start < end:
                size = min(max(planned, _FIRST_CHUNK), _LARGEST_CHUNK, allowed, end - start)
                yield _Request(file, start, start + size, number)
                start += size
                planned += size


class Download:
    """Iterates over the chunks of one byte range."""

    def __init__(
        self, byte_range: ByteRange, number: int, fetcher: Fetcher[_Request], advance: Advance
    ) -> None:
        # The end offset. It is None once the bytes come as one stream, which a store may inflate.
        self.end = byte_range.file.size if byte_range.end is None else byte_range.end
        self._range, self._number = byte_range, number
        self._fetcher, self._advance = fetcher, advance
        self._receipts: collections.deque[tuple[_Request, int]] = collections.deque()
        self._iterator = self._read()

    def __iter__(self) -> Iterator[Buffer]:
        return self._iterator

    def close(self) -> None:
        self._iterator.close()

    def drop_rest(self) -> None:
        while self._upcoming():
            self._fetcher.drop()

    def _upcoming(self) -> _Request | None:
        chunk = self._fetcher.peek()
        return chunk if chunk and chunk.byte_range == self._number else None

    def _take(self, chunk: _Request) -> Buffer:
        file, start, end, _ = chunk
        if not (file.store.on_disk and end - start == _buffers.size):
            return self._fetcher.take()
        checkpoint()
        self._fetcher.drop()
        return LOCAL.read_into(file, start, _buffers.lend())

    def _read(self) -> Generator[Buffer, None, None]:
        file, position, end = self._range
        if _by_ranges(self._range):
            try:
                while chunk := self._upcoming():
                    data = self._take(chunk)
                    if file.store.concurrent:
                        self._receipts.append((chunk, kernels.crc32c(data)))
                    position = chunk.end
                    self._advance(len(data))
                    yield data
                return
            except NotSeekableError:
                if position or end is not None:
                    raise
                self.end = None
                self.drop_rest()
        with contextlib.closing(in_one_process(file.store.stream(file))) as stream:
            for data in stream:
                checkpoint()
                self._advance(len(data))
                yield data

    def confirm(self) -> None:
        """Note that the bytes so far gave valid records, so that they need no second fetch."""
        receipts = self._receipts
        while receipts and receipts[-1][0].start - receipts[0][0].end > _STILL_IN_DOUBT:
            receipts.popleft()

    def was_garbled(self) -> bool:
        """Fetch each unconfirmed chunk once more, and return whether any of them differs."""
        while self._receipts:
            (file, start, end, _), crc = self._receipts.pop()
            if kernels.crc32c(file.store.read_again(file, start, end)) != crc:
                return True
        return False


def downloads(
    byte_ranges: Sequence[ByteRange],
    advance: Advance = no_progress,
    concurrent_readers: int = 1,
    most_ahead: int | None = None,
) -> Generator[Download, None, None]:
    """Yield a download for each byte range. Taking the next one cancels the rest of the last."""
    with Fetcher(
        _chunks(byte_ranges, concurrent_readers),
        concurrent_readers,
        slow_start=concurrent_readers == 1,
        most_ahead=most_ahead,
    ) as fetcher:
        for number, byte_range in enumerate(byte_ranges):
            with contextlib.closing(Download(byte_range, number, fetcher, advance)) as download:
                yield download
                download.drop_rest()
