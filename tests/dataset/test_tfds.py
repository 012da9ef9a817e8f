import json

import pytest

import tfrecord_fs as tfr
from tests.support.samples import framed


def describe(folder, **changes):
    splits = [
        {"name": "train", "shardLengths": ["2", "1"]},
        {"name": "test", "shardLengths": ["1"], "filepathTemplate": "{SPLIT}/{SHARD_INDEX}.rec"},
        {"name": "old", "numShards": "1"},
    ]
    folder.put(
        "dataset_info.json", json.dumps({"name": "toy", "splits": splits, **changes}).encode()
    )


@pytest.fixture
def toy(store):
    describe(store)
    store.put("LICENSE", b"text")
    store.put("toy-train.tfrecord-00000-of-00002", framed([b"a", b"b"]))
    store.put("toy-train.tfrecord-00001-of-00002", framed([b"c"]))
    store.put("test/00000.rec", framed([b"d"]))
    store.put("toy-old.tfrecord-00000-of-00001", framed([b"e"]))
    return store


def test_a_split_opens_and_is_counted_without_reading_shards(toy, cache):
    train = tfr.open_dataset(toy.url(), split="train", **toy.options)
    assert (len(train), cache.exists()) == (3, False)
    assert (train[2], len(list(cache.iterdir()))) == (b"c", 1)
    for split, expected in (("test", [b"d"]), ("old", [b"e"])):
        assert list(tfr.open_dataset(toy.url(), split=split, **toy.options)) == expected


def test_what_does_not_fit_the_description_is_named(local):
    with pytest.raises(FileNotFoundError, match=r"dataset_info\.json"):
        tfr.open_dataset(local.url(), split="train")
    describe(local)
    with pytest.raises(ValueError, match="no split 'dev', only 'train', 'test', 'old'"):
        tfr.open_dataset(local.url(), split="dev")
    with pytest.raises(FileNotFoundError, match="00000-of-00002"):
        tfr.open_dataset(local.url(), split="train")
    local.put("test/00000.rec", framed([b"d", b"extra"]))
    with pytest.raises(tfr.StaleIndexError, match="holds 2 records, not the 1"):
        tfr.open_dataset(local.url(), split="test")[0]
    describe(local, fileFormat="array_record")
    with pytest.raises(tfr.TFRecordError, match="array_record"):
        tfr.open_dataset(local.url(), split="test")
