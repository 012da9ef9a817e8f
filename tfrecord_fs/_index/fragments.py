"""Cutting a file into fragments that can be read side by side, by its index."""

import itertools
from dataclasses import replace

from tfrecord_fs._index.format import Index
from tfrecord_fs._index.ranges import stored_range
from tfrecord_fs._pipeline import Fragment
from tfrecord_fs._storage.store import File


def cut_file(file: File, index: Index, parts: int, resumable: bool = False) -> list[Fragment]:
    """Exactly `parts` fragments of about equal decompressed size; some may have no records.

    `resumable` ones carry all their restart points, so that reading can go on after damage.
    """
    summary = index.summary
    offsets = [summary.plain_size * part // parts for part in range(parts + 1)]
    if summary.codec != "none" and summary.records:
        # Cutting at restart points leaves next to nothing to be inflated twice.
        offsets[1:-1] = (index.point_before(offset).offset for offset in offsets[1:-1])
    edges = map(index.first_frame_from, offsets)
    return [_fragment(file, index, resumable, *a, *b) for a, b in itertools.pairwise(edges)]


def _fragment(
    file: File, index: Index, resumable: bool, first: int, offset: int, after: int, stop: int
) -> Fragment:
    codec, count = index.summary.codec, after - first
    if codec == "none" or not count:
        return Fragment(file, "none", offset, stop, (), offset, stop, first, count)
    point, limit = index.point_before(offset), index.point_after(stop)
    points = [point]
    while resumable and (later := index.point_after(points[-1].offset + 1)).bit < limit.bit:
        points.append(later)
    points.append(replace(limit, window=b""))
    return Fragment(file, codec, *stored_range(point, limit), points, offset, stop, first, count)
