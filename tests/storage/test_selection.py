import gzip
import lzma

import pytest

from tests.storage.test_listing import fill, listed
from tests.support.samples import framed
from tfrecord_fs._storage.local import LOCAL
from tfrecord_fs._storage.naming.patterns import Pattern

RECORDS = framed([b"a record"])


@pytest.mark.parametrize("source", ["", "*", "**/*"])
def test_shards_that_start_with_an_underscore_are_read(local, source):
    names = ["_0.tfrecord", "__.tfrecord.gz", "__c4-train.tfrecord-00000-of-00001", "aB.tfrecord"]
    fill(local, *names, "_SUCCESS", "_tfrindex/_0.tfrecord.tfri", "._aB.tfrecord")
    assert listed(local, source) == names
    assert listed(local, "_*") == names[:3]


@pytest.mark.parametrize(
    "name",
    [
        "_temporary/0/part-1",
        "beam-temp-a-0123abcd/5f2c.a",
        ".temp-beam-12/5f2c",
        ".spark-staging-1/part-0",
        "b._COPYING_",
        "b.tfrecord_.gstmp",
        "b.tfrecord.1a2b3c4d.partial",
        "b.tfrecord.6eF5b5da",
        "b.tfrecord.crdownload",
        "b.tfrecord.part",
        "b.tfrecord.download/b.tfrecord",
        "1.0.0.incompleteAB12CD/b.tfrecord",
    ],
)
def test_a_leftover_is_left_out_with_a_warning(local, name):
    fill(local, name)
    with pytest.raises(FileNotFoundError, match="unfinished"):
        listed(local)
    fill(local, "a")
    for source in ("", "*"):
        with pytest.warns(UserWarning, match=f"left out.*unfinished.*{name}"):
            assert listed(local, source) == ["a"]
    assert listed(local, name) == [name]


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lzma.compress])
@pytest.mark.parametrize(
    "name",
    [
        "_b",
        ".b.Xy12Zw",
        "_old/b",
        ".cache/b",
        ".cache/huggingface/hub/b",
        "_tfrecords/b",
        "d/.old/e/b",
        "b.json",
        "a.txt",
    ],
)
def test_records_under_a_hidden_or_companion_name_give_a_warning(local, name, pack):
    fill(local, "a")
    local.put(name, pack(RECORDS))
    with pytest.warns(UserWarning, match=f"seem to hold records.*{name}"):
        assert listed(local) == ["a"]
    assert listed(local, "a") == ["a"]


def test_the_cache_folder_of_a_hub_download_warns_only_of_an_unfinished_one(local):
    notes = ".cache/huggingface/download/"
    fill(local, "a.tfrecord", ".cache/huggingface/.gitignore", notes + "a.tfrecord.lock")
    local.put(notes + "a.tfrecord.metadata", b"0123456789abcdef\n" * 3)
    assert listed(local) == ["a.tfrecord"]
    fill(local, notes + "b.0123.incomplete")
    with pytest.warns(UserWarning, match=r"unfinished.*b\.0123\.incomplete$"):
        assert listed(local) == ["a.tfrecord"]


def test_every_store_warns_of_what_it_leaves_out(store):
    fill(store, "a", "_old/b", "_temporary/0/c", "d.txt")
    with pytest.warns(UserWarning, match="left out") as seen:
        assert listed(store) == ["a"]
    said = " ".join(str(warning.message) for warning in seen)
    assert all(name in said for name in ("_old/b", "_temporary/0/c", "d.txt"))


@pytest.mark.parametrize("name", ["a (1).rec", "a.rec.1", "a.rec.bak", "a copy.rec", "b.12ab34cd"])
def test_a_possible_copy_is_read_with_a_warning(local, name):
    fill(local, "a.rec", name)
    with pytest.warns(UserWarning, match="named like copies"):
        assert set(listed(local)) == {"a.rec", name}


def test_a_data_set_whose_names_only_resemble_leftovers_is_read(local):
    fill(local, "dated/a.20240101", "dated/b", "hashed/a.12ab34cd", "hashed/b.12ab34ce")
    fill(local, "parts/0.part", "parts/1.part")
    for source in ("dated", "hashed", "parts/*.part"):
        assert len(listed(local, source)) == 2
    with pytest.warns(UserWarning, match="reading files.*unfinished"):
        assert len(listed(local, "parts")) == 2


def test_bookkeeping_costs_no_request(bucket):
    fill(bucket, "a", "_SUCCESS", ".a.crc", ".DS_Store", "_tfrindex/a.tfri", "_tfrstage/1/a")
    fill(bucket, "dataset_info.json", "d_$folder$")
    assert listed(bucket, "*") == ["a"]
    assert [request.is_listing for request in bucket.requests()] == [True]


def test_a_few_sidecars_answer_for_all(s3):
    for number in range(8):
        fill(s3, f"{number}.tfrecord")
        s3.put(f"{number}.idx", b"0 100\n100 100\n200 100\n")
    assert len(listed(s3, "*")) == 8
    assert len(s3.requests()) == 1 + 4


def test_folder_markers_are_not_files(s3):
    fill(s3, "d/e/a")
    for marker in ("d", "d/", "d/e", "d/e/"):
        s3.fs.call_s3("put_object", Bucket="bucket", Key=f"{s3.path[7:]}/{marker}", Body=b"")
    try:
        for source in ("", "d", "d/", "d/*", "d/e"):
            assert listed(s3, source) == ["d/e/a"]
    finally:
        for marker in ("d", "d/", "d/e", "d/e/"):
            s3.fs.call_s3("delete_object", Bucket="bucket", Key=f"{s3.path[7:]}/{marker}")


def test_a_leftover_does_not_complete_a_set(local):
    fill(local, "d-00000-of-00002.gz", "d-00001-of-00002.gz_.gstmp")
    with pytest.raises(FileNotFoundError, match=r"lacks.*d-00001-of-00002\.gz"):
        listed(local, "d@2")


@pytest.mark.parametrize("first", [0, 1])
def test_a_set_is_found_without_the_right_to_list(local, monkeypatch, first):
    names = [f"d-0000{first + i}-of-00002" for i in range(2)]
    fill(local, *names)
    store = type(LOCAL)
    stat = store.stat

    def deny(_, path):
        raise PermissionError(path)

    monkeypatch.setattr(store, "ls", deny)
    monkeypatch.setattr(store, "stat", lambda self, path: stat(self, path) or deny(self, path))
    assert listed(local, "d@2") == names
    with pytest.raises(PermissionError, match="missing or may not be read"):
        listed(local, "d@999999999")


def test_the_search_for_holes_is_linear_in_files(memory, monkeypatch):
    fill(memory, *(f"{n}/part-{n:05d}-of-00300" for n in range(300)))
    calls, matches = [], Pattern.matches
    monkeypatch.setattr(Pattern, "matches", lambda *args: calls.append(1) or matches(*args))
    with pytest.warns(UserWarning, match="shards are missing"):
        assert len(listed(memory)) == 300
    assert len(calls) < 10 * 300
