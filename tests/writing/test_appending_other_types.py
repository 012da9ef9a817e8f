"""Jobs whose types, or whose spelling of a partition, differ from the folder's."""

import datetime as dt
import io
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfrecord_fs as tfr
from tests.support.processes import python
from tfrecord_fs._writing import partitioning
from tfrecord_fs._writing.table_writer import TableWriter

DAY = dt.datetime(2026, 1, 2)
REPLACING = {"partition_on": "key", "mode": "overwrite_partitions"}


def append_all(folder, *tables):
    for table in tables:
        tfr.write_table(table, folder.url(), mode="append", store_schema=True)
    return tfr.read_table(folder.url())


def tensors(size):
    return pa.array([[[1] * size] * size], pa.list_(pa.list_(pa.int64(), size), size))


@pytest.mark.parametrize(
    ("spelling", "value", "is_replaced"),
    [
        ("03", 3, True),
        ("3.0", 3, True),
        ("1.50", 1.5, True),
        ("True", True, True),
        ("2026-01-02 00%3A00%3A00", DAY, True),
        ("2026-01-02T00%3A00%3A00.000000000", DAY.date(), True),
        ("30", 3, False),
        ("-3", 3, False),
        ("1.05", 1.5, False),
        ("2026-01-02 00%3A00%3A00.000000001", DAY, False),
        ("01a", "1a", False),
        ("1.10", "1.1", False),
    ],
)
def test_a_partition_is_replaced_however_its_value_was_spelled(local, spelling, value, is_replaced):
    tfr.write_table({"id": [1]}, local.url(f"key={spelling}/old.tfrecord"))
    tfr.write_table({"id": [2], "key": [value]}, local.url(), **REPLACING)
    assert sorted(tfr.read_table(local.url())["id"].to_pylist()) == [1, 2][is_replaced:]


def test_replacing_partitions_deletes_nothing_of_a_data_set_in_a_subfolder(local):
    tfr.write_table({"id": [1], "key": [1]}, local.url("backup"), partition_on="key")
    names = local.names()
    with pytest.raises(FileExistsError, match="another data set"):
        tfr.write_table({"id": [2], "key": [1]}, local.url(), **REPLACING)
    assert local.names() == names


def test_a_day_without_lines_adds_nothing(local):
    tfr.write_table({"id": [1], "key": [1]}, local.url(), **REPLACING)
    assert tfr.convert(io.BytesIO(), local.url(), source_format="jsonl", **REPLACING) == []
    assert tfr.write_table(pd.DataFrame(), local.url(), **REPLACING) == []
    assert tfr.read_table(local.url())["id"].to_pylist() == [1]


def test_a_key_that_is_null_in_every_row_comes_back(local):
    table = pa.table({"id": [1], "key": [None]})
    tfr.write_table(table, local.url(), partition_on="key", store_schema=True)
    assert tfr.read_table(local.url()) == table


def test_appended_json_lines_keep_the_stored_strings_and_bools(local):
    first = pa.table({"key": ["a"], "zip": ["01"], "ok": [True], "tags": [["x"]]})
    tfr.write_table(first, local.url(), partition_on="key", store_schema=True)
    line = b'{"key": "b", "zip": "02", "ok": false, "tags": ["y", null]}'
    tfr.convert(io.BytesIO(line), local.url(), partition_on="key", mode="append")
    found = tfr.read_table(local.url())
    assert found.schema == first.schema
    assert found[1:].to_pylist() == [{"key": "b", "zip": "02", "ok": False, "tags": ["y", None]}]


