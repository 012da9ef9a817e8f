import gzip
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import tfrecord_fs as tfr
from tests.support.processes import python
from tests.support.samples import flip, framed, noise, records
from tfrecord_fs._shards.index import container

RECORDS = noise(100, 50)
RESHUFFLED = [*RECORDS[:40], *reversed(RECORDS[40:60]), *RECORDS[60:]]


def actions(*arguments, **options):
    return [file.action for file in tfr.build_index(*arguments, **options)]


def data_requests(folder):
    return [r for r in folder.requests() if r.range and r.range != "bytes=0-0" and not r.is_index]


@pytest.mark.sweep
def test_sidecars_and_a_manifest_are_stored_and_fresh_ones_kept(writable):
    writable.put("a", framed(RECORDS))
    writable.put("d/b", gzip.compress(framed(RECORDS)))
    assert actions(writable.url(), **writable.options) == ["built", "built"]
    indexes = ["_tfrindex/a.tfri", "_tfrindex/manifest.tfrm", "d/_tfrindex/b.tfri"]
    assert writable.names() == sorted([*indexes, "a", "d/b"])
    writable.put("a", framed(RECORDS[:5]))
    assert actions(writable.url(), **writable.options) == ["built", "kept"]
    assert actions(writable.url(), force=True, **writable.options) == ["built", "built"]
    assert len(tfr.open_dataset(writable.url(), **writable.options)) == 105


@pytest.mark.sweep
def test_indexes_can_be_kept_on_another_store(remote, memory, cache):
    remote.put("x/a", framed(RECORDS))
    remote.put("y/a", framed(RESHUFFLED))
    for source in (remote.url(), [remote.url("x/a"), remote.url("y/*")]):
        tfr.build_index(source, index_url=memory.url("i"), **remote.options)
        assert memory.names() == ["i/manifest.tfrm", "i/x/a.tfri", "i/y/a.tfri"]
        remote.requests()
        dataset = tfr.open_dataset(source, index_url=memory.url("i"), **remote.options)
        assert (len(dataset), dataset[145], len(data_requests(remote))) == (200, RESHUFFLED[45], 1)
    assert (remote.names(), cache.exists()) == (["x/a", "y/a"], False)


def test_index_url_has_its_own_options_or_shares_the_sources(s3, gcs):
    url = s3.put("a", framed(RECORDS))
    tfr.build_index(
        url, index_url=gcs.url(), index_storage_options=gcs.storage_options, **s3.options
    )
    tfr.build_index(url, index_url=s3.url("i"), **s3.options)
    assert (gcs.names(), s3.names()) == (["a.tfri"], ["a", "i/a.tfri"])


def test_the_local_cache_spares_the_second_scan(remote):
    url = remote.put("a", framed(RECORDS))
    len(tfr.open_dataset(url, **remote.options))
    remote.requests()
    assert tfr.open_dataset(url, **remote.options)[7] == RECORDS[7]
    assert [request.bytes for request in data_requests(remote)] == [66]


@pytest.mark.slow
def test_without_anywhere_to_write_uploads_work_and_the_index_stays_in_memory(s3):
    code = f"""
        import sys, tfrecord_fs as tfr
        def read_only(event, arguments):
            writes = event == "open" and isinstance(arguments[0], str) and arguments[2] & 3
            if writes or event == "os.mkdir":
                raise PermissionError(30, "Read-only file system")
        sys.dont_write_bytecode = True
        sys.addaudithook(read_only)
        with tfr.RecordWriter({s3.url("a")!r}, **{s3.options!r}) as writer:
            writer.write_many([bytes(9_000_000), b"last"])
        print(tfr.open_dataset({s3.url("a")!r}, **{s3.options!r})[-1])
    """
    assert python(code) == "b'last'"


@pytest.mark.parametrize("codec", ["none", "gzip"])
@pytest.mark.sweep
def test_the_writers_index_is_trusted_at_once(writable, codec, cache):
    payloads = records(6000, 300)
    options = {"compression": codec, "build_index": True, **writable.options}
    with tfr.RecordWriter(writable.url("a"), **options) as writer:
        writer.write_many(payloads)
    assert writable.names() == ["_tfrindex/a.tfri", "a"]
    assert (
        tfr.open_dataset(writable.url("a"), **writable.options)[::-7].take(range(858))
        == payloads[::-7]
    )
    assert not cache.exists()


