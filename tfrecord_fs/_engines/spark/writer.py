"""A table writer as the writer of a Spark data source."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql.datasource import DataSourceArrowWriter, WriterCommitMessage
from pyspark.sql.types import StructType

from tfrecord_fs._engines.spark.jobs import WarningRelay
from tfrecord_fs._engines.spark.types import arrow_schema
from tfrecord_fs._writing.table_writer import TableWriter, TaskReceipt


def stage_partition(writer: TableWriter, batches: Iterator[pa.RecordBatch]) -> TaskReceipt:
    context = TaskContext.get()
    assert context is not None
    return writer.write(batches, context.partitionId())


@dataclass(repr=False)
class _Message(WriterCommitMessage):
    receipt: TaskReceipt | None


class FormatWriter(DataSourceArrowWriter):
    """Spark commits or aborts in a Python process of its own, beside the driver."""

    def __init__(self, writer: TableWriter, schema: StructType, relay: WarningRelay) -> None:
        writer.check(arrow_schema(schema))
        self._writer, self._relay = writer, relay

    def write(self, iterator: Iterator[pa.RecordBatch]) -> WriterCommitMessage:
        return _Message(None if self._writer.is_done else stage_partition(self._writer, iterator))

    def commit(self, messages: Sequence[Any]) -> None:
        if not self._writer.is_done:
            with self._relay.relaying():
                self._writer.commit([message.receipt for message in messages])

    def abort(self, messages: Sequence[Any]) -> None:
        with self._relay.relaying():
            self._writer.shard_set.abort()
