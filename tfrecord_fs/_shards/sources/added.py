"""Columns that `with_columns` added to some records. They are kept beside the payloads."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._formats.example.arrays import arrow_of
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.index.numbering import as_array


@dataclass(frozen=True, eq=False, repr=False)
class AddedColumns:
    """A row of values for each of some records. Every other record has nulls.

    Attributes:
        numbers: The records' numbers in the whole data set, strictly rising.
        rows: Their values. Each column is one chunk.
    """

    numbers: Int64s | range
    rows: pa.Table

    @classmethod
    def of(cls, numbers: Int64s, rows: pa.Table) -> Self:
        """From rows in any order. A record that has several keeps its first."""
        if (numbers[1:] <= numbers[:-1]).any():
            numbers, firsts = np.unique(numbers, return_index=True)
            rows = rows.take(firsts)
        is_run = len(numbers) and numbers[-1] - numbers[0] == len(numbers) - 1
        kept = range(numbers[0], numbers[-1] + 1) if is_run else numbers
        return cls(kept, rows.combine_chunks().replace_schema_metadata())

    @property
    def schema(self) -> pa.Schema:
        return self.rows.schema

    def take(self, numbers: Int64s, names: Sequence[str] | None = None) -> pa.Table:
        """The rows of these records, in the columns of these names or all."""
        rows, own = self.rows if names is None else self.rows.select(names), self.numbers
        if isinstance(own, range):
            positions = numbers - own.start
            is_found = (positions >= 0) & (positions < len(own))
        else:
            positions = np.searchsorted(own, numbers)
            is_found = positions < len(own)
            is_found[is_found] = own[positions[is_found]] == numbers[is_found]
        return rows.take(arrow_of(positions, None if is_found.all() else is_found))


def joined_columns(
    parts: Sequence[AddedColumns | None], offsets: Sequence[int]
) -> AddedColumns | None:
    """The added columns of joined sources, whose records' numbers start at these offsets."""
    if not (present := [(x, offset) for x, offset in zip(parts, offsets, strict=False) if x]):
        return None
    try:
        rows = pa.concat_tables([x.rows for x, _ in present], promote_options="default")
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise SchemaError(f"the sources' added columns have different types: {error}") from None
    shifted = [as_array(x.numbers) + offset for x, offset in present]
    return AddedColumns.of(np.concatenate(shifted), rows)
