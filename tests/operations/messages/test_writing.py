import json
import random
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfrecord_fs as tfr
from tests.support.messages import SCENE, SCENE_FILE, scene, tagged, type_of
from tfrecord_fs._shards.index.finding import read_index
from tfrecord_fs._shards.index.locator import COLUMNS_SUFFIX, IndexLocator
from tfrecord_fs._storage.naming.listing import resolve

Scene = SCENE.message_class
BACKENDS = ["pyarrow", "numpy_nullable"]
UNKNOWN = tagged(50, 0, b"\x01")


def messages(source):
    return list(tfr.read_records(source, message=Scene))


@pytest.fixture
def newer(tmp_path):
    with tfr.RecordWriter(tmp_path / "newer") as writer:
        writer.write_many([scene(id="a", count=1), scene(id="b", count=2) + UNKNOWN])
    return tmp_path / "newer"


def test_a_table_and_a_frame_become_the_same_messages(scenes, tmp_path):
    frames = (tfr.read_pandas(scenes, message=Scene, dtype_backend=x) for x in BACKENDS)
    for data in (tfr.read_table(scenes, message=Scene), *frames):
        tfr.write_table(data, tmp_path / "copy", message=Scene)
        assert messages(tmp_path / "copy") == messages(scenes)


def test_python_values_are_fields(tmp_path):
    rows = {"tracks": [[{"kind": "BIKE"}]], "by_name": [{"a": {"x": 1.5}}]}
    tfr.write_table(rows, tmp_path / "one", message=Scene)
    assert list(tfr.read_records(tmp_path / "one")) == [
        scene({"a": {"x": 1.5}}, tracks=[{"kind": 2}])
    ]
    table = pa.Table.from_batches([pa.record_batch({"count": [n]}) for n in (1, 2**40)])
    with pytest.raises(tfr.SchemaError, match="row 1 of column 'count'"):
        tfr.write_table(table, tmp_path / "bad", message=Scene)
    with pytest.raises(tfr.SchemaError, match="no field 'cuont'"):
        tfr.write_table({"cuont": [1]}, tmp_path / "bad", message=Scene)
    assert not (tmp_path / "bad").exists()


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_convert_goes_both_ways(scenes, tmp_path, suffix):
    tfr.convert(scenes, tmp_path / f"x.{suffix}", message=Scene)
    tfr.convert(tmp_path / f"x.{suffix}", tmp_path / "back", message=Scene)
    assert messages(tmp_path / "back") == messages(scenes)
    options = {"columns": ["id"], "filters": "list_contains(tracks.kind, 'BIKE')"}
    tfr.convert(tmp_path / f"x.{suffix}", tmp_path / "some", message=Scene, **options)
    assert messages(tmp_path / "some") == [Scene(id="s2"), Scene(id="s5")]


def test_json_lines_are_protobufs_json(scenes, tmp_path):
    columns = ["tracks.seen", "by_name.note", "__index"]
    tfr.convert(scenes, tmp_path / "x.jsonl", message=Scene, columns=columns, filters="count = 1")
    assert json.loads((tmp_path / "x.jsonl").read_text()) == {
        "tracks": [{"seen": "1970-01-01T00:00:01Z"}],
        "by_name": {"a": {"note": "é"}},
        "__index": 1,
    }
    with pytest.raises(tfr.SchemaError, match=r"line 1: it is not the JSON of t\.Scene"):
        tfr.convert(tmp_path / "x.jsonl", tmp_path / "back", message=Scene)


def test_convert_never_loses_unknown_fields(newer, tmp_path):
    tfr.build_index(newer, message=Scene, columns=True)
    for name in ("x.parquet", "x.jsonl"):
        with pytest.raises(tfr.SchemaError, match=r"record 1 .* would be lost"):
            tfr.convert(newer, tmp_path / name, message=Scene)
        assert not (tmp_path / name).exists()
    tfr.convert(newer, tmp_path / "x.parquet", message=Scene, columns=["id"])
    assert pq.read_table(tmp_path / "x.parquet").to_pydict() == {"id": ["a", "b"]}
    tfr.convert(newer, tmp_path / "parts", message=Scene, partition_on="count", store_schema=True)
    assert list(tfr.read_records(tmp_path / "parts")) == list(tfr.read_records(newer))
    assert tfr.read_table(tmp_path / "parts", filters="count = 2")["id"].to_pylist() == ["b"]


