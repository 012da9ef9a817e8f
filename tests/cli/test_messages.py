"""Every command takes protobuf messages."""

import json
import random

import pytest

import tfrecord_fs as tfr
from tests.support.messages import SCENE, random_payload, random_type, scene, tagged
from tfrecord_fs._formats.message.events import event_type

TRACKS = [{"x": 1.5, "kind": 2, "seen": {"seconds": 1}}, {"x": 2.5}]


def write(path, *payloads):
    with tfr.RecordWriter(path) as writer:
        writer.write_many(payloads)
    return str(path)


@pytest.fixture
def path(tmp_path):
    first = scene({"k": {"x": 7}}, id="a", tracks=TRACKS)
    return write(tmp_path / "scenes", first, scene(id="b", count=2))


@pytest.fixture
def run(cli, tmp_path):
    (proto := tmp_path / "scene.desc").write_bytes(SCENE.descriptors)

    def run(*arguments, status=0):
        result = cli(*arguments, "--message", "t.Scene", "--proto", proto)
        assert result.exit_code == status, result.stderr
        output = result.stdout
        return [json.loads(x) if x[:1] in "{[" else x for x in output.splitlines()]

    return run


def test_head_and_get_print_protobufs_json(run, path):
    tracks = [{"x": 1.5, "kind": "BIKE", "seen": "1970-01-01T00:00:01Z"}, {"x": 2.5}]
    assert run("head", path)[0] == {"id": "a", "tracks": tracks, "by_name": {"k": {"x": 7.0}}}
    assert run("head", path, "--where", "count = 2") == [{"id": "b", "count": 2}]
    assert run("head", path, "-n1", "--columns", "tracks.x") == [
        {"tracks": [{"x": 1.5}, {"x": 2.5}]}
    ]
    assert (
        run("get", path, "1") == run("get", path, "b", "--key", "id") == [{"id": "b", "count": 2}]
    )
    assert run("get", path, "0", "--feature", "tracks.x") == [{"tracks.x": [1.5, 2.5]}]
    assert run("get", path, "0", "--feature", "id", "--raw") == ["a"]


def test_the_other_commands_take_a_message(run, path):
    run("index", path, "--key", "id", "--columns", "tracks.kind")
    assert run("count", path, "--where", "list_contains(tracks.kind, 'BIKE')") == ["1"]
    assert run("schema", path, "--json")[0]["count"] == "int32"
    assert run("info", path, "--json")[0]["payload"] == "t.Scene"
    assert run("sql", "select tracks[2].x as x from records where id = 'a'", path) == [{"x": 2.5}]
    assert run("convert", path, "-") == run("head", path)


def test_stats_have_a_row_for_each_field(path):
    rows = {x["feature"]: x for x in tfr.describe(path, message=SCENE.message_class).to_pylist()}
    x = rows["tracks.x"]
    assert (x["type"], x["values"], x["mean"]) == ("list<float64>", 2, 2)
    assert (rows["count"]["present"], rows["by_name.x"]["max"]) == (1, 7)
    chosen = tfr.describe(path, message=SCENE.message_class, columns=["tracks.kind"])
    assert chosen["feature"].to_pylist() == ["tracks.kind"]


def test_diff_compares_values_and_names_fields(run, path, tmp_path):
    first, _ = tfr.read_records(path)
    same = write(tmp_path / "same", scene(count=2) + scene(id="b"), first)
    assert run("diff", path, same, "--json")[0]["same"]
    for change, names in [
        (scene(count=3), ["count"]),
        (scene(tracks=[{}]), ["tracks"]),
        (tagged(50, 0, b"\x01"), ["__record"]),
    ]:
        other = write(tmp_path / "other", first, scene(id="b", count=2) + change)
        (found,) = run("diff", path, other, "--key", "id", "--json", status=4)
        assert list(found["features"]) == names


@pytest.mark.parametrize("syntax", ["proto2", "proto3"])
def test_unique_keeps_one_of_each_value_and_stats_take_any_type(tmp_path, syntax):
    rng = random.Random(syntax)
    for _ in range(4):
        message = random_type(rng, syntax)
        payloads = [random_payload(rng, message.descriptor, False) for _ in range(15)]
        parsed = list(map(message.parse, payloads))
        path = write(tmp_path / "a", *payloads, *(x.SerializePartialToString() for x in parsed))
        dataset = tfr.open_dataset(path, message=message.message_class)
        assert len(dataset.unique()) == len(
            {x.SerializePartialToString(deterministic=True) for x in parsed}
        )
        assert tfr.describe(dataset)["records"][0].as_py() == 30


def test_selections_take_dotted_names(path):
    dataset = tfr.open_dataset(path, message=SCENE.message_class)
    assert len(dataset.unique("tracks.x")) == 2
    assert len(dataset[:1].random_split([1, 0], by="tracks.kind", seed=0)[0]) == 1


def test_an_event_file_needs_no_message(cli, tmp_path):
    path = write(
        tmp_path / "events.out.tfevents.1", event_type().message_class(step=7).SerializeToString()
    )
    assert json.loads(cli("head", path).stdout) == {"step": "7"}
    assert "__record" in json.loads(cli("head", path, "--features", "false").stdout)


def test_a_wrong_or_incomplete_message_is_refused(cli, run, tmp_path):
    path = write(tmp_path / "other", tagged(50, 0, b"\x01"))
    assert not run("head", path, status=1)
    assert "together with" in cli("head", path, "--message", "t.Scene").stderr


def test_statistics_count_the_values_of_maps_inside_lists_and_maps(tmp_path):
    (tmp_path / "m.proto").write_text(
        'syntax = "proto3"; message Call { map<string, int32> depth = 1; }'
        "message Variant { repeated Call calls = 1; map<string, Call> named = 2; }"
    )
    cls = tfr.load_message(tmp_path / "m.proto", "Variant")
    calls = [{"depth": {"a": 1, "b": 7}}, {}]
    with tfr.RecordWriter(tmp_path / "v") as writer:
        writer.write(cls(calls=calls, named={"x": calls[0]}).SerializeToString())
    rows = tfr.describe(tmp_path / "v", message=cls).select(["feature", "values", "max"])
    assert [tuple(x.values()) for x in rows.to_pylist()] == [
        ("calls.depth", 2, 7),
        ("named.depth", 2, 7),
    ]
