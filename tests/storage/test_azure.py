"""Azure Blob Storage, on Azurite. The `azure` fixture's own client stands for another process."""

import base64
import multiprocessing
import re

import fsspec
import pytest

import tfrecord_fs as tfr
from tests.support.samples import framed
from tfrecord_fs._storage.connect import connect

pytestmark = pytest.mark.azure
RECORDS = [b"%d" % i * 50 for i in range(2000)]


@pytest.mark.parametrize("name", ["a.tfrecord", "a.gz", "odd [1] name"])
def test_a_written_file_streams_and_is_read_at_random_by_its_stored_index(azure, cache, name):
    with tfr.RecordWriter(azure.url(name), build_index=True, **azure.options) as writer:
        writer.write_many(RECORDS)
    assert {name, f"_tfrindex/{name}.tfri"} == set(azure.names())
    assert list(tfr.read_records(azure.url(), **azure.options)) == RECORDS
    dataset = tfr.open_dataset(azure.url(name), **azure.options)
    assert dataset.take([1999, 0, 700]) == [RECORDS[1999], RECORDS[0], RECORDS[700]]
    assert not list(cache.glob("*.tfri"))


def test_a_table_is_written_in_shards_and_overwritten(azure):
    for values, shards in [([1, 2, 3], 3), ([4, 5], 2)]:
        tfr.write_table(
            {"a": values}, azure.url("t"), shards=shards, overwrite=True, **azure.options
        )
        assert tfr.read_table(azure.url(), **azure.options)["a"].to_pylist() == values
    assert len(azure.names()) == 2


def test_a_failed_write_leaves_the_old_file_and_nothing_else(azure):
    url = azure.put("a", framed([b"old"]))
    with pytest.raises(ZeroDivisionError), tfr.RecordWriter(url, **azure.options) as writer:
        writer.write(b"new")
        raise ZeroDivisionError
    assert (azure.names(), azure.get("a")) == (["a"], framed([b"old"]))


@pytest.mark.parametrize("replacement", [[b"NEW0", b"NEW1"], [b""]], ids=["same size", "shorter"])
def test_an_open_dataset_refuses_a_replaced_file(azure, replacement):
    azure.put("a", framed([b"old0", b"old1"]))
    fsspec.filesystem("az", **azure.storage_options).ls(azure.path)
    dataset = tfr.open_dataset(azure.url(), **azure.options)
    assert dataset[0] == b"old0"
    azure.put("a", framed(replacement))
    with pytest.raises(tfr.StaleIndexError):
        dataset[1]


def test_a_new_read_sees_new_and_replaced_files_and_rebuilds_only_their_indexes(azure):
    azure.put("a", framed([b"a"]))
    azure.put("b", framed([b"b"]))
    tfr.build_index(azure.url(), **azure.options)
    azure.put("b", framed([b"B", b"B"]))
    azure.put("c", framed([b"c"]))
    assert list(tfr.read_records(azure.url("*"), **azure.options)) == [b"a", b"B", b"B", b"c"]
    actions = [file.action for file in tfr.build_index(azure.url(), **azure.options)]
    assert actions[0] != "built" and actions[1:] == ["built"] * 2


def test_an_empty_file_is_read_as_empty(azure):
    store, path = connect(azure.put("a", b""), azure.storage_options)
    assert store.read_all(path, 100) == b""
    assert list(tfr.read_records(azure.url("a"), **azure.options)) == []


def test_errors_are_builtin_and_name_the_file(azure):
    url, wrong = azure.put("a", framed([b"a"])), base64.b64encode(b"wrong").decode()
    text = re.sub(r"AccountKey=[^;]*", f"AccountKey={wrong}", *azure.storage_options.values())
    with pytest.raises(PermissionError, match=url):
        tfr.read_records(url, storage_options={"connection_string": text})
    with pytest.raises(FileNotFoundError, match="az://nobox/a"):
        tfr.RecordWriter("az://nobox/a", **azure.options).close()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_dataset_works_after_a_fork(azure):
    dataset = tfr.open_dataset(azure.put("a", framed(RECORDS)), **azure.options)
    assert dataset[1] == RECORDS[1]

    def child():
        assert dataset[2] == RECORDS[2]

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert (process.exitcode, dataset[3]) == (0, RECORDS[3])
