"""JSON Lines that are added to a folder take its types."""

import datetime as dt
import io
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pyarrow as pa
import pytest

import tfrecord_fs as tfr

DAY = dt.datetime(2026, 1, 2)
BOXES = pa.list_(pa.struct({"x": pa.float64(), "name": pa.string()}))


def append(folder, line, **options):
    tfr.convert(io.BytesIO(line.encode()), folder.url(), mode="append", **options)


@pytest.mark.parametrize(
    ("data_type", "text", "value"),
    [
        (pa.float64(), "3", 3.0),
        (pa.float32(), "3", 3.0),
        (pa.float32(), "0.1", 0.1),
        (pa.float32(), "null", None),
        (pa.int32(), "3", 3),
        (pa.uint64(), "3", 3),
        (pa.uint64(), str(2**64 - 1), 2**64 - 1),
        (pa.list_(pa.uint64()), f"[1, {2**63}]", [1, 2**63]),
        (pa.map_(pa.int32(), pa.int64()), '{"-1": 2, "0": 3}', [(-1, 2), (0, 3)]),
        (pa.map_(pa.string(), pa.int64()), '{"1": 2}', [("1", 2)]),
        (pa.struct({"base64": pa.string()}), '{"base64": "YQ=="}', {"base64": "YQ=="}),
        (pa.list_(pa.struct({"float": pa.string()})), '[{"float": "NaN"}]', [{"float": "NaN"}]),
        (pa.struct({"b": pa.binary()}), '{"b": {"base64": "/w=="}}', {"b": b"\xff"}),
        (pa.int64(), "3.0", 3),
        (pa.list_(pa.float64()), "[3, null]", [3.0, None]),
        (pa.list_(pa.float64()), "3", [3.0]),
        (pa.list_(pa.float32(), 2), "[3, 4]", [3.0, 4.0]),
        (pa.struct({"x": pa.float64(), "y": pa.bool_()}), '{"x": 3}', {"x": 3.0}),
        (BOXES, '[{"x": 3, "name": "a"}]', [{"x": 3.0, "name": "a"}]),
        (pa.timestamp("ms"), '"2026-01-02 00:00:00"', DAY),
        (pa.date32(), '"2026-01-02"', DAY.date()),
        (pa.decimal128(5, 2), '"2.50"', Decimal("2.5")),
        (pa.decimal128(5, 2), "0.1", Decimal("0.1")),
        (pa.decimal128(38, 18), "19.99", Decimal("19.99")),
        (
            pa.list_(pa.decimal128(38, 2)),
            "[12345678901234567.89]",
            [Decimal("12345678901234567.89")],
        ),
        (pa.binary(), '"a"', b"a"),
        (pa.dictionary(pa.int32(), pa.string()), '"a"', "a"),
    ],
    ids=str,
)
def test_a_line_takes_the_stored_type(local, data_type, text, value):
    first = pa.table({"id": [1], "a": pa.array([value], data_type)})
    tfr.write_table(first, local.url(), mode="append", store_schema=True)
    append(local, f'{{"id": 1, "a": {text}}}')
    found = tfr.read_table(local.url())
    assert (found.schema, found.to_pylist()) == (first.schema, first.to_pylist() * 2)


@pytest.mark.parametrize(
    ("data_type", "value", "text"),
    [
        (pa.int64(), 1, "3.5"),
        (pa.int64(), 1, "9007199254740993.0"),
        (pa.int8(), 1, "300"),
        (pa.float64(), 1, "9007199254740993"),
        (pa.float32(), 1, "0.123456789"),
        (pa.float64(), 1, '"3"'),
        (pa.float64(), 1, "true"),
        (pa.float64(), 1, "[3]"),
        (pa.timestamp("ms"), DAY, "3"),
        (pa.timestamp("ms"), DAY, '"soon"'),
        (pa.decimal128(5, 2), 1, "0.125"),
    ],
    ids=str,
)
def test_a_value_that_the_stored_type_would_change_is_refused(local, data_type, value, text):
    first = pa.table({"a": pa.array([value], data_type)})
    tfr.write_table(first, local.url(), mode="append", store_schema=True)
    with pytest.raises(tfr.SchemaError, match="nothing was published") as error:
        append(local, f'{{"a": {text}}}')
    assert "'a'" in str(error.value)
    assert tfr.read_table(local.url()) == first


