"""Reading on Ray Data and Spark, beside each one's Parquet reader and Ray's TFRecord reader.

The engines run one after the other, with two workers on loopback. Ray's reader needs TensorFlow.
"""

import tempfile
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import tfrecord_fs as tfr
from benchmarks import data
from benchmarks.harness import Limit, Row, best, check_equal, in_turns
from tests.support.engines import local_ray, local_spark

COPIES = 8  # With fewer, an engine's time to start a job hides the reading.
WORK = f"every column of {COPIES} files of the table"


def _copies(folder: Path) -> tuple[str, str]:
    """A folder of TFRecord files and one of Parquet files, in which each file is the table."""
    plain, parquet = folder / "tfrecord", folder / "parquet"
    plain.mkdir()
    parquet.mkdir()
    source = data.written(data.table)
    pq.write_table(tfr.read_table(source), parquet / "0.parquet")
    for number in range(COPIES):
        (plain / f"{number}.tfrecord").hardlink_to(source)
        if number:
            (parquet / f"{number}.parquet").hardlink_to(parquet / "0.parquet")
    return str(plain), str(parquet)


def _ray_rows(plain: str, parquet: str, limit: Limit) -> Iterator[Row]:
    import ray.data

    def table_of(dataset: ray.data.Dataset) -> pa.Table:
        dataset.context.execution_options.preserve_order = True
        table = pa.concat_tables(ray.get(dataset.to_arrow_refs()), promote_options="permissive")
        return table.select(expected.column_names).cast(expected.schema)

    one = f"{plain}/0.tfrecord"
    expected = tfr.read_table(plain)
    check_equal(WORK, table_of(tfr.read_ray(plain)), expected)
    check_equal(WORK, table_of(ray.data.read_parquet(parquet)), expected)
    ours, theirs = in_turns(
        lambda: tfr.read_ray(plain).materialize(),
        lambda: ray.data.read_parquet(parquet).materialize(),
    )
    yield Row(f"read_ray, {WORK}", ours, "`ray.data.read_parquet`", theirs, 0.5, limit)

    # Ray's reader gives a list of one value as a scalar, and then cannot join the rows' tables,
    # unless it has a schema. So this pair reads the table without its list.
    expected = tfr.read_table(one).drop_columns("ids")
    scalars = Path(plain).with_name("scalars.tfrecord")
    tfr.write_table(expected, scalars)
    work, results = "read_ray, one file of the table without its list", []
    theirs = best(lambda: results.append(ray.data.read_tfrecords(str(scalars)).materialize()), 1)
    check_equal(work, table_of(results.pop()), expected)
    check_equal(work, table_of(tfr.read_ray(scalars)), expected)
    ours = best(lambda: tfr.read_ray(scalars).materialize())
    yield Row(work, ours, "`ray.data.read_tfrecords`", theirs, 20)


def _spark_row(spark, plain: str, parquet: str, limit: Limit) -> Row:
    def digest(frame) -> tuple:
        """The number of rows and a sum of their hashes, neither of which depends on the order."""
        return tuple(frame.selectExpr("count(*)", "sum(hash(*))").first())

    def drain(frame) -> None:
        frame.write.format("noop").mode("append").save()

    check_equal(WORK, digest(tfr.read_spark(spark, plain)), digest(spark.read.parquet(parquet)))
    ours, theirs = in_turns(
        lambda: drain(tfr.read_spark(spark, plain)), lambda: drain(spark.read.parquet(parquet))
    )
    return Row(f"read_spark, {WORK}", ours, "`spark.read.parquet`", theirs, 0.5, limit)


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory(dir=data.written(data.table).parent) as folder:
        plain, parquet = _copies(Path(folder))
        limit = Limit("decoding alone, on threads", best(lambda: deque(tfr.read_batches(plain), 0)))
        with local_ray():
            yield from _ray_rows(plain, parquet, limit)
        with local_spark() as spark:
            yield _spark_row(spark, plain, parquet, limit)
