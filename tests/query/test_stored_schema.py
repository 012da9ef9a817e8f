"""With `store_schema=True`, every table reader gives back the table that was written."""

import base64
import datetime as dt
import json
import pickle
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import tfrecord_fs as tfr
from tfrecord_fs._query.schemas.stored_schema import StoredSchema

FIXTURE = Path(__file__).parent / "schema_1"
POINT = pa.struct([("x", pa.float64()), ("tags", pa.list_(pa.string()))])
TENSOR = pa.list_(pa.list_(pa.float64(), 2), 2)
TABLE = pa.table(
    {
        "zip": ["01234", "01234", "99999", "99999"],
        "id": pa.array([0, 1, 2, 3], pa.int16()),
        "ok": [True, None, False, True],
        "fare": [0.1, -0.0, None, 1e300],
        "big": pa.array([2**64 - 1, 0, None, 2**63], pa.uint64()),
        "at": pa.array([0, 1, None, 3], pa.timestamp("ns", "Asia/Tokyo")),
        "on": [dt.date(2020, 1, 2), None, dt.date(1, 1, 1), dt.date(9999, 1, 1)],
        "price": [Decimal("1.10"), None, Decimal("-3.00"), Decimal("0.01")],
        "size": pa.DictionaryArray.from_arrays([2, None, 0, 2], ["S", "M", "L"], ordered=True),
        "ids": [[], [1], None, [1, None, 3]],
        "steps": [[[0.1], [], None], None, [], [[None, 2.0]]],
        "point": pa.array([{"x": 0.1, "tags": []}, None, {}, {"tags": ["a", None]}], POINT),
        "path": pa.array(
            [[{"x": 1.0, "tags": ["a"]}, None, {}], [], None, [None]], pa.list_(POINT)
        ),
        "counts": pa.array([[("a", 1)], None, [], [("b", None)]], pa.map_(pa.string(), pa.int8())),
        "grid": pa.array([[[0.1, 2], [3, 4]], None, [[0, 0], [0, 0]], None], TENSOR),
        "nothing": pa.nulls(4),
    }
)


@pytest.mark.parametrize("options", [{}, {"shards": 3}, {"partition_on": "zip"}])
def test_the_table_comes_back(local, options):
    urls = tfr.write_table(TABLE, local.url("t"), store_schema=True, **options)
    source = local.url("t" if "partition_on" in options else "")
    assert tfr.read_table(source).equals(TABLE, check_metadata=False)
    assert tfr.read_batches(source).read_all() == TABLE
    assert tfr.read_table(tfr.open_dataset(source)[1:]) == TABLE[1:]
    assert tfr.infer_schema(source) == TABLE.schema
    assert tfr.read_table(urls, columns=["path", "fare"]) == TABLE.select(["path", "fare"])


def test_the_engines_give_the_stored_types(local):
    table = TABLE.select(["id", "fare", "at", "point"])
    tfr.write_table(table, url := local.url("t"), store_schema=True)
    assert tfr.scan_arrow(url).to_table() == table
    assert tfr.scan_polars(url).collect()["point"].to_list() == table["point"].to_pylist()
    frame = tfr.read_dask(url, dtype_backend="pyarrow").compute(scheduler="synchronous")
    assert pa.table(frame).select(table.column_names) == table


def test_lists_without_a_type_and_the_views_of_polars_come_back(local):
    table = pa.table({"untyped": [[], None, [None]], "deep": [[[]], [None], None]})
    tfr.write_table(table, local.url("a"), store_schema=True)
    assert tfr.read_table(local.url("a")) == table
    keys = pl.Series(["a", "b"], dtype=pl.Categorical)
    frame = pl.DataFrame({"key": keys, "text": ["x", "y"], "words": [["a", None], []]})
    tfr.write_table(frame, local.url("b"), store_schema=True, partition_on=["key", "text"])
    assert tfr.read_table(local.url("b")) == pa.table(frame)


def test_a_key_whose_type_no_folder_name_gives_back_is_refused(local):
    with pytest.raises(tfr.SchemaError, match="'at' is time64"):
        tfr.write_table({"at": [dt.time(1)]}, local.url(), partition_on="at", store_schema=True)


