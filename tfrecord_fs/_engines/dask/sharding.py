"""What workers do to write a partition, and the check that all of them wrote one schema."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import quote

import numpy as np
import pandas as pd
import pyarrow as pa

from tfrecord_fs._arrow.encode import encode_rows, rows_of
from tfrecord_fs._arrow.hive import NULL_VALUE
from tfrecord_fs._arrow.options import SchemaLike, types_of
from tfrecord_fs._arrow.pandas import from_pandas
from tfrecord_fs._compression.codecs import Codec
from tfrecord_fs._engines.dask.folder import Folder, Written
from tfrecord_fs._errors import SchemaError, holding_warnings
from tfrecord_fs._example.casting import CAST_ERRORS
from tfrecord_fs._example.feature_types import SEQUENCE
from tfrecord_fs._example.stored import store
from tfrecord_fs._workers import Tuning, warn_once_each
from tfrecord_fs._writing.output import Output


@dataclass(frozen=True, repr=False)
class Receipt:
    """What one task wrote."""

    shards: list[Written]
    kinds: dict[str, str]  # how each column that had a value was stored
    warnings: list[str]


@dataclass(frozen=True, repr=False)
class Job:
    """Each attempt at a partition writes whole files under the same names, so it can be retried."""

    folder: Folder
    partitions: int
    schema: SchemaLike
    integers: Sequence[object]  # the columns that the frame declares as integers
    keys: Sequence[str]
    codec: Codec
    level: int | None
    build_index: bool
    tuning: Tuning

    def check(self, meta: pd.DataFrame) -> None:
        """Refuse what the types alone rule out."""
        with holding_warnings():  # The tasks give the same ones.
            table = from_pandas(meta, types_of(self.schema))
            for key in self.keys:
                if table.column_names.count(key) != 1 or self.keys.count(key) > 1:
                    raise ValueError(f"partition_on names {key!r}, which is not one single column")
                self._texts(table, key)
            encode_rows(rows_of(table.drop_columns(self.keys)), self._feature_schema()).close()

    def write(self, frame: pd.DataFrame, number: int) -> Receipt:
        with self.tuning.applied(), holding_warnings() as messages:
            self._refuse_rounded(frame)
            table = from_pandas(frame, types_of(self.schema))
            shards = [
                self._write_shard(rows, self.folder.path(subfolder, number, self.partitions))
                for subfolder, rows in self._by_folder(table)
            ]
            return Receipt(shards, self._kinds(table), messages)

    def finish(self, receipts: Sequence[Receipt]) -> list[str]:
        seen: dict[str, tuple[int, str]] = {}
        for number, receipt in enumerate(receipts):
            for name, kind in receipt.kinds.items():
                first, known = seen.setdefault(name, (number, kind))
                if kind != known:
                    raise SchemaError(
                        f"{self.folder.store.label(self.folder.root)}: column {name!r} is {known} "
                        f"in partition {first} but {kind} in partition {number}; "
                        f"give it one type with schema={{{name!r}: type}}"
                    )
        warn_once_each(message for receipt in receipts for message in receipt.warnings)
        with self.tuning.applied():
            return self.folder.publish([shard for x in receipts for shard in x.shards])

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

    def _write_shard(self, table: pa.Table, path: str) -> Written:
        with contextlib.ExitStack() as exits:
            runs = encode_rows(rows_of(table), self._feature_schema())
            exits.callback(runs.close)
            output = Output(self.folder.store, path, self.codec, self.level, self.build_index)
            exits.callback(output.abort)  # which does nothing after a commit
            for run in runs:
                output.write_slices(*run)
            return output.commit(), output.summary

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

    def _by_folder(self, table: pa.Table) -> Iterator[tuple[str, pa.Table]]:
        """The rows of each `key=value/` folder, without the keys' columns."""
        if not self.keys:
            yield "", table
            return
        texts = {str(i): self._texts(table, key) for i, key in enumerate(self.keys)}
        numbered = pa.table({**texts, "row": np.arange(len(table))})
        groups = numbered.group_by(list(texts), use_threads=False).aggregate([("row", "list")])
        for values, rows in zip(
            groups.select(list(texts)).to_pylist(), groups["row_list"], strict=True
        ):
            # The keys go last, since `take` gives no rows of a table that has no columns.
            features = table.take(rows.values).drop_columns(self.keys)
            yield "".join(map(_folder_name, self.keys, values.values())), features

    def _texts(self, table: pa.Table, key: str) -> pa.ChunkedArray:
        try:
            column = table[key]
            return column.cast(types_of(self.schema).get(key, column.type)).cast(pa.string())
        except CAST_ERRORS as error:
            raise SchemaError(f"column {key!r} cannot name folders: {error}") from None


def _folder_name(key: str, value: str | None) -> str:
    text = NULL_VALUE if value is None else quote(value, safe="")
    if value == NULL_VALUE:
        text = text.replace("_", "%5F", 1)
    name = f"{quote(key, safe='')}={text}/"
    return "%2E" + name[1:] if name.startswith(".") else name  # Readers pass over hidden folders.
