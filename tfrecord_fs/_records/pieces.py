"""Cutting a file into pieces that can be read side by side, by its index."""

import itertools

from tfrecord_fs._index.format import Index
from tfrecord_fs._index.ranges import stored_range
from tfrecord_fs._scanning import Piece
from tfrecord_fs._storage.store import File

__all__ = ["Piece", "split"]


def split(file: File, index: Index, parts: int) -> list[Piece]:
    """Exactly `parts` pieces of about equal decompressed size; some may have no records."""
    summary = index.summary
    offsets = [summary.plain_size * part // parts for part in range(parts + 1)]
    if summary.codec != "none" and summary.records:
        # Cutting at restart points leaves next to nothing to be inflated twice.
        offsets[1:-1] = (index.point_before(offset).offset for offset in offsets[1:-1])
    edges = map(index.first_frame_from, offsets)
    return [_piece(file, index, *a, *b) for a, b in itertools.pairwise(edges)]


def _piece(file: File, index: Index, first: int, offset: int, after: int, stop: int) -> Piece:
    codec, count = index.summary.codec, after - first
    if codec == "none" or not count:
        return Piece(file, "none", offset, stop, None, offset, stop, first, count)
    point = index.point_before(offset)
    limit = index.point_after(stop)
    start, end = stored_range(point, limit)
    return Piece(file, codec, start, end, point, offset, stop, first, count, limit.crc_through)
