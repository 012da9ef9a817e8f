"""Appending, replacing partitions, and running a job again."""

import shutil
import threading
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

import tfrecord_fs as tfr
from tests.support.samples import flip
from tfrecord_fs._query.arrow.encode import Findings
from tfrecord_fs._query.stored_columns.manifest import find_columns
from tfrecord_fs._shards.index.locator import IndexLocator
from tfrecord_fs._shards.sources.opening import open_source
from tfrecord_fs._storage.connect import connect
from tfrecord_fs._storage.naming.journal import JOURNAL, Journal
from tfrecord_fs._writing.appending import check_fit
from tfrecord_fs._writing.table_writer import TableWriter


def write(folder, ids, days, mode="append", **options):
    table = {"id": ids, "day": days}
    return tfr.write_table(
        table, folder.url(), partition_on="day", mode=mode, **options, **folder.options
    )


def ids(folder):
    return tfr.read_table(folder.url(), **folder.options)["id"].to_pylist()


@pytest.mark.parametrize(
    "store", ["local", *(pytest.param(x, marks=pytest.mark.slow) for x in ("s3", "gcs"))]
)
def test_the_daily_job(request, store):
    writable = request.getfixturevalue(store)
    write(writable, [1, 2], [1, 2], None, compression="gzip")
    with pytest.raises(FileExistsError, match=r"'append'.*'overwrite_partitions'.*overwrite=True"):
        write(writable, [3], [3], None)
    assert all(url.endswith(".gz") for url in write(writable, [3, 4], [2, 3], job_id="a"))
    assert write(writable, [3, 4], [2, 3], job_id="a") == []
    assert ids(writable) == [1, 2, 3, 4]
    write(writable, [5], [2], "overwrite_partitions")
    assert ids(writable) == [1, 5, 4]
    assert not [x for x in writable.names() if "stage" in x or "journal" in x or "claim" in x]


def test_a_job_id_outlives_its_shards(local):
    write(local, [1], [1], None, job_id="old", overwrite=True)
    write(local, [2], [1], None, job_id="new", overwrite=True)
    assert write(local, [1], [1], None, job_id="old", overwrite=True) == []
    assert ids(local) == [2]


def test_concurrent_appends_all_arrive_and_a_reader_sees_each_whole(local):
    write(local, [0] * 3, [1, 2, 3], store_schema=True, index_columns=True)

    def append(n):
        return write(local, [n] * 3, [1, 2, 3], job_id=str(n))

    with ThreadPoolExecutor(4) as pool, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*append that has not finished")
        jobs = [pool.submit(append, n) for n in (1, 2, 3, 3)]
        while not all(job.done() for job in jobs):
            seen = ids(local)
            assert all(seen.count(n) == 3 for n in seen)
    assert sum(len(job.result()) for job in jobs) == 9
    assert sorted(ids(local)) == sorted([0, 1, 2, 3] * 3)


@pytest.mark.parametrize("mode", ["append", "overwrite_partitions"])
def test_of_two_concurrent_jobs_that_conflict_one_gives_way(local, mode):
    barrier = threading.Barrier(2)

    def run(value):
        writer = TableWriter.open(local.url(), partition_on="day", mode=mode)
        receipt = writer.write([pa.table({"id": [value], "day": [1]})], 0)
        barrier.wait()
        return writer.commit([receipt])

    with ThreadPoolExecutor(2) as pool:
        errors = [job.exception() for job in [pool.submit(run, x) for x in (1, b"a")]]
    assert [type(x) for x in errors if x] == [tfr.SchemaError] * (mode == "append")
    assert len(ids(local)) == 1


@pytest.mark.parametrize("first", [{}, {"index_columns": True}, {"store_schema": True}])
def test_conflicting_kinds_are_refused_before_anything_is_published(local, first):
    table = {"id": [1, 2], "rare": [7, None], "day": [1, 2]}
    tfr.write_table(table, local.url(), partition_on="day", **first)
    names = local.names()
    with pytest.raises(tfr.SchemaError, match=r"nothing was published.*'rare'"):
        tfr.write_table({"rare": ["x"], "day": [3]}, local.url(), partition_on="day", mode="append")
    assert local.names() == names
    tfr.write_table({"new": [b"x"], "day": [3]}, local.url(), partition_on="day", mode="append")
    assert tfr.read_table(local.url())["new"].to_pylist() == [None, None, b"x"]


@pytest.mark.slow
def test_an_append_keeps_indexes_columns_and_keys_fresh_and_reads_no_shard(s3):
    write(s3, [1, 2], [1, 2])
    tfr.build_index(s3.url(), columns=["id"], key="id", **s3.options)
    s3.requests()
    write(s3, [3], [3])
    assert not [x for x in s3.requests() if x.method == "GET" and x.path.endswith(".tfrecord")]
    assert tfr.read_table(s3.url(), columns=["id"], **s3.options)["id"].to_pylist() == [1, 2, 3]
    assert not [x for x in s3.requests() if x.path.endswith((".tfrecord", ".tfrecord.tfri"))]
    assert len([x for x in s3.names() if x.endswith(".tfrk")]) == 2  # one for each segment
    built = tfr.build_index(s3.url(), columns=["id"], key="id", **s3.options)
    assert {x.action for x in built} == {"kept"}


