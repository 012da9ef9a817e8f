"""What is particular to Spark: its types, its optimizer, and the named format."""

import decimal
from pathlib import Path

import pyarrow as pa
import pytest

import tfrecord_fs as tfr
from tests.support.messages import SCENE, scene
from tests.support.processes import python
from tests.support.samples import flip, framed

pytestmark = pytest.mark.spark


def test_one_querys_filter_does_not_reach_the_next(spark, local):
    tfr.write_table({"id": range(10)}, local.url("a"))
    spark.conf.set("spark.sql.python.filterPushdown.enabled", True)
    try:
        frame = tfr.read_spark(spark, local.url("a"))
        assert frame.filter("id > 5").count() == 4
        assert frame.count() == 10
        assert frame.filter("id > 5").union(frame).count() == 14
    finally:
        spark.conf.unset("spark.sql.python.filterPushdown.enabled")


def test_types_that_spark_lacks_are_widened_or_refused(spark, local):
    table = pa.table(
        {
            "big": pa.array([2**64 - 1], pa.uint64()),
            "bytes": pa.array([[255, 0]], pa.list_(pa.uint8(), 2)),
            "kind": pa.array(["cab"]).dictionary_encode(),
            "when": pa.array([1], pa.timestamp("ns")),
        }
    )
    tfr.write_table(table, local.url("a"), store_schema=True)
    frame = tfr.read_spark(spark, local.url("a"), columns=["big", "bytes", "kind"])
    assert list(map(tuple, frame.collect())) == [(decimal.Decimal(2**64 - 1), [255, 0], "cab")]
    with pytest.raises(Exception, match="column 'when' does not fit Spark's timestamp"):
        tfr.read_spark(spark, local.url("a")).collect()


def test_the_named_format_reads_with_options_or_a_schema(spark, s3):
    table = {"id": range(2000), "name": [f"n{n}" for n in range(2000)]}
    tfr.write_table(table, s3.url("a"), **s3.options)
    tfr.register_spark(spark, "reading", **s3.options)
    options = {"blocksize": len(s3.get("a")) // 2, "columns": "name", "text": True}
    frame = spark.read.format("reading").load(s3.url("a"), where="id in (1, 1999)", **options)
    assert frame.rdd.getNumPartitions() == 2
    assert frame.toArrow().to_pydict() == {"name": ["n1", "n1999"]}
    twice = spark.read.format("reading").schema("id int").load([s3.url("a"), s3.url("a")])
    assert twice.toArrow()["id"] == pa.chunked_array([[*range(2000)] * 2], pa.int32())


def test_the_named_format_appends_and_replaces_partitions(spark, s3):
    def save(day, start, mode, **options):
        frame = spark.range(start, start + 2, 1, 1).selectExpr("id", f"{day} as day")
        frame.write.format("writing").save(s3.url(), mode=mode, partition_on="day", **options)
        return sorted(tfr.read_table(s3.url(), **s3.options)["id"].to_pylist())

    tfr.register_spark(spark, "writing", **s3.options)
    assert save(1, 0, "append") == [0, 1]
    assert save(2, 10, "append", job_id="second") == [0, 1, 10, 11]
    assert save(2, 10, "append", job_id="second") == [0, 1, 10, 11]
    with pytest.raises(Exception, match="partitionOverwriteMode"):
        save(1, 20, "overwrite")
    assert save(1, 20, "overwrite", partitionOverwriteMode="dynamic") == [10, 11, 20, 21]
    logs = Path(spark.conf.get("spark.eventLog.dir")).rglob("*")
    events = b"".join(path.read_bytes() for path in logs if path.is_file())
    assert b"writing" in events
    assert s3.storage_options["secret"].encode() not in events


def test_a_failed_save_leaves_nothing(spark, local):
    tfr.register_spark(spark, "failing")
    frame = spark.range(0, 2, 1, 1).selectExpr("if(id = 1, raise_error('no'), id) as id")
    with pytest.raises(Exception, match="USER_RAISED_EXCEPTION"):
        frame.write.format("failing").mode("append").save(local.url())
    with pytest.raises(Exception, match=r"(?i)partition"):
        spark.range(2).write.format("failing").mode("append").partitionBy("id").save(local.url())
    assert not local.names()


def test_a_speculative_task_leaves_each_row_once(tmp_path):
    """A process has one session, and this one needs executors, so it runs in its own."""
    code = "from tests.engines.speculation import run; import sys; run(sys.argv[1])"
    python(code, tmp_path, cwd=Path(__file__).parents[2])
    for job in ("function", "format"):
        assert sorted(x.name for x in tmp_path.glob(f"{job}-*")) == [f"{job}-0", f"{job}-1"]
        assert sorted(tfr.read_table(tmp_path / job)["id"].to_pylist()) == list(range(100))


def test_damage_that_a_task_skips_before_spark_stops_it_is_logged(local):
    """The executors' log is the standard error of the process that starts Spark."""
    url = local.put("skipped", flip(framed([tfr.encode_example({"x": 1})] * 3), 14))
    code = """
        import os, sys, tfrecord_fs as tfr
        from tests.support.engines import local_spark
        os.dup2(1, 2)
        with local_spark() as spark:
            assert len(tfr.read_spark(spark, sys.argv[1], on_error="skip").take(1)) == 1
    """
    assert f"UserWarning: {url}: record 0" in python(code, url, cwd=Path(__file__).parents[2])


def test_messages_go_through_executors(spark, local, tmp_path):
    tracks = [{"kind": 2, "seen": {"seconds": 5}}]
    payloads = [scene({"k": {"x": n}}, id=str(n), tracks=tracks * n) for n in range(3)]
    with tfr.RecordWriter(local.url("in")) as writer:
        writer.write_many(payloads)
    frame = tfr.read_spark(spark, local.url("in"), message=SCENE.message_class)
    tfr.write_spark(frame, local.url("out"), message=SCENE.message_class)
    assert sorted(tfr.read_records(local.url("out"))) == payloads
    (proto := tmp_path / "scene.desc").write_bytes(SCENE.descriptors)
    tfr.register_spark(spark, "scenes")
    options = {"proto": str(proto), "message": "t.Scene", "where": "len(tracks) = 2"}
    assert spark.read.format("scenes").options(**options).load(local.url("in")).first().id == "2"
