"""What an epoch holds, and in what order."""

import gc
import gzip
import itertools
import pickle
import sys
import threading

import numpy as np
import pytest

import tfrecord_fs as tfr
from tests.datasets.loader.data import clumping, ids, joined, loader, numbered, payloads
from tests.support.samples import flip, framed
from tfrecord_fs._datasets.loader import stored_order
from tfrecord_fs._datasets.loader.blocks import Spread

VIEWS = {
    "whole": lambda d: d,
    "slice": lambda d: d[37:-90],
    "stride": lambda d: d[::-7],
    "one": lambda d: d[5:6],
    "none": lambda d: d[:0],
    "shuffled": lambda d: d.shuffle(3),
    "part of a shuffle": lambda d: d.shuffle(3)[:400],
    "shard": lambda d: d.shard(1, 7, drop_last=True),
    "repeats": lambda d: d[[5, 1, 5, 599, 5] * 20],
    "mask": lambda d: d[np.arange(600) % 3 == 0],
    "concat": lambda d: tfr.concat([d[500:], d[:0], d[[3, 2]], d[::9].map(bytes.upper)]),
    "mix": lambda d: tfr.mix([d[:300], d[300:330], d[:0]], [5, 1, 0], length=360),
    "part of a mix": lambda d: tfr.mix([d[:300], d[300:]])[50:400],
    "mix of mixes": lambda d: tfr.mix([tfr.mix([d[:50], d[50:100]]), d[400:]], length=400),
}


@pytest.mark.parametrize("codec", ["none", "gzip"])
@pytest.mark.sweep
def test_each_record_of_any_view_comes_once_over_all_ranks(local, codec):
    dataset = numbered(local, codec=codec)
    for name, view in VIEWS.items():
        ranks = [loader(view(dataset), rank=rank, world_size=3) for rank in range(3)]
        epochs = list(map(list, ranks))
        assert sorted(joined(joined(epochs))) == sorted(ids(view(dataset))), name
        assert {*map(len, epochs)} == {len(ranks[0])}, name
        assert joined(loader(view(dataset), shuffle=False)) == ids(view(dataset)), name


def test_a_scattered_view_too_large_to_sort_still_gives_each_record_once(local, monkeypatch):
    monkeypatch.setattr(stored_order, "_MOST_SORTED", 10)
    view = numbered(local, codec="gzip").shuffle(1)[:200]
    assert sorted(joined(loader(view))) == sorted(ids(view))


@pytest.mark.parametrize(
    ("count", "options", "sizes"),
    [
        (30, {}, [[4, 4, 2], [4, 4, 2], [4, 4, 2]]),
        (25, {}, [[4, 4, 1], [4, 2, 2], [4, 2, 2]]),
        (35, {"drop_last": True}, [[4, 4], [4, 4], [4, 4]]),
        (2, {}, [[1], [1], [0]]),
        (11, {"drop_last": True}, [[], [], []]),
    ],
)
def test_every_rank_has_the_same_number_of_batches(local, count, options, sizes):
    dataset = numbered(local, count=count, shards=1)
    epochs = [list(loader(dataset, 4, rank=rank, world_size=3, **options)) for rank in range(3)]
    assert [list(map(len, epoch)) for epoch in epochs] == sizes
    assert len(set(joined(joined(epochs)))) == np.sum(sizes)


@pytest.mark.parametrize("codec", ["none", "gzip"])
def test_drop_last_drops_other_records_in_each_epoch(local, codec):
    epochs, seen = loader(numbered(local, count=100, shards=1, codec=codec), drop_last=True), set()
    for epoch in range(4):
        epochs.set_epoch(epoch)
        seen.update(joined(epochs))
    assert len(seen) == 100


def test_the_order_depends_only_on_the_arguments_and_the_data(local, memory):
    dataset = numbered(local)
    first = list(loader(dataset))
    with tfr.configure(threads=1, concurrency=2, read_ahead_bytes=1000):
        assert list(loader(numbered(memory))) == first
    assert list(pickle.loads(pickle.dumps(loader(dataset)))) == first
    later = loader(dataset)
    assert list(later) == first != list(loader(dataset, seed=1))
    later.set_epoch(1)
    assert list(later) != first


