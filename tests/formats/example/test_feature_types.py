import pyarrow as pa
import pytest

import tfrecord_fs as tfr
from tests.support import examples as ex


@pytest.mark.parametrize("rows", [2, 70_000])
def test_integers_and_floats_are_read_as_the_type_that_is_given(tmp_path, rows):
    ex.write(tmp_path / "a", [ex.example(p=[2**40 + 1])] * rows)
    ex.write(tmp_path / "b", [ex.example(p=[1.5]), ex.example(q=[1]), ex.example(p=[3])])
    expected = [2**40 + 1] * rows + [1.5, None, 3]
    for schema in ({"p": "float64"}, pa.schema({"p": pa.float64()})):
        assert tfr.read_table(tmp_path, schema=schema)["p"].to_pylist() == expected


@pytest.mark.parametrize(
    ("integer", "schema", "cause"),
    [
        (1, None, "int64_list.*float_list"),
        (1, {"p": "int64"}, "does not fit int64"),
        (2**24 + 1, {"p": "float32"}, "does not fit float"),
        (2**60 + 1, {"p": "float64"}, "too large"),
    ],
)
def test_mixed_numbers_are_never_rounded(tmp_path, integer, schema, cause):
    ex.write(tmp_path / "a", [ex.example(p=[integer]), ex.example(p=[1.5])])
    with pytest.raises(tfr.SchemaError, match=cause):
        tfr.read_table(tmp_path, schema=schema)
