import datetime

import pyarrow as pa
import pytest

import tfrecord_fs as tfr
from tests.support.messages import SCENE, SCENE_FILE, scene, type_of
from tfrecord_fs._formats.example.payloads import unpack
from tfrecord_fs._formats.message.encoding import encode_batch

TRACKS = pa.map_(pa.string(), pa.struct({"x": pa.float64()}))


def encode(columns, message=SCENE):
    return list(map(bytes, unpack([encode_batch(message, pa.record_batch(columns), 100)])))


def test_python_values_are_written_as_protobuf_writes_them():
    seen = datetime.datetime(1969, 12, 31, 23, 59, 59, 500_000, datetime.UTC)
    tracks = [[{"x": 1, "kind": 2, "seen": seen}, {}], []]
    columns = {"score": [0.1, None], "count": [None, -1], "id": [b"a", None], "tracks": tracks}
    track = {"x": 1, "kind": "BIKE", "seen": {"seconds": -1, "nanos": 500_000_000}}
    assert encode(columns) == [scene(id="a", score=0.1, tracks=[track, {}]), scene(count=-1)]


def test_views_dictionaries_and_large_lists_are_written():
    track = pa.struct({"note": pa.string_view()})
    columns = {
        "id": pa.array(["a", None]).dictionary_encode(),
        "tracks": pa.array([[{"note": "n"}, {}], []], pa.large_list(track)),
    }
    assert encode(columns) == [scene(id="a", tracks=[{"note": "n"}, {}]), b""]


@pytest.mark.parametrize(
    ("columns", "path", "cause"),
    [
        ({"count": [1, 2**31]}, "count", "2147483648 is not a value of the type int32"),
        ({"count": [None, 1.5]}, "count", "1.5 is not"),
        ({"score": [1, 0.123456789012]}, "score", "0.123456789012 is not"),
        ({"score": [1, 1e300]}, "score", "1e\\+300 is not"),
        ({"score": [1, 2**24 + 1]}, "score", "16777217 is not"),
        ({"count": [None, "1"]}, "count", "it is string, and the field is int32"),
        ({"id": [b"a", b"\xff"]}, "id", "UTF8"),
        ({"count": [None, 1], "score": [1, 1]}, "score", "oneof 'size'"),
        ({"tracks": [[], None]}, "tracks", "it is null"),
        ({"tracks": [[{"x": 1}] * 3, [None]]}, "tracks", "a list holds a null"),
        ({"tracks": [[], [{"y": 1}]]}, "tracks.y", "no such field"),
        ({"tracks": [[{}, {}], [{"kind": "BUS"}]]}, "tracks.kind", "no value 'BUS'"),
        ({"tracks": [[{"kind": 2}], [{"kind": 1}]]}, "tracks.kind", "no value 1"),
        ({"parent": [b"", b"\x0a\x05"]}, "parent", "not a valid t.Scene"),
        ({"by_name": pa.array([[("a", {})], [("a", {})] * 2], TRACKS)}, "by_name", "key twice"),
    ],
)
def test_a_value_that_does_not_fit_names_its_column_and_row(columns, path, cause):
    with pytest.raises(tfr.SchemaError, match=f"row 101 of column '{path}' does not .*{cause}"):
        encode(columns)


@pytest.mark.parametrize(("value", "cause"), [(None, "required"), (-1, "-1 is not")])
def test_a_required_unsigned_field_needs_a_natural_number(value, cause):
    with pytest.raises(tfr.SchemaError, match=f"row 101 of column 'x' .*{cause}"):
        encode({"x": [1, value]}, type_of(SCENE_FILE, "t.Strict"))


def test_a_column_that_is_no_field_is_refused():
    with pytest.raises(tfr.SchemaError, match="no field 'idd'; did you mean 'id'"):
        encode({"idd": ["a"]})


def test_no_rows_give_no_payloads():
    assert encode({"id": pa.array([], pa.string())}) == []
