"""An import or an append changes no time, no decimal, no order and no required field."""

import datetime as dt
import io
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfrecord_fs as tfr

MOMENT = dt.datetime(2026, 3, 1, 1, 2, 3, 456789)


def append(folder, data, **options):
    tfr.write_table(data, folder, mode="append", **options)


@pytest.mark.parametrize("store_schema", [False, True])
@pytest.mark.parametrize(
    ("value", "first", "second"),
    [
        (MOMENT, pa.timestamp("ns"), pa.timestamp("us")),
        ([dt.timedelta(seconds=5)], pa.list_(pa.duration("s")), pa.list_(pa.duration("ms"))),
        (MOMENT.date(), pa.date32(), pa.date64()),
    ],
)
def test_times_take_the_unit_of_the_folder(tmp_path, store_schema, value, first, second):
    for data_type in first, second:
        append(tmp_path, {"at": pa.array([value], data_type)}, store_schema=store_schema)
    assert tfr.read_table(tmp_path, schema={"at": first})["at"].to_pylist() == [value] * 2


def test_times_that_the_unit_cannot_hold_are_refused(tmp_path):
    append(tmp_path, {"at": pa.array([1], pa.timestamp("s")), "in": [{"at": MOMENT}]})
    with pytest.raises(tfr.SchemaError, match="would lose data"):
        append(tmp_path, {"at": [MOMENT]})
    with pytest.raises(tfr.SchemaError, match=r"'in/at' is timestamp\[us\] in the folder"):
        append(tmp_path, {"in": pa.array([{"at": MOMENT}], pa.struct({"at": pa.timestamp("ns")}))})


def test_a_unit_that_was_not_stored_is_told_from_the_values(tmp_path):
    tfr.write_table({"at": pa.array([MOMENT], pa.timestamp("ns"))}, tmp_path / "old.tfrecord")
    with pytest.raises(tfr.SchemaError, match=r"timestamp\[ns\] in the folder"):
        append(tmp_path, {"at": [MOMENT]})
    append(tmp_path, {"at": [MOMENT]}, schema={"at": "timestamp[ns]"})
    append(tmp_path, {"at": [MOMENT]})
    assert len(tfr.read_table(tmp_path)["at"].unique()) == 1


def risks(*levels):
    return pd.DataFrame({"risk": pd.Categorical(levels, levels, ordered=True)})


def test_new_levels_get_their_places_and_plain_values_keep_the_order(tmp_path):
    for data in risks("low", "high"), risks("low", "mid", "high"), risks("none", "low"):
        append(tmp_path, data, store_schema=True)
    append(tmp_path, {"risk": ["high", "mid"]})
    tfr.convert(io.BytesIO(b'{"risk": "high"}\n{"risk": "low"}'), tmp_path, mode="append")
    risk = tfr.read_pandas(tmp_path).risk
    assert (list(risk.cat.categories), risk.max()) == (["none", "low", "mid", "high"], "high")
    assert list(risk)[-4:] == ["high", "mid", "high", "low"]


@pytest.mark.parametrize("data", [risks("high", "low"), risks("low", "mid"), {"risk": ["mid"]}])
def test_levels_without_one_place_are_refused(tmp_path, data):
    append(tmp_path, risks("low", "high"), store_schema=True)
    with pytest.raises(tfr.SchemaError, match="no one order"):
        append(tmp_path, data)


def test_files_with_opposite_orders_are_read_without_one(tmp_path):
    tfr.write_table(risks("low", "high"), tmp_path / "a", store_schema=True)
    tfr.write_table(risks("high", "low"), tmp_path / "b", store_schema=True)
    assert not tfr.read_table(tmp_path)["risk"].type.ordered


def test_required_fields_stay_required(tmp_path):
    point = pa.struct([pa.field("x", pa.int64(), False), ("y", pa.int64())])
    tags = pa.list_(pa.field("element", pa.int64(), False))
    schema = pa.schema([pa.field("id", pa.int64(), False), ("at", point), ("tags", tags)])
    rows = {"id": [1], "at": [{"x": 1, "y": 2}], "tags": [[1]]}
    pq.write_table(pa.table(rows, schema), source := tmp_path / "in.parquet")
    tfr.convert(source, folder := tmp_path / "t", mode="append", store_schema=True)
    append(folder, {"id": [2, 3], "at": [{"x": 1, "y": 2}, None], "tags": [[1], None]})
    append(folder, {"id": [4]})
    for wrong in {"id": [None]}, {"at": [{"x": None}]}, {"at": [{"y": 1}]}, {"tags": [[None]]}:
        with pytest.raises(tfr.SchemaError, match="is required in the folder"):
            append(folder, rows | wrong)
    with pytest.raises(tfr.SchemaError, match="'id' is required"):
        append(folder, {"tags": [[1]]})
    assert tfr.read_table(folder).schema == schema


def test_a_float_becomes_the_decimal_that_it_spells(tmp_path):
    options = {"schema": {"x": pa.decimal128(38, 18)}, "store_schema": True}
    urls = tfr.write_table({"x": [19.99]}, tmp_path / "a", **options)
    assert tfr.read_table(urls)["x"].to_pylist() == [Decimal("19.99")]
    with pytest.raises(tfr.SchemaError, match="'x' cannot be written"):
        tfr.write_table({"x": [2.999]}, tmp_path / "b", schema={"x": pa.decimal128(10, 2)})


def test_the_far_dates_of_spark_are_kept(tmp_path):
    times = [MOMENT, dt.datetime(9999, 12, 31), dt.datetime(1, 1, 1)]
    (source := tmp_path / "in").mkdir()
    for n, time in enumerate(times):
        table, path = pa.table({"at": [time], "all": [[{"at": time}]]}), source / f"{n}.parquet"
        pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    rows = tfr.read_table(tfr.convert(source, tmp_path / "a", store_schema=True)).to_pydict()
    assert rows == {"at": times, "all": [[{"at": x}] for x in times]}
    near = tfr.convert(source / "0.parquet", tmp_path / "b", store_schema=True)
    assert tfr.read_table(near)["at"].type == pa.timestamp("ns")


@pytest.mark.parametrize("order", [1, -1])
def test_dates_and_timestamps_do_not_mix_in_a_folder_that_noted_no_unit(tmp_path, order):
    moment = pa.array([1_700_000_000], pa.timestamp("s"))
    first, second = ({"key": [1], "at": x} for x in [moment, moment.cast(pa.date32())][::order])
    tfr.write_table(first, tmp_path, partition_on="key")
    with pytest.raises(tfr.SchemaError, match="to judge by its values"):
        tfr.write_table(second, tmp_path, partition_on="key", mode="append")
    tfr.write_table(first, tmp_path, partition_on="key", mode="append")
