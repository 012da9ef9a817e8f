"""The loader's speed beside MosaicML Streaming, our own read in order, and the link.

`STREAMING_PATH` names a folder that has Streaming and the NumPy that it needs installed. Running
this module prints the figures that do not depend on the machine: shuffle quality, requests, bytes.
"""

import functools
import gzip
import json
import math
import os
import subprocess
import sys
import tempfile
import zlib
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

import tfrecord_fs as tfr
from benchmarks import data
from benchmarks.harness import Limit, Row, best, check_equal, in_turns
from benchmarks.slow_store import BYTES_A_SECOND, LATENCY, served, slow_store

FOLDER = data.FOLDER / "training"
RECORDS, FLOATS, SHARDS, BATCH = 384_000, 72, 32, 256
WORKERS, IMAGE_BATCH = 2, 64
KINDS = {"plain": "plain", "ours": "our gzip", "other": "another tool's gzip"}


def _values() -> np.ndarray:
    return np.random.default_rng(5).standard_normal((RECORDS, FLOATS), np.float32)


def _write(kind: str) -> int:
    """Write the shards of one kind, unless they exist. Returns their size."""
    folder = FOLDER / kind
    if not (folder / "_done").exists():
        if kind == "other":
            _write("plain")
            folder.mkdir(exist_ok=True)
            for path in (FOLDER / "plain").glob("part-*"):
                (folder / path.name).write_bytes(gzip.compress(path.read_bytes(), 6))
        else:
            floats = pa.FixedSizeListArray.from_arrays(_values().ravel(), FLOATS)
            table = pa.table({"id": np.arange(RECORDS), "x": floats})
            name = "part" if kind == "plain" else "part.gz"
            tfr.write_table(table, folder / name, shards=SHARDS)
        with slow_store(FOLDER) as options:  # An index is bound to the version in this store.
            url = f"s3://bench/{kind}/part-*"
            tfr.build_index(url, index_url=folder / "_tfrindex", storage_options=options)
        (folder / "_done").touch()
    return sum(path.stat().st_size for path in folder.glob("part-*"))


def _open(kind: str, options: dict) -> tfr.Dataset:
    return tfr.open_dataset(f"s3://bench/{kind}/part-*", storage_options=options)


def _streaming(*arguments: object, **environment: str) -> str:
    environment["PYTHONPATH"] = os.environ.get("STREAMING_PATH", "")
    script = Path(__file__).with_name("streaming_peer.py")
    command = [sys.executable, "-P", script, *map(str, arguments)]
    return subprocess.check_output(command, env=os.environ | environment, text=True)


def rows() -> Iterator[Row]:
    _write("plain")
    if not (FOLDER / "mds/index.json").exists():
        np.save(FOLDER / "mds.npy", _values())
        _streaming("write", FOLDER / "mds")
        (FOLDER / "mds.npy").unlink()
    with slow_store(FOLDER) as options:
        yield _beside_streaming(options)
        yield _beside_reading_in_order(options)
    yield _images()


def _beside_streaming(options: dict) -> Row:
    work = "a shuffled, decoded epoch of 384,000 records of 340 bytes from the slow store"
    decode = functools.partial(tfr.decode_example, numpy=True)

    def ours() -> list[int]:
        ids = floats = 0
        for batch in tfr.Loader(_open("plain", options).map(decode), BATCH):
            for example in batch:
                ids, floats = ids + example["id"].item(), floats + len(example["x"])
        return [ids, floats]

    keys = {"AWS_ACCESS_KEY_ID": options["key"], "AWS_SECRET_ACCESS_KEY": options["secret"]}
    output = _streaming("read", "s3://bench/mds", S3_ENDPOINT_URL=options["endpoint_url"], **keys)
    theirs, *totals = json.loads(output)
    check_equal(work, ours(), totals)
    return Row(work, best(ours), "MosaicML Streaming, in its own format", theirs, 20)


def _beside_reading_in_order(options: dict) -> Row:
    work = "a shuffled epoch of the same records, not decoded"
    dataset = _open("plain", options)
    check_equal(work, sorted(x for batch in tfr.Loader(dataset) for x in batch), sorted(dataset))
    ours, in_order = in_turns(
        lambda: deque(tfr.Loader(_open("plain", options), BATCH), 0),
        lambda: deque(_open("plain", options), 0),
    )
    return Row(work, ours, "our own read in order", in_order, 0.3)


def _checksums(payloads: list[bytes]) -> list[int]:
    return list(map(zlib.crc32, payloads))


def _images() -> Row:
    from torch.utils.data import DataLoader

    work = "the loader's epoch of 3,000 records of 110 KB from the slow store, 2 workers"
    path = data.written(data.images)
    with slow_store(data.FOLDER) as options:
        dataset = tfr.open_dataset(f"s3://bench/{path.name}", storage_options=options)
        loader = tfr.Loader(dataset, IMAGE_BATCH, collate_fn=_checksums)
        # The workers stay from one epoch to the next, as in a training run.
        batches = DataLoader(loader.to_torch(), None, num_workers=WORKERS, persistent_workers=True)
        expected = sorted(_checksums(list(tfr.read_records(path))))
        check_equal(work, sorted(x for batch in batches for x in batch), expected)
        ours = best(lambda: deque(batches, 0))
        limit = Limit("our own read in order", best(lambda: deque(dataset, 0)))
    seconds = LATENCY + path.stat().st_size / len(dataset) / BYTES_A_SECOND
    link = math.ceil(len(loader) / WORKERS) * seconds
    return Row(work, ours, "the link's limit, a batch at once", link, 0.5, limit)


def _ids(payloads: list[bytes]) -> np.ndarray:
    return np.concatenate([tfr.decode_example(x, numpy=True)["id"] for x in payloads])


def _clumping(batches: list[np.ndarray]) -> float:
    """D: the chi-square of a batch's shard counts for each degree of freedom, on average."""
    counts = np.array([np.bincount(ids * SHARDS // RECORDS, None, SHARDS) for ids in batches])
    expected = counts.mean(axis=1, keepdims=True)
    return ((counts - expected) ** 2 / expected).sum(axis=1).mean() / (SHARDS - 1)


def _quality(kind: str, options: dict) -> str:
    """A row of the table in docs/training.md. The buffer is an eighth of the plain data."""
    buffer_bytes, stored = _write("plain") // 8, _write(kind)

    def epoch(number: int, collate_fn=_ids, **ranks: int) -> list:
        dataset = _open(kind, options)
        loader = tfr.Loader(dataset, buffer_bytes=buffer_bytes, collate_fn=collate_fn, **ranks)
        loader.set_epoch(number)
        return list(loader)

    served(options)
    batches, (requests, size) = epoch(0), served(options)
    for rank in range(8):
        epoch(0, len, rank=rank, world_size=8)
    together = served(options)[1]
    places, later = (np.argsort(np.concatenate(x)) for x in (batches, epoch(1)))
    in_shard = np.arange(RECORDS) % (RECORDS // SHARDS)
    correlations = (f"{abs(np.corrcoef(places, x)[0, 1]):.2f}" for x in (in_shard, later))
    costs = f"{RECORDS / requests:,.0f}", f"{size / stored:.2f}", f"{together / stored:.2f}"
    return f"| {' | '.join([KINDS[kind], f'{_clumping(batches):.1f}', *correlations, *costs])} |"


if __name__ == "__main__":
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    with tempfile.TemporaryDirectory() as cache, tfr.configure(cache_dir=cache):
        for name in KINDS:
            _write(name)
        with slow_store(FOLDER) as store:
            for name in KINDS:
                print(_quality(name, store), flush=True)