@pytest.mark.parametrize("count", [20, pytest.param(1000, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_thousand_indexed_shards_open_with_one_listing_and_few_requests(s3, cache, count):
    def write(number):
        url = s3.url(f"train-{number:05d}-of-{count:05d}")
        with tfr.RecordWriter(url, build_index=True, **s3.options) as writer:
            writer.write(b"%d" % number)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(count)))
    assert set(actions(s3.url(), **s3.options)) == {"kept"}
    for source, pages in (("train-*", 1), (f"train@{count}", 2), ("", 2)):
        s3.requests()
        dataset = tfr.open_dataset(s3.url(source), **s3.options)
        assert len(dataset) == count
        requests = s3.requests()
        assert sum(request.is_listing for request in requests) <= pages
        assert sum(not request.is_listing for request in requests) <= 2
        assert (dataset[count - 7], len(s3.requests())) == (b"%d" % (count - 7), 2)
    assert not cache.exists()


@pytest.mark.sweep
def test_a_manifest_serves_several_data_sets_and_is_checked_against_the_listing(bucket):
    for name in ("a0", "a1", "b0", "b1"):
        bucket.put(name, framed(RECORDS))
    tfr.build_index(bucket.url("a*"), **bucket.options)
    tfr.build_index(bucket.url("b*"), **bucket.options)
    bucket.requests()
    assert len(tfr.open_dataset(bucket.url("*"), **bucket.options)) == 400
    assert len(bucket.requests()) == 2
    bucket.put("a1", framed(RECORDS[:3]))
    bucket.remove("b0")
    with pytest.warns(UserWarning, match="another version"):
        assert len(tfr.open_dataset(bucket.url("*"), **bucket.options)) == 203


def test_an_index_is_not_trusted_after_a_reshuffle_of_the_same_size(writable):
    url = writable.put("a", framed([b"x" * (i % 5) + r for i, r in enumerate(RECORDS)]))
    tfr.build_index(url, **writable.options)
    moved = [b"x" * (-i % 5) + r for i, r in enumerate(RESHUFFLED)]
    writable.put("a", framed(moved))
    with pytest.warns(UserWarning, match="index --adopt"):
        assert tfr.open_dataset(url, **writable.options).take(range(100)) == moved


@pytest.mark.parametrize("compress", [bytes, lambda data: gzip.compress(data, 0)])
@pytest.mark.sweep
def test_an_open_dataset_refuses_an_overwritten_object(store, compress):
    dataset = tfr.open_dataset(store.put("a", compress(framed(RECORDS))), **store.options)
    assert dataset[45] == RECORDS[45]
    store.put("a", compress(framed(RESHUFFLED)))
    for work in (lambda: dataset[45], lambda: dataset.take([45, 99]), lambda: list(dataset)):
        with pytest.raises(tfr.StaleIndexError, match="/a: it was replaced"):
            work()
    store.remove("a")
    with pytest.raises(FileNotFoundError):
        dataset[45]


def test_a_local_overwrite_that_restores_the_time_is_noticed(local):
    url = local.put("a", framed(RECORDS))
    dataset, before = tfr.open_dataset(url), os.stat(url)
    dataset[0]
    with open(url, "r+b") as file:
        file.write(framed(RESHUFFLED))
    os.utime(url, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(tfr.StaleIndexError):
        dataset[45]


def test_an_index_follows_a_copy_between_buckets_by_its_hash(s3, gcs, cache):
    tfr.build_index(s3.put("a", framed(RECORDS)), **s3.options)
    for name in s3.names():
        gcs.put(name, s3.get(name))
    assert tfr.open_dataset(gcs.url("a"), **gcs.options)[3] == RECORDS[3]
    assert not cache.exists()


def test_a_copy_is_adopted_after_a_spot_check(local, tmp_path, cache):
    tfr.build_index(local.put("a", gzip.compress(framed(RECORDS), 0)))
    copy = shutil.copytree(local.url(), tmp_path / "copy")
    assert actions(copy, adopt=True) == ["adopted"]
    assert (tfr.open_dataset(copy)[3], cache.exists()) == (RECORDS[3], False)
    (copy / "a").write_bytes(gzip.compress(framed([bytes(49), *RECORDS[2:], bytes(51)]), 0))
    with pytest.raises(tfr.StaleIndexError, match="not a copy"):
        tfr.build_index(copy, adopt=True)


@pytest.mark.parametrize("step", [23, pytest.param(3, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_any_damage_to_an_index_or_manifest_gives_right_records(memory, recwarn, cache, step):
    memory.put("a", gzip.compress(framed(RECORDS)))
    memory.put("b", framed(RESHUFFLED))
    tfr.build_index(memory.url())
    for name in ("_tfrindex/a.tfri", "_tfrindex/manifest.tfrm"):
        sound = memory.get(name)
        for at in range(0, len(sound), step):
            for damaged in (flip(sound, at), sound[:at]):
                memory.put(name, damaged)
                shutil.rmtree(cache, ignore_errors=True)
                assert tfr.open_dataset(memory.url()).take([45, 145]) == [
                    RECORDS[45],
                    RESHUFFLED[45],
                ]
        tfr.build_index(memory.url())
        assert memory.get(name) == sound
    assert "building it again" in str(recwarn[0].message)


@pytest.mark.slow
def test_a_huge_index_is_read_in_parts_that_never_mix_two_builds(s3, monkeypatch):
    monkeypatch.setattr(container, "FIRST_READ_BYTES", 2000)
    payloads = records(50_000, 30)
    url = s3.put("a", framed(payloads))
    tfr.build_index(url, **s3.options)
    tfr.build_index(s3.put("b", framed(payloads[::-1])), **s3.options)
    s3.requests()
    dataset = tfr.open_dataset(url, **s3.options)
    assert dataset[20_000] == payloads[20_000]
    fetched = sum(request.bytes for request in s3.requests() if request.is_index)
    assert fetched < len(s3.get("_tfrindex/a.tfri")) / 2
    s3.put("_tfrindex/a.tfri", s3.get("_tfrindex/b.tfri"))
    with pytest.warns(UserWarning, match="another build"):
        assert dataset[40_000] == payloads[40_000]
