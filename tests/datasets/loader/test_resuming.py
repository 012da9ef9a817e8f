"""Saving a loader's state, and going on from it."""

import itertools
import json
import random
import shutil
from collections import Counter
from pathlib import Path

import pytest

import tfrecord_fs as tfr
from tests.datasets.loader.data import ids, joined, loader, numbered, payloads
from tfrecord_fs._datasets.loader.iterator import BatchIterator
from tfrecord_fs._shards.sources import tfrecords

HERE = Path(__file__).parent


def after(made, batches):
    """The first batches, and the state after them as it comes back from JSON."""
    taken = list(itertools.islice(made, batches))
    return taken, json.loads(json.dumps(made.state_dict()))


def in_workers(made, workers, token=0):
    """The batches in the order in which a DataLoader's workers would deliver them."""
    parts = [BatchIterator(made._epochs, made._progress, n, workers, token) for n in range(workers)]
    return (x for turn in itertools.zip_longest(*parts) for x in turn if x is not None)


@pytest.mark.parametrize("shuffle", [True, False])
def test_resuming_gives_exactly_the_remaining_batches(local, shuffle):
    dataset, options = numbered(local, count=193), {"rank": 1, "world_size": 2, "shuffle": shuffle}
    whole = loader(dataset, **options)
    whole.set_epoch(2)
    expected = list(whole)
    for batches in range(len(expected) + 1):
        whole.set_epoch(2)
        resumed = loader(dataset, state=after(whole, batches)[1], **options)
        resumed.set_epoch(2)
        assert list(resumed) == expected[batches:]
        resumed.set_epoch(2)
        assert list(resumed) == expected


def test_a_state_at_an_epochs_boundary_leads_into_the_next(local):
    made = loader(numbered(local))
    list(made)
    at_end = made.state_dict()
    made.set_epoch(1)
    at_start, expected = made.state_dict(), list(made)
    made.load_state_dict(at_start)
    assert list(made) == expected
    made.load_state_dict(at_end)
    assert (made.epoch, made.state_dict()) == (0, at_end)
    made.set_epoch(1)
    assert list(made) == expected


def test_workers_resume_exactly_and_only_once(local):
    made = loader(numbered(local, count=200))
    expected = list(in_workers(made, 3))
    with pytest.raises(ValueError, match=r"state_dict\(batches=n\)"):
        made.state_dict()
    with pytest.raises(ValueError, match="at most 13"):
        made.state_dict(batches=14)
    made.load_state_dict(made.state_dict(batches=4))
    assert list(in_workers(made, 3)) == expected[4:]
    later = made.state_dict(batches=1)
    made.set_epoch(0)
    assert list(in_workers(made, 3)) == expected
    made.load_state_dict(later)
    assert list(in_workers(made, 3)) == expected[5:]
    made.load_state_dict(later)
    BatchIterator(made._epochs, made._progress, 2, 3, token=1)  # Its fellows never start.
    assert list(in_workers(made, 3, token=2)) == expected


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.sweep
def test_ranks_workers_and_sizes_can_change_again_and_again(local, seed):
    rng = random.Random(seed)
    dataset = numbered(local, count=rng.randint(300, 500), codec=rng.choice(["none", "gzip"]))
    if seed % 2:
        dataset = tfr.mix([dataset[:250], dataset[250:]], [2, 1], length=400)
    seen, state = [], None
    for is_last in [False] * 5 + [True]:
        ranks, workers = rng.randint(1, 4), rng.randint(1, 3)
        options = {
            "batch_size": rng.randint(1, 9),
            "buffer_bytes": rng.choice([1500, 6000, 10**6]),
            "drop_last": rng.random() < 0.5 and not is_last,
            "shuffle": seed != 2,
        }
        loaders = [
            loader(dataset, state=state, rank=n, world_size=ranks, **options) for n in range(ranks)
        ]
        count = None if is_last else rng.randint(0, 6)
        taken = [list(itertools.islice(in_workers(x, workers), count)) for x in loaders]
        states = [
            made.state_dict(batches=len(own)) for made, own in zip(loaders, taken, strict=True)
        ]
        state = states[0]
        assert states == [state] * ranks
        seen += joined(joined(taken))

    def repeats(own):
        """How often a source's records come. A mixture draws its own part of each source."""
        return [
            sorted(Counter(x for x in own if (x < 250) == is_first).values()) for is_first in (1, 0)
        ]

    assert repeats(seen) == repeats(ids(dataset))
    assert len(json.dumps(state)) < 400
    assert list(loader(dataset, state=state, shuffle=seed != 2)) == []


def test_an_epoch_can_be_resumed_two_hundred_times(local):
    dataset = numbered(local)
    stages = [[1, 1, 1 + n % 2, 0, 8000, 1] for n in range(200)]
    rest = joined(loader(dataset, state=loader(dataset).state_dict() | {"stages": stages}))
    assert len(set(rest)) == len(rest) == 300


def test_short_last_batches_are_counted_when_the_ranks_change(local):
    dataset = numbered(local, count=25)
    taken = [after(loader(dataset, 4, rank=rank, world_size=3), 2) for rank in range(3)]
    rest = joined(loader(dataset, state=taken[0][1]))
    assert sorted(joined(joined(x for x, _ in taken)) + rest) == list(range(25))


