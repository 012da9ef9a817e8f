"""Cuts a file, by its index, into fragments that can be read independently."""

import itertools
from dataclasses import replace

from tfrecord_fs._shards.index.format import Index
from tfrecord_fs._shards.index.ranges import stored_range
from tfrecord_fs._shards.stream import Fragment
from tfrecord_fs._storage.store import File

_Boundary = tuple[int, int]  # a record's number and the decompressed offset of its frame


def cut_fragment(
    whole: Fragment, index: Index, parts: int, resumable: bool = False
) -> list[Fragment]:
    """Exactly `parts` fragments of about equal decompressed size. Some may have no records.

    `resumable` fragments carry all their restart points, so that reading can go on after damage.
    """
    start = whole.plain_start
    end = index.summary.plain_size if whole.plain_end is None else whole.plain_end
    offsets = [start + (end - start) * part // parts for part in range(parts + 1)]
    if index.summary.codec != "none" and end > start:
        # Cutting at restart points leaves next to nothing to be inflated twice.
        offsets[1:-1] = (max(index.point_before(offset).offset, start) for offset in offsets[1:-1])
    boundaries = itertools.pairwise(map(index.first_frame_from, offsets))
    return [_between(whole.file, index, *pair, resumable) for pair in boundaries]


def fragment_of_records(file: File, records: range, index: Index) -> Fragment:
    """The fragment with these records, of which there is at least one.

    It is resumable, so that each span of a compressed file is verified as soon as it ends.
    """
    start, end = index.frame(records[0])[0], index.frame(records[-1])[1]
    return _between(file, index, (records.start, start), (records.stop, end), resumable=True)


def _between(
    file: File, index: Index, first: _Boundary, after: _Boundary, resumable: bool
) -> Fragment:
    (record, start), (next_record, end) = first, after
    codec, count = index.summary.codec, next_record - record
    if codec == "none" or not count:
        return Fragment(file, "none", start, end, (), start, end, record, count)
    point, limit = index.point_before(start), index.point_after(end)
    points = [point]
    while resumable and (later := index.point_after(points[-1].offset + 1)).bit < limit.bit:
        points.append(later)
    points.append(replace(limit, window=b""))
    return Fragment(file, codec, *stored_range(point, limit), points, start, end, record, count)
