"""The steps of episodes, held to a plain NumPy reference."""

import itertools
import pickle
import random

import numpy as np
import pyarrow as pa
import pytest

import tfrecord_fs as tfr
from tests.operations.steps.episodes import expected_step, plain, write

COUNTS = [5, 1, 0, 12, 2, 7]
PLACES = [(number, step) for number, count in enumerate(COUNTS) for step in range(count)]


@pytest.fixture(scope="module")
def robot(tmp_path_factory):
    folder = tmp_path_factory.mktemp("robot")
    return folder, write(folder, COUNTS, shard_bytes=150_000)


@pytest.fixture
def episodes(robot):
    return tfr.open_tfds(robot[0])


def places(batches):
    return [
        x for b in batches for x in zip(b["__index"].tolist(), b["__step"].tolist(), strict=True)
    ]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.sweep
def test_windows_are_those_of_numpy(robot, episodes, seed):
    rng = random.Random(seed)
    paths = ["observation", "observation/wrist", "action", "embedding", "words", "is_last"]
    window = {x: rng.sample(range(-14, 15), rng.randint(1, 4)) for x in rng.sample(paths, 6 - seed)}
    order = rng.choices(range(6), k=7)
    steps = pickle.loads(pickle.dumps(episodes[order].steps(window)))
    expected = [expected_step(robot[1], x, n, window) for x in order for n in range(COUNTS[x])]
    assert list(map(plain, steps)) == expected
    chosen = rng.choices(range(len(steps)), k=5)
    assert list(map(plain, steps.take(chosen))) == [expected[n] for n in chosen]
    assert plain(steps[-1]) == expected[-1]


def test_a_step_has_arrays_of_its_own(episodes):
    steps = episodes.steps({"observation": [-1, 0], "action": range(8)})
    first, again = steps.take([3, 3])
    assert first["observation"]["front"].shape == (2, 40, 40, 3)
    assert first["action_is_pad"].tolist() == [False] * 2 + [True] * 6
    first["action"][:] = first["embedding"][:] = 0
    assert again["action"].all()
    assert again["embedding"].all()


def test_the_loader_gives_each_step_once_and_resumes(robot, episodes):
    window = {"observation": [-1, 0], "action": range(3)}
    steps, options = episodes.steps(window), {"batch_format": "numpy", "buffer_bytes": 150_000}
    ranks = [tfr.Loader(steps, 4, rank=n, world_size=2, **options) for n in range(2)]
    taken = [batch for rank in ranks for batch in itertools.islice(rank, 2)]
    resumed = tfr.Loader(steps, 5, **options)
    resumed.load_state_dict(ranks[0].state_dict())
    assert sorted(places([*taken, *resumed])) == PLACES
    for row, place in enumerate(places(taken[:1])):
        expected, seen = expected_step(robot[1], *place, window), taken[0]["observation"]
        assert seen["front"][row].tolist() == expected["observation"]["front"]
        assert seen["hits_length"][row].tolist() == list(map(len, expected["observation"]["hits"]))
    assert "action_length" not in taken[0]
    with pytest.raises(ValueError, match="other data"):
        tfr.Loader(episodes[1:].steps(window)).load_state_dict(ranks[0].state_dict())


def test_a_mixtures_weights_count_steps(episodes):
    short, long = episodes[[1, 4]].steps(), episodes[[3]].steps()
    mixture = tfr.mix([short, long], [1, 3], length=16)
    (batch,) = tfr.Loader(mixture, 16, batch_format="numpy", columns=["__index", "action"])
    assert (sorted(batch), (batch["__index"] == 3).sum()) == (["__index", "action"], 12)
    assert len(mixture.filter('"steps/is_last"')) == 4
    assert mixture.statistics("action")["action"]["count"] == 16


def test_a_filter_chooses_steps_and_windows_reach_the_others(robot, episodes):
    window = {"action": [1]}
    kept = episodes.steps(window).filter("""not "steps/is_last" and "meta/name" <> 'e0'""")
    wanted = [(x, n) for x, n in PLACES if x and n < COUNTS[x] - 1]
    assert list(map(plain, kept)) == [expected_step(robot[1], *place, window) for place in wanted]
    backwards = kept[::-1].filter([("__step", "=", 0)])
    assert [step["__index"] for step in backwards] == [5, 4, 3]
    positive = episodes.steps().filter('"steps/action"[1] > 0')
    assert len(positive) == sum(x["action"][0] > 0 for row in robot[1] for x in row["steps"])


def test_statistics_are_those_of_numpy_over_the_views_steps(tmp_path):
    rng = np.random.default_rng(0)
    actions = [rng.normal(1000, 1, (n, 2, 3)).astype(np.float32) for n in rng.integers(0, 99, 20)]
    features = {"moves": tfr.tfds.Sequence({"action": tfr.tfds.Tensor((2, 3), "float32")})}
    rows = [{"moves": {"action": x}} for x in actions]
    tfr.write_tfds({"train": rows}, tmp_path / "a/1.0.0", features=features)
    steps = tfr.open_tfds(tmp_path / "a").steps({"action": [0, 1]}, path="moves")
    for part in slice(None), slice(3, 4), slice(5, None, 2):
        found, x = (
            steps[part].statistics(["action"])["action"],
            np.concatenate(actions, dtype="f8")[part],
        )
        expected = [
            len(x),
            x.mean(0),
            x.std(0),
            x.min(0),
            x.max(0),
            *np.quantile(x, [0.01, 0.99], 0),
        ]
        assert list(found) == ["count", "mean", "std", "min", "max", "q01", "q99"]
        for ours, theirs in zip(found.values(), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-12)


