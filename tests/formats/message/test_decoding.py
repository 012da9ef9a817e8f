import json

import pyarrow as pa
import pytest
from google.protobuf import descriptor_pb2

import tfrecord_fs as tfr
from tests.support.messages import IS_PURE_PYTHON, SCENE, decode, scene, tagged, type_of
from tfrecord_fs._formats.field_metadata import ENUM_VALUES
from tfrecord_fs._formats.message.columns import MAX_DEPTH, arrow_schema


def test_the_schema_has_the_top_fields_in_their_declared_order():
    seen = pa.timestamp("ns", "UTC")
    track = pa.struct({"x": pa.float64(), "kind": pa.string(), "seen": seen, "note": pa.string()})
    schema = arrow_schema(SCENE)
    assert schema == pa.schema(
        {
            "id": pa.string(),
            "tracks": pa.list_(track),
            "count": pa.int32(),
            "score": pa.float32(),
            "by_name": pa.map_(pa.string(), track),
            "parent": pa.binary(),
        }
    )
    kind = schema.field("tracks").type.value_type.field("kind")
    assert json.loads(kind.metadata[ENUM_VALUES]) == {"CAR": 0, "BIKE": 2}


def test_dotted_names_keep_branches_of_lists_and_maps(backend):
    track = {"x": 1.5, "kind": "BIKE", "note": "n"}
    payload = scene(id="a", tracks=[track], by_name={"k": track})
    batch = decode(SCENE, [payload], ["tracks.kind", "by_name.x", "tracks.x"])[1]
    row = {"tracks": [{"x": 1.5, "kind": "BIKE"}], "by_name": [("k", {"x": 1.5})]}
    assert batch.to_pylist() == [row]
    assert arrow_schema(SCENE, ["tracks.x", "tracks"]) == arrow_schema(SCENE, ["tracks"])


@pytest.mark.parametrize(
    ("name", "cause"),
    [("tracks.knd", "did you mean 'kind'"), ("id.x", "has none"), ("parent.id", "stays bytes")],
)
def test_a_column_that_is_no_field_is_refused(name, cause):
    with pytest.raises(tfr.SchemaError, match=f"t.Scene has no field '{name}'.*{cause}"):
        arrow_schema(SCENE, [name])


def chain(levels, width):
    file = descriptor_pb2.FileDescriptorProto(name="chain.proto")
    for level in range(levels):
        message = file.message_type.add(name=f"M{level}")
        for n in range(1, width + 1):
            message.field.add(name=f"f{n}", number=n, label=3, type_name=f"M{level + 1}")
    file.message_type.add(name=f"M{levels}")
    return type_of(file, "M0")


@pytest.mark.parametrize(("levels", "width", "limit"), [(31, 1, "levels"), (20, 4, "fields")])
def test_a_type_that_is_too_deep_or_wide_is_refused(levels, width, limit):
    with pytest.raises(tfr.LimitError, match=f"M0 has more than [0-9,]+ {limit}"):
        arrow_schema(chain(levels, width))


def test_the_deepest_type_passes_through_arrows_own_formats():
    batch = decode(chain(MAX_DEPTH, 1), [tagged(1, 2, tagged(1, 2, b""))])[1]
    assert pa.ipc.read_record_batch(batch.serialize(), batch.schema) == batch
    assert pa.RecordBatchReader.from_stream(pa.table(batch)).read_next_batch() == batch


def nested_scenes(depth):
    return tagged(6, 2, nested_scenes(depth - 1)) if depth else b""


@pytest.mark.parametrize(
    "payload",
    [b"\x0a\x05a", b"\x00", b"\x0c", b"\x7b", tagged(6, 2, b"\x0a\x05"), nested_scenes(200)],
    ids=["cut", "field 0", "stray group end", "open group", "in bytes", "too deep"],
)
def test_a_payload_that_does_not_parse_names_its_record(backend, payload):
    payloads = [scene(id="a"), payload, scene(id="c")]
    with pytest.raises(tfr.CorruptRecordError, match=r"record 1 of f is not a valid t\.Scene"):
        decode(SCENE, payloads)
    decoded, batch = decode(SCENE, payloads, skip_errors=True)
    assert batch["id"].to_pylist() == ["a", "c"]
    assert ([x.record for x in decoded.errors], decoded.kept) == ([1], [0, 2])
    assert decoded.locate(1).record == 2


def test_known_and_unknown_fields_are_reported_for_each_record(backend):
    unknown, extension = tagged(50, 0, b"\x01"), tagged(100, 0, b"\x01")
    undeclared_kind = tagged(2, 2, tagged(2, 0, b"\x01"))
    payloads = [b"", unknown, extension, tagged(2, 2, unknown), undeclared_kind, scene(id="a")]
    decoded = decode(SCENE, [*payloads, tagged(6, 2, unknown)])[0]
    assert decoded.has_known.tolist() == [0, 0, 0, 1, 1, 1, 1]
    assert decoded.has_unknown.tolist() == [0, 1, 1, 1, 1, 0, 0]


@pytest.mark.skipif(IS_PURE_PYTHON, reason="this protobuf refuses such strings itself")
@pytest.mark.parametrize(
    "text", [b"\xff", b"\xc0\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"12345678\xe2\x82"]
)
def test_a_proto2_string_that_is_not_utf8_names_its_record(backend, text):
    for path, field in ("tracks.note", tagged(2, 2, tagged(4, 2, text))), ("by_name", None):
        payload = field or tagged(5, 2, tagged(1, 2, text))
        with pytest.raises(tfr.SchemaError, match=f"record 1 of f, '{path}' is not UTF-8"):
            decode(SCENE, [scene(tracks=[{}, {}, {}]), payload])


@pytest.mark.parametrize("seen", [{"seconds": -62135596800}, {"nanos": -1}, {"nanos": 10**9}])
def test_a_time_that_arrow_cannot_hold_is_refused_and_can_be_read_in_parts(backend, seen):
    payloads = [scene(tracks=[{}, {}]), scene(), scene(tracks=[{"seen": seen}])]
    with pytest.raises(tfr.SchemaError, match=r"record 2 of f, 'tracks\.seen' is invalid"):
        decode(SCENE, payloads)
    batch = decode(SCENE, payloads, ["tracks.seen.seconds", "tracks.seen.nanos"])[1]
    assert batch["tracks"][2].as_py() == [{"seen": {"seconds": 0, "nanos": 0, **seen}}]


def test_no_records_give_typed_arrays(backend):
    assert decode(SCENE, [])[1].num_rows == 0