def test_a_state_fits_a_copy_of_the_data_and_nothing_else(local, memory):
    dataset = numbered(local)
    state = after(loader(dataset), 3)[1]
    assert list(loader(numbered(memory), state=state)) == list(loader(dataset))[3:]
    for other in numbered(local, "b", first=1), numbered(local, "c", shards=3), dataset[::-1]:
        with pytest.raises(ValueError, match="saved for other data"):
            loader(other, state=state)
    with pytest.raises(ValueError, match="saved for other data"):
        loader(dataset[[1, 2, 4]], state=loader(dataset[[1, 3, 4]]).state_dict())


def test_a_copy_of_gzip_shards_with_rebuilt_indexes_has_the_same_order(tmp_path):
    (tmp_path / "copy").mkdir()
    for shard in range(3):  # Each has two restart points.
        with tfr.RecordWriter(tmp_path / f"a-{shard}.gz", build_index=True) as writer:
            writer.write_many(payloads(100, 4000, first=100 * shard))
        shutil.copy(tmp_path / f"a-{shard}.gz", tmp_path / "copy")
    original, copy = (tfr.open_dataset(x / "a-*") for x in (tmp_path, tmp_path / "copy"))
    taken, state = after(loader(original, buffer_bytes=500_000), 5)
    rest = loader(copy, state=state, buffer_bytes=500_000)
    assert sorted(joined([*taken, *rest])) == list(range(300))


def test_a_state_within_an_epoch_is_refused_under_other_restart_points(local, monkeypatch):
    dataset = numbered(local, count=300, shards=1, size=4000, codec="gzip")
    at_start, within, at_end = (after(loader(dataset, 150), n)[1] for n in range(3))
    restarts_of = tfrecords.restarts_of

    def only_the_first(index):
        return restarts_of(index)._replace(records=restarts_of(index).records[:1])

    monkeypatch.setattr(tfrecords, "restarts_of", only_the_first)
    assert [len(list(loader(dataset, 150, x))) for x in (at_start, at_end)] == [2, 0]
    with pytest.raises(ValueError, match="other restart points"):
        loader(dataset, 150, within)


def test_an_iterator_that_failed_does_not_pass_for_a_finished_epoch(local):
    dataset, calls = numbered(local, count=64), itertools.count()

    def collate(batch):
        if next(calls) == 1:
            raise OSError("once")
        return ids(batch)

    batches = iter(made := loader(dataset, collate_fn=collate))
    first = next(batches)
    with pytest.raises(OSError, match="once"):
        next(batches)
    with pytest.raises(RuntimeError, match="an earlier error"):
        next(batches)
    made.load_state_dict(made.state_dict())
    assert [first, *made] == list(loader(dataset))


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"version": 3}, "version 3"),
        ({"seed": 5}, "seed=5"),
        ({"shuffle": False}, "shuffle=False"),
        ({"epoch": -1}, "malformed"),
        ({"stages": None}, "malformed"),
        ({"stages": [[1, 1, 16, 0, 8000]]}, "malformed"),
        ({"stages": [[1, 0, 16, 0, 8000, 1]]}, "malformed"),
        ({"stages": [[1, 1, 16, 0, 8000, 39]]}, "malformed"),
        ({"stages": [[2**20, 1024, 1, 0, 8000, 1]]}, "malformed"),
        ({"stages": [[1, 1, 1, 0, 8000, 1]] * 201}, "more than 200 times"),
    ],
)
@pytest.mark.sweep
def test_a_state_that_does_not_fit_is_refused(local, change, error):
    made = loader(numbered(local))
    with pytest.raises(ValueError, match=error):
        made.load_state_dict(made.state_dict() | change)


def stored_case(folder):
    """A loader whose order uses each mechanism: plain blocks, compressed ones and a mixture."""
    plain = numbered(folder, count=300)
    packed = tfr.open_dataset(
        folder.put("b.gz", (HERE.parents[1] / "shards/index/format_1/b.gz").read_bytes())
    )
    return tfr.mix([plain, packed], [2, 1], length=400)


@pytest.mark.parametrize("name", ["state_1.json", "state_1_restarts.json", "state_2.json"])
def test_a_stored_state_goes_on_as_it_did(local, name):
    stored = json.loads((HERE / name).read_text())
    resumed = loader(stored_case(local), state=stored["state"], collate_fn=None)
    assert resumed.state_dict().items() >= stored["state"].items()
    assert [payload[:8].hex() for payload in next(iter(resumed))] == stored["next_batch"]


def test_the_epoch_after_a_state_of_version_1_has_the_current_order(local):
    state, dataset = json.loads((HERE / "state_1.json").read_text())["state"], stored_case(local)
    resumed, fresh = loader(dataset, state=state, collate_fn=None), loader(dataset, collate_fn=None)
    assert len(joined(resumed)) == 400 - 7 * 16
    fresh.set_epoch(4)
    assert (list(resumed), resumed.state_dict()["version"]) == (list(fresh), 2)


def test_a_stored_state_is_refused_if_its_restart_points_differ(local):
    state = json.loads((HERE / "state_1_restarts.json").read_text())["state"]
    with pytest.raises(ValueError, match="other restart points"):
        loader(stored_case(local), state=state | {"restarts": state["restarts"][::-1]})


@pytest.mark.parametrize("change", [{"batches": -1}, {"batches": "1"}, {"arguments": 1.5}])
def test_a_malformed_state_of_an_iterator_is_refused(local, change):
    batches = iter(loader(numbered(local)))
    with pytest.raises(ValueError, match="not an iterator's state"):
        batches.load_state_dict(batches.state_dict() | change)
