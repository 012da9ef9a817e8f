"""The data cache: what it saves, and that no state of its folder gives a wrong record."""

import errno
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

import tfrecord_fs as tfr
from tests.datasets.loader.data import joined, loader, payloads, traffic, write
from tests.support.processes import python
from tests.support.samples import flip, framed
from tfrecord_fs._storage.data_cache import CHUNK_BYTES, with_data_cache
from tfrecord_fs._storage.local import LOCAL
from tfrecord_fs._storage.store import File

COUNT, SIZE = 1000, 1000
RECORDS = payloads(COUNT, SIZE)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cached"


def chunks(folder):
    return sorted(folder.glob("v1/*/*"))


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


READERS = {
    "in order": list,
    "take": lambda dataset: dataset.take(range(COUNT)),
    "loader": lambda dataset: sorted(
        joined(loader(dataset, buffer_bytes=1 << 20, collate_fn=None))
    ),
}


@pytest.mark.parametrize("codec", ["none", "gzip"])
@pytest.mark.parametrize("first", READERS)
@pytest.mark.sweep
def test_after_one_pass_no_reader_requests_data(s3, folder, first, codec):
    url = write(s3, count=COUNT, shards=2, size=SIZE, codec=codec)
    assert READERS[first](tfr.open_dataset(url, data_cache=folder, **s3.options)) == RECORDS
    again = pickle.loads(pickle.dumps(tfr.open_dataset(url, data_cache=folder, **s3.options)))
    traffic(s3)
    assert all(read(again) == RECORDS for read in READERS.values())
    assert again[5] == RECORDS[5]
    assert traffic(s3) == (0, 0)


def test_it_fills_lazily_and_follows_the_files_version(s3, folder):
    for first in 0, 5000:
        url = write(s3, count=COUNT, shards=1, size=SIZE, first=first)
        traffic(s3)
        dataset = tfr.open_dataset(url, data_cache=folder, **s3.options)
        assert dataset[500] == payloads(COUNT, SIZE, first)[500]
        assert traffic(s3) == (1, CHUNK_BYTES)


def test_a_tfds_split_is_cached(s3, folder):
    tfr.write_tfds({"train": [{"id": n} for n in range(50)]}, s3.url("set/1.0.0"), **s3.options)
    dataset = tfr.open_tfds(s3.url("set"), split="train[10:]", data_cache=folder, **s3.options)
    assert [x["id"] for x in dataset] == list(range(10, 50))
    traffic(s3)
    assert [x["id"] for x in dataset] == list(range(10, 50))
    assert traffic(s3) == (0, 0)


def test_damaged_cut_and_misplaced_chunks_are_fetched_again(local, folder):
    # Without the frames' checksums, only the cache's own can notice.
    url = local.put("a", framed(RECORDS))
    dataset = tfr.open_dataset(url, data_cache=folder, checksums=False)
    assert list(dataset) == RECORDS
    paths = chunks(folder)
    sound = [path.read_bytes() for path in paths]
    for path, data in zip(
        paths, [flip(sound[0], 500), sound[1][:999], b"", sound[0], sound[4] + b"x"], strict=False
    ):
        path.write_bytes(data)
    assert list(dataset) == RECORDS
    assert [path.read_bytes() for path in paths] == sound
    shutil.rmtree(folder)
    assert list(dataset) == RECORDS


@pytest.mark.parametrize("reader", READERS)
def test_bytes_garbled_in_transit_do_not_stay_in_the_cache(s3, folder, monkeypatch, reader):
    url = write(s3, count=COUNT, shards=1, size=SIZE)
    (file,) = tfr.open_dataset(url, **s3.options).__tfrecord_source__().files
    dataset = tfr.open_dataset(url, data_cache=folder, **s3.options)
    with monkeypatch.context() as patch:
        read = type(file.store).read
        patch.setattr(type(file.store), "read", lambda *arguments: flip(read(*arguments), 5000))
        (cached,) = with_data_cache([file], folder, None)
        cached.store.read(cached, 0, 10)
    assert READERS[reader](dataset) == RECORDS
    traffic(s3)
    assert READERS[reader](dataset) == RECORDS
    assert traffic(s3) == (0, 0)


