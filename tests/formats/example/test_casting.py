import math

import pyarrow as pa
import pytest

import tfrecord_fs as tfr
from tfrecord_fs._formats.example.casting import Misfit, conform


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("float64", [19999999.99, 5e-324, -0.0, 1.7976931348623157e308, -math.inf, None]),
        ("float32", [0.1, 3e38, 16777216.0]),
    ],
)
def test_numbers_written_as_text_are_read_back_exactly(tmp_path, kind, values):
    table = pa.table({"x": pa.array(values, kind)})
    tfr.write_table(table, tmp_path / "a", schema={"x": "string"})
    assert tfr.read_table(tmp_path / "a", schema={"x": kind}) == table


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("float64", "abc"),
        ("float64", ""),
        ("float64", "1e999"),
        ("float64", "1e-999"),
        ("float32", "19999999.99"),
    ],
)
def test_text_that_is_not_a_number_of_the_type_is_refused(kind, text):
    with pytest.raises(Misfit) as caught:
        conform(pa.array([b"1", None, text.encode(), b"2"]), pa.type_for_alias(kind))
    assert caught.value.row == 2
