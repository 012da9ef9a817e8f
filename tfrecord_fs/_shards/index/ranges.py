"""Plans the requests for scattered spans of a file's decompressed bytes, from its index."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrecord_fs._base.config import KIB, MIB
from tfrecord_fs._formats.compression.codecs import Codec
from tfrecord_fs._formats.compression.inflate import RestartPoint, inflate
from tfrecord_fs._formats.framing.cursor import Break, Cursor
from tfrecord_fs._formats.framing.kernels import kernels
from tfrecord_fs._formats.framing.layout import Buffer
from tfrecord_fs._shards.index.format import Index, Int64s
from tfrecord_fs._shards.stream import Fragment, clip
from tfrecord_fs._storage.local import LOCAL
from tfrecord_fs._storage.store import File

# A gap is read through where that is cheaper than another request.
_LOCAL_GAP, _REMOTE_GAP = 16 * KIB, 64 * KIB
_LOCAL_READ, _REMOTE_READ = 2 * MIB, 4 * MIB
_HEAVY_PART = 64 * KIB
_STORED_READ, _PLAIN_READ = MIB, 8 * MIB
# A request that ends within a record makes the next one fetch a span again, so it may be longer.
_STRADDLING_STORED_READ, _STRADDLING_PLAIN_READ = 5 * MIB, 16 * MIB


class Merging(NamedTuple):
    """Which gaps between the wanted spans of a plain remote file are read through.

    Attributes:
        gap_bytes: The longest such gap.
        is_frugal: Whether to take the shortest only, until they are as large as the spans together.
    """

    gap_bytes: int = _REMOTE_GAP
    is_frugal: bool = False


FEW_REQUESTS, FEW_BYTES = Merging(), Merging(is_frugal=True)


@dataclass(frozen=True, slots=True)
class RangeRequest:
    """One request, for the stored bytes from `start` to `end`, and the spans wanted of it."""

    file: File
    start: int
    end: int
    first: int  # the position of the first span among all that were planned for the file
    starts: Int64s  # the spans, as offsets in the decompressed file
    ends: Int64s
    codec: Codec = "none"
    point: RestartPoint | None = None
    crc: int = 0  # with a restart point, the CRC of the stored file up to `end`
    parts: tuple[list[int], list[int]] | None = None  # on a disk, the starts and sizes to read
    shift: Int64s | None = None  # with `parts`, the number of bytes left out before each span

    @property
    def is_heavy(self) -> bool:
        """Whether it has enough work outside the GIL to gain from a thread."""
        if self.parts:
            return sum(self.parts[1]) >= _HEAVY_PART * len(self.parts[1])
        return self.point is not None

    def fetch(self, again: bool = False) -> bytes:
        """The stored bytes. `again` bypasses any cache, for bytes that failed their checks."""
        if self.parts:
            return LOCAL.gather(self.file, *self.parts)
        read = self.file.store.read_again if again else self.file.store.read
        return read(self.file, self.start, self.end)

    def places(self) -> tuple[Int64s, Int64s]:
        """Where the spans start and end in what `plain` gives."""
        shift = self.starts[0] if self.shift is None else self.shift
        return self.starts - shift, self.ends - shift

    def plain(self, stored: bytes) -> Buffer:
        """The decompressed bytes from the first span to the last; fewer if they are damaged."""
        if self.point is None:
            return stored
        if kernels.crc32c(stored, self.point.crc_before) != self.crc:
            return b""
        wanted = Fragment(self.file, plain_start=int(self.starts[0]), plain_end=int(self.ends[-1]))
        output = inflate(Cursor([stored], self.start), self.codec, self.point)
        chunks = clip(output, self.point.offset, wanted)
        return b"".join(chunk for chunk in chunks if not isinstance(chunk, Break))


def plan_plain(
    file: File, starts: Int64s, ends: Int64s, merging: Merging = FEW_REQUESTS
) -> Iterator[RangeRequest]:
    """The requests for spans of a plain file, given in rising order."""
    if file.store.on_disk:
        yield from _plan_local(file, starts, ends)
        return
    gaps = np.maximum(starts[1:] - ends[:-1], 0)
    apart = gaps > merging.gap_bytes
    if merging.is_frugal:
        smallest_first = np.argsort(gaps, kind="stable")
        apart[smallest_first[np.cumsum(gaps[smallest_first]) > np.sum(ends - starts)]] = True
    for i, j in _slices(apart | (np.diff((starts - starts[0]) // _REMOTE_READ) != 0)):
        yield RangeRequest(file, int(starts[i]), int(ends[j - 1]), i, starts[i:j], ends[i:j])


def _plan_local(file: File, starts: Int64s, ends: Int64s) -> Iterator[RangeRequest]:
    """Gather many parts in each request, since on a disk Python's overhead is the main cost."""
    gaps = starts - np.concatenate([[0], ends[:-1]])
    left_out = np.cumsum(np.where(gaps > _LOCAL_GAP, gaps, 0))
    packed = starts - left_out
    for i, j in _slices(np.diff(packed // _LOCAL_READ) != 0):
        firsts = i + np.flatnonzero(np.concatenate([[True], gaps[i + 1 : j] > _LOCAL_GAP]))
        sizes = ends[np.append(firsts[1:], j) - 1] - starts[firsts]
        parts, shift = (starts[firsts].tolist(), sizes.tolist()), left_out[i:j] + packed[i]
        extent = int(starts[i]), int(ends[j - 1])
        yield RangeRequest(file, *extent, i, starts[i:j], ends[i:j], parts=parts, shift=shift)


def _slices(cut_after: NDArray[np.bool_]) -> Iterator[tuple[int, int]]:
    return itertools.pairwise([0, *(np.flatnonzero(cut_after) + 1).tolist(), len(cut_after) + 1])


def plan(
    file: File, index: Index, starts: Int64s, ends: Int64s, merging: Merging = FEW_REQUESTS
) -> list[RangeRequest]:
    """The requests for spans of a file, given in rising order. Neighbours share one."""
    codec = index.summary.codec
    if codec == "none":
        return list(plan_plain(file, starts, ends, merging))
    reads, i = [], 0
    while i < len(starts):
        point, j = index.point_before(int(starts[i])), i
        while True:
            limit = index.point_after(int(ends[j]))
            j = int(np.searchsorted(ends, limit.offset, "right"))
            stored, plain = (limit.bit - point.bit) // 8, limit.offset - point.offset
            if j == len(starts):
                break
            if starts[j] < limit.offset:
                if stored >= _STRADDLING_STORED_READ or plain >= _STRADDLING_PLAIN_READ:
                    break
            elif stored >= _STORED_READ or plain >= _PLAIN_READ:
                break
            if index.point_before(int(starts[j])).offset > limit.offset:
                break
        start, end = stored_range(point, limit)
        reads.append(
            RangeRequest(
                file, start, end, i, starts[i:j], ends[i:j], codec, point, limit.crc_through
            )
        )
        i = j
    return reads


class Restarts(NamedTuple):
    """The records of a compressed file at which a read can start without waste.

    Attributes:
        records: The number of the first record at or after each restart point.
        is_aligned: Whether most points lie between two records, as this package writes them.
    """

    records: Int64s
    is_aligned: bool


def restarts_of(index: Index) -> Restarts | None:
    """The restart points of a TFRecord file as record numbers, or None if the file is plain."""
    if index.summary.codec == "none" or not index.summary.records:
        return None
    offsets = np.array([point.offset for point in index.points()])
    found, aligned, first = [], 0, 0
    for bounds in index.all_bounds():
        own = offsets[slice(*np.searchsorted(offsets, bounds[[0, -1]]))]
        records = np.searchsorted(bounds, own)
        found.append(first + records)
        aligned += int(np.sum(bounds[records] == own))
        first += len(bounds) - 1
    # A point at the file's end does not count, since only some builders of an index store it.
    firsts = np.concatenate(found)
    return Restarts(firsts, 4 * aligned > 3 * len(firsts))


def stored_range(point: RestartPoint, limit: RestartPoint) -> tuple[int, int]:
    return point.bit // 8, -(-limit.bit // 8)