def test_a_stored_message_describes_the_folder_and_its_appends(scenes, tmp_path):
    table, folder = tfr.read_table(scenes, message=Scene), tmp_path / "folder"
    dated = table.append_column("day", pa.array(["01"] * 6))
    options = {"partition_on": "day", "mode": "append"}
    tfr.write_table(dated[:4], folder, message=Scene, store_schema=True, **options)
    tfr.build_index(folder, key="id", columns=["tracks.x"])
    tfr.write_table(dated[4:], folder, **options)
    assert tfr.read_table(folder) == dated
    assert tfr.open_dataset(folder, key="id", features=True).lookup("s5").count == 5
    assert {x.action for x in tfr.build_index(folder, key="id", columns=["tracks.x"])} == {"kept"}
    tfr.convert(folder, tmp_path / "copy", partition_on="day", store_schema=True)
    assert tfr.read_table(tmp_path / "copy") == dated
    other = type_of(SCENE_FILE.replace('"count"', '"size2"'), "t.Scene").message_class
    with pytest.raises(tfr.SchemaError, match="another version of it"):
        tfr.write_table({"id": ["x"], "day": ["02"]}, folder, message=other, **options)


def test_messages_do_not_join_a_folder_of_examples(tmp_path):
    tfr.write_table({"id": ["a"]}, tmp_path, mode="append")
    with pytest.raises(tfr.SchemaError, match="holds other records"):
        tfr.write_table({"id": ["b"]}, tmp_path, mode="append", message=Scene)


@pytest.mark.parametrize("stored", [True, ["tracks.x", "tracks.seen", "count", "by_name.note"]])
def test_stored_columns_give_the_same_answers(scenes, stored):
    rng = random.Random(0)
    names = [
        "id",
        "count",
        "tracks",
        "tracks.x",
        "tracks.seen",
        "by_name.note",
        "tracks.seen.nanos",
    ]
    filters = [None, "count > 1", "count > 9", "id = 's2'", "2 < any(tracks.x)", "score is null"]
    queries = [(rng.sample(names, rng.randint(1, 3)), rng.choice(filters)) for _ in range(30)]

    def answers():
        return [tfr.read_table(scenes, message=Scene, columns=x, filters=y) for x, y in queries]

    expected = answers()
    tfr.build_index(scenes, message=Scene, columns=stored)
    assert answers() == expected


def test_stored_leaves_answer_without_the_shard(tmp_path, monkeypatch):
    tracks = [[{"x": float(n), "note": "n" * 900}] for n in range(2000)]
    tfr.write_table({"tracks": tracks}, tmp_path / "a", message=Scene, index_columns=True)
    (file,) = (tmp_path / "_tfrindex").glob("*" + COLUMNS_SUFFIX)
    assert "note" not in str(pq.read_schema(file).field("tracks").type)
    other = type_of(SCENE_FILE.replace('"x" number: 1', '"x" number: 9'), "t.Scene").message_class
    assert not tfr.read_table(tmp_path / "a", message=other, filters="0 < any(tracks.x)")
    monkeypatch.setattr("tfrecord_fs._formats.message.decoding.decode_payloads", None)
    options = {"columns": ["tracks.x"], "filters": "tracks.x[1] = 7"}
    assert tfr.read_table(tmp_path / "a", message=Scene, **options).to_pylist() == [
        {"tracks": [{"x": 7.0}]}
    ]


def test_what_the_first_version_stored_is_used(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "stored_1", tmp_path / "copy")
    for file in resolve(folder):  # A checkout gives the files new versions.
        path = IndexLocator().sidecar(file)
        path.put(read_index(path).adopted_by(file))
    done = tfr.build_index(folder, columns=["count", "by_name.x"], key="id")
    assert [file.action for file in done] == ["kept"]
    table = tfr.read_table(folder, columns=["by_name.x"], filters="count = 2")
    assert table.to_pylist() == [{"by_name": [("k", {"x": 2.5})]}]
    assert tfr.open_dataset(folder, key="id", features=True).lookup("a").count == 1


def test_parts_bring_the_small_fields_as_columns(tmp_path, monkeypatch):
    tracks = [[{"x": float(n), "note": "n" * 200_000}] for n in range(3)]
    tfr.write_table({"tracks": tracks}, tmp_path / "a", message=Scene)
    whole = tfr.read_table(tmp_path / "a", message=Scene, columns=["tracks"])
    tfr.build_index(tmp_path / "a", message=Scene, parts=True)
    assert tfr.read_table(tmp_path / "a", message=Scene, columns=["tracks"]) == whole
    monkeypatch.setattr("tfrecord_fs._formats.message.decoding.decode_payloads", None)
    table = tfr.read_table(tmp_path / "a", message=Scene, columns=["tracks.x"])
    assert table["tracks"][2].as_py() == [{"x": 2.0}]


def test_a_map_of_views_is_written_from_a_struct_that_has_nulls(tmp_path):
    (tmp_path / "m.proto").write_text(
        "message Inner { map<string, string> tags = 1; } message M { optional Inner inner = 1; }"
    )
    cls = tfr.load_message(tmp_path / "m.proto", "M")
    inner = pa.struct({"tags": pa.map_(pa.string_view(), pa.string_view())})
    rows = {"inner": pa.array([None, {"tags": [("a", "b")]}], inner)}
    tfr.write_table(rows, tmp_path / "m", message=cls)
    expected = [cls(), cls(inner={"tags": {"a": "b"}})]
    assert list(tfr.read_records(tmp_path / "m", message=cls)) == expected
