"""A saved view is a source for every reader, and can neither go stale unnoticed nor leak."""

import json
import os
import pickle
import shutil
from pathlib import Path

import fsspec
import pyarrow.parquet as pq
import pytest

import tfrecord_fs as tfr
from tfrecord_fs._shards.sources.saved_view import format

ROWS = {"id": range(300), "label": [0, 1, 1] * 100}


def ids(source, **options):
    return tfr.read_table(source, columns=["id"], **options)["id"].to_pylist()


def cleaned(folder, **options):
    tfr.write_table(ROWS, f"{folder}/train", shards=5, build_index=True, **options)
    features = {"label": tfr.tfds.ClassLabel(names=["cat", "dog"])}
    dataset = tfr.open_dataset(
        f"{folder}/train-*", features=features, schema={"id": "int32"}, **options
    )
    scored = dataset.with_columns({"score": [n / 1000 for n in range(300)]})
    return scored.filter([("label", "=", 1)]).shuffle(0)


def rewritten(path, change):
    """Change a view's document as anyone could, with a valid checksum."""
    file = format.decode(Path(path).read_bytes(), path)
    change(file.document)
    return format.encode(file.document, file.parquet.schema_arrow.remove_metadata(), file.groups())


def test_a_saved_view_has_its_records_order_description_and_columns(store):
    options = {"storage_options": store.storage_options}
    if store.kind == "http":
        pytest.skip("a web server cannot be written to")
    view = cleaned(store.url("data"), **options)
    url = view.save(store.url("data/clean.tfrview"))
    assert tfr.read_table(url, **options).equals(tfr.read_table(view), check_metadata=True)
    assert list(tfr.read_records(url, **options)) == list(tfr.read_records(view))
    assert tfr.open_dataset(url, features=True, **options)[3] == view[3]
    assert ids(url, filters=[("score", "<", 0.0025)], **options) == [x for x in ids(view) if x < 3]
    assert len(tfr.open_dataset(store.url("data"), **options)) == 300


def test_other_tools_read_it_and_it_is_small(tmp_path):
    with tfr.RecordWriter(tmp_path / "rows") as writer:
        writer.write_many([b""] * 200_000)
    dataset = tfr.open_dataset(tmp_path / "rows")
    shuffled = dataset.shuffle(0).save(tmp_path / "a.tfrview")
    assert os.path.getsize(shuffled) < 3 * 200_000
    assert sorted(pq.read_table(shuffled)["__index"].to_pylist()) == list(range(200_000))
    runs = tfr.concat([dataset[100_000:], dataset[5:70_000]]).save(tmp_path / "b.tfrview")
    assert os.path.getsize(runs) < 2500
    assert len(tfr.open_dataset(runs)) == 169_995
    assert list(tfr.open_dataset(dataset[:0].save(tmp_path / "c.tfrview"))) == []


def test_a_mixture_is_saved_and_a_view_of_a_view_stands_alone(tmp_path):
    for name in "ab":
        tfr.write_table(ROWS, tmp_path / name, partition_on="label")
    mixed = tfr.mix([tfr.open_dataset(tmp_path / name) for name in "ab"], [3, 1], length=500)
    first = mixed.save(tmp_path / "views/first.tfrview")
    second = tfr.open_dataset(first)[10:50].save(tmp_path / "second.tfrview")
    os.remove(first)
    assert tfr.read_table(second) == tfr.read_table(mixed[10:50])


def test_it_opens_in_a_few_requests(s3):
    options = {"storage_options": s3.storage_options}
    url = cleaned(s3.url("data"), **options).save(s3.url("mine/a.tfrview"))
    s3.proxy.log.clear()
    assert len(tfr.open_dataset(url, **options)) == 200
    assert len(s3.proxy.log) <= 3
    assert b"testsecret" not in s3.fs.cat(url)


