"""Spark jobs with a task so slow that Spark starts a second attempt beside it."""

import time
from pathlib import Path

from pyspark import TaskContext

import tfrecord_fs as tfr
from tests.support.engines import spark_on_two_hosts

SETTINGS = {
    "spark.speculation": "true",
    "spark.speculation.quantile": "0.5",
    "spark.speculation.multiplier": "1",
    "spark.speculation.efficiency.enabled": "false",
    "spark.task.maxFailures": "1",  # So a second attempt cannot be a retry.
    "spark.sql.execution.arrow.maxRecordsPerBatch": "10",
}


def straggling(marker):
    """Passes rows on. The first attempt at task 1 then never ends, and each leaves a file."""

    def passed_on(batches):
        context = TaskContext.get()
        if context.partitionId() == 1:
            Path(f"{marker}-{context.attemptNumber()}").touch()
        yield from batches
        if (context.partitionId(), context.attemptNumber()) == (1, 0):
            time.sleep(600)

    return passed_on


def run(folder):
    with spark_on_two_hosts(SETTINGS) as spark:

        def frame(target):
            return spark.range(0, 100, 1, 2).mapInArrow(straggling(target), "id long")

        tfr.write_spark(frame(target := f"{folder}/function"), target)
        tfr.register_spark(spark)
        frame(target := f"{folder}/format").write.format("tfrecord").mode("append").save(target)
