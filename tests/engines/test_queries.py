"""Each engine gives over a scan what it gives over the whole table, and reads no more."""

import contextlib
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import dask
import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pytest

import tfrecord_fs as tfr
from tests.support.processes import python
from tests.support.queries import (
    LITERALS,
    comparable,
    random_condition,
    random_filter,
    random_set,
    random_sql,
    set_with_a_late_feature,
)
from tests.support.samples import flip, framed
from tfrecord_fs._query.filters.filters import parse_where
from tfrecord_fs._query.planner.task import ScanTask

PROJECTIONS = [["id"], ["real", "id", "day"], ["id", "blob", "tags", "word"]]
sweep = pytest.mark.parametrize("turns", [8, pytest.param(60, marks=pytest.mark.slow)])


@pytest.fixture(autouse=True)
def in_this_thread():
    with dask.config.set(scheduler="sync"):
        yield


@pytest.fixture(scope="module", params=["none", "all", "some columns", "some shards"])
def case(request, tmp_path_factory):
    folder = random_set(random.Random(request.param), tmp_path_factory.mktemp("set"), request.param)
    return request.param, folder, tfr.read_table(folder)


@pytest.fixture
def database_of():
    """Opens DuckDB on some tables. A database left open would crash a later test's forked child."""
    with contextlib.ExitStack() as exits:

        def connect(**tables):
            database = exits.enter_context(duckdb.connect())
            for name, table in tables.items():
                database.register(name, table)
            return database

        yield connect


@sweep
@pytest.mark.sweep
def test_pyarrow_keeps_the_rows_of_the_whole_table(case, turns):
    seed, source, whole = case
    rng, records = random.Random(f"{seed}{turns}"), tfr.scan_arrow(source)
    for _ in range(turns):
        condition, columns = random_filter(rng), rng.choice(PROJECTIONS)
        expected = whole.filter(condition).select(columns)
        assert comparable(records.to_table(columns, condition)) == comparable(expected), condition
        assert records.filter(condition).count_rows() == len(expected), condition


@sweep
@pytest.mark.sweep
def test_duckdb_and_where_keep_the_rows_of_a_native_table(database_of, case, turns):
    seed, source, whole = case
    rng = random.Random(f"{seed}{turns}")
    with database_of(records=tfr.scan_arrow(source), whole=whole) as database:
        database.execute("create table native as from whole")

        def rows(table, columns, condition):
            query = f"select {', '.join(columns)} from {table} where {condition} order by id"
            return database.sql(query).fetchall()

        for _ in range(turns):
            text, columns = random_sql(rng, LITERALS), rng.choice(PROJECTIONS)
            assert repr(rows("records", columns, text)) == repr(rows("native", columns, text)), text
            if "'nan'" not in text:  # DuckDB alone orders NaN above all numbers.
                text = f'{text} and ("real" is null or not isnan("real"))'
                found = tfr.read_table(source, columns=["id"], filters=parse_where(text))["id"]
                assert found.to_pylist() == [x for (x,) in rows("native", ["id"], text)], text


@sweep
@pytest.mark.sweep
def test_polars_keeps_the_rows_of_an_eager_frame(case, turns):
    seed, source, whole = case
    rng, frame, eager = (
        random.Random(f"{seed}{turns}"),
        tfr.scan_polars(source),
        pl.DataFrame(whole),
    )
    assert repr(frame.collect().to_dicts()) == repr(eager.to_dicts())
    values = {**LITERALS, "real": list(map(float, LITERALS["real"]))}
    for _ in range(turns):
        condition, columns = random_condition(rng, pl.col, values), rng.choice(PROJECTIONS)
        limit = rng.choice([None, None, 100])
        found = (frame if limit is None else frame.head(limit)).filter(condition).select(columns)
        expected = eager[:limit].filter(condition).select(columns)
        assert repr(found.collect().rows()) == repr(expected.rows()), condition


def selected(frame, seed):
    # pandas cannot combine a nullable mask with an Arrow-backed one that has missing values.
    rng = random.Random(seed)
    names = rng.choice([["word"], ["real"], *[["small", "large", "real", "id", "day"]] * 2])
    return frame[random_condition(rng, frame.__getitem__, {x: LITERALS[x] for x in names})]


