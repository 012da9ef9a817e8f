"""What each release stored opens whole, and its indexes are used as they are."""

import itertools
import json
import shutil

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import tfrecord_fs as tfr
from tests.compatibility.record import (
    CITIES,
    CODECS,
    EPISODES,
    LOADERS,
    PAYLOADS,
    RELEASES,
    ROWS,
    URL,
    loader,
    sales,
)
from tests.support.samples import framed

STORED = sorted(RELEASES.glob("*/stored"))
# The first release had no appends, stored schemas, stored columns, TFDS writer or loader.
after_the_first_release = pytest.mark.parametrize(
    "stored",
    [x for x in STORED if x.parent.name != "5b11a73"],
    indirect=True,
    ids=lambda path: path.parent.name,
)


def upload_as_one_part(fs, url, data):
    bucket, key, _ = fs.split_path(url)
    upload = {"Bucket": bucket, "Key": key}
    upload["UploadId"] = fs.call_s3("create_multipart_upload", **upload)["UploadId"]
    part = fs.call_s3("upload_part", **upload, PartNumber=1, Body=data)
    parts = {"Parts": [{"PartNumber": 1, "ETag": part["ETag"]}]}
    fs.call_s3("complete_multipart_upload", **upload, MultipartUpload=parts)


@pytest.fixture(scope="module", params=STORED, ids=lambda path: path.parent.name)
def stored(request, s3_service):
    """A release's files, put back at the URL where it wrote them."""
    fs, bucket = s3_service[0], request.param / "bucket"
    files = [path for path in bucket.rglob("*") if path.is_file()]
    objects = {f"{URL}/{path.relative_to(bucket).as_posix()}": path.read_bytes() for path in files}
    for url in (request.param.parent / "multipart.txt").read_text("utf-8").splitlines():
        upload_as_one_part(fs, url, objects.pop(url))
    fs.pipe(objects)
    yield request.param
    fs.rm(fs.find(URL))


def rows_of(frame):
    return frame.astype({"day": int}).sort_values("id").to_dict("records")


def modified(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.iterdir()}


@pytest.mark.parametrize("codec", CODECS)
def test_record_files_are_read(stored, codec):
    assert list(tfr.read_records(stored / "bucket" / "records" / codec)) == PAYLOADS


def test_the_indexes_of_a_sharded_writer_are_used(stored, s3, cache):
    assert tfr.open_dataset(f"{URL}/sharded", **s3.options).take(range(12)) == PAYLOADS
    assert not cache.exists()


@pytest.mark.parametrize("source", ["table/rows@2", "by-day"])
def test_indexed_tables_are_read_and_their_indexes_are_used(stored, s3, cache, source):
    url = f"{URL}/{source}"
    assert rows_of(tfr.read_pandas(url, text=True, **s3.options)) == ROWS
    assert tfr.decode_example(tfr.open_dataset(url, **s3.options)[11])["id"] == [11]
    assert {file.index for file in tfr.verify(url, **s3.options).files} == {"sound"}
    assert not cache.exists()


@pytest.mark.parametrize("name", ["by-day", "overwritten"])
def test_a_dask_folder_is_read_and_can_be_replaced(stored, tmp_path, name):
    folder = shutil.copytree(stored / "bucket" / name, tmp_path / name)
    assert (folder / "_SUCCESS").exists()
    assert rows_of(tfr.read_dask(folder, text=True).compute()) == ROWS
    replacement = dd.from_pandas(pd.DataFrame(ROWS[:3]), npartitions=1)
    with pytest.raises(FileExistsError):
        tfr.write_dask(replacement, folder)
    tfr.write_dask(replacement, folder, overwrite=True)
    assert rows_of(tfr.read_pandas(folder, text=True)) == ROWS[:3]


def test_indexes_and_keys_under_index_url_are_used(stored, s3, cache):
    options = {"index_url": f"{URL}/indexes", "key": "name", **s3.options}
    dataset = tfr.open_dataset(f"{URL}/indexed-apart", **options)
    assert tfr.decode_example(dataset.lookup("row 7"))["id"] == [7]
    assert not cache.exists()