def test_appended_bytes_do_not_turn_the_stored_strings_into_bytes(local):
    found = append_all(
        local, {"a": ["x"], "b": [[{"c": "x"}]]}, {"a": [b"y"], "b": [[{"c": b"y"}]]}
    )
    assert found.to_pydict() == {"a": ["x", "y"], "b": [[{"c": "x"}], [{"c": "y"}]]}
    with pytest.raises(tfr.SchemaError, match="'a' cannot be written"):
        append_all(local, {"a": [b"\xff"]})


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([[], [None], None], [[{"x": 0.1}, None]]),
        ([[{"x": 0.1}]], [[], [None]]),
        ([[{"x": 1, "y": None}]], [[{"x": 2, "y": {"z": "a"}}]]),
        ([[{"x": 1, "y": [1, None]}]], [[{"x": 2, "y": None}]]),
        ([[[1, None]]], [[], [None]]),
    ],
)
def test_lists_that_have_no_type_on_one_day_are_read_with_the_others(local, first, second):
    assert append_all(local, {"a": first}, {"a": second})["a"].to_pylist() == first + second


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"a": tensors(2)}, {"a": tensors(3)}),
        ({"a": [[{"x": 1, "y": None}]]}, {"a": [[{"x": 2, "y": [1]}]]}),
        ({"a": [[{"x": 1, "y": None}]]}, {"a": [[{"x": 2, "y": [{"z": 1}]}]]}),
        ({"a": [0.1]}, {"a": ["text"]}),
        ({"a": [{"b": 1}]}, {"a/b": ["text"]}),
    ],
)
def test_an_append_that_would_make_the_folder_unreadable_is_refused(local, first, second):
    before = append_all(local, first)
    with pytest.raises(tfr.SchemaError, match="nothing was published"):
        append_all(local, second)
    assert tfr.read_table(local.url()) == before


def test_shards_that_no_schema_describes_are_checked_too(local):
    tfr.write_table({"x": [0.1]}, local.url("a.tfrecord"), store_schema=True)
    tfr.write_table({"y": [1]}, local.url("b.tfrecord"))
    with pytest.raises(tfr.SchemaError, match=r"nothing was published.*'y'"):
        tfr.write_table({"y": ["text"]}, local.url(), mode="append")


def test_polars_appends_to_what_pandas_wrote(local):
    row = {"c": ["b"], "words": [["x"]], "user": [{"name": "n"}]}
    first = pd.DataFrame(row).astype({"c": "category"})
    second = pl.DataFrame(row | {"c": pl.Series(["a"], dtype=pl.Categorical)})
    assert append_all(local, first, second).to_pylist()[1:] == second.to_dicts()
    assert tfr.read_pandas(local.url())["c"].cat.categories.tolist() == ["b", "a"]


