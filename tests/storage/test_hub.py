"""`hf://`, against a stand-in for the Hub."""

import pickle

import pytest

import tfrecord_fs as tfr
from tests.support.hub import REPO
from tests.support.samples import framed

RECORDS = [b"%04d" % i * 100 for i in range(2000)]


@pytest.fixture
def dataset(hub):
    hub.commit({"d/a b.tfrecord": framed(RECORDS)})
    dataset = tfr.open_dataset(f"{REPO}/d/a b.tfrecord", **hub.options)
    assert len(dataset) == 2000
    hub.log.clear()
    hub.sent = 0
    return dataset


def test_a_record_is_one_request_for_its_bytes(hub, dataset):
    assert [dataset[i] for i in range(0, 2000, 100)] == RECORDS[::100]
    assert pickle.loads(pickle.dumps(dataset)).take(range(0, 2000, 400)) == RECORDS[::400]
    assert (hub.log, hub.sent) == (["download"] * 25, 25 * 416)


def test_the_token_goes_to_the_hub_alone(hub, dataset):
    assert hub.download_tokens == {None}


def test_a_line_break_in_the_token_is_named_and_the_token_is_not_shown(hub):
    hub.commit({"a": framed(RECORDS)})
    options = {**hub.options["storage_options"], "token": "hunter2\n"}
    with pytest.raises(ValueError, match="token or header has a line break") as raised:
        tfr.open_dataset(f"{REPO}/a", storage_options=options)
    assert "hunter2" not in str(raised.value)


def test_an_expired_location_is_renewed(hub, dataset):
    hub.signature += 1
    assert [dataset[5], dataset[6]] == RECORDS[5:7]
    assert hub.log == ["download", "resolve", "download", "download"]


def test_an_open_dataset_stays_on_its_commit_and_a_new_read_sees_the_next(hub, dataset):
    hub.commit({"d/a b.tfrecord": framed(RECORDS[::-1]), "d/e/b.tfrecord": framed([b"b"])})
    hub.signature += 1
    assert dataset[0] == RECORDS[0]
    assert list(tfr.read_records(f"{REPO}/d", **hub.options)) == [*RECORDS[::-1], b"b"]


def test_a_commit_that_was_squashed_away_is_a_stale_file(hub, dataset):
    old = hub.head
    hub.commit({"d/a b.tfrecord": framed(RECORDS[::-1])})
    del hub.commits[old]
    hub.signature += 1
    with pytest.raises(tfr.StaleIndexError, match="hf://datasets/owner/data/d/a b"):
        dataset[0]


def test_an_index_in_the_repository_is_used(hub, tmp_path):
    hub.commit({"a": framed(RECORDS)})
    tfr.build_index(f"{REPO}/a", index_url=tmp_path / "i", **hub.options)
    hub.commit({"_tfrindex/a.tfri": (tmp_path / "i" / "a.tfri").read_bytes()})
    hub.sent = 0
    assert tfr.open_dataset(REPO, **hub.options)[7] == RECORDS[7]
    assert hub.sent < 5000
    assert hub.download_tokens == {None}


def test_many_names_in_a_folder_share_one_listing(hub):
    hub.commit({f"d/{i}": framed([b"%d" % i]) for i in range(20)})
    urls = [f"{REPO}/d/{i}" for i in range(20)]
    assert list(tfr.read_records(urls, **hub.options)) == [b"%d" % i for i in range(20)]
    assert hub.log.count("api") == 3


@pytest.mark.parametrize("name", ["nothing", "no/folder/a"])
def test_a_missing_file_is_named(hub, name):
    hub.commit({"a": framed([b"a"])})
    with pytest.raises(FileNotFoundError, match=f"{REPO}/{name}"):
        tfr.read_records(f"{REPO}/{name}", **hub.options)
