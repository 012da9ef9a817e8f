"""The requests and bytes that each job costs, as counted by the store."""

import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

import tfrecord_fs as tfr
from benchmarks import data
from benchmarks.slow_store import served, slow_store


class Traffic(NamedTuple):
    work: str
    requests: int
    bytes: int


def traffic() -> Iterator[Traffic]:
    files = {
        "images": data.written(data.images),
        "big": data.written(data.big),
        "table": data.written(data.table),
        "table, our gzip": data.written(data.table, ".gz"),
        "table, zlib's gzip": data.gzipped(data.table),
    }
    with slow_store(data.FOLDER) as options, tempfile.TemporaryDirectory() as folder:
        for name, path in files.items():
            name = f"{name} ({path.stat().st_size / 1e6:,.0f} MB)"
            yield from _jobs(name, f"s3://bench/{path.name}", options, folder)


def _jobs(name: str, url: str, options: dict, folder: str) -> Iterator[Traffic]:
    def count(work: str, job: Callable[[], object]) -> Traffic:
        served(options)
        job()
        return Traffic(f"{name}: {work}", *served(options))

    where = {"storage_options": options, "index_url": folder}
    yield count("build the index", lambda: tfr.build_index(url, force=True, **where))
    dataset = tfr.open_dataset(url, **where)
    picks = np.random.default_rng(0).integers(len(dataset), size=40).tolist()
    costs = (count("the dearest of 40 single records", lambda i=i: dataset[i]) for i in picks)
    yield max(costs, key=lambda cost: cost.bytes)
    if name.startswith("images"):
        yield count("stream", lambda: deque(dataset, 0))
        yield count("a shuffled epoch of 3,000 records", lambda: deque(dataset.shuffle(0), 0))
