"""Indexes that release 5b11a73 stored under `index_url` for `key?versionId=V` are still used."""

import os

import pytest

import tfrecord_fs as tfr
from tests.support.samples import framed
from tfrecord_fs._shards.index.locator import fingerprint

RECORDS = [tfr.encode_example({"id": number}) for number in range(30)]


@pytest.mark.skipif(os.name == "nt", reason="a name cannot hold a question mark")
def test_an_index_and_keys_with_the_version_spelled_as_in_the_url_are_used(s3, tmp_path):
    bucket = "versioned-names"
    s3.fs.mkdir(bucket)
    s3.fs.make_bucket_versioned(bucket)
    version = s3.fs.call_s3("put_object", Bucket=bucket, Key="a", Body=framed(RECORDS))["VersionId"]
    name, folder = f"a?versionId={version}", tmp_path / "indexes"
    url, options = f"s3://{bucket}/{name}", {"index_url": folder, **s3.options}
    tfr.build_index(url, **options)
    index = (folder / f"a.version-{version}.tfri").read_bytes()  # That release's had no keys.
    tfr.build_index(url, key="id", **options)
    (folder / f"a.version-{version}.tfri").unlink()
    (folder / f"{name}.tfri").write_bytes(index)
    next(folder.glob("*.tfrk")).rename(folder / f"keys-{fingerprint('id', name)}.tfrk")

    s3.requests()
    dataset = tfr.open_dataset(url, key="id", **options)
    assert (len(dataset), dataset.lookup(7)) == (30, RECORDS[7])
    assert sum(request.bytes for request in s3.requests()) == tfr.framed_size(RECORDS[7])
    (done,) = tfr.build_index(url, **options)
    assert done.action == "kept"
    assert os.path.exists(done.index_url)