def random_column(rng, depth=0, lists=0):
    """A type, and a function that gives a value of it or a null."""
    shape = rng.choice(["leaf"] + ["struct"] * (depth < 3) + ["list"] * (lists < 2))
    if shape == "list":
        item, value = random_column(rng, depth + 1, lists + 1)
        made = pa.list_(item), lambda: [value() for _ in range(rng.randrange(3))]
    elif shape == "struct":
        fields = {name: random_column(rng, depth + 1, lists) for name in "ab"[: rng.randint(1, 2)]}
        data_type = pa.struct({name: x[0] for name, x in fields.items()})
        made = data_type, lambda: {name: x[1]() for name, x in fields.items()}
    else:
        leaves = {pa.float64(): rng.random, pa.string(): lambda: "é" * rng.randrange(2)}
        made = rng.choice([*leaves.items(), (pa.bool_(), lambda: rng.random() < 0.5)])
    return made[0], lambda: None if rng.random() < 0.3 else made[1]()


def test_any_nesting_with_nulls_anywhere_comes_back(local):
    rng = random.Random(0)
    columns = {f"c{n}": random_column(rng) for n in range(40)}
    table = pa.table({x: pa.array([f() for _ in range(31)], t) for x, (t, f) in columns.items()})
    table = pa.Table.from_batches(table[1:].to_batches(10))
    tfr.write_table(table, local.url("t"), store_schema=True, shards=2)
    assert tfr.read_table(local.url()) == table


@pytest.mark.parametrize("index_columns", [None, True, ["ids", "point/x"]])
def test_filters_see_the_stored_types(local, index_columns):
    tfr.write_table(
        TABLE, local.url(), partition_on="zip", store_schema=True, index_columns=index_columns
    )
    for condition in (
        pc.field("fare") > 0.05,
        pc.field("big") > pa.scalar(5, pa.uint64()),
        pc.field("zip") == "01234",
        pc.field("size") == "L",
        pc.field("point", "x") == 0.1,
        pc.field("point").is_valid(),
        pc.list_value_length(pc.field("ids")) == 3,
    ):
        names = ["id", "ids", "point", "fare"]
        found = tfr.read_table(local.url(), filters=condition, columns=names)
        assert found == TABLE.filter(condition).select(names), condition


def test_a_frame_comes_back_with_its_dtypes_and_index(local):
    frame = pd.DataFrame(
        {
            "n": pd.array([1, None], "Int32"),
            "size": pd.Categorical(["L", "S"], ["S", "M", "L"], ordered=True),
            "x": [0.1, float("nan")],
            "word": ["a", None],
        },
        index=pd.Index([5, 7], name="key"),
    )
    tfr.write_table(frame, local.url("t"), store_schema=True)
    pd.testing.assert_frame_equal(tfr.read_pandas(local.url("t")), frame)


def test_given_types_are_cast_from_the_stored_ones(local):
    tfr.write_table(TABLE[:1], url := local.url("t"), store_schema=True)
    asked = {"at": pa.timestamp("s", "UTC"), "id": "int64"}
    found = tfr.read_table(url, columns=["at", "id", "point/x"], schema=asked)
    assert found.schema.types == [asked["at"], pa.int64(), pa.float64()]
    assert tfr.read_table(url, schema=TABLE.schema) == TABLE[:1]


def test_a_schema_describes_only_the_shards_that_it_names(local):
    tfr.write_table({"ok": [True]}, local.url("a"), store_schema=True)
    tfr.write_table({"ok": [7]}, local.url("b"))
    assert tfr.read_table(local.url("b"))["ok"].to_pylist() == [7]
    with pytest.warns(UserWarning, match="does not describe this file"):
        assert tfr.read_table(local.url())["ok"].to_pylist() == [1, 7]
    local.put("a", tfr.frame_record({"no": 1}))  # of the same size
    with pytest.raises(tfr.SchemaError, match="'no', which its stored schema lacks"):
        tfr.read_table(local.url("a"))
    tfr.write_table({"ok": [1]}, local.url("a"))
    assert local.names() == ["a", "b"]


def test_concurrent_writes_to_one_folder_keep_every_schema(local):
    def write(n):
        tfr.write_table({f"x{n}": [0.1]}, local.url(f"t{n}"), store_schema=True)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    assert tfr.read_table(local.url()).schema.types == [pa.float64()] * 4


