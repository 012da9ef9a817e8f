import collections
import pickle

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import tfrecord_fs as tfr
from tests.support.samples import framed, noise
from tfrecord_fs._shards.sources.permutation import Permutation

SIZE = 41


@pytest.fixture
def numbers(memory):
    """A dataset of the integers up to SIZE, each its own key, in uneven shards."""
    for name, (start, stop) in enumerate([(0, 7), (7, 7), (7, 30), (30, SIZE)]):
        memory.put(str(name), framed(tfr.encode_example({"n": n}) for n in range(start, stop)))
    return tfr.open_dataset(memory.url(), key="n").map(number_of)


def number_of(payload):
    return tfr.decode_example(payload)["n"][0]


bound = st.none() | st.integers(-50, 50) | st.sampled_from([2**70, -(2**70)])
steps = st.one_of(
    st.tuples(st.just("slice"), bound, bound, bound.filter(lambda step: step != 0)),
    st.tuples(st.just("shuffle"), st.integers(-2, 2), st.integers(0, 2)),
    st.tuples(st.just("shard"), st.integers(0, 2), st.integers(3, 4), st.booleans()),
)


@pytest.mark.slow
@settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=300,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(steps, max_size=4))
def test_views_compose_as_on_a_list(numbers, steps):
    view, model = numbers, list(range(SIZE))
    for kind, *arguments in steps:
        if kind == "slice":
            view, model = view[slice(*arguments)], model[slice(*arguments)]
        elif kind == "shuffle":
            order = Permutation(len(model), *arguments)
            view, model = view.shuffle(*arguments), [model[order.one(i)] for i in range(len(model))]
        else:
            index, count, drop_last = arguments
            end = len(model) - len(model) % count * drop_last
            view, model = view.shard(*arguments), model[:end][index::count]
    view = pickle.loads(pickle.dumps(view))
    assert list(view) == [view[i] for i in range(len(view))] == model
    assert view.take(range(-1, -len(model) - 1, -1)) == list(reversed(view)) == model[::-1]
    for key in (0, 7, 20, 40):
        if key in model:
            assert view.lookup(key) == key
        else:
            with pytest.raises(KeyError):
                view.lookup(key)


@pytest.mark.parametrize("size", [1, 2, 3, 63, 64, 65, 1000, 65_537])
def test_a_shuffle_is_a_permutation(size):
    assert sorted(Permutation(size, 1, 0).many(np.arange(size))) == list(range(size))


def test_a_shuffle_is_the_same_in_every_release():
    assert Permutation(10, 0, 0).many(np.arange(10)).tolist() == [8, 4, 5, 1, 2, 9, 3, 7, 0, 6]
    assert Permutation(10**12, 42, 3).many(np.array([0, 1, 10**12 - 1])).tolist() == [
        123176830229,
        395665137091,
        610513478509,
    ]


@pytest.mark.slow
def test_every_order_is_about_as_likely_and_neighbours_part():
    orders = collections.Counter(
        tuple(map(Permutation(4, seed, 0).one, range(4))) for seed in range(2400)
    )
    assert len(orders) == 24
    assert 65 < min(orders.values()) <= max(orders.values()) < 135
    one, other = (Permutation(100_000, 0, epoch).many(np.arange(100_000)) for epoch in (0, 1))
    for a, b in ((one[1:], one[:-1]), (one, np.arange(100_000)), (one, other)):
        assert abs(np.corrcoef(a, b)[0, 1]) < 0.02


def test_training_resumes_on_another_number_of_ranks_without_repeats(numbers):
    def ranks(seen, world):
        return [
            numbers.shuffle(5, epoch=1)[seen:].shard(r, world, drop_last=True) for r in range(world)
        ]

    before = [n for rank in ranks(0, 4) for n in rank[:3]]
    after = [list(rank) for rank in ranks(12, 3)]
    assert list(map(len, after)) == [9, 9, 9]
    assert len({*before, *after[0], *after[1], *after[2]}) == 12 + 27


def test_wrong_views_are_refused(numbers):
    for make in (lambda: numbers[::0], lambda: numbers.shard(2, 2), lambda: numbers.shard(0, 0)):
        with pytest.raises(ValueError):
            make()
    for make in (lambda: numbers.shuffle(None), lambda: numbers[1.5:], lambda: numbers.map(1)):
        with pytest.raises(TypeError):
            make()


@pytest.mark.slow
def test_iterating_a_view_fetches_ahead_but_not_without_bound(http):
    payloads = noise(600, 100_000)
    dataset = tfr.open_dataset(http.put("a", framed(payloads)))
    len(dataset)
    http.requests()
    with tfr.configure(read_ahead_bytes=8_000_000):
        iterator = iter(dataset.shuffle(0))
        for _ in range(100):
            next(iterator)
    assert 100 < http.proxy.bytes / 100_016 < 200