def test_a_type_in_schema_comes_before_the_stored_one(local):
    tfr.write_table({"a": pa.array([1], "int8")}, local.url(), mode="append", store_schema=True)
    append(local, '{"a": 300}', schema={"a": "int16"})
    assert tfr.read_table(local.url())["a"].to_pylist() == [1, 300]


def test_numbers_take_the_kinds_of_a_folder_without_a_schema(local):
    first = {"f": [1.5], "i": [1], "l": [[0.5, 1.5]], "s": [{"x": 0.5}]}
    tfr.write_table(first, local.url(), mode="append")
    append(local, '{"f": 3, "i": 3.0, "l": [3], "s": {"x": 3}, "new": 3}')
    found = tfr.read_table(local.url())[1:].to_pylist()
    assert str(found) == "[{'f': 3.0, 'i': 3, 'l': [3.0], 'new': 3, 's/x': 3.0}]"
    with pytest.raises(tfr.SchemaError, match="field 'i' does not fit the folder's int64"):
        append(local, '{"i": 3.5}')


@pytest.mark.parametrize("store_schema", [False, True])
def test_workers_take_the_folders_types_too(local, tmp_path, store_schema):
    tfr.write_table({"s": [{"x": 0.5}]}, local.url(), mode="append", store_schema=store_schema)
    (tmp_path / "a.jsonl").write_text('{"s": {"x": 3}}')
    (tmp_path / "b.jsonl").write_text('{"s": {"x": 4}}')
    with ThreadPoolExecutor(2) as client:
        tfr.convert(f"{tmp_path}/*.jsonl", local.url(), mode="append", shards=2, client=client)
    found = tfr.read_table(local.url(), nested=True)["s"].to_pylist()
    assert found == [{"x": 0.5}, {"x": 3.0}, {"x": 4.0}]


POINT = pa.struct({"n": pa.string(), "f": pa.float64()})
COUNTS = pa.map_(pa.string(), pa.int64())


@pytest.mark.parametrize(
    ("data_type", "values"),
    [
        (POINT, [{"n": None, "f": None}, None, {"n": "a", "f": None}]),
        (POINT, [{"n": None, "f": None}]),
        (POINT, [None]),
        (pa.struct({"p": POINT}), [{"p": None}, {"p": {"n": None, "f": None}}, None]),
        (pa.list_(POINT), [[{"n": "a", "f": 0.1}, {"n": None, "f": None}, None], [], None]),
        (pa.list_(POINT), [[], None]),
        (pa.list_(POINT), [[{"n": None, "f": None}], [None], [{"n": "a", "f": None}]]),
        (pa.list_(COUNTS), [[[("a", 1)], [("b", 2), ("c", 3)]], []]),
        (COUNTS, [[("a", 1), ("b", None)], [], None]),
        (COUNTS, [[], None]),
        (pa.map_(pa.int64(), POINT), [[(1, {"n": None, "f": None}), (2, {"n": "a", "f": 1.5})]]),
        (pa.struct({"m": COUNTS}), [{"m": [("a", 1)]}, {"m": None}]),
        (pa.struct({"m": COUNTS, "l": pa.list_(POINT)}), [{"m": [], "l": None}, None]),
        (pa.struct({"p": POINT, "l": pa.list_(POINT)}), [{"p": None, "l": []}]),
    ],
)
def test_exported_structs_and_maps_are_appended_unchanged(local, tmp_path, data_type, values):
    table = pa.table({"id": range(len(values)), "x": pa.array(values, data_type)})
    tfr.write_table(table, local.url("set"), mode="append", store_schema=True)
    tfr.convert(local.url("set"), local.url("lines.jsonl"))
    tfr.convert(local.url("lines.jsonl"), local.url("set"), mode="append")
    assert tfr.read_table(local.url("set")) == pa.concat_tables([table, table])


