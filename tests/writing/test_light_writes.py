"""What a write must not import, and the forms of bytes that an append accepts."""

import datetime as dt
from decimal import Decimal

import pyarrow as pa
import pytest

import tfrecord_fs as tfr
from tests.support.processes import python


def test_writing_an_arrow_table_does_not_import_pandas(tmp_path):
    values = [1, 0.5, "a", b"a", True, dt.datetime(2026, 1, 2), Decimal("1.5"), [1], [[0.5]]]
    values += [{"a": 1}, [{"a": 1, "b": None}], []]
    columns = {f"c{n}": [value, None, value] for n, value in enumerate(values)}
    columns |= {"kind": pa.array(["a", None, "b"]).dictionary_encode()}
    columns |= {"tensor": pa.array([[1, 2], None, [3, 4]], pa.list_(pa.int8(), 2))}
    table = pa.table(columns | {"holes": [[1, None], None, []], "bare": [{"a": None}] * 3})
    with pa.ipc.new_file(tmp_path / "table", table.schema) as writer:
        writer.write_table(table)
    code = """
        import sys, pyarrow as pa, tfrecord_fs as tfr
        table = pa.ipc.open_file("table").read_all()
        tfr.write_table(table.drop_columns("holes"), "plain.gz", shards=2, build_index=True)
        tfr.write_table(table, "exact", store_schema=True, mode="append")
        print("pandas" in sys.modules)
    """
    assert python(code, cwd=tmp_path) == "False"
    assert tfr.read_table(tmp_path / "exact").to_pylist() == table.to_pylist()


@pytest.mark.parametrize(
    "column",
    [
        lambda kind: pa.array(["a"], kind).dictionary_encode(),
        lambda kind: pa.array([[("a", "b")]], pa.map_(kind, kind)),
    ],
    ids=["categories", "map"],
)
def test_wrapped_bytes_join_the_stored_strings(local, column):
    for kind in (pa.string(), pa.binary()):
        tfr.write_table({"a": column(kind)}, local.url(), mode="append", store_schema=True)
    assert tfr.read_table(local.url())["a"].to_pylist() == column(pa.string()).to_pylist() * 2
