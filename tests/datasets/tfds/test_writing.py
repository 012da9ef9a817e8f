"""`write_tfds` stores rows without loss, and publishes a folder whole."""

import io
import itertools
import json
import shutil
import tracemalloc
from pathlib import Path

import imagecodecs
import numpy as np
import pyarrow as pa
import pytest

import tfrecord_fs as tfr
from tests.datasets.tfds.trees import Trees, plain
from tfrecord_fs._storage.local import LocalStore
from tfrecord_fs.tfds import ClassLabel, Image, Sequence, Tensor, Text


@pytest.mark.parametrize("seed", range(25))
def test_any_tree_is_read_back_as_it_was_written(memory, seed):
    features, rows = Trees(tfr.tfds, seed).example()
    tfr.write_tfds({"train": rows}, memory.url(), features=features)
    dataset = tfr.open_tfds(memory.url())
    assert (plain(list(dataset)), dataset.features) == (plain(rows), features)


def test_the_folder_has_the_names_that_tfds_gives(writable):
    rows = [{"kind": "dog", "text": "x" * 100}] * 3
    features = {"kind": ClassLabel(names=["cat", "dog"]), "text": Text()}
    splits, url = {"train": iter(rows), "test": []}, writable.url("my-pets/2.1.0")
    urls = tfr.write_tfds(splits, url, features=features, shard_bytes=200, **writable.options)
    shards = [f"my_pets-train.tfrecord-0000{n}-of-00002" for n in range(2)]
    shards += ["my_pets-test.tfrecord-00000-of-00001"]
    assert [x.rpartition("/")[2] for x in urls] == shards
    files = ["dataset_info.json", "features.json", "kind.labels.txt", *sorted(shards)]
    assert writable.names() == [f"my-pets/2.1.0/{name}" for name in files]
    dataset = tfr.open_tfds(url, split="all", **writable.options)
    assert ([x["kind"] for x in dataset], dataset.info["version"]) == ([1, 1, 1], "2.1.0")


def test_inferred_features_lose_nothing(memory):
    rows = [
        {
            "big": 2**64 - 1 - n,
            "score": n / 3,
            "text": b"ends in zero\0",
            "weights": [0.1] * n,
            "tokens": [[1] * k for k in range(n + 1)],
            "grid": np.ones((n + 1, n + 2), np.float32),
            "parts": [np.ones((k, 2), np.int32) for k in range(n + 1)],
            "maybe": n or None,
        }
        for n in range(3)
    ]
    steps = ({"steps": ({"reward": k / 7} for k in range(2)), **row} for row in rows)
    tfr.write_tfds({"train": steps}, memory.url())
    expected = [{"steps": {"reward": [0, 1 / 7]}, **row} for row in rows]
    assert plain(list(tfr.open_tfds(memory.url()))) == plain(expected)


def test_inferred_features_widen_for_later_rows_or_refuse_them(memory):
    train = [{"x": np.zeros((2, 3), np.int32), "n": 1}]
    test = [{"x": np.ones((4, 3), np.int32), "new": "text"}]
    tfr.write_tfds({"train": train, "test": test}, memory.url("a"))
    first, second = tfr.open_tfds(memory.url("a"), split="train+test")
    assert (first["x"].shape, first["new"], second["x"].shape, second["n"]) == (
        (2, 3),
        None,
        (4, 3),
        None,
    )
    for misfit in ({"x": np.ones((4, 4), np.int32)}, {"n": 0.5}, {"n": "text"}, {"n": [1]}):
        with pytest.raises(tfr.SchemaError, match=r"row 0 of 'test': feature .*pass features="):
            tfr.write_tfds({"train": train, "test": [train[0] | misfit]}, memory.url("b"))


@pytest.mark.parametrize("features", [None, {"x": Image(shape=(2, 2, 1))}])
def test_a_row_that_its_producer_reuses_is_written_as_it_was(memory, features):
    def rows():
        row = {"x": np.zeros((2, 2, 1), np.uint8)}
        for n in range(5):
            row["x"][:] = n
            yield row

    tfr.write_tfds({"train": rows()}, memory.url(), features=features)
    assert [x["x"].max() for x in tfr.open_tfds(memory.url())] == list(range(5))


