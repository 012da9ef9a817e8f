"""A prepared plan as the reader of a Spark data source.

The reader has no `pushFilters`. Spark reuses a reader that was given one query's filters for the
next query on the same frame, so pruning by them would lose rows.
"""

import contextlib
import pickle
import uuid
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa
from pyspark import cloudpickle
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.datasource import DataSource, DataSourceReader, InputPartition
from pyspark.sql.types import StructType

from tfrecord_fs._base.workers import Tuning
from tfrecord_fs._engines.cluster_scan import task_batches
from tfrecord_fs._engines.spark.jobs import WarningRelay
from tfrecord_fs._engines.spark.types import arrow_schema, fitted
from tfrecord_fs._query.planner.planner import ScanPlan


class PlanReader(DataSourceReader):
    """Makes each task a partition. `url` names the source in errors."""

    def __init__(
        self, plan: ScanPlan, schema: StructType, url: str, tuning: Tuning, relay: WarningRelay
    ) -> None:
        self.schema, self._resolved = schema, plan.tasks[0].schema
        self._url, self._tuning, self._relay = url, tuning, relay
        self.tasks = [cloudpickle.dumps(replace(task, schema=None)) for task in plan.tasks]

    def __getstate__(self) -> dict[str, Any]:
        """Spark sends the reader along with every task, so the list of all tasks stays behind."""
        return {name: value for name, value in vars(self).items() if name != "tasks"}

    def partitions(self) -> list[InputPartition]:
        return [_Partition(task) for task in self.tasks]

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        task = replace(pickle.loads(partition.value), schema=self._resolved)
        schema = arrow_schema(self.schema)
        with contextlib.closing(task_batches(task, self._tuning)) as batches:
            for batch in self._relay.relayed(batches):
                yield fitted(batch, schema, self._url)


class _Partition(InputPartition):
    """One pickled task. The base class's `repr` would show its bytes, and so the credentials."""

    def __repr__(self) -> str:
        return "<TFRecord task>"


class _PlannedSource(DataSource):
    """A source whose reader exists already."""

    def __init__(self, reader: PlanReader, tasks: list[bytes]) -> None:
        super().__init__({})
        self._reader, self._tasks = reader, tasks

    def schema(self) -> StructType:
        return self._reader.schema

    def reader(self, schema: StructType) -> PlanReader:
        # Spark asks each copy of a source once, and then sends that copy along with every task.
        self._reader.tasks = self.__dict__.pop("_tasks")
        return self._reader


def frame_of(spark: SparkSession, plan: ScanPlan, schema: StructType, url: str) -> DataFrame:
    """A frame that runs the plan's tasks.

    A source's options show in Spark's plans and logs, and the tasks hold credentials. So they
    travel inside a class of their own, which is registered under a name that is used only once.
    """
    reader = PlanReader(plan, schema, url, Tuning.current(), WarningRelay(spark))
    tasks, name = reader.tasks, f"tfrecord_{uuid.uuid4().hex[:12]}"

    class Source(DataSource):
        @classmethod
        def name(cls) -> str:
            return name

        def __new__(cls, options: object) -> Any:
            return _PlannedSource(reader, tasks)

    spark.dataSource.register(Source)
    return spark.read.format(name).load()
