"""Every public function, method and command once, on 100 records and on many, beside a peer.

The data is that of no other suite. Ray, Spark, messages, TensorBoard's logs and the viewer need
servers or peers of their own, so their suites time them.
"""

import contextlib
import functools
import os
import pickle
import tempfile
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import torch  # noqa: F401 - A trainer has it, and its objects slow the garbage collector down.

import tfrecord_fs as tfr
from benchmarks.harness import Row, best
from tfrecord_fs._cli.main import main

SIZES = 100, 200_000
_NOTICED_SECONDS = 0.02
Work = Callable[[], object]
Case = tuple[str, Work, str, Work]


def reviews(count: int) -> pa.Table:
    rng = np.random.default_rng(count)
    words = np.array(["good", "late", "broken", "cheap", "would buy again", "ünusual", "ok"])
    texts = [" ".join(rng.choice(words, n)) for n in rng.integers(1, 30, min(count, 5000))]
    offsets = np.arange(count + 1, dtype=np.int32) * 24
    return pa.table(
        {
            "id": rng.permutation(count),
            "stars": pa.array(rng.integers(1, 6, count), mask=rng.random(count) < 0.1),
            "text": pa.array(texts).take(rng.integers(len(texts), size=count)),
            "vector": pa.ListArray.from_arrays(offsets, rng.random(count * 24, np.float32)),
        }
    )


def drain(items: object) -> None:
    deque(items, 0)


def command(*arguments: object) -> Work:
    def run() -> None:
        with open(os.devnull, "w") as sink, contextlib.redirect_stdout(sink):
            main(list(map(str, arguments)), standalone_mode=False)

    return run


class Files:
    """The same rows as TFRecord, Parquet and JSON Lines, and a place for each output."""

    def __init__(self, folder: Path, count: int) -> None:
        self.folder, self.table, self._outputs = folder, reviews(count), 0
        self.records, self.parquet, self.lines = (folder / x for x in ("a", "a.parquet", "a.jsonl"))
        tfr.write_table(self.table, self.records)
        tfr.build_index(self.records, key="id")
        pq.write_table(self.table, self.parquet)
        self.table.to_pandas().to_json(self.lines, orient="records", lines=True)
        tfr.write_table(
            self.table, stored := folder / "stored", index_columns=["id", "stars", "text"]
        )
        self.stored = stored  # A copy whose columns can be read alone, as Parquet's can.
        self.payloads = list(tfr.read_records(self.records))
        self.database = duckdb.connect()
        self.database.read_parquet(str(self.parquet)).create_view("records")

    def new(self, suffix: str = "") -> Path:
        self._outputs += 1
        return self.folder / "out" / f"{self._outputs}{suffix}"

    def read(self, **options: object) -> pa.Table:
        return pq.read_table(self.parquet, **options)

    def write(self) -> None:
        pq.write_table(self.table, self.folder / "b.parquet")

    def sql(self, query: str) -> Work:
        return lambda: self.database.sql(query).to_arrow_table()

    def stream(self) -> None:
        drain(tfr.read_records(self.records))


