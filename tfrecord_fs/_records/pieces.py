"""Cutting a file into pieces that can be read side by side, by its index."""

import itertools
from dataclasses import replace

from tfrecord_fs._index.format import Index
from tfrecord_fs._index.ranges import stored_range
from tfrecord_fs._scanning import Piece
from tfrecord_fs._storage.store import File

__all__ = ["Piece", "split"]


def split(file: File, index: Index, parts: int, resumable: bool = False) -> list[Piece]:
    """Exactly `parts` pieces of about equal decompressed size; some may have no records.

    `resumable` ones carry all their restart points, so that reading can go on after damage.
    """
    summary = index.summary
    offsets = [summary.plain_size * part // parts for part in range(parts + 1)]
    if summary.codec != "none" and summary.records:
        # Cutting at restart points leaves next to nothing to be inflated twice.
        offsets[1:-1] = (index.point_before(offset).offset for offset in offsets[1:-1])
    edges = map(index.first_frame_from, offsets)
    return [_piece(file, index, resumable, *a, *b) for a, b in itertools.pairwise(edges)]


def _piece(
    file: File, index: Index, resumable: bool, first: int, offset: int, after: int, stop: int
) -> Piece:
    codec, count = index.summary.codec, after - first
    if codec == "none" or not count:
        return Piece(file, "none", offset, stop, (), offset, stop, first, count)
    point, limit = index.point_before(offset), index.point_after(stop)
    points = [point]
    while resumable and (later := index.point_after(points[-1].offset + 1)).bit < limit.bit:
        points.append(later)
    points.append(replace(limit, window=b""))
    return Piece(file, codec, *stored_range(point, limit), points, offset, stop, first, count)
