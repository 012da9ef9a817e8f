"""`concat` and `mix`."""

import pickle

import numpy as np
import pytest

import tfrecord_fs as tfr
from tests.datasets.loader.data import ids, joined, loader, numbered, payloads, traffic
from tests.support.samples import flip, framed


@pytest.fixture
def pair(local, memory):
    return numbered(local, count=900), numbered(memory, count=300, codec="gzip", first=1000)


def test_a_concatenation_is_a_dataset_of_each_sources_items(pair):
    a, b = pair[0][880:], pair[1].shuffle(1)[:30].map(len)
    both, expected = tfr.concat([a, a[:0], b]), [*a, *b]
    assert list(both) == [both[n] for n in range(len(both))] == expected
    assert both.take([-1, 0, 20, 0]) == [expected[n] for n in (-1, 0, 20, 0)]
    assert list(pickle.loads(pickle.dumps(both[15:25].map(str)))) == list(map(str, expected[15:25]))
    assert (both.locate(19), both.locate(20)) == (a.locate(19), b.locate(0))


def test_a_mixture_keeps_its_weights_and_each_sources_order(pair):
    mixed = tfr.mix(pair, weights=[3, 1])
    order = np.array(ids(mixed))
    assert order[order < 1000].tolist() == list(range(900))
    assert order[order >= 1000].tolist() == list(range(1000, 1300))
    assert set((order >= 1000).reshape(-1, 16).sum(axis=1)) == {4}
    assert ids(mixed[n] for n in (0, 77, -1)) == order[[0, 77, -1]].tolist()
    assert ids(tfr.mix(pair, [0.75, 0.25])) == order.tolist() != ids(tfr.mix(pair, [3, 1], seed=1))
    assert all(0.15 < np.mean(order[rank::4] >= 1000) < 0.35 for rank in range(4))


def test_a_mixture_ends_before_a_repeat_unless_it_has_a_length(pair):
    a, b = pair
    sources = [a[:10], a[10:500], b[:77]]
    for weights in [1, 1, 1], [1, 30, 7], [0.01, 1, 0], [1e-300, 1e300, 1e300]:
        order = ids(tfr.mix(sources, weights))
        longer = ids(tfr.mix(sources, weights, length=len(order) + 1))
        assert len(set(order)) == len(order) == len(set(longer))
    assert sorted(ids(tfr.mix([a[:2], b], length=12))) == [0, 0, 0, 1, 1, 1, *range(1000, 1006)]
    assert ids([tfr.mix([a[:1]], length=2**48)[-1]]) == [0]


def test_each_batch_of_a_loader_has_the_weights_also_after_the_ranks_change(pair):
    mixed = tfr.mix(pair, [3, 1])
    made = loader(mixed, 40, rank=1, world_size=2, buffer_bytes=20_000)
    batches = list(made)
    assert {sum(n >= 1000 for n in batch) for batch in batches} <= {9, 10, 11}
    resumed = loader(mixed, 40, made.state_dict(batches=3), buffer_bytes=20_000)
    assert {sum(n >= 1000 for n in batch) for batch in resumed} <= {8, 9, 10, 11, 12}


def test_a_mixture_is_fetched_in_batches(s3):
    mixed = tfr.mix([numbered(s3, shards=1), numbered(s3, "b", shards=1, first=1000)])
    traffic(s3)
    assert len(mixed.take(range(200))) == 200
    assert traffic(s3)[0] == 2
    made = loader(mixed, buffer_bytes=1 << 20)
    assert traffic(s3) == (2, 512)  # The end of each file identifies the data in a state.
    assert len(joined(made)) == 1200
    assert traffic(s3)[0] == 2


