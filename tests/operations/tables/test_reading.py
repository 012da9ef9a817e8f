"""Examples read as tables."""

import datetime
import io
import pickle
import random

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tfrecord_fs as tfr
from tests.support import examples as ex
from tests.support.samples import framed
from tfrecord_fs._query.arrow import inputs
from tfrecord_fs._query.planner import stream
from tfrecord_fs._query.planner.query import Query
from tfrecord_fs._query.schemas.hive import values_in
from tfrecord_fs._shards.sources.opening import open_source

EMPTY = ex.feature([], int)


def read_stream(source, **options):
    return tfr.read_batches(source, **options).read_all()


@pytest.fixture(params=[tfr.read_table, read_stream])
def read(request):
    return request.param


@pytest.fixture
def file(tmp_path):
    return lambda *payloads, name="data": ex.write(tmp_path / name, payloads)


@pytest.fixture(params=[1, 4 << 20], ids=["a chunk a record", "one chunk"])
def any_chunks(request, monkeypatch):
    monkeypatch.setattr(inputs, "INPUT_BYTES", request.param)
    monkeypatch.setattr(inputs, "_BYTES_PER_COLUMN", 0)


@pytest.fixture
def late(file, tmp_path):
    """Forty shards, with the given record in one that no sample looks at."""

    def write(payload):
        for i in range(40):
            file(payload if i == 38 else ex.example(a=[i], nothing=b""), name=f"part-{i:02}")
        return tmp_path

    return write


def test_types_follow_the_records(read, file, any_chunks):
    path = file(
        ex.example(one=[1], some=EMPTY, gaps=EMPTY, never=b"", text=[b"a"]),
        ex.example(one=[2], some=[1], gaps=b"", real=[0.5]) + ex.feature_lists(steps=[[1], []]),
        ex.example(one=[3], some=[1, 2], gaps=[7], text=b"") + ex.feature_lists(steps=[]),
        b"",
    )
    expected = {
        "gaps": [None, None, 7, None],
        "never": pa.nulls(4),
        "one": [1, 2, 3, None],
        "real": pa.array([None, 0.5, None, None], pa.float32()),
        "some": [[], [1], [1, 2], None],
        "steps": [None, [[1], None], [], None],
        "text": [b"a", None, None, None],
    }
    assert read(path) == pa.table(expected)
    assert tfr.infer_schema(path) == pa.table(expected).schema
    assert read(path, lists=True)["gaps"].to_pylist() == [[], None, [7], None]


@pytest.mark.parametrize("seed", range(5))
def test_any_encoding_in_any_chunks_gives_its_meaning(read, file, any_chunks, seed):
    payloads, meanings = ex.random_records(random.Random(seed), 60, 0.1)
    table = read(file(*payloads), lists=True)
    table.validate(full=True)
    assert table.to_pylist() == [{x: row.get(x) for x in table.column_names} for row in meanings]


def test_every_store_reads(read, store):
    url = store.put("data", framed([ex.example(a=[i]) for i in range(3)]))
    assert read(url, **store.options).to_pydict() == {"a": [0, 1, 2]}


def test_a_pipe_is_read_once(read):
    class Pipe(io.BytesIO):
        def seekable(self):
            return False

    assert read(Pipe(framed([ex.example(a=[1])] * 3))).to_pydict() == {"a": [1, 1, 1]}


def test_no_records_and_no_features_are_tables_too(read, file):
    assert read(file()).shape == (0, 0)
    assert read(file(b"", b"")).shape == (2, 0)
    assert tfr.read_pandas(file(b"", b"")).shape == (2, 0)


def test_columns_come_in_the_order_asked_with_the_special_ones(read, file, any_chunks):
    payloads = [ex.example(a=[i], b=[b"x"]) for i in range(3)]
    paths = [file(*payloads[:2], name="x"), file(name="y"), file(payloads[2], name="z")]
    table = read(paths, columns=["__record", "a", "__filename", "__index"])
    assert list(table.to_pydict().items()) == [
        ("__record", payloads),
        ("a", [0, 1, 2]),
        ("__filename", [paths[i].as_posix() for i in (0, 0, 2)]),
        ("__index", [0, 1, 2]),
    ]


@pytest.mark.parametrize("options", [{"columns": ["typo"]}, {"text": ["typo"]}])
def test_an_unknown_name_is_an_error(read, file, options):
    with pytest.raises(tfr.SchemaError, match="no feature 'typo'"):
        read(file(ex.example(a=[1])), **options)


def test_text_is_for_the_names_given_or_for_all_that_are_utf8(read, file, any_chunks):
    path = file(ex.example(a=[b"x"], b=[b"x"], c=[b"y", b"z"]), ex.example(b=[b"\xff"]))
    assert read(path, text=True).schema.types == [pa.string(), pa.binary(), pa.list_(pa.string())]
    assert read(path, text=["a"]).schema.types == [pa.string(), pa.binary(), pa.list_(pa.binary())]
    with pytest.raises(tfr.SchemaError, match=r"record 1 of .*'b'.*not UTF-8"):
        read(path, text=["b"])