def _records(f: Files) -> Iterator[Case]:
    payloads, source = f.payloads, f.records
    rows, pickled = f.table.to_pylist(), pickle.dumps(payloads)
    spec = {"id": tfr.FixedLenFeature([], "int64"), "vector": tfr.FixedLenFeature([24], "float32")}

    def write(writer: object) -> None:
        with writer:
            writer.write_many(payloads)

    def copy() -> None:
        (f.folder / "copy").write_bytes(source.read_bytes())

    def in_protobuf() -> None:
        drain(map(tfr.Example.FromString, payloads))

    def plain_loop() -> None:
        drain(map(tfr.decode_example, tfr.read_records(source)))

    def dump() -> None:
        (f.folder / "copy").write_bytes(pickle.dumps(payloads))

    yield "list_files", lambda: tfr.list_files(source), "`os.stat`", source.stat
    yield "read_records", f.stream, "unpickling a list", lambda: pickle.loads(pickled)
    yield "read_examples", lambda: drain(tfr.read_examples(source)), "a plain loop", plain_loop
    yield (
        "decode_example",
        lambda: drain(map(tfr.decode_example, payloads)),
        "protobuf",
        in_protobuf,
    )
    yield "parse_examples", lambda: tfr.parse_examples(payloads, spec), "protobuf", in_protobuf
    encode, dumps = (lambda x=x: drain(map(x, rows)) for x in (tfr.encode_example, pickle.dumps))
    yield "encode_example", encode, "`pickle.dumps`", dumps
    frame, digest = (lambda x=x: drain(map(x, payloads)) for x in (tfr.frame_record, zlib.crc32))
    yield "frame_record", frame, "`zlib.crc32`", digest
    yield "RecordWriter", lambda: write(tfr.RecordWriter(f.new())), "pickling a list", dump
    sharded = lambda: write(tfr.ShardedWriter(f.new("-{shard}"), max_records=50_000))  # noqa: E731
    yield "ShardedWriter", sharded, "pickling a list", dump
    yield "verify", lambda: tfr.verify(source), "`read_records`", f.stream
    yield "repair", lambda: tfr.repair(source, f.new()), "copying the file", copy
    index = lambda: tfr.build_index(source, index_url=f.new())  # noqa: E731
    yield "build_index", index, "`read_records`", f.stream
    parts = lambda: tfr.build_index(source, index_url=f.new(), parts=True)  # noqa: E731
    yield "build_index, parts", parts, "writing Parquet", f.write
    yield (
        "export_dali_index",
        lambda: tfr.export_dali_index(source, f.new()),
        "`read_records`",
        f.stream,
    )
    pc.list_flatten(f.table["vector"]).to_numpy().tofile(raw := f.folder / "vectors.bin")
    fixed = lambda: tfr.open_fixed_length(raw, 96).to_numpy("f4")  # noqa: E731
    yield "open_fixed_length, to_numpy", fixed, "`np.fromfile`", lambda: np.fromfile(raw, "f4")


def _tables(f: Files) -> Iterator[Case]:
    source, frame = f.records, f.table.to_pandas()
    chosen = {"filters": [("stars", "=", 5)], "columns": ["id"]}

    def to_lines() -> None:
        pd.read_parquet(f.parquet).to_json(f.folder / "b.jsonl", orient="records", lines=True)

    def from_lines() -> None:
        pd.read_json(f.lines, lines=True).to_parquet(f.folder / "b.parquet")

    def rewrite() -> None:
        pq.write_table(f.read(), f.folder / "b.parquet")

    cases: dict[str, tuple[Work, Work]] = {
        "read_table": (lambda: tfr.read_table(source), f.read),
        "read_table, filtered stored columns": (
            lambda: tfr.read_table(f.stored, **chosen),
            lambda: f.read(**chosen),
        ),
        "read_pandas": (lambda: tfr.read_pandas(source), lambda: pd.read_parquet(f.parquet)),
        "read_batches": (lambda: drain(tfr.read_batches(source)), f.read),
        "infer_schema": (lambda: tfr.infer_schema(source), f.read),
        "scan_arrow": (
            lambda: tfr.scan_arrow(source).to_table(),
            lambda: ds.dataset(f.parquet).to_table(),
        ),
        "scan_polars": (
            lambda: tfr.scan_polars(source).collect(),
            lambda: pl.read_parquet(f.parquet),
        ),
        "read_dask": (
            lambda: tfr.read_dask(source).compute(),
            lambda: dd.read_parquet(f.parquet).compute(),
        ),
        "write_table": (lambda: tfr.write_table(f.table, f.new()), f.write),
        "write_dask": (
            lambda: tfr.write_dask(dd.from_pandas(frame[["id", "text"]], 2), f.new()),
            lambda: dd.from_pandas(frame[["id", "text"]], 2).to_parquet(f.new()),
        ),
        "convert, to Parquet": (lambda: tfr.convert(source, f.new(".parquet")), rewrite),
        "convert, from Parquet": (lambda: tfr.convert(f.parquet, f.new()), rewrite),
        "convert, to JSON Lines": (lambda: tfr.convert(source, f.new(".jsonl")), to_lines),
        "convert, from JSON Lines": (lambda: tfr.convert(f.lines, f.new()), from_lines),
    }
    yield from ((name, ours, "the same on Parquet", peer) for name, (ours, peer) in cases.items())
    yield "describe", lambda: tfr.describe(source), "DuckDB", f.sql("summarize records")


