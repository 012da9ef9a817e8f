import gzip

import pytest

import tfrecord_fs as tfr
from tests.support.samples import flip, framed
from tfrecord_fs._shards.index import container


def shard(*examples):
    return framed(map(tfr.encode_example, examples))


@pytest.mark.sweep
def test_a_lookup_takes_four_requests_with_nothing_cached(bucket, cache, monkeypatch):
    for number in range(6):
        data = shard(*({"id": f"key-{n}", "n": n} for n in range(number, 12_000, 6)))
        bucket.put(str(number), gzip.compress(data) if number % 2 else data)
    tfr.build_index(bucket.url(), key="id", **bucket.options)
    monkeypatch.setattr(container, "FIRST_READ_BYTES", 2000)  # The indexes now count as huge.
    for key in ("key-7", b"key-11998"):
        dataset = tfr.open_dataset(bucket.url(), key="id", **bucket.options)
        bucket.requests()
        assert tfr.decode_example(dataset.lookup(key))["id"] == [
            key if key[0] != "k" else key.encode()
        ]
        assert len(bucket.requests()) == 4
    assert not cache.exists()


def test_without_stored_keys_they_are_built_in_the_cache(local, cache):
    url = local.put("a", shard({"id": -5}, {"id": 2**63 - 1}))
    dataset = tfr.open_dataset(url, key="id").map(tfr.decode_example)
    assert dataset.lookup(2**63 - 1) == {"id": [2**63 - 1]}
    for absent in (5, "-5", 2**70):
        with pytest.raises(KeyError):
            dataset.lookup(absent)
    assert (local.names(), len(list(cache.glob("*.tfrk")))) == (["a"], 1)


def test_a_repeated_key_names_both_records_and_spares_the_others(local):
    local.put("a", shard({"id": "x"}, {"id": "y"}))
    local.put("b", shard({"id": "y"}, {"other": 1}))
    with pytest.warns(UserWarning) as caught:
        tfr.build_index(local.url(), key="id")
    assert "1 of 4 records have no 'id'" in str(caught[0].message)
    assert "more than one record" in str(caught[1].message)
    dataset = tfr.open_dataset(local.url(), key="id")
    assert dataset.lookup("x") == dataset[0]
    with pytest.raises(
        tfr.SchemaError, match=r"record 1 of .*/a and record 0 of .*/b both have 'y'"
    ):
        dataset.lookup("y")


@pytest.mark.parametrize(
    ("example", "error", "message"),
    [
        ({"other": 1}, tfr.SchemaError, "no record has a value"),
        ({"id": [1, 2]}, tfr.SchemaError, "record 0: the key 'id' must be one"),
        ({"id": 1.5}, tfr.SchemaError, "must be one integer"),
        ({"id": bytes(5000)}, tfr.LimitError, "longer than a key"),
    ],
)
def test_a_feature_that_cannot_be_a_key_is_refused(local, example, error, message):
    with pytest.raises(error, match=message):
        tfr.build_index(local.put("a", shard(example)), key="id")


def test_lookup_needs_a_key(local):
    with pytest.raises(ValueError, match="key=FEATURE"):
        tfr.open_dataset(local.put("a", shard({"id": 1}))).lookup(1)


@pytest.mark.filterwarnings("ignore:.*(another version|reading the keys again)")
def test_stale_or_damaged_keys_never_give_a_wrong_record(memory):
    url = memory.put("a", shard({"id": 1}, {"id": 2}))
    tfr.build_index(url, key="id")
    (name,) = (name for name in memory.names() if name.endswith(".tfrk"))
    memory.put(name, flip(memory.get(name), -5))
    assert tfr.open_dataset(url, key="id").lookup(2) == tfr.encode_example({"id": 2})
    tfr.build_index(url, key="id")
    memory.put("a", shard({"id": 2}, {"id": 3}))
    dataset = tfr.open_dataset(url, key="id").map(tfr.decode_example)
    assert (dataset.lookup(2), dataset.lookup(3)) == ({"id": [2]}, {"id": [3]})
