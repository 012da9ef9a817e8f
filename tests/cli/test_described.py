"""The commands show the values that a source's description declares."""

import json
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import tfrecord_fs as tfr
from tfrecord_fs._cli.records import get, head


@pytest.fixture
def pets(tmp_path):
    features = {
        "kind": tfr.tfds.ClassLabel(names=["cat", "dog"]),
        "size": tfr.tfds.Tensor((1, 2), "uint8", encoding="bytes"),
    }
    rows = [{"kind": n % 2, "size": np.array([[65, 66 + n]], "uint8")} for n in range(5)]
    tfr.write_tfds({"train": rows, "test": rows[:1]}, tmp_path / "pets/1.0.0", features=features)
    return str(tmp_path / "pets")


def lines(text):
    return list(map(json.loads, text.splitlines()))


def test_a_pipe_gets_stored_values_unless_features_are_given(cli, pets):
    assert lines(cli("head", pets, "-n", "1").stdout) == [{"kind": [0], "size": ["AB"]}]
    given = ("--features", f"{pets}/1.0.0/features.json")
    expected = [{"kind": n % 2, "size": [[65, 66 + n]]} for n in range(5)]
    assert lines(cli("head", pets, *given).stdout) == expected
    assert lines(cli("get", pets, "3", "--split", "train", *given).stdout) == [expected[3]]
    assert lines(cli("head", pets, "--columns", "size", *given).stdout)[0] == {"size": [[65, 66]]}
    assert "no such file" in cli("head", pets, "--features", f"{pets}/none.json").stderr


def test_each_command_has_its_rule_for_an_unnamed_split(cli, pets):
    assert cli("count", pets).stdout == "6\n"
    assert "fixed_shape_tensor" in cli("schema", pets).stdout
    assert "splits train, test" in cli("stats", pets).stderr
    assert "0 cat (3), 1 dog (2)" in cli("stats", pets, "--split", "train").stdout


def test_a_terminal_shows_stored_types_and_partitions(tmp_path, capsys, monkeypatch):
    table = {"at": pa.array([0], pa.timestamp("s")), "ok": [True], "day": [3]}
    tfr.write_table(table, tmp_path / "rows", store_schema=True, partition_on="day")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    head([str(tmp_path / "rows")], standalone_mode=False)
    get([str(tmp_path / "rows"), "0"], standalone_mode=False)
    assert (
        lines(capsys.readouterr().out) == [{"at": "1970-01-01 00:00:00", "ok": True, "day": 3}] * 2
    )


def test_sql_reads_float16_scalars_and_tensors(cli, tmp_path):
    shapes = {"one": (), "fixed": (1, 2), "ragged": (None, 2)}
    features = {name: tfr.tfds.Tensor(shape, "float16") for name, shape in shapes.items()}
    row = {"one": 0.5, "fixed": [[0.5, 1.5]], "ragged": [[2.5, 3.5]]}
    tfr.write_tfds({"train": [row]}, tmp_path / "half/1.0.0", features=features)
    result = cli(
        "sql",
        "select one, fixed[2] as b, ragged[1][1] as c from records where one < 0.6",
        str(tmp_path / "half"),
    )
    assert lines(result.stdout) == [{"one": 0.5, "b": 1.5, "c": 2.5}]


def test_get_refuses_an_unknown_option_by_its_name(cli, pets):
    assert "No such option" in cli("get", pets, "0", "--split", "train", "--columns", "kind").stderr


@pytest.mark.parametrize("as_path", [str, Path])
def test_the_library_takes_the_path_of_a_features_file_too(pets, tmp_path, as_path):
    tfr.convert(pets, tmp_path / "bare.tfrecord", split="test")
    features = as_path(f"{pets}/1.0.0/features.json")
    item = tfr.open_dataset(tmp_path / "bare.tfrecord", features=features)[0]
    assert item["size"].tolist() == [[65, 66]]


def test_a_features_file_in_the_sources_store_is_read_with_its_storage_options(pets, s3):
    s3.fs.pipe(f"{s3.path}/meta/features.json", Path(pets, "1.0.0/features.json").read_bytes())
    with tfr.RecordWriter(s3.url("bare"), **s3.options) as writer:
        writer.write({"kind": 1, "size": b"AB"})
    dataset = tfr.open_dataset(s3.url("bare"), features=s3.url("meta/features.json"), **s3.options)
    assert dataset[0]["size"].tolist() == [[65, 66]]


def test_get_shows_each_record_with_its_own_added_columns(cli, tmp_path):
    tfr.write_table({"id": [5, 6, 7, 8]}, tmp_path / "rows/a", shards=2)
    scored = tfr.open_dataset(tmp_path / "rows").with_columns({"score": [50, 60, 70, 80]})
    view = scored[[3, 1, 2]].save(tmp_path / "kept.tfrview")
    by_position = lines(cli("get", view, "2", "0", "2", "--features", "true").stdout)
    assert [(x["id"], x["score"]) for x in by_position] == [([7], 70), ([8], 80), ([7], 70)]
    by_key = cli("get", view, "8", "6", "--key", "id", "--feature", "score", "--features", "true")
    assert lines(by_key.stdout) == [{"score": 80}, {"score": 60}]
