"""Every writer refuses a number that float32 would move by 0.005 or more, unless it is told to."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import tfrecord_fs as tfr

MOVED = [123456789.0, 1550083467.34637, 262144.01]


@pytest.mark.parametrize("value", MOVED)
@pytest.mark.parametrize(
    "shape", [float, np.float64, lambda x: [0.5, x], lambda x: np.array([x]), lambda x: [[x]]]
)
def test_a_mapping_is_refused_until_it_is_cast(local, value, shape):
    with pytest.raises(tfr.SchemaError, match=rf"'x'.*{value} would become.*numpy.float32"):
        tfr.encode_example({"x": shape(value)})
    with tfr.RecordWriter(local.url("a")) as writer:
        with pytest.raises(tfr.SchemaError, match="record 0: feature 'x'"):
            writer.write({"x": shape(value)})
        writer.write({"x": np.float32(value)})
    assert list(tfr.read_examples(local.url("a"))) == [{"x": [float(np.float32(value))]}]


@pytest.mark.parametrize("integer", [2**24 + 1, 2**60 + 1])
def test_an_integer_is_not_changed_by_the_floats_in_its_list(integer):
    with pytest.raises(tfr.SchemaError, match=f"{integer} would become"):
        tfr.encode_example({"x": [0.5, integer]})


@pytest.mark.parametrize("value", MOVED)
@pytest.mark.parametrize(
    ("shape", "lossy"),
    [
        (lambda x: x, pa.float32()),
        (lambda x: [x], pa.list_(pa.float32())),
        (lambda x: {"a": [x]}, pa.struct({"a": pa.list_(pa.float32())})),
    ],
)
def test_a_column_is_refused_with_an_exact_and_a_lossy_way(local, value, shape, lossy):
    data, url = {"x": [None, shape(value)]}, local.url("a")
    with pytest.raises(tfr.SchemaError, match=r"would become.*as decimal text.*float32"):
        tfr.write_table(data, url)
    tfr.write_table(data, url, schema={"x": lossy})
    assert tfr.read_table(url, schema={"x": lossy})["x"][1].as_py() == shape(np.float32(value))
    tfr.write_table(data, local.url("b"), store_schema=True)
    assert tfr.read_table(local.url("b")).to_pydict() == data
    with pytest.raises(tfr.SchemaError, match="too large"):
        tfr.write_table({"x": [shape(1e39)]}, local.url("c"), schema={"x": lossy})


def test_identifiers_beside_a_gap_are_kept_as_integers(local):
    frame, url = pd.DataFrame({"id": [123456789, None]}), local.url("a")
    with pytest.raises(tfr.SchemaError, match="int64"):
        tfr.write_table(frame, url)
    tfr.write_table(frame, url, schema={"id": "int64"})
    assert tfr.read_table(url)["id"].to_pylist() == [123456789, None]


@pytest.mark.parametrize("values", [[123456789.5], [123456789, 0.5]])
def test_convert_takes_a_schema_as_consent(tmp_path, values):
    (source := tmp_path / "a.jsonl").write_text("\n".join(json.dumps({"x": x}) for x in values))
    with pytest.raises(tfr.SchemaError, match="would become"):
        tfr.convert(source, tmp_path / "a.tfrecord")
    tfr.convert(source, tmp_path / "a.tfrecord", schema={"x": "float32"})
    assert tfr.read_table(tmp_path / "a.tfrecord")["x"][0].as_py() == 123456792


def test_a_float_in_a_map_cannot_overflow_whatever_its_fields_are_called(tmp_path):
    wide = pa.map_(pa.field("k", pa.string(), nullable=False), pa.field("v", pa.float64()))
    table, narrow = {"m": pa.array([[("a", 1e300)]], wide)}, pa.map_(pa.string(), pa.float32())
    with pytest.raises(tfr.SchemaError, match=r"1e\+300"):
        tfr.write_table(table, tmp_path / "a", schema={"m": narrow})
