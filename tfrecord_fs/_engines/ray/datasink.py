"""A table writer as a Ray datasink. It stages the shards, and leaves the commit to its caller."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa
from ray.data import Datasink

from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._query.arrow.pandas import from_pandas
from tfrecord_fs._query.schemas.options import types_of
from tfrecord_fs._shards.sources.keywords import SchemaLike
from tfrecord_fs._writing.table_writer import TableWriter, TaskReceipt

_PICKLED = "ray.data.arrow_pickled_object"


class TFRecordDatasink(Datasink):  # type: ignore[type-arg,unused-ignore]
    """After a write, `receipts` has one receipt for each task."""

    def __init__(self, writer: TableWriter, schema: SchemaLike) -> None:
        self._writer, self._types = writer, types_of(schema)
        self.receipts: list[TaskReceipt] = []

    def write(self, blocks: Iterable[Any], ctx: Any) -> TaskReceipt:
        # An empty block may have no columns, or columns of no type.
        tables = (self._table(block) for block in blocks if len(block))
        return self._writer.write(tables, ctx.task_idx)

    def on_write_complete(self, write_result: Any) -> None:
        self.receipts = list(write_result.write_returns)

    def _table(self, block: Any) -> pa.Table:
        if not isinstance(block, pa.Table):
            block = from_pandas(block, self._types, exact=self._writer.is_exact)
        for field in block.schema:
            if getattr(field.type, "extension_name", None) == _PICKLED:
                raise SchemaError(
                    f"column {field.name!r} holds Python objects, which Ray has pickled; convert "
                    "them to numbers, strings or bytes, or drop the column"
                )
        return block
