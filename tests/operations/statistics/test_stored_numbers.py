"""Statistics of the numbers that a stored schema encodes as text or as other bits."""

import math

import pyarrow as pa
import pytest

import tfrecord_fs as tfr


def described(folder, table):
    tfr.write_table(table, folder.url("a"), store_schema=True)
    return {row["feature"]: row for row in tfr.describe(folder.url("a")).to_pylist()}


def test_stored_float64_is_described_as_numbers_at_any_depth(local):
    values = [0.1, 0.1, 1e100, math.nan, -math.inf]
    found = described(local, {"a": values, "b": [[{"c": x}] * 2 for x in values], "t": ["1"] * 5})
    assert [x["type"] for x in found.values()] == ["float64", "list<float64>", "binary"]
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
