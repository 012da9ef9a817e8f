"""Reading on Ray Data and Spark, beside each one's Parquet reader and Ray's TFRecord reader.

The engines run one after the other, with two workers on loopback. Ray's reader needs TensorFlow.
"""

import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

import tfrecord_fs as tfr
from benchmarks import data
from benchmarks.harness import Limit, Row, best, check_equal, in_turns
from tests.support.engines import local_ray, local_spark

COPIES = 8  # With fewer, an engine's time to start a job hides the reading.
WORKERS = 2
SAMPLE_ROWS = 20_000  # Ray's reader would take minutes for the whole table.
SPARK_SECONDS = 60  # Java keeps compiling both readers for several runs.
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


def _digest(tables: Iterable[pa.Table]) -> tuple[int, int]:
    """The number of rows and a sum of their hashes, neither of which depends on the order."""
    hashes = pl.concat(pl.DataFrame(table).hash_rows() for table in tables)
    return len(hashes), int(hashes.to_numpy().sum())


def _ray_rows(plain: str, parquet: str, limit: Limit) -> Iterator[Row]:
    import ray.data

    def digest(dataset: ray.data.Dataset, schema: pa.Schema) -> tuple[int, int]:
        blocks = filter(len, map(ray.get, dataset.to_arrow_refs()))
        return _digest(block.select(schema.names).cast(schema) for block in blocks)

    one, schema = f"{plain}/0.tfrecord", tfr.infer_schema(plain)
    expected = digest(ray.data.read_parquet(parquet), schema)
    check_equal(WORK, digest(tfr.read_ray(plain), schema), expected)
    ours, theirs = in_turns(
        lambda: tfr.read_ray(plain).materialize(),
        lambda: ray.data.read_parquet(parquet).materialize(),
    )
    yield Row(f"read_ray, {WORK}", ours, "`ray.data.read_parquet`", theirs, 0.5, limit)

    # Ray's reader gives a list of one value as a scalar, and then cannot join the rows' tables,
    # unless it has a schema. So this pair reads the table without its list.
    sample = tfr.read_table(one, limit=SAMPLE_ROWS).drop_columns("ids")
    folder = Path(plain).parent

    def shards(name: str, table: pa.Table) -> list[str]:
        return tfr.write_table(table, folder / name, shards=WORKERS)

    def their_read(files: list[str]) -> ray.data.Dataset:
        return ray.data.read_tfrecords(files, override_num_blocks=WORKERS).materialize()

    their_read(shards("first", sample[:100]))  # The workers import TensorFlow before the timing.
    files, results = shards("sample", sample), []
    work = f"read_ray, {SAMPLE_ROWS:,} rows of the table without its list"
    theirs = best(lambda: results.append(their_read(files)), 1)
    for dataset in (results.pop(), tfr.read_ray(files)):
        check_equal(work, digest(dataset, sample.schema), _digest([sample]))
    ours = best(lambda: tfr.read_ray(files).materialize())
    yield Row(work, ours, "`ray.data.read_tfrecords`", theirs, 20)


def _spark_row(spark, plain: str, parquet: str, limit: Limit) -> Row:
    def digest(frame) -> tuple:
        return tuple(frame.selectExpr("count(*)", "sum(hash(*))").first())

    def drain(frame) -> None:
        frame.write.format("noop").mode("append").save()

    check_equal(WORK, digest(tfr.read_spark(spark, plain)), digest(spark.read.parquet(parquet)))
    ours, theirs = in_turns(
        lambda: drain(tfr.read_spark(spark, plain)),
        lambda: drain(spark.read.parquet(parquet)),
        seconds=SPARK_SECONDS,
    )
    return Row(f"read_spark, {WORK}", ours, "`spark.read.parquet`", theirs, 0.5, limit)


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory(dir=data.written(data.table).parent) as folder:
        plain, parquet = _copies(Path(folder))
        limit = Limit("decoding alone, on threads", best(lambda: deque(tfr.read_batches(plain), 0)))
        with local_ray(WORKERS):
            yield from _ray_rows(plain, parquet, limit)
        with local_spark(cpus=WORKERS) as spark:
            yield _spark_row(spark, plain, parquet, limit)
