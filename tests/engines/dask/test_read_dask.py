import bz2
import gzip
import os
import sys

import dask
import pandas as pd
import pyarrow as pa
import pytest

import tfrecord_fs as tfr
from tests.support.clusters import cluster_client
from tests.support.processes import python
from tests.support.samples import flip, framed, noise, records
from tfrecord_fs._formats.example import decoding


def examples(count, start=0):
    return [
        tfr.encode_example({"id": i, "x": i / 2, "raw": b"\xff%d" % i, "tags": [i, i + 1]})
        for i in range(start, start + count)
    ]


def lengths(frame):
    return frame.map_partitions(len).compute().tolist()


def payloads(frame):
    return frame["__record"].compute().tolist()


@pytest.mark.sweep
def test_a_large_plain_file_is_split_with_no_preparation(client, bucket):
    data = framed(examples(4000))
    url = bucket.put("data", data)
    frame = tfr.read_dask(url, blocksize=len(data) // 4, **bucket.options)
    assert all(900 < length < 1100 for length in lengths(frame))
    assert frame.id.compute().tolist() == list(range(4000))
    assert bucket.names() == ["data"]


def test_payloads_that_hold_tfrecord_data_appear_once(client, local):
    nested = [framed(records(40, seed=seed)) for seed in range(30)]
    frame = tfr.read_dask(local.put("data", framed(nested)), columns=["__record"], blocksize=3000)
    assert frame.npartitions > 30
    assert payloads(frame) == nested


def test_small_files_are_grouped_and_empty_ones_make_no_partition(local):
    for number in range(12):
        local.put(f"{number:02d}-empty", b"")
        local.put(f"{number:02d}-full", framed(examples(10, 1000 + 10 * number)))
    frame = tfr.read_dask(local.url(), blocksize=4 * len(local.get("00-full")))
    assert lengths(frame) == [40, 40, 40]
    assert lengths(tfr.read_dask(local.url(), blocksize=None)) == [10] * 12


@pytest.mark.parametrize("elsewhere", [False, True])
@pytest.mark.sweep
def test_a_compressed_file_is_split_once_it_has_an_index(client, s3, tmp_path, elsewhere):
    written = noise(300, 10_000)
    url = s3.put("data.gz", gzip.compress(framed(written), 1))
    where = {**s3.options, "index_url": tmp_path if elsewhere else None}
    assert tfr.read_dask(url, columns=["__record"], blocksize="1MB", **where).npartitions == 1
    tfr.build_index(url, **where)
    frame = tfr.read_dask(url, columns=["__record"], blocksize="1MB", **where)
    assert len(list(filter(None, lengths(frame)))) == 3
    assert payloads(frame) == written


def test_a_file_that_the_sample_misjudged_is_still_read_whole(local):
    shards = [records(20, seed=seed) for seed in range(40)]
    for number, shard in enumerate(shards):
        compress = {1: bz2.compress, 3: gzip.compress}.get(number, bytes)
        local.put(f"{number:02d}", compress(framed(shard)))
    frame = tfr.read_dask(local.url(), columns=["__record"], blocksize=400)
    assert payloads(frame) == [record for shard in shards for record in shard]


@pytest.mark.parametrize("backend", [None, "pyarrow", "numpy_nullable"])
def test_meta_is_every_partitions_types_and_bytes_stay_bytes(client, local, backend):
    local.put("a", framed(examples(50)))
    local.put("b", framed([tfr.encode_example({"word": "é"})]))
    before = dask.config.get("dataframe.convert-string")
    frame = tfr.read_dask(local.url(), blocksize=1000, text=["word"], dtype_backend=backend)
    for part in dask.compute(*frame.to_delayed()):
        pd.testing.assert_series_equal(part.dtypes, frame.dtypes)
    row = frame[frame.raw == b"\xff7"].compute().iloc[0]
    assert (row["raw"], row["tags"], row["id"]) == (b"\xff7", [7, 8], 7)
    assert dask.config.get("dataframe.convert-string") == before


@pytest.mark.slow
def test_list_columns_survive_a_shuffle_on_workers_that_read_nothing(local, tmp_path):
    url = local.put("data", framed(examples(60)))
    with cluster_client(tmp_path) as fresh, fresh.as_current():
        frame = tfr.read_dask(url)
        shuffled = frame.shuffle("id", npartitions=4, shuffle_method="p2p").compute()
        assert all(fresh.run(lambda: "tfrecord_fs._engines.dask" in sys.modules).values())
        halves = frame.repartition(npartitions=2)
        merged = halves.merge(halves[["id", "x"]], on="id", shuffle_method="p2p").compute()
    for result in (shuffled, merged):
        assert result.tags.dtype == frame.tags.dtype
        assert result.sort_values("id").tags.tolist() == [[i, i + 1] for i in range(60)]


def test_categories_are_unknown_until_computed(local):
    tfr.write_table({"kind": ["b", "a", "b"]}, local.url("data"))
    frame = tfr.read_dask(local.url(), schema={"kind": pa.dictionary(pa.int32(), pa.string())})
    assert not frame.kind.cat.known
    assert frame.kind.value_counts().compute().to_dict() == {"a": 1, "b": 2}


def test_only_the_columns_in_use_are_decoded(local, monkeypatch):
    frame = tfr.read_dask(local.put("data", framed(examples(100))), blocksize=2000)
    asked, decode = set(), decoding.decode_payloads

    def spy(runs, locate, names, **options):
        asked.add(names)
        return decode(runs, locate, names, **options)

    monkeypatch.setattr(decoding, "decode_payloads", spy)
    assert len(frame) == 100
    assert not asked
    assert frame[frame.id < 4].x.sum().compute() == 3
    assert asked == {frozenset({"id"}), frozenset({"x"})}  # `x` only for the rows that match
    assert frame[["x", "id"]].head(1).columns.tolist() == ["x", "id"]


def test_special_and_folder_columns_match_read_pandas(client, local):
    local.put("day=1/a", framed(examples(300)))
    local.put("day=2/b", gzip.compress(framed(examples(5, 300))))
    local.put("day=3/c", framed(examples(200, 305)))
    columns = ["__index", "day", "id", "__filename"]
    frame = tfr.read_dask(local.url(), columns=columns, blocksize=8000)
    expected = tfr.read_pandas(local.url(), columns=columns)
    assert frame.compute().to_dict("list") == expected.to_dict("list")
    last = frame.partitions[-1].compute()
    assert last["__index"].tolist() == last.id.tolist()
    assert frame.day.sum().compute() == expected.day.sum()


def test_a_record_that_the_sample_did_not_show_is_an_error(client, local):
    for number in range(40):
        local.put(f"{number:02d}", framed([tfr.encode_example({"id": [1] * (1 + (number == 1))})]))
    with pytest.raises(tfr.SchemaError, match=r"01.*lists=True"):
        tfr.read_dask(local.url()).compute()


def test_damage_is_raised_or_skipped_whichever_columns_are_used(local):
    data = framed([*examples(200), b"\xff\xff"])
    url = local.put("data", flip(data, len(framed(examples(100))) + 20))
    with pytest.raises(tfr.CorruptRecordError, match="data"):
        tfr.read_dask(url, blocksize=4000).compute()
    frame = tfr.read_dask(url, blocksize=4000, on_error=lambda error: None)
    assert frame.id.compute().tolist() == [i for i in range(200) if i != 100]
    assert len(frame) == 199


def test_a_file_replaced_after_planning_is_an_error(s3):
    frame = tfr.read_dask(s3.put("data", framed(examples(9))), **s3.options)
    s3.put("data", framed(examples(9, 1)))
    with pytest.raises(tfr.StaleIndexError):
        frame.compute()


@pytest.mark.slow
def test_names_follow_the_data_and_not_the_process(s3):
    url = s3.put("data", framed(examples(9)))
    name = tfr.read_dask(url, **s3.options)._name
    code = f"import tfrecord_fs as tfr; print(tfr.read_dask({url!r}, **{s3.options})._name)"
    assert python(code) == name
    assert tfr.read_dask(url, lists=True, **s3.options)._name != name
    s3.put("data", framed(examples(9, 1)))
    assert tfr.read_dask(url, **s3.options)._name != name


def test_secrets_stay_out_of_names_and_logs(client, s3):
    frame = tfr.read_dask(s3.put("data", framed(examples(100))), blocksize=2000, **s3.options)
    writing = tfr.write_dask(frame, s3.url("out"), compute=False, **s3.options)
    s3.remove("data")
    with pytest.raises((FileNotFoundError, tfr.StaleIndexError)) as failure:
        writing.compute()
    logs = str([client.get_worker_logs(), client.get_scheduler_logs()])
    assert "tfrecord" in logs
    shown = [logs, failure.value, frame, frame.expr, frame.expr.tree_repr(), dict(writing.dask)]
    assert "testsecret" not in " ".join(map(str, shown))


def test_settings_reach_the_workers_for_one_job_only(client, local):
    url = local.put("data", framed(records(5, 1000)))
    with tfr.configure(max_record_bytes=10):
        limited = tfr.read_dask(url, columns=["__record"])
    with pytest.raises(tfr.LimitError):
        limited.compute()
    assert len(payloads(tfr.read_dask(url, columns=["__record"]))) == 5


@pytest.mark.slow
def test_planning_costs_a_listing_and_a_bounded_sample(s3):
    s3.fs.pipe({f"{s3.path}/{n:03d}": framed(examples(20)) for n in range(150)})
    frame = tfr.read_dask(s3.url(), blocksize=500, **s3.options)
    assert frame.npartitions > 300
    assert len(s3.requests()) <= 40


@pytest.mark.parametrize("blocksize", [0, -1, 1.5, "many"])
def test_a_bad_blocksize_is_refused(local, blocksize):
    with pytest.raises(ValueError, match=r"blocksize|many"):
        tfr.read_dask(local.put("data", b""), blocksize=blocksize)


def test_a_pipe_is_refused():
    reading, writing = os.pipe()
    os.close(writing)
    with open(reading, "rb") as pipe, pytest.raises(ValueError, match="pipe"):
        tfr.read_dask(pipe)


def test_a_relative_index_url_is_on_the_given_filesystem(s3):
    s3.put("data.gz", gzip.compress(framed(noise(300, 10_000)), 1))
    where = {"filesystem": s3.fs, "index_url": f"{s3.path}/indexes"}
    tfr.build_index(f"{s3.path}/data.gz", **where)
    frame = tfr.read_dask(f"{s3.path}/data.gz", columns=["__record"], blocksize="1MB", **where)
    assert frame.npartitions == 3