@pytest.mark.parametrize(
    ("values", "given", "expected"),
    [
        ([1], "bool", True),
        ([-3], "int8", -3),
        ([2**40], "float64", 2.0**40),
        ([2.0], pa.int32(), 2),
        ([86400], "timestamp[s]", datetime.datetime(1970, 1, 2)),
        ([b"2024-02-03"], pa.date32(), datetime.date(2024, 2, 3)),
        ([5], pa.list_(pa.uint8()), [5]),
        ([1, 2, 3, 4], pa.list_(pa.list_(pa.int16(), 2), 2), [[1, 2], [3, 4]]),
        ([], "string", None),
    ],
)
def test_a_type_can_be_given(read, file, values, given, expected):
    table = read(file(b"", ex.example(x=values, other=[1])), schema={"x": given})
    assert table.to_pydict() == {"other": [None, 1], "x": [None, expected]}


@pytest.mark.parametrize(
    ("fits", "misfit", "given"),
    [
        ([1], [2], "bool"),
        ([1], [128], "int8"),
        ([1], [2**53 + 1], "float64"),
        ([1.0], [1.5], "int64"),
        ([1], [1, 2], "int64"),
        ([1, 2], [1], pa.list_(pa.int64(), 2)),
        ([], [1], "string"),
        ([], [b"1"], "int64"),
        ([], [1], pa.list_(pa.list_(pa.int64()))),
    ],
)
def test_a_value_that_does_not_fit_names_its_record(read, file, fits, misfit, given):
    path = file(*(ex.example(x=values) for values in (fits, fits, misfit, fits)))
    with pytest.raises(tfr.SchemaError, match=r"record 2 of .*data, feature 'x' does not fit"):
        read(path, schema={"x": given})


def test_a_whole_schema_chooses_the_columns(read, file):
    schema = pa.schema([("z", pa.string()), pa.field("a", pa.int8(), nullable=False)])
    table = read(file(ex.example(a=[1], b=[2])), schema=schema)
    assert (table.schema, table.to_pylist()) == (schema, [{"z": None, "a": 1}])
    with pytest.raises(tfr.SchemaError, match=r"record 1 .* not nullable"):
        read(file(ex.example(a=[1]), b""), schema=schema)


def test_two_kinds_name_both_records(read, file):
    paths = [file(b"", ex.example(a=[1]), name="x"), file(ex.example(a=[b"1"]), name="y")]
    with pytest.raises(tfr.SchemaError, match=r"'a' .* record 1 of .*x but .* record 0 of .*y"):
        read(paths)


@pytest.mark.parametrize("features", [{"new": [1]}, {"a": [1, 2]}, {"nothing": [1]}])
def test_what_the_sample_missed_is_never_dropped(late, features):
    folder, ((name, values),) = late(ex.example(**features)), features.items()
    table = tfr.read_table(folder)
    assert table[name][38].as_py() in (values, values[0])
    with pytest.raises(tfr.SchemaError, match=rf"part-38.*'{name}'.*infer_schema"):
        read_stream(folder)
    assert read_stream(folder, schema=tfr.infer_schema(folder)) == table


def test_a_resolved_schema_can_be_pickled(late):
    schema = Query(open_source(late(b""), text=True)).schema()
    assert pickle.loads(pickle.dumps(schema)) == schema


def test_other_records_are_errors_to_which_on_error_applies(read, file, any_chunks):
    first = ex.example(a=[0])
    path, errors = file(first, b"\x09" + bytes(8), b"junk", ex.example(a=[3])), []
    with pytest.raises(tfr.CorruptRecordError, match="not an Example") as caught:
        read(path)
    error = caught.value
    assert (error.url, error.record, error.offset) == (path.as_posix(), 1, len(first) + 16)
    table = read(path, columns=["a", "__index"], on_error=errors.append)
    assert table.to_pydict() == {"a": [0, 3], "__index": [0, 3]}
    assert [error.record for error in errors] == [1, 2]


def test_limit_counts_rows_and_looks_no_further(file):
    path = file(ex.example(a=[0]), b"junk", ex.example(a=[2]), ex.example(b=[3]), b"junk")
    assert tfr.read_table(path, limit=1).to_pydict() == {"a": [0]}
    assert tfr.read_table(path, limit=0).to_pydict() == {"a": [], "b": []}
    with pytest.warns(UserWarning, match="record 1 "):
        assert tfr.read_table(path, limit=2, on_error="skip").to_pydict() == {"a": [0, 2]}