def _datasets(f: Files) -> Iterator[Case]:
    dataset, count = tfr.open_dataset(f.records, key="id"), len(f.table)
    some = np.random.default_rng(0).permutation(count)[:2000].tolist()
    scores = pa.table({"id": np.arange(count), "score": np.ones(count)})
    decoded, half = dataset.map(tfr.decode_example), dataset[::2]
    f.database.register("scores", scores)

    def by_offset() -> None:
        with open(f.records, "rb", 0) as file:
            drain(os.pread(file.fileno(), 300, n * 200) for n in some)

    def take_rows() -> None:
        f.read().take(some)

    def plain_loop() -> None:
        drain(map(tfr.decode_example, tfr.read_records(f.records)))

    def loaded(source: tfr.Dataset, **options: object) -> Work:
        return lambda: drain(tfr.Loader(source, **options))

    opened = lambda: len(tfr.open_dataset(f.records))  # noqa: E731
    yield "open_dataset, len", opened, "Parquet's footer", lambda: pq.read_metadata(f.parquet)
    yield "dataset[i]", lambda: drain(map(dataset.__getitem__, some)), "`os.pread`", by_offset
    yield "locate", lambda: drain(map(dataset.locate, some)), "`os.pread`", by_offset
    yield "take", lambda: dataset.take(some), "`os.pread`", by_offset
    yield "take_table", lambda: dataset.take_table(some), "Parquet's take", take_rows
    in_set = lambda: f.read(filters=pc.field("id").isin(some))  # noqa: E731
    yield "lookup_many", lambda: dataset.lookup_many(some), "Parquet's filter", in_set
    one = lambda: f.read(filters=[("id", "=", 7)])  # noqa: E731
    yield "lookup", lambda: dataset.lookup(7), "Parquet's filter", one
    shuffled = lambda: [f.payloads[n] for n in np.random.permutation(count)] and f.stream()  # noqa: E731
    for name, view in {
        "shuffle": dataset.shuffle(0),
        "shard": dataset.shard(0, 2),
        "concat": tfr.concat([half, half]),
        "mix": tfr.mix([half, half]),
    }.items():
        yield name, lambda view=view: drain(view), "a read and a shuffled list", shuffled
    yield "map", lambda: drain(decoded), "a plain loop", plain_loop
    yield (
        "filter",
        lambda: dataset.filter("stars = 5"),
        "DuckDB",
        f.sql("from records where stars = 5"),
    )
    stored = tfr.open_dataset(f.stored)
    distinct = f.sql("select min(id) from records group by text")
    yield "unique, stored columns", lambda: stored.unique("text"), "DuckDB", distinct
    join = f.sql("select score from records left join scores using (id)")
    yield (
        "with_columns, stored columns",
        lambda: stored.with_columns(scores, on="id"),
        "DuckDB",
        join,
    )
    split = f.sql("select hash(text) % 10 from records")
    yield (
        "random_split, stored columns",
        lambda: stored.random_split([0.9, 0.1], by="text"),
        "DuckDB",
        split,
    )
    ids = lambda: pq.write_table(scores.select(["id"]), f.folder / "b.parquet")  # noqa: E731
    yield "save", lambda: half.save(f.new(".tfrview")), "its numbers as Parquet", ids
    yield "Loader, payloads", loaded(dataset), "a read and a shuffled list", shuffled
    yield "Loader, decoded dicts", loaded(decoded), "a plain loop", plain_loop
    everything = lambda: f.read().take(np.random.permutation(count))  # noqa: E731
    for name in "numpy", "torch", "arrow":
        yield (
            f"Loader, {name}",
            loaded(dataset, batch_format=name, fill=0),
            "Parquet's take",
            everything,
        )