def test_an_opened_dataset_keeps_its_features_and_its_image_files(memory):
    features = {"photo": Image(encoding_format="jpeg"), "kind": ClassLabel(names=["a", "b"])}
    photos = np.random.default_rng(0).integers(0, 256, (3, 8, 8, 3), np.uint8)
    rows = [{"photo": photo, "kind": 1} for photo in photos]
    tfr.write_tfds({"train": rows}, memory.url("a"), features=features)
    source = tfr.open_tfds(memory.url("a"))[1:]
    tfr.write_tfds({"train": source}, memory.url("b"))
    described = json.loads(memory.get("a/features.json"))
    tfr.write_tfds({"train": source}, memory.url("c"), features=described)
    for copy in "bc":
        assert list(tfr.read_records(memory.url(copy), split="train")) == list(
            tfr.read_records(source)
        )
    assert tfr.open_tfds(memory.url("b")).features["kind"].names == ["a", "b"]


def test_a_table_is_rows_too(memory):
    table = pa.table({"id": [1, 2], "tags": [["a"], []]})
    tfr.write_tfds({"arrow": table, "pandas": table.to_pandas()}, memory.url())
    expected = [{"id": 1, "tags": [b"a"]}, {"id": 2, "tags": []}] * 2
    assert plain(list(tfr.open_tfds(memory.url(), split="all"))) == expected


MISFITS = {
    "no value for it": ("int64", None),
    "300 does not fit uint8": ("uint8", 300),
    "-1 does not fit uint64": ("uint64", -1),
    "not all of its values are integers": ("int64", 1.5),
    "does not fit float32": ("float32", 1e300),
    "16777217 does not fit": ("float32", 2**24 + 1),
    "9007199254740993 does not fit": (Sequence("float64"), [2**53 + 1, 0.5]),
    "is not a float32": ("float32", "1.5"),
    "is not text": (Text(), 5),
    r"shape \(3,\), not \(2,\)": (Tensor((2,), "int8"), [1, 2, 3]),
    "no class named 'c'": (ClassLabel(names=["a"]), "c"),
    "one of 2 classes": (ClassLabel(num_classes=2), 2),
    "not a sequence": (Sequence(Text()), "abc"),
    "length 1, not 2": (Sequence("int8", 2), [1]),
    "1 items where 'x/a'": (Sequence({"a": "int8", "b": "int8"}), {"a": [1, 2], "b": [1]}),
    "'c', which is not among": (Sequence({"a": "int8"}), [{"a": 1, "c": 2}]),
    "not a PNG": (Image(), b"text"),
    r"shape \(2, 2, 4\)": (Image(), np.zeros((2, 2, 4), np.uint8)),
}


@pytest.mark.parametrize("cause", MISFITS)
def test_a_row_that_does_not_fit_is_named_and_nothing_is_left(memory, cause):
    feature, value = MISFITS[cause]
    with pytest.raises(tfr.SchemaError, match=f"row 0 of 'b': feature 'x.*{cause}"):
        tfr.write_tfds({"a": [], "b": [{"x": value}]}, memory.url(), features={"x": feature})
    assert memory.names() == []


@pytest.mark.parametrize(
    "features",
    [
        {"x": Tensor((None, None), "int8")},
        {"x": Tensor((None,), "int8", optional=True)},
        {"x": ClassLabel(names=["two\nlines"])},
        {"x/y": "int8", "x": {"y": "int8"}},
    ],
)
def test_features_that_could_not_be_read_back_are_refused(memory, features):
    with pytest.raises(ValueError, match="feature 'x"):
        tfr.write_tfds({"train": []}, memory.url(), features=features)


def test_rounding_a_float64_is_reported(memory):
    with pytest.warns(UserWarning, match="'x' is float64.*encoding='bytes' is exact"):
        tfr.write_tfds({"train": [{"x": 0.1}]}, memory.url(), features={"x": "float64"})


