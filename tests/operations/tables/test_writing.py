"""Tables written as Examples."""

import datetime
import decimal
import math

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tfrecord_fs as tfr
from tests.support import examples as ex
from tfrecord_fs._query.arrow import encode

TENSOR = pa.fixed_shape_tensor(pa.float32(), [2, 2])
COLUMNS = [
    pa.array([True, None, False]),
    pa.array([-128, None, 127], pa.int8()),
    pa.array([0, None, 2**63 - 1], pa.uint64()),
    pa.array([0.5, None, math.inf]),
    pa.array(np.array([0.5, 1, 2], np.float16)),
    *(pa.array(["é", None, ""], x) for x in (pa.string(), pa.large_string(), pa.string_view())),
    pa.array([b"\xff\0", None, b"ab"], pa.binary(2)),
    pa.array([decimal.Decimal("1.10"), None, decimal.Decimal("-3")]),
    *(
        pa.array([0, None, 86_400_000], x)
        for x in (pa.timestamp("ns", "Asia/Tokyo"), pa.duration("s"), pa.date64(), pa.time64("us"))
    ),
    pa.array([datetime.date(1969, 1, 1), None, datetime.date(2024, 2, 29)]),
    pa.array(["b", None, "a"]).dictionary_encode(),
    *(pa.array([[1, 2], None, []], x(pa.int16())) for x in (pa.list_, pa.large_list, pa.list_view)),
    pa.array([["a", "b"], None, ["c", ""]], pa.list_(pa.string(), 2)),
    pa.array([[[1.0], [], None], None, []], pa.list_(pa.list_(pa.float32()))),
    pa.array([[[1, 2]], None, [[3, 4], [5, 6]]], pa.list_(pa.list_(pa.int64(), 2))),
    pa.array([[[1, 2], [3, 4]], None, [[5, 6], [7, 8]]], pa.list_(pa.list_(pa.int8(), 2), 2)),
    TENSOR.wrap_array(pa.array([[1, 2, 3, 4], None, [5, 6, 7, 8]], TENSOR.storage_type)),
    pa.nulls(3),
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out"


def written(data, path, **options):
    return list(tfr.read_examples(tfr.write_table(data, path, **options)))


@pytest.mark.parametrize("column", COLUMNS, ids=lambda column: str(column.type))
def test_a_sliced_and_chunked_table_comes_back_with_its_own_schema(column, path):
    table = pa.table({"x": pa.chunked_array([column[1:], column[:0], column, column[:1]])})
    back = tfr.read_table(tfr.write_table(table, path), schema=table.schema)
    back.validate(full=True)
    assert (back.schema, back.to_pylist()) == (table.schema, table.to_pylist())


def test_a_frame_comes_back_with_its_own_schema(path):
    frame = pd.DataFrame(
        {
            "int": [1, 2, 3],
            "nullable": pd.array([2**62 + 1, None, 3], "Int64"),
            "float": [0.5, math.nan, 2.0],
            "bool": [True, False, True],
            "text": ["a", None, "é"],
            "bytes": [b"\xff", b"", None],
            "category": pd.Categorical(["z", "a", None]),
            "time": pd.to_datetime(["2024-01-01", None, "2024-03-01"]).tz_localize("UTC"),
            "span": pd.to_timedelta([1, 2, None], "s"),
            "arrays": [np.arange(2), np.arange(0), None],
        },
        index=pd.Index(["x", "y", "z"], name="key"),
    )
    tfr.write_table(frame, path)
    back = tfr.read_pandas(path, schema=pa.Schema.from_pandas(frame))
    pd.testing.assert_frame_equal(back, frame)


@pytest.mark.parametrize("levels", [["grade"], ["grade", "id"], ["id"]])
def test_arrow_backed_and_object_columns_and_the_index_come_back(levels, path):
    frame = pd.DataFrame(
        {
            "grade": pd.Categorical(["c", "a", "b"], ordered=True),
            "id": [9, 4, 7],
            "lists": pd.array([[1], None, []], pd.ArrowDtype(pa.list_(pa.int32()))),
            "arrow_text": pd.array(["a", None, ""], pd.ArrowDtype(pa.string())),
            "objects": pd.Series(["a", None, ""], dtype=object),
        }
    ).set_index(levels)
    tfr.write_table(frame, path)
    back = tfr.read_pandas(path, schema=pa.Schema.from_pandas(frame))
    pd.testing.assert_frame_equal(back, frame)


def test_a_named_range_index_is_written_under_the_frames_own_schema(path):
    frame = pd.DataFrame({"a": [1]}, pd.RangeIndex(5, 6, name="id"))
    assert written(frame, path, schema=pa.Schema.from_pandas(frame)) == [{"a": [1], "id": [5]}]


def test_the_columns_of_a_mapping_keep_their_values(path):
    columns = {
        "bytes": np.array([b"a\0b"]),
        "series": pd.Series([math.nan]),
        "tensor": np.arange(4).reshape(1, 2, 2)[:, ::-1],
        "text": np.array(["c\0d"]),
    }
    assert repr(sorted(written(columns, path)[0].items())) == repr(
        [
            ("bytes", [b"a\0b"]),
            ("series", [math.nan]),
            ("tensor", [2, 3, 0, 1]),
            ("text", [b"c\0d"]),
        ]
    )


def test_a_fixed_size_of_zero_is_an_error_and_no_crash(path):
    table = pa.table({"x": pa.array([[], None], pa.list_(pa.int8(), 0))})
    with pytest.raises(tfr.SchemaError, match=r"'x'.*at least one value"):
        tfr.read_table(tfr.write_table(table, path), schema=table.schema)


def test_null_is_absent_and_nan_is_nan(path):
    frame = pd.DataFrame(
        {
            "float": [math.nan, 1.0],
            "objects": pd.Series([None, math.nan], dtype=object).where([True, False], 1.5),
            "lists": [[math.nan], math.nan],
            "text": pd.Series([math.nan, "a"], dtype=object),
        }
    )
    assert repr([dict(sorted(row.items())) for row in written(frame, path)]) == repr(
        [
            {"float": [math.nan], "lists": [math.nan]},
            {"float": [1.0], "objects": [1.5], "text": [b"a"]},
        ]
    )


def test_only_a_named_index_is_written_and_integer_labels_become_names(path):
    frame = pd.DataFrame({0: [np.eye(2, dtype="f4")]}, index=[7])
    assert written(frame, path) == [{"0": [1.0, 0.0, 0.0, 1.0]}]
    assert written(frame.rename_axis("id"), path) == [{"0": [1.0, 0.0, 0.0, 1.0], "id": [7]}]


def test_the_unnamed_index_in_a_table_from_pandas_is_dropped(path):
    table = pa.Table.from_pandas(pd.DataFrame({"a": [1]}, index=["x"]))
    assert written(table, path) == [{"a": [1]}]


def test_losing_the_order_of_categories_warns_with_a_cure_that_works(path):
    sizes = pd.Categorical(["high", "low"], ["low", "mid", "high"], ordered=True)
    frame = pd.DataFrame({"size": sizes})
    with pytest.warns(UserWarning, match=r"'size' loses the order.*astype"):
        tfr.write_table(frame, path)
    back = tfr.read_pandas(path, schema=pa.Schema.from_pandas(frame))
    pd.testing.assert_frame_equal(back.astype(frame.dtypes), frame)


def test_polars_frames_are_written(path):
    schema = {
        "s": pl.String,
        "c": pl.Categorical,
        "l": pl.List(pl.String),
        "a": pl.Array(pl.Int8, 2),
    }
    frame = pl.DataFrame([["a", "x", ["p"], [1, 2]], [None] * 4], schema, orient="row")
    assert written(frame, path, shards=2) == [
        {"s": [b"a"], "c": [b"x"], "l": [b"p"], "a": [1, 2]},
        {},
    ]


@pytest.mark.parametrize(
    "frame", [pd.DataFrame(), pd.DataFrame({"a": [], "b": pd.Series([], dtype=object)})]
)
def test_an_empty_frame_is_an_empty_file(frame, path):
    assert written(frame, path) == []


def test_lost_digits_warn_once_a_column_unless_float32_is_asked_for(path, monkeypatch):
    monkeypatch.setattr(encode, "INPUT_ROWS", 2)
    table = pa.table({"lossy": [0.1] * 9, "exact": [0.5] * 9})
    with pytest.warns(UserWarning, match="'lossy'") as caught:
        tfr.write_table(table, path)
    assert len(caught) == 1
    assert len(written(table, path, schema={"lossy": "float32"})) == 9


@pytest.mark.parametrize(
    "data",
    [
        pa.table({"bad": pa.chunked_array([[1], [2**63]], pa.uint64())}),
        pa.table({"bad": [1e300]}),
        pa.table({"bad": [[1, None]]}),
        pa.table({"bad": [[[[1]]]]}),
        pa.table({"bad": [[{"a": 1}, {"a": None}]]}),
        pa.table({"bad": pa.array([], pa.month_day_nano_interval())}),
        pa.table([[1], [2]], ["bad", "bad"]),
        {"bad": [1, "a"]},
        {"bad": "one string"},
        {"good": [1], "bad": [1, 2]},
        pl.DataFrame({"bad": pl.Series([object()], dtype=pl.Object)}),
        pl.DataFrame({"bad": pl.Series([[1]], dtype=pl.List(pl.Int128))}),
        pd.DataFrame({"bad": [np.ma.array([1, 2], mask=[False, True])]}),
        pd.DataFrame({"bad": [1, "a"]}),
        pd.DataFrame({"bad": [2**70]}),
        pd.DataFrame({"bad": [1j]}),
        pd.DataFrame({("bad", 1): [1]}),
    ],
)
def test_an_impossible_column_is_named_and_nothing_is_published(data, path):
    with pytest.raises(tfr.SchemaError, match="'bad'"):
        tfr.write_table(data, path, shards=2)
    assert list(path.parent.iterdir()) == []


def test_a_schema_casts_first(path):
    assert written({"a": [1], "b": [2]}, path, schema={"a": "string"}) == [{"a": [b"1"], "b": [2]}]
    with pytest.raises(tfr.SchemaError, match="'a'"):
        tfr.write_table({"a": [1.5]}, path, schema={"a": "int64"})


def test_filtering_and_writing_the_record_column_changes_no_byte(path, tmp_path):
    records = [ex.example(z=[i], a=[b"x"]) + ex.UNKNOWN for i in range(4)]
    frame = tfr.read_pandas(ex.write(tmp_path / "in", records), columns=["z", "__record"])
    tfr.write_table(frame[frame.z % 2 == 1][["__record"]], path)
    assert list(tfr.read_records(path)) == records[1::2]
    with pytest.raises(tfr.SchemaError, match="write it alone"):
        tfr.write_table(frame, path)


@pytest.mark.parametrize("as_stream", [False, True])
def test_shards_are_equal_and_in_order(writable, as_stream):
    table = pa.concat_tables([pa.table({"i": range(start, start + 5)}) for start in (0, 5)])
    data, options = table.to_reader() if as_stream else table, writable.options
    urls = tfr.write_table(data, writable.url("t.gz"), shards=3, **options)
    assert writable.names() == [f"t-0000{i}-of-00003.gz" for i in range(3)]
    assert [len(tfr.read_table(url, **options)) for url in urls] == [3, 3, 4]
    assert tfr.read_table(urls, **options) == table


def test_old_shards_are_refused_or_leave_no_trace(local):
    table, url = pa.table({"i": [1]}), local.url("t")
    tfr.write_table(table, url + ".gz", shards=4, build_index=True)
    tfr.write_table(table, url + "-other", shards=1)
    with pytest.raises(FileExistsError, match="overwrite"):
        tfr.write_table(table, url, shards=2)
    tfr.write_table(table, url, shards=2, overwrite=True)
    shards = [name for name in local.names() if "-of-" in name]
    assert shards == ["t-00000-of-00002", "t-00001-of-00002", "t-other-00000-of-00001"]


def test_a_late_failure_leaves_the_old_shards_as_they_were(writable):
    url, options = writable.url("t"), {"shards": 2, "overwrite": True, **writable.options}
    urls = tfr.write_table({"i": [1, 2]}, url, **options)
    with pytest.raises(tfr.SchemaError):
        tfr.write_table({"i": pa.chunked_array([[3], [2**63]], pa.uint64())}, url, **options)
    assert tfr.read_table(urls, **writable.options)["i"].to_pylist() == [1, 2]
    assert not writable.unfinished_uploads()


@pytest.mark.tensorflow
def test_tensorflow_parses_what_is_written(tmp_path):
    import tensorflow as tf

    table = pa.table(
        {
            "i": [0, -(2**63), None],
            "s": pa.array(["no", "", "é"]).dictionary_encode(),
            "f": pa.array([[9], [], [0.5, 1.5]], pa.list_(pa.float32())),
            "steps": [[[9]], [[1, 2], []], [[3]]],
        }
    )[1:]
    records = list(tf.data.TFRecordDataset(tfr.write_table(table, tmp_path / "t.gz"), "GZIP"))
    context, lists, _ = tf.io.parse_sequence_example(
        tf.stack(records),
        {
            name: tf.io.RaggedFeature(x)
            for name, x in zip("isf", (tf.int64, tf.string, tf.float32), strict=True)
        },
        {"steps": tf.io.RaggedFeature(tf.int64)},
    )
    assert {name: x.to_list() for name, x in (context | lists).items()} == {
        "i": [[-(2**63)], []],
        "s": [[b""], ["é".encode()]],
        "f": [[], [0.5, 1.5]],
        "steps": [[[1, 2], []], [[3]]],
    }