def test_schemas_that_encode_a_column_differently_are_not_mixed(local):
    for unit in ("s", "ms"):
        table = {"at": pa.array([1], pa.timestamp(unit))}
        tfr.write_table(table, local.url(unit), store_schema=True)
    with pytest.raises(tfr.SchemaError, match=r"'at' is both timestamp\[ms\] and timestamp\[s\]"):
        tfr.read_table(local.url())


def test_looking_for_a_schema_costs_at_most_one_request_and_a_refusal_is_absence(s3):
    urls = tfr.write_table({"ok": [True] * 3}, s3.url("t"), shards=3, **s3.options)
    for source, cost in ((s3.url(), 0), (urls, 1)):
        s3.requests()
        tfr.read_table(source, **s3.options)
        assert len([x for x in s3.requests() if "_tfrschema" in x.path]) == cost
    tfr.write_table({"ok": [True]}, s3.url("u"), store_schema=True, **s3.options)
    assert tfr.read_table(s3.url("u"), **s3.options).schema.types == [pa.bool_()]
    s3.proxy.fault = lambda request: "403" if "_tfrschema" in request.path else None
    assert tfr.read_table(s3.url("u"), **s3.options).schema.types == [pa.int64()]


@pytest.mark.parametrize("workers", [False, True])
def test_convert_stores_the_schema_of_parquet(local, tmp_path, workers):
    table = TABLE.drop_columns(["grid", "size"])
    pq.write_table(table, source := tmp_path / "in.parquet")
    with ThreadPoolExecutor(1) as pool:
        tfr.convert(source, local.url("t"), store_schema=True, client=pool if workers else None)
    tfr.convert(local.url(), tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet") == table
    assert tfr.read_table(tfr.convert(local.url(), tmp_path / "copy")) == table


def test_a_stored_folder_of_version_1_is_read_and_a_later_version_is_refused(local):
    shutil.copytree(FIXTURE, local.path)
    assert tfr.read_table(local.url()) == TABLE
    assert tfr.read_table(local.url("zip=99999")) == TABLE[2:].drop_columns("zip")
    assert tfr.write_table(TABLE, local.url(), partition_on="zip", job_id="first") == []
    document = json.loads(local.get("_tfrschema.json"))
    local.put("_tfrschema.json", json.dumps(document | {"version": 2}).encode())
    with pytest.raises(tfr.TFRecordError, match=r"_tfrschema\.json.*upgrade"):
        tfr.read_table(local.url())


def serialized(fields, pandas=None):
    schema = pa.schema(fields, pandas and {"pandas": pandas})
    return {"arrow": base64.b64encode(schema.serialize()).decode()}


def stored_with(local, change):
    tfr.write_table({"a": [1]}, local.url(), store_schema=True, mode="append")
    document = json.loads(local.get("_tfrschema.json"))
    document["schemas"][0] |= change
    local.put("_tfrschema.json", json.dumps(document).encode())
    return local.url()


@pytest.mark.parametrize(
    "change",
    [
        {"markers": [1]},
        {"keys": "a"},
        {"categories": {"a": serialized([])["arrow"]}},
        serialized([("a", "int64")] * 2),
        serialized([(b"\xff", "int64")]),
        serialized([("a", pa.list_(pa.struct([(b"\xff", "int64")])))]),
        serialized([("a/b", "int64"), ("a", pa.struct([("b", "int64")]))]),
        serialized([("a", "int64")], "{"),
        serialized([("a", "int64")], '{"columns": 1}'),
    ],
)
def test_a_malformed_stored_schema_is_refused_by_name(local, change):
    with pytest.raises(tfr.TFRecordError, match=r"_tfrschema\.json.*cannot be used"):
        tfr.read_pandas(stored_with(local, change))


@pytest.mark.parametrize("store_schema", [False, True])
def test_a_partition_key_named_like_a_nested_field_is_refused(local, store_schema):
    table = pa.table({"a/b": [1], "a": [{"b": 2}]})
    with pytest.raises(tfr.SchemaError, match="both be the feature 'a/b'"):
        tfr.write_table(table, local.url(), partition_on="a/b", store_schema=store_schema)
    assert not local.names()


def test_stored_categories_of_two_types_are_refused_by_name(local):
    for value in "a", "b":
        column = pa.array([value]).dictionary_encode()
        tfr.write_table({"kind": column}, local.url(), store_schema=True, mode="append")
    document = json.loads(local.get("_tfrschema.json"))
    numbers = StoredSchema(pa.schema([]), categories={"kind": pa.array([1])})
    document["schemas"].append(
        document["schemas"][0] | {"categories": numbers.to_json()["categories"]}
    )
    next(iter(document["parts"].values()))["schema"] = 1
    local.put("_tfrschema.json", json.dumps(document).encode())
    with pytest.raises(tfr.SchemaError, match=r"part-.*categories.*(string and int64|int64 and)"):
        tfr.read_table(local.url())


def test_pandas_metadata_that_does_not_fit_is_refused_with_a_way_out(local):
    pandas = '{"index_columns": [], "columns": [{"field_name": "a"}]}'
    url = stored_with(local, serialized([("a", "int64")], pandas))
    with pytest.raises(tfr.SchemaError, match=r"part-.*pandas metadata.*dtype_backend"):
        tfr.read_pandas(url)
    assert tfr.read_pandas(url, dtype_backend="numpy_nullable")["a"].tolist() == [1]


@pytest.mark.tensorflow
def test_tensorflow_parses_the_exact_encodings(local):
    tf = pytest.importorskip("tensorflow")
    tfr.write_table(TABLE, url := local.url("t"), store_schema=True)
    kinds = {"fare": tf.string, "big": tf.int64, "ids": tf.int64, "ids#nulls": tf.int64}
    spec = {name: tf.io.VarLenFeature(kind) for name, kind in kinds.items()}
    found = tf.io.parse_example(next(iter(tf.data.TFRecordDataset(url).batch(4))), spec)
    fares = tf.strings.to_number(found["fare"].values, tf.float64)
    assert fares.numpy().tolist() == TABLE["fare"].drop_null().to_pylist()
    assert tf.bitcast(found["big"].values, tf.uint64).numpy().tolist() == [2**64 - 1, 0, 2**63]
    assert [found[x].values.numpy().tolist() for x in ("ids", "ids#nulls")] == [[1, 1, 3], [1]]


@pytest.mark.parametrize(
    ("data_type", "value", "absent"),
    [
        (pa.uint64(), 2**64 - 1, -1),
        (
            pa.timestamp("s"),
            dt.datetime(2026, 1, 1),
            dt.datetime(2026, 1, 1, 0, 0, 0, 1),
        ),
        (pa.date32(), dt.date(2026, 1, 1), dt.date(2026, 1, 2)),
        (pa.decimal128(5, 2), Decimal("2.5"), Decimal("2.501")),
        (pa.float64(), 0.1, 0.2),
    ],
)
def test_a_key_matches_as_the_table_shows_it(local, data_type, value, absent):
    tfr.write_table({"key": pa.array([value], data_type)}, local.url("t"), store_schema=True)
    dataset = pickle.loads(pickle.dumps(tfr.open_dataset(local.url(), key="key")))
    assert [dataset.lookup(value)] == dataset.lookup_many([value]) == [dataset[0]]
    with pytest.raises(KeyError):
        dataset.lookup(absent)


def test_exact_encodings_are_never_read_or_copied_without_their_schema(local):
    tfr.write_table({"x": [0.5]}, local.url("in/a"), store_schema=True)
    plain = tfr.convert(local.url("in/a"), local.url("in/b"), store_schema=False)
    assert list(tfr.read_examples(plain)) == [{"x": [0.5]}]
    tfr.write_table({"y": [1]}, local.url("in/b"))
    with pytest.raises(tfr.SchemaError, match="'x' is wrong without it"):
        tfr.read_table(local.url("in"))
    assert tfr.read_table(local.url("in"), features=False)["x"].to_pylist() == [b"0.5", None]


def test_an_order_that_cannot_be_stored_is_refused(local):
    levels = pa.DictionaryArray.from_arrays([1, 0], ["low", "high"], ordered=True)
    with pytest.raises(tfr.SchemaError, match="order cannot be stored"):
        tfr.write_table(
            {"x": pa.ListArray.from_arrays([0, 2], levels)}, local.url("a"), store_schema=True
        )