def test_a_changed_or_missing_file_is_an_error(tmp_path):
    url = cleaned(tmp_path).save(tmp_path / "a.tfrview")
    shard = tmp_path / "train-00002-of-00005"
    shard.write_bytes(shard.read_bytes())
    with pytest.raises(tfr.StaleIndexError, match=r"train-00002.*a\.tfrview"):
        tfr.open_dataset(url)
    shard.unlink()
    with pytest.raises(FileNotFoundError, match=r"train-00002.*a\.tfrview names it"):
        tfr.open_dataset(url)


@pytest.mark.parametrize("adopted", ["", "a.tfrview"])
def test_a_copied_folder_opens_once_it_is_adopted(tmp_path, adopted):
    view = cleaned(tmp_path / "old")
    view.save(tmp_path / "old/a.tfrview")
    expected = tfr.read_table(view)
    shutil.copytree(tmp_path / "old", tmp_path / "new")
    shutil.rmtree(tmp_path / "old")
    with pytest.raises(tfr.StaleIndexError, match="--adopt"):
        tfr.open_dataset(tmp_path / "new/a.tfrview")
    tfr.build_index(tmp_path / "new" / adopted, adopt=True)
    assert tfr.read_table(tmp_path / "new/a.tfrview") == expected


def test_adopting_does_not_revive_a_view_of_older_data(tmp_path):
    cleaned(tmp_path / "old").save(tmp_path / "old/a.tfrview")
    other = {**ROWS, "label": [1, 0, 1] * 100}
    tfr.write_table(other, tmp_path / "old/train", shards=5, build_index=True, overwrite=True)
    shutil.copytree(tmp_path / "old", tmp_path / "new")
    for _ in range(2):
        tfr.build_index(tmp_path / "new", adopt=True)
    with pytest.raises(tfr.StaleIndexError):
        tfr.open_dataset(tmp_path / "new/a.tfrview")


def test_a_copy_with_equal_store_hashes_needs_no_adopting(s3):
    options = {"storage_options": s3.storage_options}

    def copy(source, target):
        for path in s3.fs.find(s3.url(source)):
            s3.fs.pipe_file(path.replace(f"/{source}/", f"/{target}/"), s3.fs.cat_file(path))

    tfr.write_table(ROWS, s3.url("written/train"), shards=5, **options)
    copy("written", "old")  # An upload in parts has another kind of hash than its copy.
    view = tfr.open_dataset(s3.url("old"), **options).filter([("label", "=", 1)])
    view.save(s3.url("old/a.tfrview"))
    copy("old", "new")
    assert ids(s3.url("new/a.tfrview"), **options) == ids(view)
    assert "/new/" in tfr.list_files(s3.url("new/a.tfrview"), **options)[0]


def test_what_a_file_cannot_hold_is_refused(tmp_path, s3):
    view = cleaned(tmp_path)
    with pytest.raises(TypeError, match="before map"):
        view.map(len).save(tmp_path / "a.tfrview")
    with pytest.raises(ValueError, match=r"ends in \.tfrview"):
        view.save(tmp_path / "train-00000-of-00005")
    with pytest.raises(ValueError, match="remote view cannot name the local file"):
        view.save(s3.url("a.tfrview"), storage_options=s3.storage_options)
    with pytest.raises(FileExistsError):
        view.save(view.save(tmp_path / "a.tfrview"), overwrite=False)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"url": "/data/train"}, "cannot name the local file"),
        ({"url": "memory://data/train"}, "cannot name the local file"),
        ({"url": "file:///data/train"}, "only by a relative path"),
        ({"url": "simplecache::s3://bucket/train"}, "only by a relative path"),
        ({"url": "sftp://127.0.0.1/train"}, "only by a relative path"),
        ({"path": "../train"}, "leaves the view's folder"),
    ],
)
def test_a_remote_view_cannot_choose_a_store(tmp_path, s3, entry, message):
    def change(document):
        del document["files"][0]["path"]
        document["files"][0] |= entry

    url = s3.put("a.tfrview", rewritten(cleaned(tmp_path).save(tmp_path / "a.tfrview"), change))
    with pytest.raises(tfr.TFRecordError, match=message):
        tfr.open_dataset(url, storage_options=s3.storage_options)


