"""Compares the records of two sources as multisets, by their fingerprints.

Each source is read once. With a key, sources that differ are read once more, to find the features
that changed and the keys of the records that are listed.
"""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tfrecord_fs._base.config import KIB, MIB
from tfrecord_fs._base.threads import MOST_STREAMING_WORKERS, map_on_cores
from tfrecord_fs._operations.diff.changes import explain
from tfrecord_fs._operations.diff.differences import Change, Difference, Listed
from tfrecord_fs._operations.diff.fingerprints import (
    BY_KEY,
    Totals,
    differing,
    fingerprint,
    same_sum,
)
from tfrecord_fs._operations.diff.matching import HELD_ENTRIES, NUMBER, Entries, EntrySpool, Matcher
from tfrecord_fs._operations.diff.outside import OutsideValues, partition_keys
from tfrecord_fs._operations.statistics.hashing import Hasher
from tfrecord_fs._query.arrow.inputs import DecodeInput, InputCutter, input_bytes
from tfrecord_fs._query.planner.planner import plan_scan
from tfrecord_fs._query.schemas.stored_options import with_stored_message
from tfrecord_fs._shards.sources.fileset import FileSet

# Hashing has a fixed cost for each feature of an input, so wide records get larger inputs.
_BYTES_PER_FEATURE, _LARGEST_INPUT = 32 * KIB, 16 * MIB


def compare(
    a: FileSet, b: FileSet, key: str | None = None, ordered: bool = False, listed: int = 100
) -> Difference:
    """Find how the records of B differ from those of A.

    Args:
        key: The feature that pairs a changed record with its old version. Every record needs it.
        ordered: Whether the same records in another order count as a difference.
        listed: The most records to list for each kind of change.
    """
    if key is not None and not (a.is_repeatable and b.is_repeatable):
        raise ValueError("a key needs sources that can be read twice; save the pipe to a file")
    hasher = Hasher(lanes=2)
    partitions = partition_keys((a, b))
    a, b = _in_one_format(with_stored_message(a), with_stored_message(b))
    outside = [OutsideValues(partitions, source.description.added) for source in (a, b)]
    with contextlib.ExitStack() as stack:
        matcher = stack.enter_context(contextlib.closing(Matcher(3 if key is None else 5)))
        orders = [stack.enter_context(contextlib.closing(EntrySpool(2))) for _ in "ab"]
        totals = []
        for side, source in enumerate((a, b)):
            order = orders[side] if ordered else None
            work = functools.partial(fingerprint, hasher, a.description.format, key, outside[side])
            totals.append(_read(source, work, functools.partial(matcher.add, side), order))
        result = Difference((totals[0].records, totals[1].records))
        if ordered:
            result.misplaced, result.first_misplaced = _compare_order(*orders)
        if same_sum(totals[0].fingerprints, totals[1].fingerprints):
            return result
        pairs = _classify(matcher, result, key is not None, listed)
    names = differing(*totals)
    if key is not None:
        # Added and removed records change every feature's sum, so they are left out here.
        names = [
            name for name in names if not (totals[0].present[name] and totals[1].present[name])
        ]
        names += explain((a, b), hasher, key, outside, result, pairs)
    result.features = {x: (totals[0].present[x], totals[1].present[x]) for x in sorted(names)}
    return result


def _in_one_format(*sources: FileSet) -> list[FileSet]:
    """The sources in the first message type that any of them has, if there is one."""
    formats = [source.description.format for source in sources]
    format = next((x for x in formats if x.message), formats[0])
    return [replace(x, description=replace(x.description, format=format)) for x in sources]


def _read(
    source: FileSet,
    work: Callable[[DecodeInput], tuple[Entries, Totals]],
    collect: Callable[[Entries], None],
    order: EntrySpool | None,
) -> Totals:
    """Fingerprint the source's records on threads, and pass on their entries in order."""
    totals = Totals()
    with contextlib.closing(plan_scan(source).blocks(parallel=True)) as blocks:
        cutter = InputCutter(blocks)
        results = map_on_cores(work, cutter.inputs(), MOST_STREAMING_WORKERS)
        with contextlib.closing(results):
            for entries, found in results:
                entries[:, NUMBER] += np.uint64(totals.records)
                totals.add(found)
                collect(entries)
                if order:
                    order.add(entries[:, :2])
                size = input_bytes(len(totals.present), _BYTES_PER_FEATURE)
                cutter.size = min(size, _LARGEST_INPUT)
    return totals


def _compare_order(a: EntrySpool, b: EntrySpool) -> tuple[int, int | None]:
    """At how many positions the fingerprints differ, and the first such position."""
    count, first, start = abs(a.count - b.count), None, 0
    for left, right in zip(a.slices(HELD_ENTRIES), b.slices(HELD_ENTRIES), strict=False):
        shared = min(len(left), len(right))
        positions = np.flatnonzero((left[:shared] != right[:shared]).any(axis=1))
        if first is None and len(positions):
            first = start + int(positions[0])
        count, start = count + len(positions), start + shared
    return count, start if count and first is None else first


def _classify(matcher: Matcher, result: Difference, has_key: bool, listed: int) -> list[np.ndarray]:
    """Count and list the changes.

    Returns:
        With a key, an array for each side. It has 0 for a record that did not change, and for
        both records of a changed pair one more than the number of the record in A.
    """
    dtype = np.min_scalar_type(result.records[0])
    pairs = [np.zeros(count if has_key else 0, dtype) for count in result.records]

    def note(change: Change, **sides: Entries) -> None:
        numbers = {side: entries[:, NUMBER] for side, entries in sides.items()}
        leading = next(iter(numbers.values()))
        change.count += len(leading)
        for row in leading.argsort()[:listed]:
            a, b = (int(numbers[x][row]) if x in sides else None for x in "ab")
            change.listed.append(Listed(a, b))
        change.listed.sort(key=lambda record: (record.a, record.b))
        del change.listed[listed:]

    with contextlib.closing(Matcher(3)) as by_key:
        if has_key:
            for matches in matcher.matches():
                by_key.add(0, matches.only_a[:, BY_KEY])
                by_key.add(1, matches.only_b[:, BY_KEY])
        for matches in (by_key if has_key else matcher).matches():
            note(result.removed, a=matches.only_a)
            note(result.added, b=matches.only_b)
            if has_key:
                note(result.changed, a=matches.paired_a, b=matches.paired_b)
                in_a, in_b = matches.paired_a[:, NUMBER], matches.paired_b[:, NUMBER]
                pairs[0][in_a] = pairs[1][in_b] = in_a + 1
    return pairs
