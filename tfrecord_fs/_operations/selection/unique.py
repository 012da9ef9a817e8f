"""Finds the first record of each value, or of each whole record."""

import contextlib
import functools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tfrecord_fs._formats.example.arrays import flags_of
from tfrecord_fs._operations.diff.fingerprints import fingerprint
from tfrecord_fs._operations.diff.outside import OutsideValues, partition_keys
from tfrecord_fs._operations.selection.equal_values import first_equal_rows, value_hashes
from tfrecord_fs._operations.selection.reading import collect_words, numbered, reduce_rows
from tfrecord_fs._operations.statistics.hashing import Hasher, Hashes
from tfrecord_fs._query.arrow.inputs import DecodeInput, InputCutter
from tfrecord_fs._query.planner.planner import plan_scan
from tfrecord_fs._query.schemas.stored_options import with_stored_message
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.sources.fileset import FileSet
from tfrecord_fs._shards.sources.views import View


def unique_numbers(source: FileSet, view: View, names: Sequence[str] | None) -> Int64s:
    """The numbers of the records that no earlier one equals in these features, or as a whole."""
    hasher = Hasher(lanes=2)
    if names is None:
        numbers, hashes = _fingerprints(numbered(source, view), view, hasher)
    else:
        numbers, hashes = reduce_rows(source, view, names, functools.partial(_hashes, hasher), 2)
    firsts = first_equal_rows(hashes)
    del hashes
    return numbers[firsts == np.arange(len(firsts), dtype=firsts.dtype)]


def _hashes(hasher: Hasher, batch: pa.RecordBatch, numbers: Int64s) -> Hashes:
    hashes = value_hashes(hasher, batch.column(0))
    for column in batch.columns[1:]:
        hashes = hasher.singles(hashes) + value_hashes(hasher, column)
    if all(column.null_count for column in batch.columns):
        # A record that has none of the features is no duplicate of another such record.
        lacks_all = ~np.logical_or.reduce(list(map(flags_of, batch.columns)))
        hashes[:, lacks_all] += hasher.singles(numbers[lacks_all].view(np.uint64))
    return hashes


def _fingerprints(source: FileSet, view: View, hasher: Hasher) -> tuple[Int64s, Hashes]:
    outside = OutsideValues(partition_keys([source]))
    format = with_stored_message(source).description.format

    def work(records: DecodeInput) -> tuple[Int64s, Hashes]:
        entries, _ = fingerprint(hasher, format, None, outside, records)
        return records.origins.indices(), entries[:, :2].T

    with contextlib.closing(plan_scan(source).blocks(parallel=True)) as blocks:
        return collect_words(work, InputCutter(blocks).inputs(), view.length(), lanes=2)
