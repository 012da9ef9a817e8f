"""What is particular to Ray: its pushdown, and its kinds of block."""

import os
import signal
import warnings

import numpy as np
import pandas as pd
import pytest

import tfrecord_fs as tfr
from tests.support.messages import SCENE, scene
from tests.support.samples import flip, framed

pytestmark = pytest.mark.ray


@pytest.fixture
def ray(ray_logs):
    import ray.data
    import ray.data.expressions

    return ray


def test_ray_is_on_loopback(ray):
    assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]


def test_a_later_filter_prunes_files_and_leaves_the_first_dataset_whole(ray, s3):
    table = {"id": range(2000), "day": [n % 2 for n in range(2000)], "x": range(2000)}
    tfr.write_table(table, s3.url(), partition_on="day", **s3.options)
    dataset, col = tfr.read_ray(s3.url(), blocksize="20kB", **s3.options), ray.data.expressions.col
    s3.requests()
    some = dataset.filter(expr=(col("day") == 1) & (col("x") > 1995)).select_columns(["id"])
    assert sorted(row["id"] for row in some.take_all()) == [1997, 1999]
    assert not [x for x in s3.requests() if "day=0/" in x.path]
    assert dataset.count() == 2000


def test_a_later_selection_is_all_that_is_decoded(ray, local):
    tfr.write_table({"a": [1], "b": [2], "c": [b"no number"]}, local.url("x"))
    dataset = tfr.read_ray(local.url("x"), schema={"c": "int64"})
    assert [list(x.items()) for x in dataset.select_columns(["b", "a"]).take_all()] == [
        [("b", 2), ("a", 1)]
    ]
    with pytest.raises(tfr.SchemaError, match="'c'"):
        dataset.take_all()
    with pytest.raises(KeyError, match="no column 'd'"):
        dataset.select_columns(["d"]).take_all()


def test_pandas_blocks_and_tensor_columns_are_written(ray, local):
    tfr.write_ray(ray.data.from_pandas(pd.DataFrame({"x": [1, 2]})), local.url("pandas"))
    assert tfr.read_table(local.url("pandas")).to_pydict() == {"x": [1, 2]}
    tfr.write_ray(ray.data.from_numpy(np.arange(6).reshape(2, 3)), local.url("tensors"))
    assert tfr.read_table(local.url("tensors")).to_pydict() == {"data": [[0, 1, 2], [3, 4, 5]]}


def test_python_objects_are_refused_and_not_written_as_pickles(ray, local):
    with pytest.raises(tfr.SchemaError, match="column 'x'"):
        tfr.write_ray(ray.data.from_items([{"x": range(3)}, {"x": object()}]), local.url())
    assert not local.names()


def test_a_writer_that_is_killed_inside_its_shard_leaves_each_row_once(ray, local, tmp_path):
    def die_once(batch):  # Ray runs this in the process that writes.
        if 90 in batch["id"] and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return batch

    dataset = ray.data.range(100, override_num_blocks=2).map_batches(die_once, batch_size=10)
    dataset.context.target_max_block_size = 80
    tfr.write_ray(dataset, local.url())
    assert (tmp_path / "died").exists()
    assert sorted(tfr.read_table(local.url())["id"].to_pylist()) == list(range(100))


def test_a_workers_warning_that_is_an_error_is_printed_and_stops_no_later_one(ray, local, capsys):
    url = local.put("skipped", flip(framed([tfr.encode_example({"x": 1})] * 3), -1))
    dataset = tfr.read_ray(url, on_error="skip")
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert len(dataset.take_all()) == 2
    assert f"UserWarning: {url}" in capsys.readouterr().err
    with pytest.warns(UserWarning, match="record 2"):
        assert len(tfr.read_ray(url, on_error="skip").take_all()) == 2


def test_a_feature_that_the_sample_missed_is_not_dropped(ray, tmp_path):
    with tfr.RecordWriter(path := tmp_path / "events.tfrecord") as writer:
        writer.write_many({"id": n, "pad": bytes(100_000)} for n in range(400))
        writer.write({"id": 400, "pad": b"", "late": 7})
    with pytest.raises(Exception, match="'late'"):
        tfr.read_ray(path, blocksize=None).materialize()


def test_messages_go_through_workers(ray, local):
    payloads = [scene({"k": {"x": n}}, id=str(n), tracks=[{"kind": 2}] * n) for n in range(3)]
    with tfr.RecordWriter(local.url("in")) as writer:
        writer.write_many(payloads)
    rows = tfr.read_ray(local.url("in"), message=SCENE.message_class, filters="len(tracks) > 0")
    tfr.write_ray(rows, local.url("out"), message=SCENE.message_class)
    assert sorted(tfr.read_records(local.url("out"))) == payloads[1:]