def test_batches_have_the_size_asked_across_files(file, any_chunks):
    paths = [file(*[ex.example(a=[i])] * 5, name=str(i)) for i in range(2)]
    batches = [batch["a"].to_pylist() for batch in tfr.read_batches(paths, batch_size=4)]
    assert batches == [[0, 0, 0, 0], [0, 1, 1, 1], [1, 1]]


def test_an_indexed_gzip_file_is_inflated_in_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "_INFLATED_BYTES", 1 << 19)
    rng = random.Random(0)
    table = pa.table({"a": [rng.randbytes(1000) for _ in range(3000)], "i": range(3000)})
    (url,) = tfr.write_table(table, tmp_path / "data.gz", build_index=True)
    source = open_source(url)
    assert len(stream._parts_to_inflate(source.whole_files(), source.options)) > 2
    with tfr.configure(threads=3):
        assert tfr.read_table(url) == table


def test_folders_that_are_not_utf8_keep_different_values(read, file, tmp_path):
    file(ex.example(a=[1]), name="set/k=%E8/part")
    file(ex.example(a=[2]), name="set/k=%E9/part")
    assert read(tmp_path / "set").to_pydict() == {"a": [1, 2], "k": [r"\xe8", r"\xe9"]}
    assert values_in("k=\udce9/part") == {"k": r"\xe9"}  # as Linux lists a name in Latin-1


def test_folders_are_columns(read, file, tmp_path):
    file(ex.example(a=[1]), name="k=0/day=1/city=S%C3%A3o%2FP/part")
    file(ex.example(a=[2], day=[2]), name="k=0/day=02/city=__HIVE_DEFAULT_PARTITION__/part")
    root = tmp_path / "k=0"
    assert read(root).to_pydict() == {"a": [2, 1], "city": [None, "São/P"], "day": [2, 1]}
    assert read(root / "day=1", columns=["city"]).to_pydict() == {"city": ["São/P"]}
    file(ex.example(day=[4]), name="k=0/day=3/part")
    with pytest.raises(tfr.SchemaError, match="'day' is 4, but its folder says 3"):
        read(root)


def test_pandas_keeps_integers_exact_and_bytes_comparable(file):
    path = file(ex.example(i=[1], big=[2**62 + 1], pay=[b"Cash"], ids=[1, 2]), ex.example(i=[2]))
    frame = tfr.read_pandas(path)
    assert frame.dtypes.astype(str).to_dict() == {
        "big": "Int64",
        "i": "int64",
        "ids": "list<item: int64>[pyarrow]",
        "pay": "binary[pyarrow]",
    }
    assert frame[frame.pay == "Cash"].big.tolist() == [2**62 + 1]
    frame.loc[0, "i"] = 5
    assert tfr.read_pandas(path, dtype_backend="pyarrow").i.dtype == pd.ArrowDtype(pa.int64())
    assert tfr.read_pandas(path, dtype_backend="numpy_nullable").i.dtype == "Int64"


@pytest.fixture
def dataset(file, tmp_path):
    for day in range(2):
        payloads = (ex.example(i=[i], ids=[i] * (i % 3)) for i in range(50 * day, 50 * day + 50))
        file(*payloads, name=f"day={day}/part")
    return tfr.open_dataset(tmp_path)


def test_take_table_has_the_same_types_in_every_call(dataset):
    table = dataset.take_table([-3, 1, 1])
    assert table.to_pydict() == {"day": [1, 0, 0], "i": [97, 1, 1], "ids": [[97], [1], [1]]}
    assert table.schema == dataset.take_table([]).schema == dataset.schema
    rows = dataset[10::2].take_table([1, 0], columns=["__index", "i"]).to_pydict()
    assert rows == {"__index": [12, 10], "i": [12, 10]}


def test_duckdb_and_polars_query_a_dataset_more_than_once(dataset):
    for _ in range(2):
        assert duckdb.sql("select sum(i) from dataset where day = 1").fetchall() == [(3725,)]
        assert pl.scan_arrow_c_stream(dataset).collect()["i"].sum() == 4950


def test_the_stream_of_a_view_has_its_rows(dataset):
    view = dataset.shuffle(0)[:30]
    assert pa.table(view) == view.take_table(range(30))
    assert pa.table(view)["i"].to_pylist() == [x["i"][0] for x in view.map(tfr.decode_example)]
    with pytest.raises(TypeError, match="map"):
        view.map(len).take_table([0])


def test_an_unknown_argument_is_named(read, local):
    with pytest.raises(
        TypeError, match=r"^read_\w+\(\) got an unexpected keyword argument 'nrows'"
    ):
        read(local.put("data", framed([ex.example(a=[1])])), nrows=1)


def test_a_mapped_dataset_has_no_schema_and_says_why(local):
    mapped = tfr.open_dataset(local.put("data", framed([ex.example(a=[1])]))).map(len)
    assert not hasattr(mapped, "schema")
    with pytest.raises(TypeError, match="before map"):
        mapped.take_table([0])
