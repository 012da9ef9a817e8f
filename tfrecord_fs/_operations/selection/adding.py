"""Matches the rows of a table to the records of a view, by a key or by position."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._formats.example.arrays import arrow_of, empty_batch, flags_of, is_bytes, unwrap
from tfrecord_fs._formats.example.casting import CAST_ERRORS
from tfrecord_fs._operations.selection.equal_values import (
    first_equal_rows,
    integer_words,
    value_hashes,
)
from tfrecord_fs._operations.selection.reading import record_at, reduce_rows, single_values
from tfrecord_fs._operations.statistics.hashing import Hasher, Hashes
from tfrecord_fs._query.arrow.encode import Rows
from tfrecord_fs._query.filters.lists import named_column
from tfrecord_fs._query.planner.query import Query
from tfrecord_fs._query.schemas.flattening import SEPARATOR, leaf_type
from tfrecord_fs._query.schemas.options import SPECIAL_TYPES, checked_names
from tfrecord_fs._query.schemas.taking import takeable, takeable_schema
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.sources.added import AddedColumns
from tfrecord_fs._shards.sources.fileset import FileSet
from tfrecord_fs._shards.sources.views import View

_ROWS_AT_ONCE = 1 << 18


def added_columns(source: FileSet, view: View, rows: Rows, on: str | None) -> AddedColumns:
    """The view's added columns, with those of `rows` after them."""
    table = pa.Table.from_batches(list(rows.batches), rows.schema)
    # A record without a match gets nulls.
    schema = pa.schema(x.with_nullable(True) for x in takeable_schema(table.schema))
    table = pa.Table.from_arrays(list(map(takeable, table.columns)), schema=schema)
    if on is not None and on not in table.column_names:
        raise ValueError(f"on names {on!r}, but the table's columns are {table.column_names}")
    new = table.drop_columns([] if on is None else [on])
    _check_names(source, new.column_names)
    if on is None:
        numbers = _numbers_in_order(view, len(table))
    else:
        keys = table[on]
        del table
        numbers, matches = _matching_rows(source, view, keys, on)
        del keys
        new = new if matches is None else new.take(matches)
    if earlier := source.description.added:
        fields = [*earlier.schema, *new.schema]
        new = pa.table([*earlier.take(numbers).columns, *new.columns], pa.schema(fields))
    return AddedColumns.of(numbers, new)


def _check_names(source: FileSet, names: list[str]) -> None:
    if not checked_names("the table", names):
        raise ValueError("the table has no column to add")
    description = replace(source.description, table_shape={}, paths=None)
    every_column = Query(replace(source, description=description)).schema().schema
    taken = {*SPECIAL_TYPES, *every_column.names}
    for name in names:
        if name in taken or any(x.startswith(name + SEPARATOR) for x in taken):
            raise SchemaError(
                f"{source.files[0].url}: it already has a feature or column {name!r}; rename the "
                "column that you add"
            )


def _numbers_in_order(view: View, rows: int) -> Int64s:
    if rows != view.length():
        raise ValueError(
            f"the table has {rows:,} rows for {view.length():,} records; match them by a "
            "key with on="
        )
    numbers = view.resolve(np.arange(rows))
    if (numbers[1:] <= numbers[:-1]).any():
        ordered = np.sort(numbers)
        if len(repeated := ordered[1:][ordered[1:] == ordered[:-1]]):
            raise ValueError(
                f"the view shows {record_at(view, repeated[0])} more than once, so positions "
                "could give it two values; match by a key with on="
            )
    return numbers


def _matching_rows(
    source: FileSet, view: View, keys: pa.ChunkedArray, on: str
) -> tuple[Int64s, pa.Array | None]:
    """The records' numbers, and each one's row or null. None stands for the rows in order."""
    key_type = leaf_type(
        named_column(empty_batch(Query(source, columns=[on]).schema().schema), on).type
    )
    # An integer is its own exact word. Anything else is compared by a hash of 128 bits.
    is_integer = pa.types.is_integer(key_type) or pa.types.is_temporal(key_type)
    hasher = Hasher(lanes=1 if is_integer else 2)

    def words_of(values: pa.Array) -> Hashes:
        return integer_words(values)[None] if is_integer else value_hashes(hasher, values)

    keyless = [np.empty(0, np.int64)]

    def record_words(batch: pa.RecordBatch, numbers: Int64s) -> Hashes:
        values = single_values(batch.column(0), on, lambda row: record_at(view, numbers[row]))
        if values.null_count:
            keyless.append(numbers[~flags_of(values)])
        return words_of(unwrap(values))

    keys = _in_type(keys, key_type, on)
    numbers, own = reduce_rows(source, view, [on], record_words, hasher.lanes)
    count = len(keys)
    words = np.empty((hasher.lanes, count + len(numbers)), np.uint64)
    words[:, count:] = own
    del own
    done = 0
    for batch in pa.table({on: keys}).to_batches(_ROWS_AT_ONCE):
        words[:, done : (done := done + len(batch))] = words_of(batch.column(0))
    is_in_order = len(keyless) == 1 and np.array_equal(words[:, :count], words[:, count:])
    firsts = first_equal_rows(words[:, :count] if is_in_order else words)
    del words
    if len(repeats := np.flatnonzero(firsts[:count] != np.arange(count, dtype=firsts.dtype))):
        raise SchemaError(f"the table has the key {on!r} = {keys[repeats[0]]} more than once")
    if is_in_order:
        return numbers, None
    rows = firsts[count:]
    return numbers, arrow_of(rows, (rows < count) & ~np.isin(numbers, np.concatenate(keyless)))


def _in_type(keys: pa.ChunkedArray, key_type: pa.DataType, on: str) -> pa.ChunkedArray:
    """The table's keys in the type of the records' keys, if that changes no value."""
    if keys.null_count:
        raise SchemaError(f"the table has rows without a value for the key {on!r}; drop them")
    refusal = f"the key {on!r} is {keys.type} in the table, but {key_type} in the records"
    if len(keys) and is_bytes(leaf_type(keys.type)) != is_bytes(key_type):
        raise SchemaError(f"{refusal}; cast the table's column")
    try:
        return keys.cast(leaf_type(keys.type)).cast(
            pa.large_binary() if is_bytes(key_type) else key_type
        )
    except CAST_ERRORS as error:
        raise SchemaError(f"{refusal}: {error}") from None
