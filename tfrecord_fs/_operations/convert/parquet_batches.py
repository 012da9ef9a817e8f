"""Reads a Parquet row group in batches of a bounded number of decoded bytes.

pyarrow takes a batch's size in rows, and a row group's recorded size says little of its rows: a
dictionary hides how long its values are, and an average hides where the large ones are. So the
decoded size of each column is bounded from its dictionary and its page headers before it is read.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tfrecord_fs._base.config import KIB, MIB
from tfrecord_fs._base.threads import map_all
from tfrecord_fs._operations.convert.parquet_pages import PageError, longest_entry, pages
from tfrecord_fs._storage.store import File

_BATCH_BYTES = 8 * MIB
_UNEVEN_BYTES = 32 * MIB  # Columns this small in all may have their bytes in any of their rows.
_CAUTIOUS_ROWS = 16  # The rows of one read, where the headers do not bound the size of a row.
_SLOT_BYTES = 8  # A number, or the offset of a byte string.

# Row numbers in ascending order, and the decoded bytes of a column before each of them.
_Curve = tuple[Sequence[int], Sequence[int]]


@dataclass(frozen=True, slots=True)
class _Column:
    """A column chunk, and the bounds on its decoded size."""

    chunk: pq.ColumnChunkMetaData
    value_bytes: int  # what each value takes, apart from the contents of a byte string
    longest_entry: int  # in its dictionary
    total_bytes: int
    uneven_bytes: int  # how much of the total may be in any few rows
    has_paged_sizes: bool  # whether a page's header bounds its rows and their bytes


def read_row_group(
    file: File, parquet: pq.ParquetFile, number: int, names: Sequence[str], extra_row_bytes: int
) -> Iterator[pa.RecordBatch]:
    """The named columns of a row group. The caller adds `extra_row_bytes` to each row."""
    group = parquet.metadata.row_group(number)
    if group.num_rows <= 0:
        return
    # One row is read first. Arrow's reader raises an error for a chunk with damaged metadata,
    # whereas `group.column` aborts the process.
    reads = parquet.iter_batches(1, [number], names, use_threads=False)
    reads = itertools.chain(list(itertools.islice(reads, 1)), reads)
    curves, is_bounded = _size_curves(file, _columns(file, parquet, group, names), group.num_rows)
    curves.append(([0, group.num_rows], [0, group.num_rows * extra_row_bytes]))
    rows = np.unique(np.concatenate([curve[0] for curve in curves])).astype(np.float64)
    sizes = np.zeros_like(rows)
    for curve in curves:
        sizes += np.interp(rows, *curve)

    done = planned_end = 0
    held: list[pa.RecordBatch] = []
    held_bytes = 0
    for batch in reads:
        size = batch.get_total_buffer_size() + len(batch) * extra_row_bytes
        held.append(batch)
        done, held_bytes = done + len(batch), held_bytes + size
        if held_bytes >= _BATCH_BYTES // 2:
            yield from _joined(held)
            held, held_bytes = [], 0
        if done >= planned_end:
            end = np.interp(np.interp(done, rows, sizes) + _BATCH_BYTES, sizes, rows)
            planned_end = max(int(end), done + 1)
        limit = planned_end - done
        if not is_bounded:
            limit = min(limit, _CAUTIOUS_ROWS, len(batch) * _BATCH_BYTES // (size + 1) + 1)
        parquet.reader.set_batch_size(limit)  # Arrow looks it up again for each batch.
    yield from _joined(held)


def _joined(batches: list[pa.RecordBatch]) -> list[pa.RecordBatch]:
    """The batches as one, if they are so many that handling each would be slow."""
    if len(batches) <= 2 or not batches[0].num_columns:
        return batches
    joined: list[pa.RecordBatch] = pa.Table.from_batches(batches).combine_chunks().to_batches()
    return joined


def _columns(
    file: File, parquet: pq.ParquetFile, group: pq.RowGroupMetaData, names: Sequence[str]
) -> list[_Column]:
    wanted = set(names)
    leaves = [
        (leaf, group.column(i))
        for i, leaf in enumerate(map(parquet.schema.column, range(group.num_columns)))
        if wanted.intersection(itertools.accumulate(leaf.path.split("."), "{}.{}".format))
    ]

    def measure(pair: tuple[pq.ColumnSchema, pq.ColumnChunkMetaData]) -> _Column:
        leaf, chunk = pair
        is_text, is_list = leaf.physical_type == "BYTE_ARRAY", leaf.max_repetition_level > 0
        value_bytes = max(_SLOT_BYTES, leaf.length or 0)
        contents = chunk.total_uncompressed_size if is_text else 0
        shares_prefixes = is_text and "DELTA_BYTE_ARRAY" in chunk.encodings
        longest = 0
        if shares_prefixes:
            contents *= chunk.num_values
        elif is_text and any("DICTIONARY" in name for name in chunk.encodings):
            is_tiny = contents * chunk.num_values * len(leaves) <= _BATCH_BYTES
            try:
                longest = contents if is_tiny else longest_entry(file, chunk)
            except PageError:
                longest = contents
        total = contents + chunk.num_values * (value_bytes + longest)
        uneven = total if is_list else contents
        return _Column(chunk, value_bytes, longest, total, uneven, not (is_list or shares_prefixes))

    return map_all(measure, leaves, 16 if file.store.concurrent else 1)


def _size_curves(file: File, columns: list[_Column], rows: int) -> tuple[list[_Curve], bool]:
    """How the bytes of each column grow with the rows, and whether all of that is known."""
    curves: list[_Curve] = []
    is_bounded, uneven = True, 0
    # The allowance goes first to the columns whose page headers would not help.
    for column in sorted(columns, key=lambda x: (x.has_paged_sizes, x.uneven_bytes)):
        if uneven + column.uneven_bytes <= _UNEVEN_BYTES:
            uneven += column.uneven_bytes
            curves.append(([0, rows], [0, column.total_bytes]))
        elif column.has_paged_sizes and (curve := _paged_curve(file, column, rows)):
            curves.append(curve)
        else:
            is_bounded = False
    return curves, is_bounded


def _paged_curve(file: File, column: _Column, rows: int) -> _Curve | None:
    """The column's bytes at the end of each page. None if the pages are too many, or unclear."""
    most_pages = 256 + column.chunk.total_uncompressed_size // (128 * KIB)
    ends, sizes = [0], [0]
    try:
        for page in itertools.islice(pages(file, column.chunk), most_pages):
            if not page.is_dictionary and page.values > 0:
                indexed = page.values * column.longest_entry
                contents = indexed if page.uses_dictionary else max(page.plain_size, 0)
                ends.append(ends[-1] + page.values)
                sizes.append(sizes[-1] + contents + page.values * column.value_bytes)
    except PageError:
        return None
    return (ends, sizes) if ends[-1] == rows else None