def test_a_web_host_that_only_the_view_names_gets_no_header(tmp_path, http, monkeypatch):
    url = http.put("rows", tfr.frame_record(tfr.encode_example({"id": 7})))
    saved = tfr.open_dataset(url).save(tmp_path / "a.tfrview")
    secret = {"headers": {"Authorization": "Bearer secret"}}
    http.proxy.log.clear()
    assert ids(saved, storage_options=secret) == [7]
    assert ids(saved, filesystem=fsspec.filesystem("http", **secret)) == [7]
    assert http.proxy.log
    assert not any("authorization" in request.headers for request in http.proxy.log)
    beside = http.put("a.tfrview", Path(saved).read_bytes())
    http.proxy.log.clear()
    assert ids(beside, storage_options=secret) == [7]
    assert all("authorization" in request.headers for request in http.proxy.log)
    monkeypatch.setitem(fsspec.config.conf, "http", secret)
    with pytest.raises(tfr.TFRecordError, match="only the view names"):
        ids(saved)


def test_a_damaged_or_newer_view_is_a_clear_error(tmp_path):
    path = Path(cleaned(tmp_path).save(tmp_path / "a.tfrview"))
    data, newer = path.read_bytes(), rewritten(path, lambda document: document.update(version=2))
    flipped = (data[:n] + bytes([data[n] ^ 1]) + data[n + 1 :] for n in range(0, len(data), 97))
    for damaged in (b"", data[:-60], *flipped):
        path.write_bytes(damaged)
        with pytest.raises(tfr.TFRecordError, match=r"a\.tfrview: it cannot be used"):
            tfr.open_dataset(path)
    path.write_bytes(newer)
    with pytest.raises(tfr.TFRecordError, match="version 2; upgrade"):
        tfr.open_dataset(path)


def test_the_commands_save_describe_and_read_a_view(cli, tmp_path):
    tfr.write_table(ROWS, tmp_path / "train", shards=2)
    url = tmp_path / "dogs.tfrview"
    assert cli("convert", tmp_path, url, "--where", "label = 1").stdout == f"{url}\n"
    assert cli("count", url).stdout == "200\n"
    assert json.loads(cli("get", url, "2").stdout)["id"] == [4]
    assert cli("sql", "select max(id) as n from records", url).stdout == '{"n": 299}\n'
    tfr.open_dataset(url).with_columns({"score": [0.5] * 200}).save(url)
    assert "the 300 records of these files; it adds score (double)" in cli("info", url).stdout
    assert json.loads(cli("info", url, "--json").stdout)["records"] == 200


def test_a_view_of_format_1_opens(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "view_1", tmp_path / "copy")
    tfr.build_index(folder, adopt=True)
    table = tfr.read_table(folder / "clean.tfrview")
    assert table["id"].to_pylist() == [7, 1, 5, 2]
    assert table["score"].to_pylist() == [0.007, 0.001, 0.005, 0.002]
    assert str(table["id"].type) == "int32"
    assert tfr.open_dataset(folder / "clean.tfrview").features["label"].names == ["cat", "dog"]


@pytest.mark.parametrize("is_cached", [False, True])
def test_a_pickled_or_cached_local_dataset_is_saved_in_any_folder(tmp_path, is_cached):
    tfr.write_table(ROWS, tmp_path / "data/a")
    dataset = tfr.open_dataset(tmp_path / "data", data_cache=tmp_path / "c" if is_cached else None)
    view = pickle.loads(pickle.dumps(dataset))[1:3].save(tmp_path / "views/a.tfrview")
    assert ids(view) == [1, 2]
