"""Rows are taken from the types for which Arrow has no kernel, such as the strings of Polars."""

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import tfrecord_fs as tfr

TEXTS = ["a", "longer than a view holds", "a", "c"]
COLUMNS = {
    "text": pa.array(TEXTS, pa.string_view()),
    "bytes": pa.array([x.encode() for x in TEXTS], pa.binary_view()),
    "list": pa.array([[x] for x in TEXTS], pa.large_list(pa.string_view())),
    "struct": pa.array([{"x": x} for x in TEXTS], pa.struct([("x", pa.string_view())])),
    "map": pa.array([[(x, x)] for x in TEXTS], pa.map_(pa.string_view(), pa.string_view())),
    "runs": pa.RunEndEncodedArray.from_arrays([2, 3, 4], [7, 8, 7]),
}


@pytest.fixture(params=COLUMNS)
def column(request):
    return COLUMNS[request.param]


@pytest.fixture(params=[None, True], ids=["payloads", "stored columns"])
def source(request, column, tmp_path):
    table = pa.table({"id": range(4), "value": column})
    return tfr.write_table(table, tmp_path / "a", store_schema=True, index_columns=request.param)


def test_a_loader_shuffles_them(source, column):
    dataset = tfr.open_dataset(source)
    rows = pa.Table.from_batches(tfr.Loader(dataset, 3, batch_format="arrow")).to_pydict()
    assert sorted(rows["id"]) == [0, 1, 2, 3]
    assert rows["value"] == [column[n].as_py() for n in rows["id"]]
    arrays = list(tfr.Loader(dataset, 3, batch_format="numpy"))
    assert [n for batch in arrays for n in batch["id"]] == rows["id"]


def test_taken_rows_keep_their_type(source, column):
    order, dataset = [2, 1, 2], tfr.open_dataset(source)
    for table in dataset.take_table(order), tfr.scan_arrow(source).take(order):
        assert table["value"].to_pylist() == [column[n].as_py() for n in order]
        assert table["value"].type == column.type


def test_a_scan_filters_them_after_its_limit(source, column):
    table = tfr.scan_arrow(source, limit=3).to_table(filter=pc.field("id") > 0)
    assert table["value"].to_pylist() == column.to_pylist()[1:3]


def test_they_can_be_added_and_saved(column, tmp_path):
    dataset = tfr.open_dataset(tfr.write_table({"id": range(4)}, tmp_path / "a"))
    added = dataset.with_columns(pa.table({"id": [3, 2, 1, 0], "value": column}), on="id")
    added.save(tmp_path / "kept.tfrview")
    assert (
        tfr.read_table(tmp_path / "kept.tfrview")["value"].to_pylist() == column.to_pylist()[::-1]
    )


@pytest.mark.parametrize("store_schema", [None, True])
def test_run_end_encoding_inside_a_struct_is_refused_by_name(store_schema, tmp_path):
    table = {"outer": pa.StructArray.from_arrays([COLUMNS["runs"]], ["x"])}
    with pytest.raises(tfr.SchemaError, match=r"column 'outer'.*run_end_decode"):
        tfr.write_table(table, tmp_path / "a", store_schema=store_schema)
    assert not list(tmp_path.iterdir())


def test_a_list_view_is_refused_where_arrow_would_have_to_cast_it(tmp_path):
    column = pa.array([["a"], None, [], ["b", "c"]], pa.list_view(pa.string_view()))
    with pytest.raises(tfr.SchemaError, match=r"'value'.*ordinary list"):
        tfr.write_table({"value": column}, tmp_path / "a", schema={"value": pa.list_(pa.string())})
    dataset = tfr.open_dataset(tfr.write_table({"id": range(4)}, tmp_path / "a"))
    with pytest.raises(tfr.SchemaError, match="ordinary list"):
        dataset.with_columns({"value": column})


def test_a_reader_that_cannot_give_run_end_encoding_inside_a_struct_names_the_column(tmp_path):
    source = tfr.write_table({"outer": [{"x": 7}]}, tmp_path / "a")
    schema = {"outer": pa.struct([("x", COLUMNS["runs"].type)])}
    with pytest.raises(tfr.SchemaError, match=r"column 'outer'.*run_end_decode"):
        tfr.read_table(source, schema=schema, limit=0)
    with pytest.raises(tfr.SchemaError, match=r"column 'outer'.*run_end_decode"):
        tfr.scan_arrow(source, schema=schema).to_table()