@pytest.mark.parametrize(
    ("first", "text", "expected"),
    [
        (pa.array([[("a", 1)]], COUNTS), '{"b": 2, "c/d": 3}', [("b", 2), ("c/d", 3)]),
        (pa.array([[("a", 1)]], COUNTS), '[{"key": "b", "value": 2}]', [("b", 2)]),
        (pa.array([[("a", 1)]], COUNTS), "{}", []),
        (pa.array([[]], pa.map_(pa.string(), pa.string())), '{"base64": "a"}', [("base64", "a")]),
        ([{"n": "a"}], "{}", {"n": None}),
        ([{"n": "a"}], '{"n": "b", "z": 1}', {"n": "b", "z": 1}),
        ([{"n": "a"}], '{"z": {"y": 0.1}}', {"n": None, "z": {"y": 0.1}}),
        ([[{"n": "a"}]], '[{"n": "b", "z": 1}]', [{"n": "b", "z": 1}]),
    ],
)
@pytest.mark.parametrize("columns", [None, ["x"]])
def test_an_object_joins_the_stored_column(local, first, text, expected, columns):
    tfr.write_table({"x": first}, local.url(), mode="append", store_schema=True)
    append(local, f'{{"x": {text}}}', columns=columns)
    assert tfr.read_table(local.url()).to_pylist()[1] == {"x": expected}


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ('{"x": 3}', "line 1: field 'x' holds a plain value"),
        ('{"x": {"n": 3}}', "field 'x' does not fit .* 'x/n' is int64, not string"),
        ('{"x": {"c": 1}}\n{"x": {"c": {"d": 2}}}', "field 'x' does not fit .* also be a struct"),
    ],
)
def test_what_does_not_fit_a_stored_struct_is_named(local, lines, cause):
    tfr.write_table({"x": [{"n": "a"}]}, local.url(), mode="append", store_schema=True)
    with pytest.raises(tfr.SchemaError, match=cause):
        append(local, lines)


def test_schema_may_give_a_struct_its_new_fields(local):
    tfr.write_table({"x": [{"n": "a"}]}, local.url(), mode="append", store_schema=True)
    wider = pa.struct({"n": pa.string(), "boxes": BOXES})
    append(local, '{"x": {"boxes": [{"x": 1}], "other": 2}}', schema={"x": wider})
    row = tfr.read_table(local.url()).to_pylist()[1]
    assert row == {"x": {"n": None, "boxes": [{"x": 1.0, "name": None}]}, "x/other": 2}


def test_choosing_one_field_keeps_a_lists_items(local):
    table = {"x": pa.array([[]], pa.list_(POINT))}
    tfr.write_table(table, local.url(), mode="append", store_schema=True)
    append(local, '{"x": [{"n": "a"}, {"f": 1}]}\n{"x": []}', columns=["x/n"])
    items = [{"n": "a", "f": None}, {"n": None, "f": None}]
    assert tfr.read_table(local.url())["x"].to_pylist() == [[], items, []]


def test_workers_add_the_same_fields_to_a_struct(local, tmp_path):
    tfr.write_table({"s": [{"a": 0}]}, local.url(), mode="append", store_schema=True)
    (tmp_path / "a.jsonl").write_text('{"s": {"c": [{"x": 1}, {"x": 2}]}}')
    (tmp_path / "b.jsonl").write_text('{"s": {"a": 1}}')
    with ThreadPoolExecutor(2) as client:
        tfr.convert(f"{tmp_path}/*.jsonl", local.url(), mode="append", shards=2, client=client)
    found = tfr.read_table(local.url())["s"].to_pylist()
    assert found[1:] == [{"a": None, "c": {"x": [1, 2]}}, {"a": 1, "c": None}]