def test_an_append_indexes_its_keys_though_a_page_of_an_earlier_index_is_damaged(local):
    write(local, [1, 2], [1, 1])
    tfr.build_index(local.url(), key="id")
    (old,) = [name for name in local.names() if name.endswith(".tfri")]
    local.put(old, flip(local.get(old), -1))
    write(local, [3], [3])
    (new,) = [name for name in local.names() if name.endswith(".tfri") and name != old]
    assert b"keys:id" in local.get(new)


def test_only_the_attempt_whose_receipt_is_committed_is_published(local):
    writer = TableWriter.open(local.url(), partition_on="day")
    first, twin = (writer.write([pa.table({"id": [n], "day": [n]})], 0) for n in (1, 2))
    assert writer.commit([first, twin]) == writer.commit([first])
    assert local.names() == ["_SUCCESS", "day=1/part-00000.tfrecord"]


def test_a_stream_is_partitioned_in_order(local):
    table = pa.table({"id": range(30), "day": [n % 3 for n in range(30)]})
    stream = pa.RecordBatchReader.from_batches(table.schema, table.to_batches(7))
    assert len(tfr.write_table(stream, local.url(), partition_on="day", shards=2)) == 6
    assert ids(local) == table.sort_by("day")["id"].to_pylist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "replace"}, "or 'overwrite'"),
        ({"mode": "append", "overwrite": True}, "rules out"),
        ({"mode": "overwrite_partitions"}, "needs partition_on"),
        ({"mode": "append"}, r"partitioned on \['day'\]"),
        ({"mode": "append", "partition_on": "day", "store_schema": True}, "no stored schema"),
        ({"job_id": ""}, "empty"),
    ],
)
def test_wrong_options_are_refused(local, options, message):
    write(local, [1], [1])
    with pytest.raises(ValueError, match=message):
        tfr.write_table({"id": [2], "day": [2]}, local.url(), **options)
    assert ids(local) == [1]


@pytest.mark.parametrize("route", ["record", "sharded", "first", "overwrite"])
def test_writers_store_columns_as_build_index_would(local, route):
    if route in ("record", "sharded"):
        kind = tfr.RecordWriter if route == "record" else tfr.ShardedWriter
        with kind(local.url("t{shard}"), index_columns=["id"]) as writer:
            writer.write_many([{"id": 1}, {"id": 2}])
    else:
        for shards in (3, 2)[route == "first" :]:
            options = {"shards": shards, "overwrite": True, "index_columns": ["id"]}
            tfr.write_table({"id": [1, 2]}, local.url("t"), **options)
    built = tfr.build_index(local.url(), columns=["id"])
    assert {file.action for file in built} == {"kept"}
    assert len([x for x in local.names() if ".parquet" in x]) == len(built)
    assert tfr.read_table(local.url(), filters=[("id", "=", 2)])["id"].to_pylist() == [2]


def test_columns_that_cannot_be_stored_warn_and_cost_no_record(local):
    for records, message in (([b"raw"], "without stored columns"), ([{"a": 1}], "feature 'id'")):
        writer = tfr.RecordWriter(local.url("t"), index_columns=["id"])
        writer.write_many(records)
        with pytest.warns(UserWarning, match=message):
            writer.close()
        assert len(tfr.open_dataset(local.url("t"))) == 1


def test_a_journal_with_a_damaged_schema_is_named(local):
    store, root = connect(local.url(), None, None)
    journal = Journal(store, f"{root}/{JOURNAL}", "creating", "job", schema={"arrow": "x"})
    with pytest.raises(tfr.TFRecordError, match=f"{JOURNAL}.*schema in its journal"):
        check_fit(local.url(), Findings(), [], [journal])


def test_indexing_a_copy_keeps_its_stored_columns(local):
    tfr.write_table({"id": range(4)}, local.url("a/t"), shards=2, index_columns=["id"])
    shutil.copytree(local.url("a"), local.url("b"))
    tfr.build_index(local.url("b"))
    files = open_source(local.url("b")).files
    assert [x.stored for x in find_columns(files, IndexLocator()).values()] == [["id"]] * 2


def test_a_first_write_holds_no_records_of_its_finished_shards(local):
    def peak(shards):
        batch = pa.record_batch({"id": range(5), "image": [bytes(100_000)] * 5})
        rows = pa.Table.from_batches([batch] * shards)
        tracemalloc.start()
        try:
            tfr.write_table(rows, local.url(f"t{shards}"), shards=shards, index_columns=["id"])
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(80) < peak(20) + 15_000_000
