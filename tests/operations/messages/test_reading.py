import pickle

import duckdb
import fsspec
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import tfrecord_fs as tfr
from tests.support.messages import SCENE, scene, tagged
from tfrecord_fs._formats.message.events import event_type

Scene = SCENE.message_class


def write(path, payloads):
    with tfr.RecordWriter(path) as writer:
        writer.write_many(payloads)
    return path


def ids(source, filters):
    return tfr.read_table(source, message=Scene, columns=["id"], filters=filters)["id"].to_pylist()


def test_the_columns_are_the_fields_in_declared_order(scenes):
    table = tfr.read_table(scenes, message=Scene)
    assert table.column_names == ["id", "tracks", "count", "score", "by_name", "parent"]
    assert table["count"].to_pylist() == [None, 1, None, 3, None, 5]
    assert table.schema == tfr.infer_schema(scenes, message=Scene)
    assert tfr.read_table(scenes, message=Scene, schema=table.schema) == table
    assert pa.Table.from_batches(tfr.read_batches(scenes, message=Scene)) == table
    assert len(tfr.read_pandas(scenes, message=Scene)) == 6


def test_a_dotted_name_keeps_one_branch(scenes):
    columns = ["tracks.kind", "__index", "by_name.x", "tracks.x"]
    table = tfr.read_table(scenes, message=Scene, columns=columns, limit=2)
    row = {"tracks": [{"x": 1.0, "kind": "CAR"}], "__index": 1, "by_name": [("a", {"x": 1.0})]}
    assert table.to_pylist()[1] == row
    assert tfr.read_table(scenes, message=Scene, schema=table.schema, limit=2) == table
    first = next(tfr.read_examples(scenes, message=Scene, columns=["id", "tracks.x"]))
    assert first == {"id": "s0", "tracks": []}


def test_schema_and_text_cast_top_fields(scenes):
    options = {"columns": ["count", "parent"], "schema": {"count": "float64"}, "text": ["parent"]}
    table = tfr.read_table(scenes, message=Scene, **options)
    assert table.schema.types == [pa.float64(), pa.string()]
    with pytest.raises(tfr.SchemaError, match=r"record 0 .* 'id' does not fit int64"):
        tfr.read_table(scenes, message=Scene, schema={"id": "int64"})


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ("count > 1", ["s3", "s5"]),
        ("list_contains(tracks.kind, 'BIKE')", ["s2", "s5"]),
        ("1 < any(tracks.kind) and tracks[1].x > 2", ["s5"]),
        ("by_name['a'].x = 4 or list_max(tracks.seen) < '1970-01-01 00:00:02'", ["s1", "s4"]),
        ([("id", "in", ["s0", "s9"])], ["s0"]),
        (pc.list_value_length(pc.field("tracks.x")) == 2, ["s2", "s5"]),
    ],
)
def test_filters_take_dotted_names_and_enums(scenes, filters, expected):
    assert ids(scenes, filters) == expected


def test_a_misspelled_field_is_refused(scenes):
    for options in ({"columns": ["tracks.kidn"]}, {"filters": "len(tracks.kidn) > 0"}):
        with pytest.raises(tfr.SchemaError, match=r"scenes.tfrecord: .* did you mean 'kind'"):
            tfr.read_table(scenes, message=Scene, **options)
    with pytest.raises(tfr.SchemaError, match="did you mean 'BIKE'"):
        ids(scenes, "list_contains(tracks.kind, 'BIKES')")


def test_items_are_messages_and_keys_are_fields(scenes):
    dataset = pickle.loads(pickle.dumps(tfr.open_dataset(scenes, message=Scene, key="id")))
    assert dataset[3].count == dataset.lookup("s3").count == 3
    assert [x.id for x in dataset.filter("count = 5")] == ["s5"]
    assert list(tfr.read_records(scenes, message=Scene)) == list(dataset)
    assert dataset.take_table([1], columns=["count"]).to_pydict() == {"count": [1]}
    tfr.build_index(scenes, message=Scene, key="id")
    assert tfr.open_dataset(scenes, message=Scene, key="id").lookup("s4").score == 0.5
    with pytest.raises(tfr.SchemaError, match="no field 'idd'"):
        tfr.open_dataset(scenes, message=Scene, key="idd")


def test_a_saved_view_keeps_its_message_and_added_columns(scenes, tmp_path):
    view = tfr.open_dataset(scenes, message=Scene).with_columns({"rank": range(6)})
    view.filter("rank > 3").save(tmp_path / "late.tfrview")
    table = tfr.read_table(tmp_path / "late.tfrview", columns=["rank", "id"])
    assert table.to_pydict() == {"rank": [4, 5], "id": ["s4", "s5"]}


def test_engines_keep_the_chosen_branches(scenes):
    records = tfr.scan_arrow(scenes, message=Scene, columns=["id", "count", "tracks.x"])
    assert duckdb.sql("select tracks from records where count = 1").fetchall() == [([{"x": 1.0}],)]
    assert records.count_rows(pc.field("count") > 1) == 2
    assert tfr.scan_polars(scenes, message=Scene).select("id").collect().height == 6
    frame = tfr.read_dask(scenes, message=Scene, columns=["id", "count", "tracks.x"])
    assert frame[frame["count"] == 3].id.compute(scheduler="sync").tolist() == ["s3"]


def test_a_payload_that_does_not_parse_names_its_record(tmp_path):
    path = write(tmp_path / "bad", [scene(id="a"), b"\x0a\x7f", scene(id="c")])
    with pytest.raises(tfr.CorruptRecordError, match=r"record 1 .* not a valid t\.Scene"):
        tfr.read_table(path, message=Scene)
    with pytest.warns(UserWarning, match="record 1"):
        assert len(tfr.read_table(path, message=Scene, on_error="skip")) == 2


def test_a_file_without_any_known_field_is_refused(tmp_path):
    unknown = tagged(50, 0, b"\x01")
    newer = write(tmp_path / "newer", [unknown, b"", scene(id="c") + unknown])
    assert tfr.read_table(newer, message=Scene, limit=1)["id"].to_pylist() == [None]
    with pytest.raises(tfr.SchemaError, match=r"other: no sampled record has a field of t\.Scene"):
        tfr.read_table(
            [newer, write(tmp_path / "other", [unknown, b""])], message=Scene, columns=["count"]
        )


def test_event_files_need_no_message(tmp_path):
    event = event_type().message_class(step=7, summary={"value": [{"tag": "loss"}]})
    path = write(tmp_path / "events.out.tfevents.1.host", [event.SerializeToString()])
    table = tfr.read_table(
        path, columns=["step"], filters="list_contains(summary.value.tag, 'loss')"
    )
    assert table.to_pydict() == {"step": [7]}
    assert tfr.open_dataset(path)[0] == event.SerializeToString()
    assert tfr.open_dataset(path, features=True)[0] == event


def test_the_filesystem_takes_fields(scenes):
    fs = fsspec.filesystem("tfrecord", fo=scenes, message=Scene, key="id", feature="by_name.note")
    assert fs.cat("s2") == "é".encode()