@pytest.mark.parametrize("around", [lambda x: x, lambda x: tfr.concat([x.shuffle(1), x[:0]])])
def test_each_epoch_draws_another_part_of_a_source_that_is_not_used_up(local, around):
    dataset = numbered(local, count=2100)
    mixture, seen = around(tfr.mix([dataset[:2000], dataset[2000:]])), set()
    epochs = loader(mixture)
    for _ in range(10):
        drawn = joined(epochs)
        assert len(set(drawn)) == len(mixture)
        assert set(range(2000, 2100)) < set(drawn)
        seen.update(drawn)
    assert len(seen) > 700


def test_each_rank_gets_most_classes_of_sorted_data_in_another_tools_gzip(local):
    dataset = numbered(local, count=40_000, shards=1, size=100, codec="gzip")
    for rank in range(8):
        made = loader(dataset, 256, rank=rank, world_size=8, buffer_bytes=1 << 30)
        assert len({n // 4000 for n in next(iter(made))}) >= 6


def test_a_block_order_is_a_permutation_whose_stretches_cover_the_data():
    for count, readers in itertools.product([1, 2, 7, 8, 127, 130, 1000], [1, 5]):
        order = Spread(count, readers, seed=1, epoch=count).blocks(np.arange(count))
        assert sorted(order) == list(range(count))
    assert len(set(Spread(3200, 1, seed=1, epoch=0).blocks(np.arange(45, 77)) // 100)) == 32


def test_batches_are_mixed_and_unrelated_to_storage_and_to_the_next_epoch(local):
    count, shards = 16000, 32
    epochs = loader(numbered(local, count=count, shards=shards), 256, buffer_bytes=count * 92 // 8)
    first = list(epochs)
    epochs.set_epoch(1)
    places, later = np.argsort(joined(first)), np.argsort(joined(epochs))
    assert clumping(first, count, shards) < 6
    assert abs(np.corrcoef(places, np.arange(count) % (count // shards))[0, 1]) < 0.2
    assert abs(np.corrcoef(places, later)[0, 1]) < 0.2


@pytest.mark.parametrize("compress", [bytes, gzip.compress], ids=["plain", "gzip"])
def test_fixed_length_records_are_loaded(local, compress):
    url = local.put("a", compress(b"head" + b"".join(payloads(300))))
    order = joined(loader(tfr.open_fixed_length(url, 20, header_bytes=4)))
    assert order != sorted(order) == list(range(300))


def test_a_filtered_tfds_split_gives_decoded_examples(local):
    tfr.write_tfds({"train": [{"id": n} for n in range(100)]}, local.url("set/1.0.0"))
    dataset = tfr.open_tfds(local.url("set"), split="train[:50%]").filter([("id", ">=", 10)])
    assert sorted(joined(tfr.Loader(dataset.map(lambda x: int(x["id"])), 8))) == [*range(10, 50)]


def test_damage_is_raised_or_skipped_as_the_dataset_says(local):
    sound = framed(payloads(20, 600_000))  # Large records are indexed from their headers.
    url, errors = local.put("a", flip(sound, 600_016 * 7 + 25)), []
    with pytest.raises(tfr.CorruptRecordError, match="record 7 "):
        list(loader(tfr.open_dataset(url)))
    tolerant = loader(tfr.open_dataset(url, on_error=errors.append), buffer_bytes=1 << 22)
    batches = list(tolerant)
    assert sorted(joined(batches)) == [n for n in range(20) if n != 7]
    assert (len(batches), [error.record for error in errors]) == (len(tolerant), [7])


def test_an_abandoned_iterator_leaves_no_thread(local):
    dataset, before = numbered(local), set(threading.enumerate())
    batches = iter(loader(dataset))
    next(batches)
    assert set(threading.enumerate()) - before
    del batches
    gc.collect()
    assert not set(threading.enumerate()) - before


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"batch_size": 0}, "batch_size must be"),
        ({"batch_size": None}, "batch_size must be"),
        ({"buffer_bytes": 1.5}, "buffer_bytes must be"),
        ({"rank": 2, "world_size": 2}, "rank must be below"),
        ({"world_size": 2**40}, "world_size must be at most"),
        ({"collate_fn": 3}, "collate_fn must be"),
    ],
)
def test_bad_arguments_are_refused(local, options, error):
    with pytest.raises((ValueError, TypeError), match=error):
        loader(numbered(local, count=4), **options)


def test_without_pytorch_the_error_says_what_to_install(local, monkeypatch):
    monkeypatch.delitem(sys.modules, "tfrecord_fs._datasets.loader.pytorch", raising=False)
    monkeypatch.setitem(sys.modules, "torch.utils.data", None)
    with pytest.raises(ImportError, match="pip install torch"):
        loader(numbered(local, count=4)).to_torch()