def test_cached_indexes_keys_and_restart_points_are_used(stored, s3, cache):
    before = modified(shutil.copytree(stored / "cache", cache))
    dataset = tfr.open_dataset(f"{URL}/cached", key="name", **s3.options)
    assert tfr.decode_example(dataset.lookup("row 7"))["id"] == [7]
    frames = tfr.open_fixed_length(f"{URL}/records/gzip", 26, **s3.options)
    assert frames[5] == framed([PAYLOADS[5]])
    assert modified(cache) == before


def test_a_dali_index_is_exported_with_the_same_name_and_bytes(stored, tmp_path):
    tfr.export_dali_index(stored / "bucket" / "records" / "none", tmp_path)
    (released,) = (stored / "bucket" / "dali").iterdir()
    assert (tmp_path / released.name).read_bytes() == released.read_bytes()


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy"])
def test_a_saved_tfdata_folder_loads(stored, codec):
    loaded = tfr.tfdata.load(stored / "bucket" / f"saved-{codec}")
    elements = [(x["tokens"].tolist(), x["name"], label) for x, label in loaded]
    assert elements == [(list(range(n)), b"row %d" % n, n) for n in range(5)]


def assert_holds_sales(table, days):
    expected = pa.concat_tables(map(sales, range(days)))
    table = table.select(expected.column_names).sort_by("id")
    assert table.to_pylist() == expected.to_pylist()
    assert table.schema.types == expected.schema.types
    assert table["size"].combine_chunks().dictionary == sales(0)["size"].chunk(0).dictionary


@after_the_first_release
def test_an_appended_folder_keeps_its_types_categories_and_partition_keys(stored, s3):
    assert_holds_sales(tfr.read_table(f"{URL}/sales", **s3.options), days=2)
    filters = [("city", "=", "東京"), ("zip", "=", "00007")]
    found = tfr.read_table(f"{URL}/sales", filters=filters, **s3.options)
    assert sorted(found["id"].to_pylist()) == [1, 4]


@after_the_first_release
def test_the_stored_columns_and_keys_of_an_appended_folder_are_used(stored, s3, cache):
    s3.requests()
    table = tfr.read_table(f"{URL}/sales", columns=["id"], **s3.options)
    assert sorted(table["id"].to_pylist()) == list(range(6))
    assert [x for x in s3.requests() if x.path.endswith(".tfrecord")] == []
    dataset = tfr.open_dataset(f"{URL}/sales", key="id", **s3.options)
    assert tfr.decode_example(dataset.lookup(4))["id"] == [4]
    assert not cache.exists()


@after_the_first_release
def test_a_released_folder_remembers_its_jobs_and_takes_another_append(stored, tmp_path):
    folder = shutil.copytree(stored / "bucket" / "sales", tmp_path / "sales")
    options = {"partition_on": ["city", "zip"], "store_schema": True, "mode": "append"}
    assert tfr.write_table(sales(1), folder, job_id="día 1", **options) == []
    tfr.write_table(sales(2), folder, job_id="día 2", **options)
    assert_holds_sales(tfr.read_table(folder), days=3)


@after_the_first_release
def test_a_released_partition_with_an_escaped_name_is_read_and_replaced(stored, tmp_path):
    folder = shutil.copytree(stored / "bucket" / "cities", tmp_path / "cities")
    assert tfr.read_table(folder).sort_by("id")["city"].to_pylist() == CITIES * 2
    rows = sales(2).select(["id", "city"])
    tfr.write_table(rows, folder, partition_on="city", mode="overwrite_partitions")
    assert (
        tfr.read_table(folder).sort_by("id").select(["id", "city"]).to_pylist() == rows.to_pylist()
    )


@after_the_first_release
def test_a_released_tfds_folder_is_read(stored):
    dataset = tfr.open_tfds(stored / "bucket" / "arm", split="train+test")
    assert dataset.features["label"].names == ["chat", "éléphant"]
    for episode, expected in zip(dataset, EPISODES, strict=True):
        np.testing.assert_equal(episode, expected)


@after_the_first_release
@pytest.mark.parametrize("name", LOADERS)
def test_a_released_loader_state_resumes_with_no_record_repeated_or_missed(stored, s3, name):
    saved = json.loads((stored / "bucket" / "training" / f"{name}.json").read_text())
    remaining = []
    for rank in range(2):
        (resumed := loader(name, rank, s3.options)).load_state_dict(saved["state"])
        remaining += itertools.chain.from_iterable(resumed)
    assert sorted(remaining) == saved["remaining"]
