import gzip
import os
import signal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfrecord_fs as tfr
from tests.support.samples import framed


def numbers(count=100, partitions=4):
    ids = np.arange(count)
    return dd.from_pandas(pd.DataFrame({"id": ids, "day": ids % 3}), npartitions=partitions)


def of_frames(*frames):
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_map(
            frames.__getitem__, range(len(frames)), meta=frames[0][:0], enforce_metadata=False
        )


def ids(folder):
    return sorted(tfr.read_table(folder.url(), **folder.options)["id"].to_pylist())


def test_each_partition_is_a_shard_and_success_comes_last(client, bucket):
    urls = tfr.write_dask(numbers(), bucket.url(), compression="gzip", **bucket.options)
    uploads = [x for x in bucket.requests() if x.method in ("PUT", "POST")]
    names = [f"part-0000{i}-of-00004.tfrecord.gz" for i in range(4)]
    assert urls == list(map(bucket.url, names))
    assert bucket.names() == ["_SUCCESS", *names]
    assert ids(bucket) == list(range(100))
    assert bucket.kind == "gcs" or uploads[-1].path.endswith("_SUCCESS")


def test_nothing_is_written_until_a_delayed_job_is_computed(client, local):
    job = tfr.write_dask(numbers(), local.url(), compute=False)
    assert local.names() == []
    assert len(job.compute()) == 4
    assert ids(local) == list(range(100))


@pytest.mark.sweep
def test_overwrite_is_needed_and_leaves_no_old_shard_or_index(writable):
    where = {"folder_url": writable.url(), **writable.options}
    tfr.write_dask(numbers(), partition_on="day", build_index=True, **where)
    writable.put("odd name", framed([b"old"]))
    writable.put("notes.json", b"{}")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        tfr.write_dask(numbers(10, 2), **where)
    tfr.write_dask(numbers(10, 2), overwrite=True, **where)
    shards = [f"part-v2-0000{i}-of-00002.tfrecord" for i in range(2)]
    assert writable.names() == ["_SUCCESS", "notes.json", *shards]
    assert ids(writable) == list(range(10))
    assert writable.kind != "local" or len(os.listdir(writable.path)) == 4


@pytest.mark.parametrize("compute", [True, False])
@pytest.mark.sweep
def test_a_job_can_replace_its_own_input(client, bucket, compute):
    where = {"build_index": True, **bucket.options}
    tfr.write_dask(numbers(), bucket.url(), **where)
    frame = tfr.read_dask(bucket.url(), blocksize=None, **bucket.options)
    dask.compute(
        tfr.write_dask(
            frame[frame.id >= 30], bucket.url(), overwrite=True, compute=compute, **where
        )
    )
    assert ids(bucket) == list(range(30, 100))
    bucket.requests()
    assert len(tfr.open_dataset(bucket.url(), **bucket.options)) == 70
    assert all(x.is_index for x in bucket.requests() if x.range)
    assert {x.action for x in tfr.build_index(bucket.url(), **bucket.options)} == {"kept"}


def test_a_failed_overwrite_leaves_the_old_data_whole(local):
    tfr.write_dask(numbers(), local.url())
    frames = (pd.DataFrame({"id": np.array([n], "uint64")}) for n in (1, 2**63))
    with pytest.raises(tfr.SchemaError, match="'id'"):
        tfr.write_dask(of_frames(*frames), local.url(), overwrite=True)
    assert ids(local) == list(range(100))
    assert "_SUCCESS" in local.names()


def test_overwrite_tells_shards_from_other_files_that_are_named_like_them(local):
    local.put("part-00000", b"id,name\n1,from a job that wrote CSV\n")
    local.put("part-00001", b"")
    local.put("part-00002", framed([b"old"]))
    local.put("part-00003.gz", gzip.compress(framed([b"old"])[:-1]))
    local.put("cut.tfrecord", framed([b"old"])[:-1])
    tfr.write_dask(numbers(10, 1), local.url(), overwrite=True)
    assert local.names() == ["_SUCCESS", "part-00000", "part-v2-00000-of-00001.tfrecord"]


def test_overwrite_spares_other_formats_and_other_data_sets(local):
    numbers().to_parquet(local.path, write_index=False)
    before = local.names()
    for _ in range(2):
        frame = dd.read_parquet(f"{local.path}/*.parquet")[["id"]]
        assert len(tfr.write_dask(frame, local.url(), overwrite=True)) == 4
    assert set(before) < set(local.names())
    local.put("raw/data.tfrecord", framed([b"input"]))
    with pytest.raises(FileExistsError, match="another data set"):
        tfr.write_dask(numbers(), local.url(), overwrite=True)


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["write_slices", "commit"])
def test_a_killed_worker_leaves_each_record_once(client, local, tmp_path, moment):
    mark = tmp_path / "killed"

    def arm():
        from tfrecord_fs._writing.output import Output

        original = getattr(Output, moment)

        def then_die(self, *arguments):
            result = original(self, *arguments)
            try:
                mark.touch(exist_ok=False)
            except FileExistsError:
                return result
            return os.kill(os.getpid(), signal.SIGKILL)

        setattr(Output, moment, then_die)

    client.run(arm)
    urls = tfr.write_dask(numbers(), local.url(), partition_on="day")
    assert mark.exists()
    assert ids(local) == list(range(100))
    assert sorted(map(local.url, local.names())) == sorted([local.url("_SUCCESS"), *urls])


