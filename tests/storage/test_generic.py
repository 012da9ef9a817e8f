"""Filesystems without an adapter of their own, fsspec's caches, and pyarrow's filesystems."""

import hashlib
import os
import time

import fsspec
import pyarrow.fs
import pytest
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.spec import AbstractBufferedFile

import tfrecord_fs as tfr
from tests.support.samples import framed

RECORDS = [b"%04d" % i * 100 for i in range(4000)]
DATA = framed(RECORDS)


class Stubborn(fsspec.AbstractFileSystem):
    """One folder, whose listing is cached for ever, whatever `invalidate_cache` is told."""

    cachable = False

    def __init__(self, files):
        super().__init__()
        self.files, self.fetched, self.dircache = files, 0, {}

    def ls(self, path, detail=True, **_):
        if path not in self.dircache:
            self.dircache[path] = [
                {"name": name, "type": "file", "size": len(x), "etag": hashlib.md5(x).hexdigest()}
                for name, x in self.files.items()
                if name.rpartition("/")[0] == path
            ]
        return self.dircache[path]

    def _open(self, path, mode="rb", **_):
        return StubbornFile(self, path, mode)


class StubbornFile(AbstractBufferedFile):
    def _fetch_range(self, start, end):
        data = self.fs.files[self.path][start:end]
        self.fs.fetched += len(data)
        return data


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_listing_cache_hides_no_change_and_still_serves_its_owner(wrapped):
    files = {"top/d/a": framed([b"old0", b"old1"])}
    inner = Stubborn(files)
    fs, folder = (DirFileSystem("top", inner), "d") if wrapped else (inner, "top/d")
    listing = inner.ls("top/d")
    dataset = tfr.open_dataset(folder, filesystem=fs)
    assert dataset[0] == b"old0"
    files.update({"top/d/a": framed([b"NEW0", b"NEW1"]), "top/d/b": framed([b"b"])})
    with pytest.raises(tfr.StaleIndexError):
        dataset[1]
    assert list(tfr.read_records(folder, filesystem=fs)) == [b"NEW0", b"NEW1", b"b"]
    assert inner.ls("top/d") is listing


def test_a_record_costs_only_its_bytes_where_files_would_read_ahead():
    fs = Stubborn({"d/a": DATA})
    dataset = tfr.open_dataset("d/a", filesystem=fs)
    assert len(dataset) == 4000
    fs.fetched = 0
    assert dataset.take(range(0, 4000, 400)) == RECORDS[::400]
    assert fs.fetched == 10 * 416


@pytest.fixture(params=["simplecache", "filecache"])
def cached(request, local, tmp_path):
    """A cached URL, a function that gives a new process's options, and the file of the copy."""
    url, folder = f"{request.param}::file://{local.put('a', DATA)}", tmp_path / "copies"

    def options():
        own = {"cache_storage": str(folder), "skip_instance_cache": True}
        return {"storage_options": {request.param: own}}

    return url, options, folder / hashlib.sha256(local.url("a").encode()).hexdigest()


def test_a_half_written_copy_is_fetched_again(cached):
    url, options, copy = cached
    assert list(tfr.read_records(url, **options())) == RECORDS
    os.truncate(copy, 416 * 10)
    assert list(tfr.read_records(url, **options())) == RECORDS
    os.truncate(copy, 1000)
    assert tfr.open_dataset(url, **options())[-1] == RECORDS[-1]


def test_a_copy_appears_whole_and_is_downloaded_once(cached, monkeypatch):
    url, options, copy = cached
    kind, visible = type(fsspec.filesystem("file")), []
    get_file = kind.get_file

    def watched(*arguments):
        get_file(*arguments)
        visible.append(copy.exists())

    monkeypatch.setattr(kind, "get_file", watched)
    first, second = (tfr.read_records(url, **options()) for _ in range(2))
    assert list(first) == list(second) == RECORDS
    assert visible == [False]


def test_a_copy_that_is_cut_during_a_read_is_not_taken_for_the_end_or_for_damage(cached):
    url, options, copy = cached
    records = tfr.read_records(url, on_error="skip", **options())
    next(records)
    os.truncate(copy, 416 * 3000)
    with pytest.raises(OSError, match="its copy in the cache ended"):
        list(records)


def test_a_write_through_a_cache_evicts_the_old_copy(cached):
    url, options, _ = cached
    assert next(tfr.read_records(url, **options())) == RECORDS[0]
    with tfr.RecordWriter(url, **options()) as writer:
        writer.write_many(RECORDS[::-1])
    assert next(tfr.read_records(url, **options())) == RECORDS[-1]


@pytest.fixture
def arrow_s3(s3):
    return pyarrow.fs.S3FileSystem(
        access_key="testkey",
        secret_key="testsecret",
        region="us-east-1",
        endpoint_override=s3.fs.endpoint_url,
    )


def test_a_writer_on_pyarrows_s3_stores_an_index_that_stays_fresh(s3, arrow_s3, cache, monkeypatch):
    with tfr.RecordWriter(f"{s3.path}/a", filesystem=arrow_s3, build_index=True) as writer:
        writer.write_many([b"a", b"b"])
    assert "_tfrindex/a.tfri" in s3.names()
    later = time.time() + 10  # By then the file's time counts as its version.
    monkeypatch.setattr(time, "time", lambda: later)
    assert tfr.open_dataset(s3.path, filesystem=arrow_s3)[1] == b"b"
    assert tfr.open_dataset(s3.url(), **s3.options)[1] == b"b"
    assert not list(cache.glob("*.tfri"))


def test_pyarrows_s3_notices_a_replacement_within_the_same_second(s3, arrow_s3):
    s3.put("a", framed([b"a", b"b"]))
    dataset = tfr.open_dataset(s3.path, filesystem=arrow_s3)
    assert dataset[0] == b"a"
    s3.put("a", framed([b"a", b"B"]))
    with pytest.raises(tfr.StaleIndexError):
        dataset[0]
