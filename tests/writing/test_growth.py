"""The cost of an append, and what a folder stores, follow the new and the live data."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import tfrecord_fs as tfr
from tfrecord_fs._query.schemas import schema_files
from tfrecord_fs._shards.index.container import Container
from tfrecord_fs._shards.stream import FragmentReader


def add_day(folder, day, mode="append", **options):
    rows = {"id": [2 * day, 2 * day + 1], "day": [day, day]}
    tfr.write_table(rows, folder.url(), partition_on="day", mode=mode, **options, **folder.options)


def test_the_keys_of_appends_are_found_without_reading_a_shard(local, cache, monkeypatch):
    add_day(local, 0)
    tfr.build_index(local.url(), key="id")
    for day in range(1, 13):
        add_day(local, day)
    add_day(local, 3, "overwrite_partitions")
    shutil.rmtree(local.url("day=1"))
    add_day(local, 13)
    assert len([name for name in local.names() if name.endswith(".tfrk")]) == 1
    add_day(local, 14)
    add_day(local, 15)
    assert len([name for name in local.names() if name.endswith(".tfrk")]) == 2
    monkeypatch.delattr(FragmentReader, "blocks")
    dataset, ids = tfr.open_dataset(local.url(), key="id"), [0, 1, *range(4, 32)]
    assert [tfr.decode_example(dataset.lookup(n))["id"][0] for n in ids] == ids
    with pytest.raises(KeyError):
        dataset.lookup(2)
    assert not list(cache.glob("*.tfrk"))


def test_stored_segments_of_version_1_are_used(s3, cache):
    fixture = Path(__file__).parent / "segments_1"
    for path in filter(Path.is_file, fixture.rglob("*")):
        s3.put(path.relative_to(fixture).as_posix(), path.read_bytes())
    dataset = tfr.open_dataset(s3.url(), key="id", **s3.options)
    assert [tfr.decode_example(dataset.lookup(n))["id"][0] for n in range(3)] == [0, 1, 2]
    assert not list(cache.glob("*.tfrk"))


@pytest.mark.tensorflow
def test_tensorflow_reads_an_indexed_folder_with_the_documented_patterns(local):
    import tensorflow as tf

    rows, options = {"id": [1, 2], "day": [1, 2]}, {"index_columns": True, "store_schema": True}
    tfr.write_table(rows, local.url("a/train"), shards=2, **options)
    tfr.write_table(rows, local.url("b"), mode="append", job_id="job", **options)
    tfr.write_table(rows, local.url("c"), partition_on="day", job_id="job", **options)
    patterns = (
        "a/train-*-of-*",
        "b/part-*.tfrecord*",
        "c/*=*/part-*.tfrecord*",
        "a/[!_]*",
        "b/[!_]*",
    )
    for pattern in map(local.url, patterns):
        for files in (tf.io.gfile.glob(pattern), tf.data.Dataset.list_files(pattern)):
            assert len(list(tf.data.TFRecordDataset(files))) == 2, pattern
    with pytest.raises(tf.errors.OpError):
        list(tf.data.TFRecordDataset(tf.io.gfile.glob(local.url("a/*"))))


def test_a_key_in_two_segments_is_refused(local):
    add_day(local, 0)
    tfr.build_index(local.url(), key="id")
    add_day(local, 0)
    with pytest.raises(tfr.SchemaError, match="not unique"):
        tfr.open_dataset(local.url(), key="id").lookup(1)


@pytest.mark.slow
def test_an_append_with_keys_costs_about_the_same_as_the_folder_grows(s3):
    add_day(s3, 0)
    tfr.build_index(s3.url(), key="id", **s3.options)
    costs = []
    for day in range(1, 32):
        s3.requests()
        add_day(s3, day)
        costs.append(len(s3.requests()))
    assert sum(costs[-16:]) / 16 < 1.2 * costs[8]


def test_an_append_reads_one_header_of_shards_without_a_suffix(s3):
    options = {"index_columns": ["id"], **s3.options}
    tfr.write_table({"id": range(40)}, s3.url("train"), shards=4, **options)
    s3.requests()
    tfr.write_table({"id": [40]}, s3.url(), mode="append", **s3.options)
    reads = [x for x in s3.requests() if x.path.startswith(f"/{s3.path}/train")]
    assert len({x.path for x in reads}) == 1 and {x.bytes for x in reads} == {12}


def names_in(folder, kind):
    container = Container("", kind, folder.get(f"_tfrindex/{kind}.tfrm"))
    return b"".join(container.pages("files")).count(b"tfrecord")


def test_manifests_and_schemas_forget_removed_shards(local):
    for day in (1, 2, 3):
        add_day(local, day, index_columns=True, store_schema=True)
    add_day(local, 2, "overwrite_partitions")
    shutil.rmtree(local.url("day=1"))
    add_day(local, 4)
    assert names_in(local, "manifest") == names_in(local, "columns") == 3
    assert local.get("_tfrschema.json").count(b".tfrecord") == 3
    assert len(list(Path(local.url("_tfrschema")).iterdir())) == 3
    shutil.rmtree(local.url("day=2"))
    tfr.build_index(local.url())
    assert names_in(local, "manifest") == names_in(local, "columns") == 2


def add_users(folder, day, new, mode="append"):
    users = pd.Categorical([new], [*(f"user {n}" for n in range(1000)), new])
    frame, options = pd.DataFrame({"user": users, "day": day}), {"store_schema": True, "mode": mode}
    tfr.write_table(frame, folder.url(), partition_on="day", **options)


def categories_in(url):
    return tfr.read_table(url)["user"].chunk(0).dictionary.to_pylist()[1000:]


def test_appends_share_one_dictionary_of_their_live_categories(local):
    add_users(local, 1, "a")
    size = len(local.get("_tfrschema.json"))
    add_users(local, 2, "b")
    add_users(local, 3, "c")
    add_users(local, 2, "d", "overwrite_partitions")
    assert len(local.get("_tfrschema.json")) < 1.1 * size
    assert tfr.read_table(local.url())["user"].to_pylist() == ["a", "d", "c"]
    assert categories_in(local.url()) == ["a", "c", "d"]
    assert categories_in(local.url("day=3")) == ["c"]


def test_a_summary_that_is_too_large_is_passed_over_and_replaced(local, monkeypatch):
    add_users(local, 1, "a")
    monkeypatch.setattr(schema_files, "_MAX_BYTES", 100_000)
    local.put("_tfrschema.json", b" " * 100_000 + local.get("_tfrschema.json"))
    assert categories_in(local.url()) == ["a"]
    add_users(local, 2, "b")
    assert categories_in(local.url()) == ["a", "b"] and len(local.get("_tfrschema.json")) < 100_000