def test_a_polars_categorical_converts_to_parquet(local, tmp_path):
    append_all(local, pl.DataFrame({"c": pl.Series(["b", "a"], dtype=pl.Categorical)}))
    tfr.convert(local.url(), tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet")["c"].to_pylist() == ["b", "a"]


def test_a_frame_keeps_its_dtypes_except_those_that_an_append_widened(local):
    price = pd.array([Decimal("1.5")], pd.ArrowDtype(pa.decimal128(3, 1)))
    first = pd.DataFrame({"n": pd.array([1], "Int8"), "price": price})
    append_all(local, first, first.assign(n=1000))
    found = tfr.read_pandas(local.url())
    assert (found["n"].tolist(), found["price"].dtype) == ([1, 1000], price.dtype)


def test_rows_keep_their_order_over_many_spills(local, monkeypatch):
    monkeypatch.setattr(partitioning, "_HELD_BYTES", 300)
    table = pa.table({"id": range(100), "key": [n * n % 7 for n in range(100)]})
    stream = pa.RecordBatchReader.from_batches(table.schema, table.to_batches(6))
    tfr.write_table(stream, local.url(), partition_on="key", shards=2)
    assert tfr.read_table(local.url())["id"] == table.sort_by("key")["id"]


@pytest.mark.parametrize("store_schema", [False, True])
@pytest.mark.parametrize("schema", [None, {"key": "int64"}])
def test_a_missing_key_from_pandas_is_null_and_the_others_stay_integers(
    local, store_schema, schema
):
    keys = [3, None, 20260301120000, -0.0]
    frame = pd.DataFrame({"id": range(4), "key": keys})
    tfr.write_table(frame, local.url(), schema=schema, store_schema=store_schema, **REPLACING)
    folders = {name.partition("/")[0] for name in local.names() if name.startswith("key=")}
    assert folders == {"key=3", "key=__HIVE_DEFAULT_PARTITION__", "key=20260301120000", "key=0"}
    assert tfr.read_table(local.url()).sort_by("id")["key"].to_pylist() == keys


@pytest.mark.parametrize(("store_schema", "found"), [(False, "None"), (True, "nan")])
def test_only_a_stored_schema_tells_arrows_nan_key_from_null(local, store_schema, found):
    table = pa.table({"id": [0, 1], "key": [float("nan"), None]})
    tfr.write_table(table, local.url(), partition_on="key", store_schema=store_schema)
    keys = tfr.read_table(local.url()).sort_by("id")["key"].to_pylist()
    assert list(map(str, keys)) == [found, "None"]


@pytest.mark.parametrize("schema", [{"a": pa.binary()}, pa.schema({"a": pa.large_binary()})])
def test_a_schema_that_asks_for_bytes_leaves_the_stored_strings(local, schema):
    append_all(local, {"a": ["x"]})
    tfr.write_table({"a": [b"y"]}, local.url(), mode="append", schema=schema)
    with pytest.raises(tfr.SchemaError, match="'a' cannot be written"):
        tfr.write_table({"a": [b"\xff"]}, local.url(), mode="append", schema=schema)
    assert tfr.read_table(local.url()).to_pydict() == {"a": ["x", "y"]}


def test_a_job_that_began_before_the_strings_were_stored_cannot_make_them_bytes(local):
    late = TableWriter.open(local.url(), mode="append", store_schema=True)
    receipt = late.write([pa.table({"a": [{"b": b"y"}]})], 0)
    before = append_all(local, {"a": [{"b": "x"}]})
    with pytest.raises(tfr.SchemaError, match="'a/b' is text in the folder"):
        late.commit([receipt])
    assert tfr.read_table(local.url()) == before


@pytest.mark.parametrize("compression", [None, "gzip", "xz", "zstd"])
@pytest.mark.parametrize("mode", [None, "append"])
@pytest.mark.parametrize("store_schema", [False, True])
def test_an_empty_first_write_fixes_no_type(local, compression, mode, store_schema):
    empty = pa.table({"a": pa.array([], "float64"), "b": pa.array([], "binary"), "c": []})
    options = {"mode": mode, "compression": compression, "store_schema": store_schema}
    tfr.write_table(empty, local.url(), job_id="first", **options)
    rows = pa.table({"a": [1], "b": ["x"]})
    assert append_all(local, rows, rows) == pa.concat_tables([rows, rows])
    with pytest.raises(tfr.SchemaError, match="nothing was published"):
        append_all(local, {"a": ["text"]})


def test_one_empty_record_in_a_tiny_compressed_shard_is_a_row(local):
    tfr.write_table({"a": [None]}, local.url(), mode="append", compression="zlib")
    with pytest.raises(ValueError, match="has no stored schema"):
        append_all(local, {"a": [1]})


def test_partitioning_an_arrow_table_does_not_import_pandas(tmp_path):
    table = pa.table({"id": [1, 2, 3], "a": [0.5, None, 2.0], "b": ["x", "y", None]})
    with pa.ipc.new_file(tmp_path / "table", table.schema) as writer:
        writer.write_table(table)
    code = """
        import sys, pyarrow as pa, tfrecord_fs as tfr
        tfr.write_table(pa.ipc.open_file("table").read_all(), "out", partition_on=["a", "b"])
        print("pandas" in sys.modules)
    """
    assert python(code, cwd=tmp_path) == "False"
    assert tfr.read_table(tmp_path / "out").sort_by("id")["a"].to_pylist() == ["0.5", None, "2"]


@pytest.mark.parametrize(
    "key",
    [
        pa.array([0, -(3 * 10**9)], pa.timestamp("s", "Europe/Paris")),  # 9 min 21 s from UTC
        pa.array([0, 10**12], pa.timestamp("s")),
        pa.array([None, 3_000_000], pa.date32()).dictionary_encode(),
        pa.RunEndEncodedArray.from_arrays([2], ["a"]),
    ],
    ids=["offset", "timestamp", "date", "runs"],
)
def test_a_key_that_would_not_come_back_from_its_folder_is_refused(local, key):
    table = pa.table({"id": [1, 2], "k": key})
    with pytest.raises(tfr.SchemaError, match=r"column 'k' .* cannot be read back"):
        tfr.write_table(table, local.url(), partition_on="k", store_schema=True)
    assert not local.names()


@pytest.mark.parametrize("zone", [None, "UTC"])
def test_a_key_of_old_times_comes_back_in_utc(local, zone):
    table = pa.table({"id": [1, 2], "k": pa.array([None, -(3 * 10**9)], pa.timestamp("s", zone))})
    tfr.write_table(table, local.url(), partition_on="k", store_schema=True)
    assert tfr.read_table(local.url()).sort_by("id") == table