@sweep
@pytest.mark.sweep
def test_dask_keeps_the_rows_and_labels_that_pandas_keeps(case, turns):
    seed, source, _ = case
    rng = random.Random(f"{seed}{turns}")
    for backend in [None] if turns < 10 else [None, "pyarrow", "numpy_nullable"]:
        frame = tfr.read_dask(source, blocksize=8000, dtype_backend=backend)
        whole = frame.compute()
        for _ in range(min(turns // 3, 5)):
            state, columns = rng.random(), rng.choice(PROJECTIONS)
            found, expected = selected(frame, state)[columns], selected(whole, state)[columns]
            pd.testing.assert_frame_equal(found.compute(), expected, check_index_type="equiv")
            assert len(found) == len(expected)


@pytest.fixture
def images(tmp_path):
    rng = random.Random(0)
    rows = {"image": [rng.randbytes(200) for _ in range(400)], "label": [*range(100)] * 4}
    rows["score"] = [label / 4 for label in rows["label"]]
    tfr.write_table(rows, tmp_path / "set" / "part", shards=4)
    tfr.build_index(tmp_path / "set", columns=["label", "score"])
    return tmp_path / "set"


@pytest.fixture
def decoded(monkeypatch):
    """The number of rows in each batch of images that a scan produces."""
    counts, batches = [], ScanTask.batches

    def counting(task, parallel=False):
        for batch in batches(task, parallel):
            counts.extend([len(batch)] * ("image" in batch.schema.names))
            yield batch

    monkeypatch.setattr(ScanTask, "batches", counting)
    return counts


@pytest.mark.slow
def test_filters_reach_the_scan(database_of, images, decoded):
    lazy, frame = tfr.scan_polars(images), tfr.read_dask(images)
    database = database_of(records=tfr.scan_arrow(images))
    runs = [
        database.sql("select image from records where label = 3").fetchall,
        lazy.filter(pl.col("label").is_in([3, 500])).select("image").collect,
        lazy.filter(pl.col("score") > 24.6, pl.col("image").bin.size() > 1).collect,
        frame[frame.label == 3].compute,
        frame[frame.label.isin([3, 500])].image.compute,
        frame[(frame.score > 24.6) & ~frame.label.isna()][["image"]].compute,
        frame[frame.label > 2].pipe(lambda x: x[x.label < 4]).compute,
    ]
    for number, run in enumerate(runs):
        decoded.clear()
        assert (len(run()), sum(decoded)) == (4, 4), number


@pytest.mark.slow
def test_counting_reads_no_shard(database_of, s3):
    url = s3.url("set")
    rows = {"image": [bytes(500)] * 300, "label": [0, 1, 2] * 100}
    tfr.write_table(rows, f"{url}/part", shards=2, **s3.options)
    tfr.build_index(url, **s3.options)
    indexed = tfr.read_dask(url, blocksize=30_000, **s3.options)
    tfr.build_index(url, columns=["label"], **s3.options)
    s3.requests()
    assert len(indexed) == 300
    records, frame = tfr.scan_arrow(url, **s3.options), tfr.read_dask(url, **s3.options)
    assert database_of(records=records).sql("select count(*) from records").fetchall() == [(300,)]
    assert records.count_rows(pc.field("label") == 1) == len(frame[frame.label == 1]) == 100
    assert len(tfr.read_dask(url, filters=[("label", "=", 1)], **s3.options)) == 100
    assert not [x for x in s3.requests() if x.method == "GET" and not (x.is_index or x.is_listing)]
    assert tfr.scan_polars(url, **s3.options).select(pl.len()).collect().item() == 300
    assert not [x for x in s3.requests() if x.method == "GET" and not (x.is_index or x.is_listing)]


def test_a_scan_is_read_again_concurrently_and_in_a_self_join(database_of, images):
    records, frame = (pickle.loads(pickle.dumps(tfr.scan_arrow(images))), tfr.scan_polars(images))
    query = "select count(a.image = b.image) from records a join records b using (label)"
    assert database_of(records=records).sql(query).fetchall() == [(1600,)]
    assert frame.join(frame, on="label").collect().height == 1600
    with ThreadPoolExecutor(4) as pool:
        assert (
            list(pool.map(lambda x: len(x()), [records.to_table, frame.collect] * 2)) == [400] * 4
        )


def test_the_options_of_read_table_come_before_what_is_pushed(images):
    options = {"columns": ["score", "label"], "filters": [("label", ">", 89)], "limit": 15}
    records, label = tfr.scan_arrow(images, **options), pc.field("label")
    assert records.to_table() == tfr.read_table(images, **options)
    assert (records.count_rows(), records.count_rows(label > 93)) == (15, 7)
    assert tfr.scan_polars(images, **options).filter(pl.col("label") > 93).collect().height == 7
    assert records.take([11, 0, 11], {"twice": label * 2})["twice"].to_pylist() == [182, 180, 182]
    assert [len(batch) for batch in records.to_batches(batch_size=6)][:2] == [6, 4]
    with pytest.raises(IndexError, match="no row 15"):
        records.take([15])
    with pytest.raises(tfr.SchemaError, match="no column 'image'"):
        records.to_table(filter=pc.field("image") == b"")
    with pytest.raises(tfr.SchemaError, match="'lable'"):
        tfr.scan_polars(images, filters=[("lable", "=", 1)])


def test_damage_fails_a_query_or_is_skipped_in_counts_too(database_of, tmp_path):
    payloads = [tfr.encode_example({"id": i}) for i in range(10)]
    (tmp_path / "odd").write_bytes(framed([*payloads, b"\xff"]))
    skipping = {"on_error": lambda error: None}
    assert tfr.scan_arrow(tmp_path / "odd", **skipping).count_rows() == 10
    assert len(tfr.read_dask(tmp_path / "odd", **skipping)) == 10
    (tmp_path / "bad").write_bytes(flip(framed(payloads), 100))
    options = {"schema": pa.schema({"id": pa.int64()})}
    with pytest.raises(duckdb.Error, match="checksum"):
        database_of(r=tfr.scan_arrow(tmp_path / "bad", **options)).sql("from r").fetchall()
    with pytest.raises(Exception, match="checksum"):
        tfr.scan_polars(tmp_path / "bad", **options).collect()


def test_arrow_writes_a_scan_as_parquet(images, tmp_path):
    records = tfr.scan_arrow(images)
    ds.write_dataset(records, tmp_path / "out", format="parquet")
    assert ds.dataset(tmp_path / "out").to_table() == records.to_table()


@pytest.mark.slow
def test_no_member_crashes_the_interpreter_and_neither_does_exit_during_a_scan(images):
    code = """
        import sys, duckdb, polars as pl, pyarrow as pa, pyarrow.dataset as ds, tfrecord_fs as tfr
        records = tfr.scan_arrow([sys.argv[1]] * 30, limit=100)
        arguments = {
            "filter": [ds.field("label") > 1], "head": [2], "take": [[1]], "sort_by": ["label"],
            "join": [records, "label", None, "left semi"], "replace_schema": [records.schema],
            "join_asof": [ds.dataset(pa.table({"label": [1]})), "label", [], 1],
        }

        def attempt(name, call):
            try:
                call()
            except (NotImplementedError, AttributeError, OSError) as error:
                assert "scan_arrow" in str(error), error
                print(name)

        def use(owner, name):
            member = getattr(owner, name)
            result = member(*arguments.get(name, [])) if callable(member) else member
            return list(result) if hasattr(result, "__next__") else repr(result)

        for owner in (records, records.scanner()):
            for name in (x for x in dir(owner) if not x.startswith("_")):
                attempt(name, lambda: use(owner, name))
        attempt("from_dataset", lambda: ds.Scanner.from_dataset(records).to_table())
        attempt("dataset", lambda: ds.dataset([records, records]).to_table())
        attempt("union", lambda: ds.UnionDataset(records.schema, [records]).to_table())
        records = tfr.scan_arrow([sys.argv[1]] * 30)
        readers = [records.to_batches(), records.scanner().to_reader()]
        readers.append(records.scanner(use_threads=True).to_batches())
        readers.append(pa.RecordBatchReader.from_stream(duckdb.connect().sql("from records")))
        assert all(len(next(reader)) for reader in readers)
        assert len(duckdb.sql("from records limit 1").fetchall()) == 1
        frame = tfr.scan_polars([sys.argv[1]] * 30)
        assert frame.filter(pl.col("label") > 1).first().collect().height
    """
    refused = "children get_fragments replace_schema scan_batches from_dataset dataset union"
    assert python(code, images).split() == refused.split()


def test_a_query_of_every_column_does_not_lose_a_feature_that_the_sample_missed(
    database_of, tmp_path
):
    source = set_with_a_late_feature(tmp_path / "set")
    records, frame = tfr.scan_arrow(source), tfr.scan_polars(source)
    database = database_of(records=records)
    assert records.schema.names == ["id", "label"]
    for run in (
        records.to_table,
        lambda: records.to_table(filter=pc.field("label") == 1),
        lambda: database.sql("from records").fetchall(),
        frame.collect,
        tfr.read_dask(source).compute,
    ):
        with pytest.raises(Exception, match="has the feature 'late'"):
            run()
    assert database.sql("select sum(id) from records").fetchall() == [(136,)]
    assert tfr.scan_polars(source, columns=["id", "label"]).collect().height == 17
    assert tfr.scan_arrow(source, schema={"late": "int64"}).to_table().shape == (17, 3)


def test_dask_finds_no_category_in_an_empty_list(tmp_path):
    kinds = pa.array(["a", "b"]).dictionary_encode()
    tfr.write_table({"kind": kinds}, tmp_path / "a", store_schema=True)
    frame = tfr.read_dask(tmp_path / "a")
    assert [len(frame[mask].compute()) for mask in (frame.kind.isin([]), ~frame.kind.isin([]))] == [
        0,
        2,
    ]


def test_take_refuses_a_null_row_number(images):
    with pytest.raises(ValueError, match="cannot be null"):
        tfr.scan_arrow(images).take([1, None])
