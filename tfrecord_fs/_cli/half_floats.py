"""Gives `sql` float32 in place of float16, since DuckDB refuses a table that has any."""

import contextlib
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from tfrecord_fs._engines.arrow import RecordDataset
from tfrecord_fs._engines.scan import Batches, EngineScan
from tfrecord_fs._formats.example.nested_types import with_value_types
from tfrecord_fs._query.planner.query import Query


def scan_for_duckdb(source: list[Any], options: Any) -> RecordDataset:
    """What `scan_arrow` gives, with each float16 widened."""
    return RecordDataset(_WidenedScan.of(Query.open(source, options), None))


def _widened(schema: pa.Schema) -> pa.Schema:
    wider = {pa.float16(): pa.float32()}
    fields = [field.with_type(with_value_types(field.type, wider)) for field in schema]
    return pa.schema(fields, schema.metadata)


class _WidenedScan(EngineScan):
    @property
    def schema(self) -> pa.Schema:
        return _widened(super().schema)

    def batches(self, columns: Sequence[str], limit: int | None = None) -> Batches:
        with contextlib.closing(super().batches(columns, limit)) as batches:
            for batch in batches:
                schema = _widened(batch.schema)
                yield batch if schema == batch.schema else batch.cast(schema)