def test_unmapped_combinations_are_sources_for_tables_and_convert(local, tmp_path):
    tfr.write_table({"id": range(30)}, local.url("a.gz"), shards=2)
    tfr.write_table({"id": range(100, 110)}, local.url("b"))
    a, b = tfr.open_dataset(local.url("a-*")), tfr.open_dataset(local.url("b"))
    for both in tfr.concat([b, a[5:], b[:2]]), tfr.mix([a, b], [3, 1], length=50):
        expected = [tfr.decode_example(payload)["id"][0] for payload in both]
        assert tfr.read_table(both)["id"].to_pylist() == expected
        assert both.take_table([3, 20])["id"].to_pylist() == [expected[3], expected[20]]
        chosen = both.map(tfr.decode_example).filter([("id", ">", 25)])
        assert [x["id"][0] for x in chosen] == [n for n in expected if n > 25]
        tfr.convert(both, tmp_path / "copy")
        assert (
            list(tfr.read_records(tmp_path / "copy")) == list(tfr.open_dataset(both)) == list(both)
        )
    with pytest.raises(TypeError, match="a mapped dataset is no table"):
        tfr.read_table(tfr.concat([a, b.map(bytes)]))


def test_each_source_keeps_its_own_on_error(local):
    damaged = flip(framed(payloads(8, 600_000)), 600_016 * 7 + 25)
    errors = []
    tolerant = tfr.open_dataset(local.put("a", damaged), on_error=errors.append)
    strict = tfr.open_dataset(local.put("b", damaged))
    assert ids(tfr.concat([tolerant[6:], strict[:2]])) == [6, 0, 1]
    assert len(errors) == 1
    with pytest.raises(tfr.CorruptRecordError, match="/b: record 7"):
        list(tfr.concat([tolerant[:1], strict[6:]]))


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda d: tfr.concat(d), "not one dataset"),
        (lambda d: tfr.concat([]), "at least one dataset"),
        (lambda d: tfr.mix([d, "b"]), "takes datasets, not str"),
        (lambda d: tfr.mix([d, d], [1]), "1 weights for 2"),
        (lambda d: tfr.mix([d, d], [1, -1]), "finite number"),
        (lambda d: tfr.mix([d, d], [1, float("nan")]), "finite number"),
        (lambda d: tfr.mix([d, d], [0, 0]), "above 0"),
        (lambda d: tfr.mix([d, d[:0]]), "is empty"),
        (lambda d: tfr.mix([d], length=-1), "length must be"),
    ],
)
def test_bad_arguments_are_refused(local, make, error):
    with pytest.raises((ValueError, TypeError), match=error):
        make(numbered(local, count=4))


def test_each_batch_has_the_weights_of_a_mixture_within_a_mixture(local):
    dataset = numbered(local, count=1000)
    inner = tfr.mix([dataset[:600], dataset[600:900]], [2, 1])
    for batch in loader(tfr.mix([inner, dataset[900:]], [9, 1]), 100, buffer_bytes=1 << 20):
        assert 58 <= sum(number < 600 for number in batch) <= 62


def test_a_concatenation_looks_up_the_keys_of_its_sources(tmp_path):
    for name, keys in {"a": [1, 2], "b": [3, 4], "c": [4]}.items():
        tfr.write_table({"id": keys}, tmp_path / name)
    a, b, c = (tfr.open_dataset(tmp_path / x, key="id").map(tfr.decode_example) for x in "abc")
    joined = tfr.concat([a, b[:1], b[1:]])
    assert [joined.lookup(4), *joined.lookup_many([3, 1])] == [{"id": [n]} for n in (4, 3, 1)]
    with pytest.raises(KeyError):
        tfr.concat([a, b[:1]]).lookup(4)
    with pytest.raises(tfr.SchemaError, match="key 4 is that of both"):
        tfr.concat([b, c]).lookup(4)


@pytest.mark.parametrize("other", ["pickled", "cached", "named"])
def test_a_record_is_the_same_however_its_file_was_opened(tmp_path, other):
    (url,) = tfr.write_table({"id": [1, 2, 3]}, tmp_path / "rows/a")
    first = tfr.open_dataset(tmp_path / "rows", key="id")
    second = {
        "pickled": pickle.loads(pickle.dumps(first)),
        "cached": tfr.open_dataset(tmp_path / "rows", key="id", data_cache=tmp_path / "cache"),
        "named": tfr.open_dataset(url, key="id"),
    }[other]
    joined = tfr.concat([first[:1], second[1:2]])
    assert [joined.lookup(1), joined.lookup(2)] == [first[0], first[1]]
    with pytest.raises(KeyError):
        joined.lookup(3)
