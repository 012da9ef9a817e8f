import pathlib
import pickle

import fsspec
import pyarrow.fs
import pytest

import tfrecord_fs as tfr
from tests.support.samples import framed


def fill(folder, *names):
    for name in names:
        folder.put(name, framed([name.encode()]))


def listed(folder, source=""):
    urls = tfr.list_files(folder.url(source), **folder.options)
    return [url.removeprefix(folder.root + "/") for url in urls]


def test_a_folder_is_read_to_any_depth_without_what_is_not_data(store):
    data = ["day=1/part-0", "day=2/deep/part-0", "day=3/part-0", "top"]
    fill(store, *reversed(data), "_SUCCESS", ".part.crc", "day=1/_tfrindex/x")
    for name in ("schema.pbtxt", "summary.txt", "info.json", "top.spec", "top.idx", "_logs/0"):
        store.put(name, b"a line of text that is longer than a frame")
    assert listed(store) == data
    assert listed(store, "day=2/") == ["day=2/deep/part-0"]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("a*", ["a1", "a2"]),
        ("*", ["a1", "a2", "b", "d/a3", "d/e/a4"]),
        ("*/a*", ["d/a3"]),
        ("**/a*", ["a1", "a2", "d/a3", "d/e/a4"]),
        ("d/**", ["d/a3", "d/e/a4"]),
        ("*[2-9]", ["a2"]),
        ("_h*", ["_hidden"]),
        ("*.txt", ["a.txt"]),
    ],
)
def test_a_glob_matches_the_documented_files(store, pattern, expected):
    fill(store, "a2", "a1", "b", "d/a3", "d/e/a4", "_tfrindex/a1.tfri")
    for name in ("_hidden", "a.txt"):
        store.put(name, b"a line of text that is longer than a frame")
    assert listed(store, pattern) == expected


def test_a_name_that_exists_is_literal(writable):
    fill(writable, "a[1]", "a1", "b@1", "b-00000-of-00001", "d[x]/c", "dx/c", "sp ace+é%41#.gz")
    for name in ("a[1]", "b@1", "d[x]/c", "sp ace+é%41#.gz"):
        assert list(tfr.read_records(writable.url(name), **writable.options)) == [name.encode()]
    assert listed(writable, "d[x]") == ["d[x]/c"]
    assert listed(writable, "a[12]") == ["a1"]


def test_a_list_keeps_its_order_and_can_mix_stores(local, memory):
    fill(local, "a", "b")
    fill(memory, "c")
    source = [pathlib.Path(local.url("b")), memory.url("*"), local.url("a")]
    assert list(tfr.read_records(source)) == [b"b", b"c", b"a"]


def test_many_names_in_one_folder_take_one_listing(bucket):
    names = [f"part-{i}" for i in range(20, 0, -1)]
    fill(bucket, *names)
    urls = list(map(bucket.url, names))
    assert tfr.list_files(urls, **bucket.options) == urls
    assert [request.is_listing for request in bucket.requests()] == [True]


@pytest.mark.parametrize("source", ["nothing", "no*", "no@2", "no/such/folder/", "only/"])
def test_no_match_is_file_not_found(store, source):
    store.put("only/_SUCCESS", b"")
    with pytest.raises(FileNotFoundError, match=source.rstrip("*/")):
        listed(store, source)


def test_an_empty_list_is_file_not_found():
    with pytest.raises(FileNotFoundError, match="empty list"):
        tfr.list_files([])


def test_a_missing_shard_is_named(store):
    fill(store, "d-00000-of-00003", "d-00002-of-00003")
    with pytest.raises(FileNotFoundError, match="d-00001-of-00003"):
        listed(store, "d@3")
    for source in ("", "d-*"):
        with pytest.warns(UserWarning, match="missing.*d-00001-of-00003"):
            assert len(listed(store, source)) == 2
    assert listed(store, "*0-of-00003") == ["d-00000-of-00003"]


@pytest.mark.parametrize("first", [0, 1])
def test_shards_count_from_zero_or_one_and_may_have_a_suffix(store, first):
    names = [f"d-0000{first + i}-of-00002.gz" for i in range(2)]
    fill(store, *names)
    for source in ("d@2.gz", "d-*", "", *(() if store.kind == "http" else ("d@2", "d@*"))):
        assert listed(store, source) == names


def test_two_totals_under_one_stem_are_refused(local):
    fill(local, "d-00000-of-00001", "d-00000-of-00002", "d-00001-of-00002")
    with pytest.raises(ValueError, match=r"different totals \(1 and 2\)"):
        listed(local, "d*")
    with pytest.raises(ValueError, match="more than one set"):
        listed(local, "d@*")
    assert len(listed(local, "d@2")) == 2
    assert len(tfr.list_files([local.url("d@1"), local.url("d*-of-00002")])) == 3


def test_a_folder_of_two_splits_warns_that_it_merges_them(local):
    fill(local, "x-train-00000-of-00001", "x-validation-00000-of-00001")
    with pytest.warns(UserWarning, match="merges 2 sets.*x-train, x-validation"):
        listed(local)


def test_a_stranger_in_a_folder_is_named_with_the_cure(local):
    fill(local, "part-0")
    local.put("stats.csv", b"name,count\na,1\n")
    with pytest.raises(tfr.CorruptRecordError, match=r"stats\.csv.*text file.*glob"):
        list(tfr.read_records(local.url()))


def test_a_broken_link_is_an_error_and_not_a_shard_less(local):
    fill(local, "a")
    pathlib.Path(local.url("b")).symlink_to("gone")
    with pytest.raises(FileNotFoundError, match="data/b"):
        list(tfr.read_records(local.url()))


def test_listings_are_never_stale_and_the_users_filesystem_is_untouched(bucket):
    fs = fsspec.filesystem(bucket.kind, **bucket.storage_options)
    before = pickle.dumps(fs)
    fill(bucket, "a")
    fs.ls(bucket.path)
    fill(bucket, "b")
    assert list(tfr.read_records(bucket.path, filesystem=fs)) == [b"a", b"b"]
    assert pickle.dumps(fs) == before


def test_an_asynchronous_filesystem_serves_too(s3):
    fill(s3, "a")
    fs = fsspec.filesystem("s3", asynchronous=True, **s3.storage_options)
    assert list(tfr.read_records(s3.url("a"), filesystem=fs)) == [b"a"]


@pytest.mark.parametrize("kind", ["dir", "pyarrow"])
def test_any_other_filesystem_does_the_whole_job(tmp_path, kind):
    fs, folder = pyarrow.fs.LocalFileSystem(), f"{tmp_path}/d"
    if kind == "dir":
        fs, folder = fsspec.filesystem("dir", path=str(tmp_path), target_protocol="file"), "d"
    with tfr.ShardedWriter(folder + "/{shard}.gz", max_records=2, filesystem=fs) as writer:
        writer.write_many([b"a", b"b", b"c"])
    assert [file.action for file in tfr.build_index(folder, filesystem=fs)] == ["built"] * 2
    dataset = pickle.loads(pickle.dumps(tfr.open_dataset(folder, filesystem=fs)))
    assert dataset.take([2, 0]) == [b"c", b"a"]
    (tmp_path / "d" / "1.gz").write_bytes((tmp_path / "d" / "1.gz").read_bytes())
    with pytest.raises(tfr.StaleIndexError):
        dataset[2]
