"""Queries from DuckDB on the slow store, beside the same rows as Parquet."""

import functools
import gzip
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import duckdb
import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

import tfrecord_fs as tfr
from benchmarks import data
from benchmarks.harness import Row, best, check_equal
from benchmarks.slow_store import served, slow_store
from benchmarks.traffic import Traffic

FOLDER = data.FOLDER / "queries"
IMAGES, EVENTS = 10_000, 500_000
TIME_GOAL = 0.67  # at most 1.5 times Parquet's time
STORED = {"images": ["label"], "days": ["ts"], "sorted": ["ts"]}


class Case(NamedTuple):
    work: str
    data_set: str
    sql: str
    bytes_goal: float  # as a multiple of Parquet's bytes


CASES = [
    Case("`count(*)` of 129 MB of images", "images", "select count(*) from records", 1),
    Case("a count by class", "images", "select label, count(*) from records group by 1", 1),
    Case("the images of one class in 100", "images", "from records where label = 7", 0.05),
    Case("one of ten `day=` folders, gzip", "days", "from records where day = 3", 1.5),
    Case(
        "4% of a sorted timestamp, gzip by another tool",
        "sorted",
        f"select * exclude (ids) from records where ts >= {EVENTS * 43 // 100} "
        f"and ts < {EVENTS * 47 // 100}",
        2,
    ),
]


def rows() -> Iterator[Row]:
    with slow_store(FOLDER) as options:
        _prepare(options)
        for case in CASES:
            _traffic_of(case, options)  # It checks that both sides give the same answer.
            ours, theirs = (
                best(functools.partial(run, case, options)) for run in (_ours, _parquet)
            )
            yield Row(case.work, ours, "Parquet", theirs, TIME_GOAL)


def traffic() -> Iterator[Traffic]:
    with slow_store(FOLDER) as options:
        _prepare(options)
        for case in CASES:
            yield from _traffic_of(case, options)


def _traffic_of(case: Case, options: dict) -> list[Traffic]:
    served(options)
    ours, our_cost = _ours(case, options), served(options)
    theirs, their_cost = _parquet(case, options), served(options)
    check_equal(case.work, _normalized(ours), _normalized(theirs))
    share = f"{our_cost[1] / their_cost[1]:.3g} times Parquet's bytes, goal {case.bytes_goal:g}"
    return [
        Traffic(f"{case.work} ({share})", *our_cost),
        Traffic(f"{case.work}, as Parquet", *their_cost),
    ]


def _normalized(table: pa.Table) -> list[str]:
    return sorted(map(repr, table.select(sorted(table.column_names)).to_pylist()))


def _ours(case: Case, options: dict) -> pa.Table:
    return _answer(case, tfr.scan_arrow(**_place(case.data_set), storage_options=options))


def _parquet(case: Case, options: dict) -> pa.Table:
    # With s3fs's own read-ahead, reading a small column would download the columns after it.
    fs = fsspec.filesystem("s3", default_cache_type="none", **options)
    fs.invalidate_cache()  # Both sides list the files for each query.
    path = f"bench/parquet/{case.data_set}"
    return _answer(case, ds.dataset(path, filesystem=fs, partitioning="hive"))


def _answer(case: Case, records: ds.Dataset) -> pa.Table:
    with duckdb.connect() as database:
        database.execute("set enable_progress_bar = false")
        database.register("records", records)
        return pa.table(database.sql(case.sql))


def _place(data_set: str) -> dict:
    return {"source": f"s3://bench/{data_set}", "index_url": f"s3://bench/indexes/{data_set}"}


def _prepare(options: dict) -> None:
    """Write the data once. The store is read-only, so the indexes are written into its folder."""
    if not (done := FOLDER / "written").exists():
        shutil.rmtree(FOLDER, ignore_errors=True)
        _write_data()
        done.touch()
    for name, columns in STORED.items():
        where = {"index_url": FOLDER / "indexes" / name, "storage_options": options}
        tfr.build_index(f"s3://bench/{name}", columns=columns, progress=False, **where)


def _write_data() -> None:
    rng = np.random.default_rng(5)
    pictures = [rng.bytes(size) for size in rng.integers(11_000, 14_800, IMAGES)]
    # DuckDB counts by reading the first column, so Parquet gets the cheap one first too.
    images = pa.table({"label": rng.integers(0, 100, IMAGES), "image": pictures})
    for number, part in enumerate(_parts(images, 8)):
        _write_both(part, f"images/part-{number}")
    events = _events(rng)
    for number, part in enumerate(_parts(events, 10)):
        _write_both(part, f"days/day={number}/part", ".gz")
        plain = _write_both(part, f"sorted/part-{number}")
        plain.with_suffix(".gz").write_bytes(gzip.compress(plain.read_bytes(), 6))
        plain.unlink()


def _events(rng: np.random.Generator) -> pa.Table:
    """Rows like those of `data.table`, with a rising `ts`."""
    stems = (b"cash", b"card", b"north")
    words = pa.array([b"%s-%d" % (stem, i) for stem in stems for i in range(300)])
    columns = {f"int_{i}": rng.integers(0, 10 ** (i + 1), EVENTS) for i in range(8)}
    columns |= {f"float_{i}": rng.normal(size=EVENTS).round(2).astype("f4") for i in range(8)}
    columns |= {f"text_{i}": words.take(rng.integers(0, 900, EVENTS)) for i in range(3)}
    ends = np.cumsum(rng.integers(1, 6, EVENTS))
    columns["ids"] = pa.ListArray.from_arrays([0, *ends], rng.integers(0, 1000, ends[-1]))
    return pa.table({**columns, "ts": np.arange(EVENTS)})


def _parts(table: pa.Table, count: int) -> list[pa.Table]:
    size = len(table) // count
    return [table.slice(number * size, size) for number in range(count)]


def _write_both(table: pa.Table, name: str, suffix: str = "") -> Path:
    """One shard, and its rows as a Parquet file with pyarrow's defaults."""
    parquet = FOLDER / "parquet" / f"{name}.parquet"
    parquet.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, parquet)
    tfr.write_table(table, FOLDER / f"{name}{suffix}")
    return FOLDER / f"{name}{suffix}"
