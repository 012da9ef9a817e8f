"""Statistics of the features whose types a description declares."""

import math

import numpy as np
import pyarrow as pa
import pytest

import tfrecord_fs as tfr


def described(folder, table):
    tfr.write_table(table, folder.url("a"), store_schema=True)
    return {row["feature"]: row for row in tfr.describe(folder.url("a")).to_pylist()}


def test_stored_float64_is_described_as_numbers_at_any_depth(local):
    values = [0.1, 0.1, 1e100, math.nan, -math.inf]
    found = described(local, {"a": values, "b": [[{"c": x}] * 2 for x in values], "t": ["1"] * 5})
    assert [x["type"] for x in found.values()] == ["float64", "list<float64>", "string"]
    figures = [found["a"][name] for name in ("min", "max", "mean", "nan", "distinct", "bytes")]
    assert figures == [-math.inf, 1e100, 1e100 / 3, 1, 4, 40]
    assert found["b/c"]["common"][0] == {"value": "0.1", "count": 4}


def test_stored_uint64_is_not_negative(local):
    values = pa.array([1, 2**64 - 1, 2**64 - 1], pa.uint64())
    found = described(local, {"a": values})["a"]
    assert (found["type"], found["min"], found["max"]) == ("uint64", 1, 2.0**64)
    assert found["mean"] == (2**65 - 1) / 3
    assert found["common"][0] == {"value": str(2**64 - 1), "count": 2}


@pytest.mark.parametrize(
    "values",
    [
        [n / 10 for n in range(4)],
        [-1.7e308, 0.0, 1.7e308],
        [1e-300, 3e-300],
        [0.0, 5e-324],
        [1.0, 1.0 + 2**-40],
        [1.0, 1.0 + 2**-52],
        pa.array([0, 10**19, 18 * 10**18], pa.uint64()),
    ],
    ids=str,
)
def test_each_bin_counts_the_values_between_its_edges(local, values):
    bins = described(local, {"a": values})["a"]["histogram"]
    values = pa.array(values).to_pylist()
    assert sum(x["count"] for x in bins) == len(values)
    assert [x["count"] for x in bins] == [
        sum(x["low"] <= value < x["high"] for value in values) for x in bins
    ]


def test_stored_times_bools_and_partitions_are_described_as_the_table_has_them(local):
    times = pa.array([0, 86_400], pa.timestamp("s"))
    table = {"at": times, "ok": [True, True], "day": [1, 2], "n": [[3, None, 5], None]}
    tfr.write_table(table, local.url("a"), store_schema=True, partition_on="day")
    found = {row["feature"]: row for row in tfr.describe(local.url("a")).to_pylist()}
    assert [x["type"] for x in found.values()] == ["timestamp[s]", "int64", "list<int64>", "bool"]
    assert found["at"]["max_text"] == "1970-01-02 00:00:00"
    assert found["ok"]["common"] == [{"value": "True", "count": 2}]
    assert (found["day"]["max"], found["n"]["values"], found["n"]["present"]) == (2, 2, 1)


def test_described_tensors_are_numbers_and_other_features_may_still_mix_kinds(local):
    raw = np.array([[1, 2], [3, 4]], "float16").tobytes()
    proto = tfr.tfdata.encode_tensor(np.zeros(3))
    with tfr.RecordWriter(local.url("a")) as writer:
        writer.write_many([{"x": raw, "y": 1, "z": proto}, {"x": raw, "y": "one"}])
    features = {"x": tfr.tfds.Tensor((2, 2), "float16", encoding="bytes")}
    x, y, z = tfr.describe(local.url("a"), features=features).to_pylist()
    assert (x["type"], x["values"], x["mean"], x["bytes"]) == ("float16[2, 2]", 8, 2.5, 16)
    assert (y["type"], z["content"]) == ("binary | int64", [("serialized tensor", 1)])
    assert tfr.describe(local.url("a"), columns=["y"])["feature"].to_pylist() == ["y"]
    with pytest.raises(tfr.SchemaError, match="columns names 'w'"):
        tfr.describe(local.url("a"), columns=["w"])
