"""What workers do to write a partition, and the check that all of them wrote one schema."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from tfrecord_fs._arrow.encode import encode_rows, rows_of
from tfrecord_fs._arrow.options import SchemaLike, types_of
from tfrecord_fs._arrow.pandas import from_pandas
from tfrecord_fs._errors import SchemaError, holding_warnings
from tfrecord_fs._example.feature_types import SEQUENCE
from tfrecord_fs._example.stored import store
from tfrecord_fs._workers import Tuning, warn_once_each
from tfrecord_fs._writing.partitioning import check_keys, split_by_folder
from tfrecord_fs._writing.shard_set import Receipt, ShardSet


@dataclass(frozen=True, repr=False)
class Outcome:
    """What one task wrote."""

    receipts: list[Receipt]
    kinds: dict[str, str]  # how each column that had a value was stored
    warnings: list[str]


@dataclass(frozen=True, repr=False)
class Job:
    """Each attempt at a partition writes whole files under the same names, so it can be retried."""

    shard_set: ShardSet
    partitions: int
    schema: SchemaLike
    integers: Sequence[object]  # the columns that the frame declares as integers
    keys: Sequence[str]
    tuning: Tuning

    def check(self, meta: pd.DataFrame) -> None:
        """Refuse what the types alone rule out."""
        with holding_warnings():  # The tasks give the same ones.
            table = from_pandas(meta, types_of(self.schema))
            check_keys(table, self.keys, types_of(self.schema))
            encode_rows(rows_of(table.drop_columns(self.keys)), self._feature_schema()).close()

    def write(self, frame: pd.DataFrame, number: int) -> Outcome:
        """Stage one partition's shards."""
        with self.tuning.applied(), holding_warnings() as messages:
            self._refuse_rounded(frame)
            types, layout = types_of(self.schema), self.shard_set.layout
            table = from_pandas(frame, types)
            receipts = [
                self._stage(rows, layout.name(number, self.partitions, subfolder))
                for subfolder, rows in split_by_folder(table, self.keys, types)
            ]
            return Outcome(receipts, self._kinds(table), messages)

    def finish(self, outcomes: Sequence[Outcome]) -> list[str]:
        """Commit the shards, if all partitions agree on each column's kind."""
        with self.tuning.applied():
            self._check_kinds(outcomes)
            warn_once_each(message for outcome in outcomes for message in outcome.warnings)
            return self.shard_set.commit([x for outcome in outcomes for x in outcome.receipts])

    def _check_kinds(self, outcomes: Sequence[Outcome]) -> None:
        seen: dict[str, tuple[int, str]] = {}
        for number, outcome in enumerate(outcomes):
            for name, kind in outcome.kinds.items():
                first, known = seen.setdefault(name, (number, kind))
                if kind != known:
                    raise SchemaError(
                        f"{self.shard_set.layout.url}: column {name!r} is {known} "
                        f"in partition {first} but {kind} in partition {number}; "
                        f"give it one type with schema={{{name!r}: type}}"
                    )

    def _refuse_rounded(self, frame: pd.DataFrame) -> None:
        """pandas holds integers beside nulls as floats, in which the large ones have changed."""
        for name, values in frame.items():
            if name in self.integers and values.dtype == np.float64 and values.abs().max() >= 2**53:
                raise SchemaError(
                    f"column {name!r} is of integers, but a partition has it as float64, which "
                    "has rounded those from 2**53 on; read it with dtype_backend='pyarrow', or "
                    "cast it to Int64 before it gets nulls"
                )

    def _feature_schema(self) -> SchemaLike:
        types = {name: x for name, x in types_of(self.schema).items() if name not in self.keys}
        return pa.schema(types) if isinstance(self.schema, pa.Schema) else types

    def _stage(self, table: pa.Table, name: str) -> Receipt:
        with contextlib.closing(encode_rows(rows_of(table), self._feature_schema())) as payloads:
            return self.shard_set.stage(name, payloads)

    def _kinds(self, table: pa.Table) -> dict[str, str]:
        if isinstance(self.schema, pa.Schema):
            return {}
        settled, kinds = {*self.keys, *types_of(self.schema)}, {}
        for field, column in zip(table.schema, table.columns, strict=True):
            if field.name not in settled and column.null_count < len(column):
                stored = store(pa.nulls(0, field.type))
                if stored.kind:
                    nested = "a feature list of " * (len(stored.levels) == SEQUENCE)
                    kinds[field.name] = nested + stored.kind.field
        return kinds
