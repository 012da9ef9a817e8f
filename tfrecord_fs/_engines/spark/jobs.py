"""Runs functions on Spark's executors, and brings their results and warnings to the driver."""

import contextlib
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import pyarrow as pa
from pyspark import cloudpickle
from pyspark.accumulators import AccumulatorParam
from pyspark.sql import DataFrame, SparkSession

from tfrecord_fs._base.errors import holding_warnings
from tfrecord_fs._base.workers import Tuning, warn_once_each
from tfrecord_fs._engines.cluster_scan import forwarding_warnings, issue_relayed, sending_warnings

T = TypeVar("T")
R = TypeVar("R")


def check_session(spark: object) -> None:
    if not hasattr(spark, "dataSource"):  # Spark Connect's session is of another class.
        raise TypeError(f"spark is a SparkSession, not {type(spark).__name__}")


def map_partitions(frame: DataFrame, function: Callable[[Iterator[pa.RecordBatch]], R]) -> list[R]:
    """The function's result for each partition, in order. Spark keeps one attempt's for each."""

    def tfrecord_task(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        yield pa.record_batch({"result": [pickle.dumps(function(batches))]})

    rows = frame.mapInArrow(tfrecord_task, "result binary").collect()
    return [pickle.loads(row.result) for row in rows]


def map_on_executors(
    spark: SparkSession, function: Callable[[T], R], items: Sequence[T]
) -> list[R]:
    """The results for all items, one task each, under this process's settings."""
    if not items:
        return []
    tuning, pickled = Tuning.current(), [cloudpickle.dumps(item) for item in items]

    def run(numbers: Iterator[pa.RecordBatch]) -> tuple[R, list[str]]:
        (number,) = (value for batch in numbers for value in batch["id"].to_pylist())
        with tuning.applied(), holding_warnings() as messages:
            return function(pickle.loads(pickled[number])), messages

    results = map_partitions(spark.range(0, len(items), 1, len(items)), run)
    warn_once_each(message for _, messages in results for message in messages)
    return [result for result, _ in results]


class WarningRelay:
    """Carries the warnings of a lazy frame's tasks to the driver, in an accumulator.

    Spark Connect has no accumulators, so there the warnings stay in the executors' logs.
    """

    def __init__(self, spark: SparkSession) -> None:
        is_connect = type(spark).__module__.startswith("pyspark.sql.connect")
        self._messages = None if is_connect else spark.sparkContext.accumulator([], _Issuing())

    def relaying(self) -> contextlib.AbstractContextManager[None]:
        return forwarding_warnings(None if self._messages is None else self._messages.add)

    def relayed(self, items: Iterator[T]) -> Iterator[T]:
        """A task's items. Each comes after the warnings that it caused are in the executor's log.

        Spark drops the accumulators of a task that it stops early, as it does for `limit`.
        """
        if (accumulator := self._messages) is None:
            return items

        def send(messages: list[str]) -> None:
            for message in messages:
                print(f"UserWarning: {message}", file=sys.stderr, flush=True)
            accumulator.add(messages)

        return sending_warnings(items, send)


class _Gathering(AccumulatorParam[list[str]]):
    """Collects a task's warnings on its executor."""

    def zero(self, value: list[str]) -> list[str]:
        return []

    def addInPlace(self, value1: list[str], value2: list[str]) -> list[str]:
        return value1 + value2


class _Issuing(_Gathering):
    """Issues the warnings that reach the driver. Its pickled copies only gather."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Gathering, ()

    def addInPlace(self, value1: list[str], value2: list[str]) -> list[str]:
        issue_relayed(value2)
        return []
