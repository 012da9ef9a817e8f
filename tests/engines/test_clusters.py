"""What holds on both Ray and Spark. Each case runs on the real engine, under its marker."""

import datetime
import decimal
import gzip
import os
import re
import signal
import sys
import time
from pathlib import Path

import pyarrow as pa
import pytest

import tfrecord_fs as tfr
from tests.support import worker_memory
from tests.support.samples import flip, framed


class Ray:
    worker_command = "ray::IDLE"

    def __init__(self, request):
        self.logs = request.getfixturevalue("ray_logs")
        self.read, self.write = tfr.read_ray, tfr.write_ray

    def table(self, dataset):
        import ray

        dataset.context.execution_options.preserve_order = True
        return pa.concat_tables(filter(len, ray.get(dataset.to_arrow_refs())))

    def tasks(self, dataset):
        return dataset._logical_plan.dag.num_outputs

    def of(self, table, parts=2):
        import ray.data

        size = -(-len(table) // parts) or 1
        return ray.data.from_arrow([table[n * size : (n + 1) * size] for n in range(parts)])

    def explain(self, dataset):
        dataset.explain()
        print(dataset.materialize().stats())


class Spark:
    worker_command = "pyspark.daemon"

    def __init__(self, request):
        self.spark = request.getfixturevalue("spark")
        self.logs = Path(self.spark.conf.get("spark.eventLog.dir"))
        self.write = tfr.write_spark

    def read(self, source, **options):
        return tfr.read_spark(self.spark, source, **options)

    def table(self, frame):
        return frame.toArrow()

    def tasks(self, frame):
        return frame.rdd.getNumPartitions()

    def of(self, table, parts=2):
        return self.spark.createDataFrame(table).coalesce(parts)

    def explain(self, frame):
        frame.explain(extended=True)
        frame.explain("formatted")


@pytest.fixture(
    params=[
        pytest.param(Ray, id="ray", marks=pytest.mark.ray),
        pytest.param(Spark, id="spark", marks=pytest.mark.spark),
    ]
)
def engine(request):
    return request.param(request)


def rows(count, start=0):
    numbers = range(start, start + count)
    return pa.table(
        {
            "fare": pa.array([n / 4 if n % 7 else None for n in numbers], pa.float32()),
            "id": numbers,
            "name": [b"trip %d" % n for n in numbers],
            "stops": [list(range(n % 3 + 1)) for n in numbers],
        }
    )


def numbered(count, padding=0):
    return framed(tfr.encode_example({"id": n, "pad": bytes(padding)}) for n in range(count))


def damaged_at(count, record, padding=0):
    """A file of `count` records, of which one has a wrong checksum."""
    return flip(numbered(count, padding), len(numbered(record + 1, padding)) - 1)


def ids(source, **options):
    return sorted(tfr.read_table(source, **options)["id"].to_pylist())


def dying_once(marker):
    """An `on_error` that kills its process the first time, after earlier rows have been sent."""

    def die(error):
        if not marker.exists():
            marker.touch()
            time.sleep(1)
            os.kill(os.getpid(), signal.SIGKILL)

    return die


def test_large_files_are_cut_and_read_in_order_with_their_row_numbers(engine, s3):
    tfr.write_table(rows(3000), s3.url("a.tfrecord"), **s3.options)
    s3.put("b.tfrecord.gz", gzip.compress(s3.get("a.tfrecord")))
    options = {"columns": ["stops", "__index", "name", "fare", "id"], "text": True, **s3.options}
    frame = engine.read(s3.url(), blocksize=len(s3.get("a.tfrecord")) // 3, **options)
    assert engine.tasks(frame) == 4  # The gzip file has no index, so it stays whole.
    assert engine.table(frame).to_pydict() == tfr.read_table(s3.url(), **options).to_pydict()


def test_columns_and_filters_are_applied_at_the_source(engine, s3):
    table = rows(40).append_column("day", [[n % 2 for n in range(40)]])
    tfr.write_table(table, s3.url(), partition_on="day", **s3.options)
    s3.requests()
    filters = [("day", "=", 1), ("fare", ">", 8)]
    frame = engine.read(s3.url(), columns=["id"], filters=filters, **s3.options)
    assert engine.table(frame).to_pydict() == {"id": [33, 37, 39]}
    assert not [x for x in s3.requests() if "day=0/part" in x.path]


def test_no_matching_row_and_no_column_still_count_right(engine, local):
    tfr.write_table(rows(9), local.url("a"))
    assert engine.read(local.url("a"), filters=[("id", "<", 0)]).count() == 0
    assert engine.read(local.url("a"), columns=[]).count() == 9
    assert engine.read(local.put("empty", b"")).count() == 0


def test_a_view_of_a_dataset_keeps_its_order(engine, local):
    tfr.write_table(rows(9), local.url("a"))
    view = tfr.open_dataset(local.url("a"))[[7, 2, 5]]
    assert engine.table(engine.read(view))["id"].to_pylist() == [7, 2, 5]


def test_settings_reach_the_workers_and_do_not_stay_there(engine, local):
    small = local.put("a", numbered(5))
    large = local.put("b", numbered(5, padding=500))
    schema = pa.schema({"id": pa.int64()})
    with tfr.configure(max_record_bytes=200):
        limited = engine.read(large, schema=schema)
        fitting = engine.read(small, schema=schema)
    with pytest.raises(Exception, match="max_record_bytes"):
        engine.table(limited)
    with tfr.configure(threads=1):  # Ray runs this read and this write in one task.
        engine.write(fitting, local.url("copy"))
    assert ids(local.url("copy")) == list(range(5))
    assert len(engine.table(engine.read(large, schema=schema))) == 5


def test_damage_fails_the_job_and_leaves_the_old_shards(engine, local):
    tfr.write_table(rows(3), local.url("out/part-00000.tfrecord"))
    sources = [local.put("good", numbered(9)), local.put("bad", damaged_at(9, 4))]
    before = local.names()
    with pytest.raises(Exception, match=r"CorruptRecordError: .*bad.*record 4"):
        engine.write(engine.read(sources), local.url("out"), overwrite=True)
    assert local.names() == before
    assert ids(local.url("out")) == [0, 1, 2]


@pytest.mark.parametrize("work", ["reading", "writing"])
def test_a_killed_worker_leaves_each_record_once(engine, s3, tmp_path, work):
    url = s3.put("in.gz", gzip.compress(damaged_at(4000, 3900, padding=8000), 1))
    frame = engine.read(url, columns=["id"], on_error=dying_once(tmp_path / "died"), **s3.options)
    if isinstance(engine, Ray):
        frame.context.target_max_block_size = 2000  # The first attempt delivers some blocks.
    if work == "reading":
        found = engine.table(frame)["id"].to_pylist()
    else:
        engine.write(frame, s3.url("out"), **s3.options)
        found = ids(s3.url("out"), **s3.options)
    assert (tmp_path / "died").exists()
    assert found == [n for n in range(4000) if n != 3900]


@pytest.mark.parametrize("work", ["reading", "writing"])
def test_a_workers_warning_is_issued_by_the_driver(engine, local, work):
    url = local.put("skipped", damaged_at(3, 2))
    frame = engine.read(url, on_error="skip")
    run = engine.table if work == "reading" else lambda x: engine.write(x, local.url("out"))
    with pytest.warns(UserWarning, match=r"skipped.*record 2"):
        run(frame)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_workers_memory_does_not_grow_with_the_file(engine, tmp_path):
    def copy(source, target):
        engine.write(engine.read(source, blocksize=worker_memory.BLOCKSIZE), target)

    small, large = worker_memory.peaks_of_copying(copy, tmp_path, engine.worker_command)
    assert large < small + 3 * worker_memory.SMALL_MIB


def test_the_daily_job_appends_replaces_and_repeats_safely(engine, s3):
    def write(day, start, **options):
        frame = engine.of(rows(4, start).append_column("day", [[day] * 4]))
        return engine.write(frame, s3.url(), partition_on="day", **options, **s3.options)

    urls = write(1, 0, index_columns=["id"])
    assert urls == tfr.list_files(s3.url(), **s3.options)
    with pytest.raises(FileExistsError, match="append"):
        write(2, 10)
    assert write(2, 10, mode="append", job_id="second")
    assert write(2, 10, mode="append", job_id="second") == []
    assert ids(s3.url(), **s3.options) == [0, 1, 2, 3, 10, 11, 12, 13]
    write(1, 20, mode="overwrite_partitions")
    assert ids(s3.url(), **s3.options) == [10, 11, 12, 13, 20, 21, 22, 23]


def test_a_stored_schema_gives_back_the_types(engine, local):
    table = pa.table(
        {
            "at": [datetime.datetime(2026, 1, 2, 3, 4, 5, 6, datetime.UTC), None],
            "exact": [0.1, 1e300],
            "paid": [True, False],
            "price": [decimal.Decimal("1.25"), decimal.Decimal("-3.50")],
            "rider": [{"age": 30, "name": "A"}, {"age": 41, "name": "B"}],
            "stops": [[], [1]],
            "zip": ["01234", "01235"],
        }
    )
    engine.write(engine.of(table), local.url(), partition_on="zip", store_schema=True)
    assert engine.table(engine.read(local.url())).to_pylist() == table.to_pylist()


def test_nested_gathers_features_in_structs(engine, local):
    tfr.write_table({"a/b": [1], "a/c": [2]}, local.url("a"))
    frame = engine.read(local.url("a"), nested=True)
    assert engine.table(frame).to_pylist() == [{"a": {"b": 1, "c": 2}}]


def test_credentials_appear_in_no_plan_log_or_repr(engine, s3, capfd):
    secret = s3.storage_options["secret"]
    source = s3.put("in", numbered(2000))
    frame = engine.read(source, blocksize="40kB", filters=[("id", ">", 5)], **s3.options)
    engine.explain(frame)
    engine.write(frame, s3.url("out"), **s3.options)
    with pytest.raises(Exception, match="CorruptRecordError") as failure:
        engine.table(engine.read(s3.put("bad", damaged_at(9, 4)), **s3.options))
    logs = b"".join(path.read_bytes() for path in engine.logs.rglob("*") if path.is_file())
    shown = "".join([repr(frame), str(failure.value), *capfd.readouterr()])
    for text in (shown, logs.decode(errors="replace")):
        assert "tfrecord" in text.lower()
        assert secret not in text
        assert secret.encode().hex() not in text.lower().replace(" ", "")


def test_wrong_arguments_are_refused_before_any_task(engine, local):
    with pytest.raises(TypeError, match="see write_table"):
        engine.write(rows(1), local.url("out"))
    with pytest.raises(ValueError, match="blocksize"):
        engine.read(local.put("a", numbered(1)), blocksize="large")
    with pytest.raises(FileNotFoundError):
        engine.read(local.url("missing"))


def test_the_manuals_daily_job_runs(engine, tmp_path):
    """The page's engine examples are fenced as `py`, so that only this test runs them."""
    page = (Path(__file__).parents[2] / "docs/etl.md").read_text()
    section = page.split(f"## With {type(engine).__name__}")[1].split("\n## ")[0]
    blocks = re.findall(r"(?ms)^```python\n(.*?)^```", page)[:1]
    blocks += re.findall(r"(?ms)^```py\n(.*?)^```", section)
    exec("".join(blocks).replace("s3://bucket", str(tmp_path)), {})
    events = tfr.read_table(tmp_path / "events", columns=["day", "zip", "fare"])
    assert sorted(zip(*events.to_pydict().values(), strict=True)) == [
        (day, *row)
        for day in ("2026-03-01", "2026-03-02")
        for row in [("01234", 7.5), ("10001", 12.25)]
    ]