@pytest.mark.parametrize("size", [3, 3000])
def test_the_steps_of_sequence_examples_are_those_of_their_feature_lists(tmp_path, size):
    with tfr.RecordWriter(tmp_path / "a") as writer:
        for count in 3, 2:
            frames = [[bytes([n]) * size] for n in range(count)]
            writer.write({"id": count, "frame": frames, "episode": [[n, n] for n in range(count)]})
    steps = tfr.open_dataset(tmp_path / "a").steps({"episode": [0, 1]})
    assert plain(steps[4]) == {
        "frame": [b"\x01" * size],
        "episode": [[1, 1], [1, 1]],
        "episode_is_pad": [False, True],
        "#episode": {"id": [2]},
        "__index": 1,
        "__step": 1,
    }
    assert steps.statistics("episode")["episode"]["max"].tolist() == [2, 2]
    features = {"frame": tfr.tfds.Sequence("string"), "id": "int32"}
    described = tfr.open_dataset(tmp_path / "a", features=features).steps()
    assert [(x["frame"][0], x["episode"]["id"]) for x in described][2:4] == [(2, 3), (0, 2)]


def test_an_episode_whose_features_disagree_is_named_or_skipped(tmp_path):
    tfr.write_table({"steps/a": [[1, 2], [3], [4]], "steps/b": [[1, 2], [], [4]]}, tmp_path / "a")
    options = {"features": {"steps": tfr.tfds.Sequence({"a": "int64", "b": "int64"})}}
    with pytest.raises(tfr.SchemaError, match=r"record 1 of .*'steps/b'.* episode's 1 steps"):
        list(tfr.open_dataset(tmp_path / "a", **options).steps())
    tolerant = tfr.open_dataset(tmp_path / "a", on_error=lambda error: None, **options)
    assert [step["a"] for step in tolerant.steps()] == [1, 2, 4]


def test_mistakes_say_what_there_is(episodes):
    with pytest.raises(ValueError, match="'meta' is not a sequence; its sequences are 'steps'"):
        episodes.steps(path="meta")
    with pytest.raises(ValueError, match="window names 'actions', but the steps have action, "):
        episodes.steps({"actions": [0]})
    with pytest.raises(TypeError, match="before map"):
        episodes.map(dict).steps()
    with pytest.raises(tfr.SchemaError, match="'words' has no statistics"):
        episodes.steps().statistics(["words"])
    assert list(episodes[[2]].steps()) == list(episodes[:0].steps()) == []


def test_steps_have_the_values_of_a_stored_schema(tmp_path):
    moves = [[{"x": 0.1, "at": {"ok": True}}, {"x": None, "at": {"ok": False}}], [], [{"x": 0.3}]]
    table = pa.table({"steps": moves, "cost": [0.1, 0.2, None], "robot": ["a", "a", "b"]})
    tfr.write_table(table, tmp_path / "r", store_schema=True, partition_on=["robot"])
    steps = tfr.open_dataset(tmp_path / "r").steps({"x": [0, 1]})
    assert [plain(step["x"]) for step in steps] == [[0.1, None], [None, None], [0.3, 0.3]]
    assert [step["at"]["ok"] for step in steps] == [True, False, None]
    assert [steps[n]["episode"] for n in (0, 2)] == [
        {"cost": 0.1, "robot": "a"},
        {"cost": None, "robot": "b"},
    ]
    assert [step["__index"] for step in steps.filter('"steps/x" > 0.2')] == [2]
    (batch,) = tfr.Loader(steps, batch_format="numpy", fill=0, shuffle=False)
    assert batch["x"].tolist() == [[0.1, 0], [0, 0], [0.3, 0.3]]
    assert batch["at"]["ok"].dtype == bool


def test_feature_lists_of_unequal_length_are_chosen_by_path_or_features(tmp_path):
    with tfr.RecordWriter(tmp_path / "r") as writer:
        for n in range(3):
            note = {"note": b"last"} if n == 2 else {}
            writer.write({"a": [[1.0], [2.0]], "b": [[1], [2], [3]], **note})
    by_path = tfr.open_dataset(tmp_path / "r").steps(path="a")
    assert len(by_path) == len(tfr.open_dataset(tmp_path / "r", features=["a"]).steps()) == 6
    assert plain(by_path[0]["episode"]) == {"b": [[1], [2], [3]], "note": None}
    batches = tfr.Loader(by_path, 2, batch_format="numpy", fill=0, shuffle=False)
    assert [x["episode"]["note"].tolist() for x in batches] == [[b"", b""]] * 2 + [[b"last"] * 2]


def test_a_filter_takes_a_step_feature_that_was_not_chosen(robot):
    steps = tfr.open_tfds(robot[0], features=["steps/action"]).steps()
    assert len(steps.filter('"steps/is_last"')) == np.count_nonzero(COUNTS)


def test_added_columns_keep_their_types_in_batches_of_steps(episodes):
    scores = np.arange(len(COUNTS), dtype=np.float32)
    scored = episodes.with_columns({"score": scores, "late": [None] + [1] * (len(COUNTS) - 1)})
    options = {"batch_format": "numpy", "fill": 0, "shuffle": False, "columns": ["episode"]}
    batches = [x["episode"] for x in tfr.Loader(scored.steps(), 4, **options)]
    assert {(x["score"].dtype.name, x["late"].dtype.name) for x in batches} == {
        ("float32", "int64")
    }