def _other_formats(f: Files) -> Iterator[Case]:
    folder, rows = f.folder / "tfds/1.0.0", f.table.slice(0, 20_000).drop_columns("stars")
    features = {"id": "int64", "text": tfr.tfds.Text(), "vector": tfr.tfds.Sequence("float32")}
    tfr.write_tfds({"train": rows}, folder, features=features, index_parts=True)
    arrays = [[np.asarray(x.values)] for x in rows["vector"]]
    tfr.tfdata.save(map(tuple, arrays), saved := f.folder / "saved")
    pickled, lists = list(map(pickle.dumps, arrays)), tfr.open_tfds(folder)[:2000]

    def dump() -> None:
        drain(map(pickle.dumps, arrays))

    def load() -> None:
        drain(map(pickle.loads, pickled))

    write = lambda: tfr.write_tfds({"train": rows}, f.new("/1.0.0"), features=features)  # noqa: E731
    yield "write_tfds", write, "pickling each", dump
    yield "open_tfds", lambda: drain(tfr.open_tfds(folder)), "unpickling each", load
    steps = lambda: drain(lists[: len(arrays) // 24].steps(path="vector"))  # noqa: E731
    yield "steps", steps, "unpickling each", load
    yield (
        "pack",
        lambda: drain(tfr.open_dataset(f.records).pack("id", 64)),
        "`read_records`",
        f.stream,
    )
    yield "tfdata.save", lambda: tfr.tfdata.save(map(tuple, arrays), f.new()), "pickling each", dump
    yield "tfdata.load", lambda: drain(tfr.tfdata.load(saved)), "unpickling each", load
    for encode, decode, items in (
        ("encode_tensor", "decode_tensor", [x for (x,) in arrays]),
        ("encode_element", "decode_element", arrays),
        ("compress_element", "uncompress_element", arrays),
    ):
        write, read = getattr(tfr.tfdata, encode), getattr(tfr.tfdata, decode)
        payloads = list(map(write, items))
        yield f"tfdata.{encode}", lambda x=write, y=items: drain(map(x, y)), "pickling each", dump
        yield (
            f"tfdata.{decode}",
            lambda x=read, y=payloads: drain(map(x, y)),
            "unpickling each",
            load,
        )


def _commands(f: Files) -> Iterator[Case]:
    source, as_json = f.records, f"copy records to '{f.folder}/b.jsonl'"
    cases = {
        "count": (["count", source], "select count(*) from records"),
        "count --where": (
            ["count", source, "--where", "stars = 5"],
            "from records where stars = 5",
        ),
        "info": (["info", source], f"from parquet_metadata('{f.parquet}')"),
        "schema": (["schema", source], "describe records"),
        "get": (["get", source, 7], "from records limit 1 offset 7"),
        "head": (["head", source, "-n", len(f.table)], as_json),
        "sql": (["sql", "from records", source], as_json),
        "stats": (["stats", source], "summarize records"),
        "diff": (["diff", source, source], "from records except all from records"),
    }
    for name, (arguments, query) in cases.items():
        peer = functools.partial(f.database.execute, query) if query == as_json else f.sql(query)
        yield f"tfrecord-fs {name}", command(*arguments), "DuckDB", peer


def rows() -> Iterator[Row]:
    """The sweep has too many rows for the chart, so `notes` gives them."""
    return iter(())


def notes() -> Iterator[str]:
    found: dict[tuple[str, str], list[str]] = {}
    for count in SIZES:
        with tempfile.TemporaryDirectory() as folder, tfr.configure(cache_dir=f"{folder}/cache"):
            files = Files(Path(folder), count)
            for cases in _records, _tables, _datasets, _other_formats, _commands:
                for name, ours, peer, theirs in cases(files):
                    ours(), theirs()  # The first call pays for imports.
                    seconds, limit = best(ours, 2, least=0.05), best(theirs, 2, least=0.05)
                    ratio = f"{limit / seconds:.2f}x"
                    is_slow = seconds > max(3 * limit, _NOTICED_SECONDS)
                    cells = f"{seconds * 1000:,.1f} ms", f"**{ratio}**" if is_slow else ratio
                    found.setdefault((name, peer), []).extend(cells)
    yield (
        "Each call runs in a process that has imported PyTorch, on product reviews with a text, a "
        "rating and 24 floats. TFDS and `tf.data` formats get at most 20,000 of them. Commands are "
        "timed without Python's start. Bold is over 20 ms and over three times as slow as the peer."
    )
    yield from ("", "| call | peer | 100 records | ratio | 200,000 records | ratio |")
    yield "| --- | --- | ---: | ---: | ---: | ---: |"
    yield from (f"| `{name}` | {peer} | {' | '.join(x)} |" for (name, peer), x in found.items())
