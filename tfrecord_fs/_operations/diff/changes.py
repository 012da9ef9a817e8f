"""The second pass of a comparison by key: it finds what changed in the changed records."""

import contextlib
import itertools
from collections.abc import Generator, Iterable
from typing import Any, NamedTuple

import numpy as np

from tfrecord_fs._formats.example.arrays import Flags, is_list
from tfrecord_fs._formats.example.mixed import Column
from tfrecord_fs._formats.example.payloads import RecordRef, pack, unpack
from tfrecord_fs._formats.payload_format import PayloadFormat
from tfrecord_fs._operations.diff.abbreviation import abbreviate
from tfrecord_fs._operations.diff.differences import Difference
from tfrecord_fs._operations.diff.fingerprints import (
    Totals,
    combined,
    differing,
    fingerprint,
    hashed_columns,
    same_sum,
)
from tfrecord_fs._operations.diff.outside import OutsideValues
from tfrecord_fs._operations.statistics.hashing import Hasher
from tfrecord_fs._query.arrow.inputs import InputCutter, RowOrigins
from tfrecord_fs._query.planner.planner import plan_scan
from tfrecord_fs._shards.sources.blocks import ScanBlock
from tfrecord_fs._shards.sources.fileset import FileSet

_SHOWN_VALUES = 8


class _Cell(NamedTuple):
    """One feature of a listed record."""

    hash: int
    values: Any


def explain(
    sources: tuple[FileSet, FileSet],
    hasher: Hasher,
    key: str,
    outside: list[OutsideValues],
    result: Difference,
    pairs: list[np.ndarray],
) -> list[str]:
    """Read again to describe the listed records, and return the features of any that changed.

    `pairs` has an array for each source, as `fingerprint` takes it.
    """
    listed = [record for change in result.changes.values() for record in change.listed]
    numbers = [x.a for x in listed if x.a is not None], [x.b for x in listed if x.b is not None]
    (old_totals, old), (new_totals, new) = (
        _read_again(sources[side], hasher, key, outside[side], pairs[side], numbers[side])
        for side in (0, 1)
    )
    for record in listed:
        before, after = old.get(record.a, {}), new.get(record.b, {})
        values = (before or after)[key].values
        record.key = values[0] if len(values) == 1 else values
        for name in sorted({*before, *after}) if before and after else ():
            was, now = (cells.get(name, _Cell(0, None)) for cells in (before, after))
            if not same_sum(was.hash, now.hash):
                record.features[name] = was.values, now.values
    return differing(old_totals, new_totals)


def _read_again(
    source: FileSet,
    hasher: Hasher,
    key: str,
    outside: OutsideValues,
    pairs: np.ndarray,
    listed: list[int],
) -> tuple[Totals, dict[int | None, dict[str, _Cell]]]:
    """The totals by pair of the changed records, and the cells of the listed ones."""
    is_listed = np.zeros(len(pairs), bool)
    is_listed[listed] = True
    is_wanted = (pairs != 0) | is_listed
    pairs, is_listed = pairs[is_wanted], is_listed[is_wanted]
    totals, records, format = Totals(), [], source.description.format
    quiet = source.quiet()  # The first pass reported any damage.
    with contextlib.closing(plan_scan(quiet).blocks()) as blocks:
        for part in InputCutter(_only(is_wanted, blocks)).inputs():
            rows = slice(totals.records, totals.records + len(part.origins))
            totals.add(fingerprint(hasher, format, None, outside, part, pairs[rows])[1])
            if is_listed[rows].any():
                payloads = itertools.compress(unpack(part.payloads), is_listed[rows])
                shown = _only(is_listed[rows], part.blocks)
                others = outside.columns(RowOrigins([block.origins for block in shown]))
                records += _cells_of(hasher, format, key, list(payloads), others)
    return totals, dict(zip(sorted(listed), records, strict=True))


def _only(is_wanted: Flags, blocks: Iterable[ScanBlock]) -> Generator[ScanBlock, None, None]:
    if not is_wanted.any():
        return
    start, stop = 0, len(is_wanted) - int(is_wanted[::-1].argmax())
    for block in blocks:
        if len(rows := np.flatnonzero(is_wanted[start : start + len(block)])):
            yield block.take(rows)
        if (start := start + len(block)) >= stop:
            return


def _cells_of(
    hasher: Hasher,
    format: PayloadFormat,
    key: str,
    payloads: list[memoryview],
    others: Iterable[Column],
) -> list[dict[str, _Cell]]:
    """Each record's features. Only the key's values are kept whole, as the others may be huge."""
    records: list[dict[str, _Cell]] = [{} for _ in payloads]
    for column, hashes in hashed_columns(hasher, format, [pack(payloads)], RecordRef, others):
        for position, row in enumerate(column.rows.tolist()):
            values = column.cells[position].as_py()
            if not is_list(column.cells.type):
                values = [] if values is None else [values]
            if column.name != key:
                values = abbreviate(values, longest_list=_SHOWN_VALUES)
            earlier = records[row].get(column.name, _Cell(0, None)).hash
            total = earlier + combined(hashes[:, position : position + 1])
            records[row][column.name] = _Cell(total, values)
    return records