@pytest.mark.parametrize("features", [None, {"x": Tensor((), "float64", optional=True)}])
def test_a_float64_that_float32_would_move_is_refused_unless_float32_is_declared(memory, features):
    rows = {"train": [{"x": 1_700_000_001.5}, {"x": None}]}
    with pytest.raises(tfr.SchemaError, match=r"row 0.*1700000001\.5.*1700000000\.0.*'bytes'"):
        tfr.write_tfds(rows, memory.url(), features=features)
    tfr.write_tfds(rows, memory.url(), features={"x": Tensor((), "float32", optional=True)})
    assert tfr.open_tfds(memory.url())[0]["x"] == 1_700_000_000


def test_a_folder_is_replaced_only_when_asked_and_only_by_a_whole_one(local):
    url, label = local.url("toy/1.0.0"), ClassLabel(names=["a"])
    local.put("toy/1.0.0/LICENSE", b"text")
    tfr.write_tfds({"old": [{"n": 0}] * 2}, url, features={"n": label}, shard_bytes=1)
    before = local.names()
    with pytest.raises(FileExistsError, match="overwrite=True"):
        tfr.write_tfds({"train": [{"n": 1}]}, url)
    with pytest.raises(ZeroDivisionError):
        tfr.write_tfds(
            {"train": [{"n": 1}], "b": ({"n": 1 // 0} for _ in "x")}, url, overwrite=True
        )
    assert (local.names(), len(tfr.open_tfds(url))) == (before, 2)
    tfr.write_tfds({"train": [{"n": 1}]}, url, overwrite=True)
    files = ["LICENSE", "dataset_info.json", "features.json", "toy-train.tfrecord-00000-of-00001"]
    assert local.names() == [f"toy/1.0.0/{name}" for name in files]


@pytest.mark.parametrize("moves", range(4))
def test_an_interrupted_commit_is_refused_until_it_is_finished(local, cli, monkeypatch, moves):
    url, move, calls = local.url("toy/2.0.0"), LocalStore.move, itertools.count()
    for old in (url, local.url("toy/1.0.0")):
        tfr.write_tfds({"train": [{"n": 0}]}, old)

    def failing(store, file, path):
        if path.endswith("-moved"):  # The commit first tries whether it may move a file.
            return move(store, file, path)
        if (call := next(calls)) < moves:
            move(store, file, path)
        if call >= min(moves, 2):
            raise OSError("the disk is gone")
        return None

    with monkeypatch.context() as patch:
        patch.setattr(LocalStore, "move", failing)
        with pytest.raises(OSError, match="finish"):
            tfr.write_tfds({"train": [{"m": 1}]}, url, overwrite=True)
    if moves < 3:  # The last of the three moves is that of dataset_info.json.
        assert "toy/2.0.0/dataset_info.json" not in local.names()
        for source in (url, local.url("toy")):
            with pytest.raises(tfr.TFRecordError, match="unfinished"):
                tfr.open_tfds(source)
    assert cli("finish", url).exit_code == 0
    assert list(tfr.open_tfds(local.url("toy"))) == [{"m": 1}]


def test_memory_does_not_grow_with_the_rows(local):
    rows = ({"x": bytes([n]) * (1 << 18)} for n in range(256))
    tfr.write_tfds({"train": [{"x": b""}]}, local.url("imports"))
    tracemalloc.start()
    try:
        with tfr.configure(threads=2):
            tfr.write_tfds({"train": rows}, local.url("large"), features={"x": Text()})
        assert tracemalloc.get_traced_memory()[1] < 24 << 20
    finally:
        tracemalloc.stop()
    assert len(tfr.open_tfds(local.url("large"))) == 256


@pytest.mark.parametrize("is_late", [False, True])
def test_the_values_of_a_dict_that_some_rows_lack_are_optional(memory, is_late):
    rows = [{"n": 1}, {"n": 2, "meta": {"id": 7}}]
    tfr.write_tfds({"a": rows[:1], "b": rows[1:]} if is_late else {"a": rows}, memory.url())
    assert [x["meta"]["id"] for x in tfr.open_tfds(memory.url(), split="all")] == [None, 7]


def test_opened_datasets_that_number_their_classes_differently_are_refused(memory):
    for names in ("ab", "ba"):
        features = {"kind": ClassLabel(names=list(names))}
        tfr.write_tfds({"train": [{"kind": "a"}]}, memory.url(names), features=features)
    splits = {names: tfr.open_tfds(memory.url(names)) for names in ("ab", "ba")}
    with pytest.raises(tfr.SchemaError, match="feature 'kind': the sources name its classes"):
        tfr.write_tfds(splits, memory.url("both"))


def test_a_stored_journal_that_ends_with_dataset_info_is_finished(local, cli):
    shutil.copytree(Path(__file__).parent / "journal_1", local.path)
    with pytest.raises(tfr.TFRecordError, match="unfinished"):
        tfr.open_tfds(local.url())
    assert cli("finish", local.url()).exit_code == 0
    dataset = tfr.open_tfds(local.url())
    assert [dataset.features["kind"].names[x["kind"]] for x in dataset] == ["dog", "cat"]
    shards = [f"toy-train.tfrecord-0000{n}-of-00002" for n in range(2)]
    assert local.names() == ["dataset_info.json", "features.json", "kind.labels.txt", *shards]


def test_an_inferred_float32_does_not_round_a_later_float64(memory):
    train = [{"x": np.float32(0)}]
    tfr.write_tfds({"train": train, "test": [{"x": 0.5}, {"x": float("nan")}]}, memory.url("a"))
    with pytest.raises(tfr.SchemaError, match=r"0\.1 does not fit float32.*pass features="):
        tfr.write_tfds({"train": train, "test": [{"x": 0.1}]}, memory.url("b"))


def test_empty_arrays_keep_their_shapes(memory):
    tfr.write_tfds({"train": [{"x": np.zeros((n, 0), np.float32)} for n in (5, 3)]}, memory.url())
    assert [x["x"].shape for x in tfr.open_tfds(memory.url())] == [(5, 0), (3, 0)]


def test_an_image_may_be_an_open_file_or_a_bytearray(memory):
    png = bytes(imagecodecs.png_encode(np.zeros((1, 1, 3), np.uint8)))
    rows = [{"x": io.BytesIO(png)}, {"x": bytearray(png)}]
    tfr.write_tfds({"train": rows}, memory.url(), features={"x": Image()})
    assert list(tfr.open_tfds(memory.url(), decode_images=False)) == [{"x": png}] * 2


def test_translations_inside_a_sequence_are_given_by_language(memory):
    features = {"x": Sequence(tfr.tfds.TranslationVariableLanguages())}
    rows = [{"x": [{"de": "a", "en": ["b", "c"]}]}]
    tfr.write_tfds({"train": rows}, memory.url(), features=features)
    expected = {"language": [[b"de", b"en", b"en"]], "translation": [[b"a", b"b", b"c"]]}
    assert tfr.open_tfds(memory.url())[0] == {"x": expected}


def test_features_of_the_wrong_form_are_refused(memory):
    with pytest.raises(TypeError, match=r"like Image\(\), not its class"):
        tfr.write_tfds({"train": []}, memory.url(), features={"x": Image})
    tfr.write_tfds({"train": [{"x": 1}]}, memory.url("toy/1.0.0"))
    with pytest.raises(TypeError, match="list of paths"):
        tfr.open_tfds(memory.url("toy"), features=[{"steps": "action"}])


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: [x, x]])
def test_masked_values_are_refused(tmp_path, wrap):
    row = {"x": wrap(np.ma.array([1, 2], mask=[False, True]))}
    with pytest.raises(tfr.SchemaError, match=r"'x'.*masked"):
        tfr.write_tfds({"train": [row]}, tmp_path / "toy" / "1.0.0")
