"""Finding the records of a plain file by hopping from header to header.

Segments are walked side by side, each from the first header found in it. Such a header can be
inside a payload that holds TFRecord data, so a segment's frames count only from where the chain
from the file's start arrives exactly at one of them.
"""

import bisect
import itertools
from dataclasses import dataclass

import numpy as np

from tfrecord_fs._base.config import KIB, MIB, settings
from tfrecord_fs._base.progress import Advance
from tfrecord_fs._base.threads import checkpoint, map_all
from tfrecord_fs._formats.framing.kernels import claimed_length, kernels
from tfrecord_fs._formats.framing.layout import CHECK_BOTH, FOOTER_BYTES, HEADER_BYTES, OVERHEAD
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._storage.store import File

_LARGE = 512 * KIB  # Smaller records are cheaper to download than to wait a round trip for.
_PROBE_BYTES, _PROBE_RECORDS = MIB, 3
_SMALLEST_READ, _LARGEST_READ = 4 * KIB, 4 * MIB
# Finding a segment's first header downloads up to one record, which this keeps to about 3%.
_SEGMENT_RECORDS = 32


@dataclass(slots=True)
class _Chain:
    bounds: list[int]  # each frame's start, then the last one's end
    broken: bool = False  # no valid frame is at the last bound


def hop(file: File, advance: Advance, concurrent_readers: int) -> Int64s | None:
    """The payload lengths of a plain file of large records.

    Returns None if the file is compressed, damaged or mostly small records; the caller then scans.
    """
    size = file.size or 0
    if size <= _PROBE_BYTES:
        return None
    chain = _probe(file)
    sizes = np.diff(chain.bounds)
    if chain.broken or 2 * sizes[sizes >= _LARGE].sum() < sizes.sum():
        return None
    bounds = chain.bounds
    advance(bounds[-1])
    workers = (
        max(min(settings.concurrency, 32) // concurrent_readers, 1) if file.store.concurrent else 1
    )
    left = size - bounds[-1]
    count = max(min(left // (_SEGMENT_RECORDS * int(sizes.max())), workers), 1)
    edges = [bounds[-1] + left * i // count for i in range(count + 1)]

    def walk_segment(segment: tuple[int, int]) -> _Chain:
        start, stop = segment
        found = _walk(file, start if start == edges[0] else _search(file, start, stop), stop)
        advance(stop - start)
        return found

    guesses = map_all(walk_segment, itertools.pairwise(edges), workers)
    for stop, guess in zip(edges[1:], guesses, strict=True):
        at = bisect.bisect_left(guess.bounds, bounds[-1])
        if guess.bounds[at : at + 1] == bounds[-1:]:
            bounds += guess.bounds[at + 1 :]
        rest = _walk(file, bounds[-1], stop)
        if rest.broken:
            return None
        bounds += rest.bounds[1:]
    return np.diff(bounds) - OVERHEAD


def _probe(file: File) -> _Chain:
    """The frames at a file's start. It stops early at small ones, which a scan will read again."""
    chain = _Chain([0])
    while not chain.broken and (position := chain.bounds[-1]) < _PROBE_BYTES:
        has_large = bool(np.any(np.diff(chain.bounds) >= _LARGE))
        if len(chain.bounds) > _PROBE_RECORDS and not has_large:
            break
        more = _walk(file, position, _PROBE_BYTES if has_large else position + 1)
        chain = _Chain(chain.bounds + more.bounds[1:], more.broken)
    return chain


def _walk(file: File, position: int, stop: int) -> _Chain:
    """Follow frames until one ends at or after `stop`. Reads grow while records are small."""
    chain, size, step = _Chain([position]), file.size or 0, _SMALLEST_READ
    while position < stop:
        checkpoint()
        chunk = file.store.read(file, position, min(position + step, size))
        _, ends, at = kernels.scan(chunk, 0, settings.max_record_bytes, CHECK_BOTH)
        chain.bounds += (np.frombuffer(ends, np.int64) + position + FOOTER_BYTES).tolist()
        step = min(4 * step, _LARGEST_READ)
        if at == 0 or len(chunk) - at >= HEADER_BYTES:
            length = claimed_length(chunk, at)
            end = at + (length or 0) + OVERHEAD
            # If the frame ends inside the chunk, the scan stopped at it because it is damaged.
            fits = len(chunk) < end <= size - position
            if length is None or length > settings.max_record_bytes or not fits:
                chain.broken = True
                break
            chain.bounds.append(position + end)
            step = _SMALLEST_READ if length >= _LARGE else step
        position = chain.bounds[-1]
    return chain


def _search(file: File, start: int, stop: int) -> int:
    """The first offset in the range that holds a valid header, or `stop`."""
    for position in range(start, stop, _LARGE):
        end = min(position + _LARGE + HEADER_BYTES - 1, file.size or 0)
        if (found := kernels.find(file.store.read(file, position, end), 0)) >= 0:
            return position + found
    return stop
