"""Filters a stream of blocks. Only the filter's own features are decoded."""

import contextlib
import functools
from collections.abc import Generator

import numpy as np

from tfrecord_fs._base.errors import CorruptRecordError, OnDamage, report
from tfrecord_fs._base.threads import MOST_STREAMING_WORKERS, map_on_cores
from tfrecord_fs._query.arrow.decode import decode_columns, fit_to_schema
from tfrecord_fs._query.arrow.inputs import DecodeInput, InputCutter
from tfrecord_fs._query.filters.filters import TypedFilter
from tfrecord_fs._shards.sources.blocks import ScanBlock


def matching_blocks(
    typed: TypedFilter, blocks: Generator[ScanBlock, None, None], on_damage: OnDamage | None
) -> Generator[ScanBlock, None, None]:
    """The records that match, found on threads ahead of the reader."""
    select = functools.partial(_select, typed, on_damage is not None)
    results = map_on_cores(select, InputCutter(blocks).inputs(), MOST_STREAMING_WORKERS)
    with contextlib.closing(blocks), contextlib.closing(results):
        for matches, errors in results:
            report(errors, on_damage)
            yield from matches


def _select(
    typed: TypedFilter, skip_errors: bool, records: DecodeInput
) -> tuple[list[ScanBlock], list[CorruptRecordError]]:
    columns = decode_columns(typed.schema.options, records, skip_errors)
    rows, kept = typed.rows(fit_to_schema(typed.schema, columns)), columns.decoded.kept
    if kept is not None:
        rows = np.array(kept, np.int64)[rows]
    matches, first = [], 0
    for block in records.blocks:
        start, stop = np.searchsorted(rows, [first, first + len(block)])
        if stop > start:
            matches.append(block.take(rows[start:stop] - first))
        first += len(block)
    return matches, columns.decoded.errors