def test_it_stays_under_its_size_and_keeps_what_was_used_last(local, folder):
    url, most = local.put("a", framed(RECORDS)), 600_000
    tfr.build_index(url)
    folder.mkdir()
    (folder / "notes").touch()
    dataset = tfr.open_dataset(url, data_cache=folder, data_cache_bytes=most)
    for n in range(0, COUNT, 50):
        assert dataset[n] == RECORDS[n]
        assert size_of(folder) <= most
    assert "7" in [path.name for path in chunks(folder)]
    assert list(tfr.open_dataset(url, data_cache=folder, data_cache_bytes=1000)) == RECORDS
    assert (chunks(folder), (folder / "notes").exists()) == ([], True)


def test_a_full_disk_only_warns(local, folder, monkeypatch):
    url = local.put("a", framed(RECORDS))
    dataset, real_open = tfr.open_dataset(url, data_cache=folder), os.open

    def full(path, flags, *rest):
        if flags & os.O_CREAT and str(path).startswith(str(folder)):
            raise OSError(errno.ENOSPC, "No space left on device")
        return real_open(path, flags, *rest)

    monkeypatch.setattr(os, "open", full)
    with pytest.warns(UserWarning, match="cannot grow.*No space left") as caught:
        assert list(dataset) == RECORDS
    assert len(caught) == 1


@pytest.mark.slow
def test_processes_share_a_small_cache_while_some_are_killed(local, folder):
    url, most = local.put("a", framed(payloads(8 * COUNT, SIZE))), 2_000_000
    tfr.build_index(url)
    code = """
        import os, signal, sys, threading, tfrecord_fs as tfr
        url, folder, most, rank = sys.argv[1:3] + [int(x) for x in sys.argv[3:]]
        expected = list(tfr.open_dataset(url))
        dataset = tfr.open_dataset(url, data_cache=folder, data_cache_bytes=most, checksums=False)
        if (child := os.fork()) == 0:
            threading.Timer(0.05 * rank, os.kill, (os.getpid(), signal.SIGKILL)).start()
            while True:
                list(dataset)
        for seed in range(3):
            batches = tfr.Loader(dataset, seed=seed, buffer_bytes=1 << 22)
            assert sorted(x for batch in batches for x in batch) == expected
        assert os.waitpid(child, 0)[1] == signal.SIGKILL
    """
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda rank: python(code, url, folder, most, rank), [1, 2, 3]))
    assert 0 < size_of(folder) <= most


def stored_file():
    """A file that exists only in the checked-in cache."""
    return File(LOCAL, "/nowhere/a", size=11, version="etag:1")


def test_a_cache_of_format_1_is_read(folder):
    shutil.copytree(Path(__file__).parent / "data_cache_1", folder)
    (file,) = with_data_cache([stored_file()], folder, None)
    assert file.store.read(file, 6, 11) == b"cache"
    with pytest.raises(FileNotFoundError):
        file.store.read(replace(file, version="etag:2"), 6, 11)


def test_what_cannot_be_cached_is_said(local, folder):
    url = local.put("a", framed(RECORDS[:3]))
    with pytest.warns(UserWarning, match="read without the data cache"):
        chained = tfr.open_dataset(f"simplecache::{url}", data_cache=folder)
    assert (list(chained), chunks(folder)) == (RECORDS[:3], [])
    for options, error in [
        ({"data_cache": "s3://bucket/cache"}, "local folder"),
        ({"data_cache": url}, "must be a folder"),
        ({"data_cache_bytes": 5}, "needs a folder"),
        ({"data_cache": folder, "data_cache_bytes": -1}, "at least 0"),
    ]:
        with pytest.raises((ValueError, NotADirectoryError), match=error):
            tfr.open_dataset(url, **options)
