"""Choosing among ten million records with stored columns, beside DuckDB on the same in Parquet."""

import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import tfrecord_fs as tfr
from benchmarks import data
from benchmarks.harness import Row, check_equal, in_turns
from benchmarks.slow_store import served, slow_store
from benchmarks.training import peak_bytes

FOLDER = data.FOLDER / "selections"
RECORDS = 10_000_000


def _write() -> None:
    if (FOLDER / "scores.parquet").exists():
        return
    rng = np.random.default_rng(0)
    ids, text = rng.permutation(RECORDS), pa.array(rng.integers(0, RECORDS, RECORDS)).cast("string")
    rows = pa.table({"id": ids, "text": text})
    tfr.write_table(rows, FOLDER / "rows/part", shards=10, index_columns=True)
    pq.write_table(rows.append_column("n", pa.array(np.arange(RECORDS))), FOLDER / "rows.parquet")
    scores = {"id": np.arange(RECORDS), "score": rng.random(RECORDS, np.float32)}
    pq.write_table(pa.table(scores), FOLDER / "scores.parquet")


def _scored() -> tfr.Dataset:
    return tfr.open_dataset(FOLDER / "rows").with_columns(FOLDER / "scores.parquet", on="id")


def rows() -> Iterator[Row]:
    _write()
    dataset, scored, database = tfr.open_dataset(FOLDER / "rows"), _scored(), duckdb.connect()
    for name in "rows", "scores":
        database.read_parquet(str(FOLDER / f"{name}.parquet")).create_view(name)
    kept = scored.filter("score > 0.1")
    joined = "select n, score from rows left join scores using (id) order by n"
    database.execute(f"create table kept as from ({joined}) where score > 0.1")

    def query(text: str) -> int:
        return len(database.sql(text).to_arrow_table())

    def copy() -> int:
        database.table("kept").to_parquet(str(FOLDER / "kept.parquet"), compression="zstd")
        return len(kept)

    def split() -> int:
        parts = (f"select n from rows where hash(id) % 10 {x} 0" for x in ("<>", "="))
        return sum(map(query, parts))

    cases = {
        "`with_columns` by a key": (lambda: len(_scored()), lambda: query(joined)),
        "`filter`": (
            lambda: len(dataset.filter("id > 1000000")),
            lambda: query("select n from rows where id > 1000000"),
        ),
        "`unique`": (
            lambda: len(dataset.unique("text")),
            lambda: query("select min(n) as n from rows group by text order by n"),
        ),
        "`random_split` by a key": (
            lambda: sum(map(len, dataset.random_split([0.9, 0.1], by="id"))),
            split,
        ),
        "`save`, with a score": (lambda: kept.save(FOLDER / "kept.tfrview") and len(kept), copy),
        "a view's table": (
            lambda: len(tfr.read_table(kept, columns=["id", "score"])),
            lambda: query("select id, score from rows join kept using (n) order by n"),
        ),
    }
    for name, sides in cases.items():
        check_equal(name, *(side() for side in sides))
        ours, theirs = in_turns(*sides, seconds=1)
        yield Row(f"{name}, on ten million records", ours, "DuckDB on Parquet", theirs, 0.33)


def _peak_of_the_whole_job() -> int:
    clean = _scored().filter("score > 0.1").unique("text")
    clean.random_split([0.9, 0.1], by="id")[0].save(FOLDER / "train.tfrview")
    return peak_bytes()


def notes() -> Iterator[str]:
    _write()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        peak = process.submit(_peak_of_the_whole_job).result()
    rng, folder = np.random.default_rng(1), FOLDER / "large"
    if not folder.exists():
        tfr.write_table({"x": [rng.bytes(2000) for _ in range(50_000)]}, folder / "part", shards=8)
    with slow_store(FOLDER) as options:
        dataset = tfr.open_dataset("s3://bench/large", storage_options=options)
        view = dataset[rng.random(len(dataset)) < 0.9]
        served(options)
        used = sum(len(x) + 16 for batch in tfr.Loader(view, buffer_bytes=12 << 20) for x in batch)
        ratio = served(options)[1] / used
    yield (
        f"A process that adds the scores, filters, deduplicates, splits and saves peaks at "
        f"{peak / 1e6:,.0f} MB (goal 1,000). A shuffled epoch of a view that keeps nine records in "
        f"ten fetches {ratio:.2f} times the bytes that it uses (goal 1.3)."
    )