def test_what_an_earlier_attempt_wrote_elsewhere_is_removed(local):
    job = tfr.write_dask(numbers(), local.url(), partition_on="day", compute=False)
    local.put("day=9/part-00002.tfrecord", framed([tfr.encode_example({"id": 50})]))
    job.compute()
    assert ids(local) == list(range(100))


def test_partition_on_writes_folders_that_read_back(local):
    cities = ["a/b", "x=y", None, " ", "__HIVE_DEFAULT_PARTITION__", "é %"]
    frame = pd.DataFrame({"id": range(6), "city": cities, "day": [1, 1, 2, 2, 3, 3]})
    tfr.write_dask(dd.from_pandas(frame, 2), local.url(), partition_on=["day", "city"])
    assert "day=1/city=a%2Fb/part-00000.tfrecord" in local.names()
    assert all(set(example) == {"id"} for example in tfr.read_examples(local.url()))
    table = tfr.read_table(local.url()).sort_by("id")
    assert (table["city"].to_pylist(), table["day"].to_pylist()) == (cities, frame.day.tolist())
    assert len(tfr.read_table(local.url("day=2"))) == 2


def test_rows_whose_every_column_names_a_folder_are_kept(local):
    tfr.write_dask(numbers(6, 2)[["day"]], local.url(), partition_on="day")
    assert tfr.read_table(local.url())["day"].to_pylist() == [0, 0, 1, 1, 2, 2]


def test_integers_that_pandas_has_rounded_are_refused(local, tmp_path):
    table = pa.table({"id": [2**60 + 1, None]})
    pq.write_table(table, source := tmp_path / "ids.parquet")
    with pytest.raises(tfr.SchemaError, match=r"'id'.*dtype_backend"):
        tfr.write_dask(dd.read_parquet(source), local.url())
    tfr.write_dask(dd.read_parquet(source, dtype_backend="pyarrow"), local.url())
    assert tfr.read_table(local.url()) == table


def test_lists_that_dask_has_made_text_are_refused(local):
    frame = pd.DataFrame({"tags": [[1, 2], None], "word": pd.Series(["a", None], dtype=object)})
    with pytest.raises(tfr.SchemaError, match="'tags' would be text"):
        tfr.write_dask(dd.from_pandas(frame, 1), local.url("text"))
    tfr.write_dask(dd.from_pandas(frame, 1), local.url("text"), schema={"tags": "string"})
    typed = frame.astype({"tags": pd.ArrowDtype(pa.list_(pa.int64()))})
    tfr.write_dask(dd.from_pandas(typed, 1), local.url("lists"))
    assert tfr.read_table(local.url("lists"))["tags"].to_pylist() == [[1, 2], None]


def test_filtering_and_writing_records_changes_no_byte(client, local):
    # Two messages end to end are one Example, which no encoder would write.
    odd = [tfr.encode_example({"z": 1.5}) + tfr.encode_example({"id": i}) for i in range(90)]
    frame = tfr.read_dask(local.put("in", framed(odd)), columns=["id", "__record"], blocksize=999)
    tfr.write_dask(frame[frame.id % 2 == 0]["__record"], local.url("out"))
    assert list(tfr.read_records(local.url("out"))) == odd[::2]


def test_all_shards_have_the_frames_types(local):
    frames = pd.DataFrame({"id": [1]}), pd.DataFrame({"id": [2.0, np.nan]})
    tfr.write_dask(of_frames(*frames), local.url())
    assert tfr.read_table(local.url())["id"] == pa.chunked_array([[1, 2, None]])


def test_partitions_of_different_kinds_are_an_error(local):
    frames = (pd.DataFrame({"x": pd.Series([x], dtype=object)}) for x in (1, None, b"a"))
    with pytest.raises(tfr.SchemaError, match="int64_list in partition 0 but bytes_list"):
        tfr.write_dask(of_frames(*frames), local.url())
    assert "_SUCCESS" not in local.names()


def test_a_loss_on_the_workers_warns_the_caller_once(client, local):
    with pytest.warns(UserWarning, match="float64") as caught:
        tfr.write_dask(numbers() / 7, local.url())
    assert len([x for x in caught if "'id'" in str(x.message)]) == 1


@pytest.mark.parametrize("on_cluster", [False, True])
def test_progress_counts_partitions(request, local, capsys, on_cluster):
    if on_cluster:
        request.getfixturevalue("client")
    assert len(tfr.write_dask(numbers(), local.url(), progress=True)) == 4
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"partition_on": "month"}, ValueError, "month"),
        ({"schema": {"other": "int64"}}, tfr.SchemaError, "other"),
        ({"compression": "zstd", "build_index": True}, tfr.NotSeekableError, "zstd"),
    ],
)
def test_wrong_arguments_fail_before_any_task(local, options, error, message):
    with pytest.raises(error, match=message):
        tfr.write_dask(numbers(), local.url(), compute=False, **options)
