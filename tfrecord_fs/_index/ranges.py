"""Fetching scattered stretches of a file's decompressed bytes, by its index."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tfrecord_fs._compression.codecs import Codec
from tfrecord_fs._compression.inflate import RestartPoint, inflate
from tfrecord_fs._config import KIB, MIB
from tfrecord_fs._framing.cursor import Break, Cursor
from tfrecord_fs._framing.layout import Buffer
from tfrecord_fs._index.format import Index, Int64s
from tfrecord_fs._scanning import Piece, clip
from tfrecord_fs._storage.store import File

# A gap is read through where that is cheaper than another request.
_LOCAL_GAP, _REMOTE_GAP = 16 * KIB, 64 * KIB
_LOCAL_READ, _REMOTE_READ = MIB, 4 * MIB
_STORED_READ, _PLAIN_READ = MIB, 8 * MIB


@dataclass(frozen=True, slots=True)
class Read:
    """One request, for the stored bytes from `start` to `end`, and what is wanted of it."""

    file: File
    start: int
    end: int
    first: int  # the place of the first stretch among all that were planned for the file
    starts: Int64s  # the stretches, as offsets in the decompressed file
    ends: Int64s
    codec: Codec = "none"
    point: RestartPoint | None = None

    def plain(self, stored: bytes) -> Buffer:
        """The decompressed bytes from the first stretch to the last; fewer if they are damaged."""
        if self.point is None:
            return stored
        wanted = Piece(self.file, offset=int(self.starts[0]), stop=int(self.ends[-1]))
        output = inflate(Cursor([stored], self.start), self.codec, self.point)
        chunks = clip(output, self.point.offset, wanted)
        return b"".join(chunk for chunk in chunks if not isinstance(chunk, Break))


def plan_plain(file: File, starts: Int64s, ends: Int64s) -> Iterator[Read]:
    """The requests for stretches of a plain file, given in rising order."""
    remote = file.store.concurrent
    gap, most = (_REMOTE_GAP, _REMOTE_READ) if remote else (_LOCAL_GAP, _LOCAL_READ)
    block = (starts - starts[0]) // most
    cuts = (np.flatnonzero((starts[1:] - ends[:-1] > gap) | (block[1:] != block[:-1])) + 1).tolist()
    for i, j in zip([0, *cuts], [*cuts, len(starts)], strict=True):
        yield Read(file, int(starts[i]), int(ends[j - 1]), i, starts[i:j], ends[i:j])


def plan(file: File, index: Index, starts: Int64s, ends: Int64s) -> list[Read]:
    """The requests for stretches of a file, given in rising order. Neighbours share one."""
    codec = index.summary.codec
    if codec == "none":
        return list(plan_plain(file, starts, ends))
    reads, i = [], 0
    while i < len(starts):
        point, j = index.point_before(int(starts[i])), i
        while True:
            limit = index.point_after(int(ends[j]))
            j = int(np.searchsorted(ends, limit.offset, "right"))
            stored, plain = (limit.bit - point.bit) // 8, limit.offset - point.offset
            if j == len(starts) or stored >= _STORED_READ or plain >= _PLAIN_READ:
                break
            if index.point_before(int(starts[j])).offset > limit.offset:
                break
        start, end = stored_range(point, limit)
        reads.append(Read(file, start, end, i, starts[i:j], ends[i:j], codec, point))
        i = j
    return reads


def stored_range(point: RestartPoint, limit: RestartPoint) -> tuple[int, int]:
    return point.bit // 8, -(-limit.bit // 8)