@pytest.mark.parametrize("empty", ["null", "[]"])
def test_an_empty_parent_does_not_erase_a_flat_field(local, empty):
    append(local, f'{{"s": {empty}, "s/a": [5, 6]}}')
    assert tfr.read_table(local.url()).to_pylist() == [{"s/a": [5, 6]}]


def test_an_integer_is_never_rounded_in_silence_beside_floats(local):
    lines = '{"x": 9007199254740993}\n{"x": 0.5}'
    with pytest.raises(tfr.SchemaError, match=r"line 1: field 'x': 9007199254740993 loses.*line 2"):
        append(local, lines, store_schema=True)
    with pytest.raises(tfr.SchemaError, match="9007199254740993 loses digits"):
        append(local, lines)
    append(local, lines, schema={"x": pa.decimal128(38, 1)}, store_schema=True)
    assert tfr.read_table(local.url())["x"].to_pylist() == [9007199254740993, 0.5]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (f'{{"a": -1}}\n{{"a": {2**63}}}', "line 2: field 'a': no type of integer holds both -1"),
        (f'{{"a": {2**63}}}\n{{"a": -1}}', "line 2: field 'a': no type of integer holds both -1"),
        (f'{{"a": {2**64}}}', "line 1: field 'a': 18446744073709551616 does not fit"),
        (f'{{"a": {2**63}}}', "field 'a' does not fit the folder's int64"),
        ('{"m": {"01": 2}}', "field 'm' does not fit the folder's map"),
    ],
)
def test_an_integer_that_would_change_is_refused(local, lines, cause):
    first = pa.table({"a": [1], "m": pa.array([[(1, 2)]], pa.map_(pa.int64(), pa.int64()))})
    tfr.write_table(first, local.url(), mode="append", store_schema=True)
    with pytest.raises(tfr.SchemaError, match=cause):
        append(local, lines)
    assert tfr.read_table(local.url()) == first


@pytest.mark.parametrize(
    ("columns", "stored", "flat"),
    [
        (["id", "x"], {"n": 6, "m": 7}, {"x/n": 6, "x/m": 7}),
        (["id", "x/m"], {"n": None, "m": 7}, {"x/m": 7}),
        (["id"], None, {}),
    ],
)
def test_a_filter_on_a_nested_field_leaves_the_choice_of_columns_alone(
    local, tmp_path, columns, stored, flat
):
    lines = '{"id": 1, "x": {"n": 6, "m": 7}}\n{"id": 2, "x": {"n": 5, "m": 7}}'
    options = {"columns": columns, "filters": [("x/n", "=", 6)]}
    first = {"id": [0], "x": [{"n": 1, "m": 2}]}
    tfr.write_table(first, local.url(), mode="append", store_schema=True)
    append(local, lines, **options)
    assert tfr.read_table(local.url()).to_pylist()[1:] == [{"id": 1, "x": stored}]
    tfr.convert(io.BytesIO(lines.encode()), tmp_path / "new", **options)
    assert tfr.read_table(tmp_path / "new").to_pylist() == [{"id": 1, **flat}]


def test_schema_cannot_name_one_field_of_a_stored_struct(local):
    tfr.write_table({"x": [{"n": 1}]}, local.url(), mode="append", store_schema=True)
    with pytest.raises(tfr.SchemaError, match="give that column's whole type"):
        append(local, '{"x": {"n": 6}}', schema={"x/n": pa.int64()})


def test_a_field_of_floats_may_have_negative_and_huge_integers(local):
    tfr.write_table({"a": [1.0]}, local.url(), mode="append", store_schema=True)
    append(local, f'{{"a": -1}}\n{{"a": {10**19}}}\n{{"a": 0.5}}')
    assert tfr.read_table(local.url())["a"].to_pylist() == [1, -1, 1e19, 0.5]
