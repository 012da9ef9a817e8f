"""Structs and nested mappings are features named `a/b`, and come back with `nested=True`."""

import json

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import tfrecord_fs as tfr

ROWS = [
    {"id": 1, "user": {"geo": {"zone": 5}, "name": "a"}, "box": [{"x": 1}, {"x": 2}]},
    {"id": 2, "user": None, "box": []},
]
FEATURES = {"id": [1], "user/geo/zone": [5], "user/name": [b"a"], "box/x": [1, 2]}


@pytest.mark.parametrize("route", ["table", "mappings", "jsonl", "parquet"])
def test_every_writer_gives_the_same_features(local, route):
    url, table = local.url("t"), pa.Table.from_pylist(ROWS)
    if route == "table":
        tfr.write_table(table, url)
    elif route == "mappings":
        with tfr.RecordWriter(url) as writer:
            writer.write_many(ROWS)
    elif route == "jsonl":
        tfr.convert(local.put("in.jsonl", "\n".join(map(json.dumps, ROWS)).encode()), url)
    else:
        pq.write_table(table, source := local.put("in.parquet", b""))
        tfr.convert(source, url)
    assert next(iter(tfr.read_examples(url))) == FEATURES
    found = tfr.read_table(url, nested=True, text=True)
    assert found.column_names == ["box", "id", "user"]
    assert found["user"].to_pylist() == [row["user"] for row in ROWS]
    assert found["box"][0].as_py() == {"x": [1, 2]}


@pytest.mark.parametrize("index_columns", [None, True])
def test_every_reader_gives_structs(local, index_columns):
    table = pa.Table.from_pylist(ROWS)
    tfr.write_table(table, url := local.url("t"), index_columns=index_columns)
    options, users = {"nested": True, "text": True, "columns": ["user"]}, table.select(["user"])
    assert tfr.read_table(url, **options) == users
    assert tfr.read_batches(url, **options).read_all() == users
    assert tfr.scan_arrow(url, **options).to_table() == users
    assert tfr.scan_polars(url, **options).collect().to_dicts() == users.to_pylist()
    frame = tfr.read_dask(url, **options).compute(scheduler="synchronous")
    assert frame["user"][0] == ROWS[0]["user"]
    zone = pc.field("user", "geo", "zone") == 5
    assert tfr.read_table(url, nested=True, columns=["id"], filters=zone)["id"].to_pylist() == [1]
    assert tfr.read_table(url, schema=table.schema) == table
    tfr.convert(url, local.url("out.jsonl"), **options)
    assert list(map(json.loads, local.get("out.jsonl").splitlines())) == users.to_pylist()


def test_hugging_face_images_import(local):
    image = {"bytes": b"\xff\xd8", "path": None}
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    table = pa.table({"one": pa.array([image], kind), "all": pa.array([[image]], pa.list_(kind))})
    pq.write_table(table, source := local.put("in.parquet", b""))
    tfr.convert(source, url := local.url("t"))
    assert list(tfr.read_examples(url)) == [
        {"one/bytes": [b"\xff\xd8"], "all/bytes": [b"\xff\xd8"]}
    ]
    assert tfr.read_table(url, schema=table.schema) == table


@pytest.mark.parametrize(
    "row",
    [
        {"bad": {"a": 1}, "bad/a": 2},
        {"bad": [{"a": 1, "b": 1}, {"a": 2}]},
        {"bad": [{"a": 1}, None]},
        {"bad": [{}]},
        {"bad": [{"a": [[1]]}]},
    ],
)
def test_what_has_no_features_is_an_error_that_names_the_column(local, row):
    source = local.put("in.jsonl", json.dumps(row).encode())
    for write in (
        lambda: tfr.encode_example(row),
        lambda: tfr.write_table(pa.Table.from_pylist([row]), local.url("t")),
        lambda: tfr.convert(source, local.url("t")),
    ):
        with pytest.raises(tfr.SchemaError, match="'bad"):
            write()
    assert local.names() == ["in.jsonl"]


def test_a_feature_cannot_also_be_a_struct(local):
    tfr.write_table({"a/b": [1], "a/b/c": [2]}, url := local.url("t"))
    with pytest.raises(tfr.SchemaError, match="'a/b' is a feature"):
        tfr.read_table(url, nested=True)


def test_a_map_keeps_its_entries_whatever_their_fields_are_called(tmp_path):
    rows = [[("a", 1)], None, [("b", 2), ("c", 3)], []]
    named = pa.map_(pa.field("keys", pa.string(), nullable=False), pa.field("values", pa.int64()))
    table = pa.table({"m": pa.array([[("skipped", 0)], *rows], named)})[1:]
    exact = tfr.write_table(table, tmp_path / "exact", store_schema=True)
    assert tfr.read_table(exact)["m"].to_pylist() == rows
    plain = tfr.write_table(table, tmp_path / "plain")
    assert next(tfr.read_examples(plain)) == {"m/key": [b"a"], "m/value": [1]}
