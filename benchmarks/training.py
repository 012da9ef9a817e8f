"""The loader's speed beside MosaicML Streaming, our own read in order, and the link.

`STREAMING_PATH` names a folder that has Streaming and the packages that it needs. `notes` measures
what is not a time: the quality of the shuffle, requests, bytes and memory.
"""

import functools
import gzip
import itertools
import json
import math
import multiprocessing
import os
import subprocess
import sys
import tempfile
import zlib
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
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
PEER_SECONDS = 900
LINKED_RECORDS, MEMORY_BUFFER, MEMORY_BATCHES = 100_000, 32 << 20, 10_000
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
    """Run the peer without the user's proxies, AWS settings or ranks."""
    environment |= {
        "PYTHONPATH": os.environ.get("STREAMING_PATH", ""),
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    script = Path(__file__).with_name("streaming_peer.py")
    command = [sys.executable, "-P", script, *map(str, arguments)]
    return subprocess.check_output(command, env=environment, text=True, timeout=PEER_SECONDS)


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
    keys["S3_ENDPOINT_URL"] = options["endpoint_url"]
    print("Streaming's epochs take some minutes.", flush=True)
    expected, times = ours(), []
    for mode in ["read", "read-on-one-core"] if sys.platform == "linux" else ["read"]:
        seconds, *totals = json.loads(_streaming(mode, "s3://bench/mds", **keys))
        check_equal(work, expected, totals)
        times.append(seconds)
    return Row(work, best(ours), "MosaicML Streaming (its own format, one process)", min(times), 20)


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
    """A row of the table of shuffle quality. The buffer is an eighth of the plain data."""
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


def peak_bytes() -> int:
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) << 10


def _growth_bytes(shards: list[Path]) -> int:
    """How much a loader adds to the peak memory of a new process."""
    make_loader, before = tfr.Loader, peak_bytes()  # Naming the class imports it.
    loader = make_loader(tfr.open_dataset(shards), BATCH, buffer_bytes=MEMORY_BUFFER)
    deque(itertools.islice(loader, MEMORY_BATCHES), 0)
    return peak_bytes() - before


def linked_copies(first: Path, count: int, **indexing: bool) -> tuple[list[Path], int]:
    """One shard and its index, linked under many names. Also gives the index's size."""
    others = [first.with_name(f"copy-{n:04}") for n in range(1, count)]
    for shard in others:
        shard.hardlink_to(first)
    tfr.build_index(first, **indexing)  # Each link has changed the file's version.
    index = first.parent / "_tfrindex" / f"{first.name}.tfri"
    for shard in others:
        index.with_stem(shard.name).hardlink_to(index)
    return [first, *others], index.stat().st_size


def _memory(folder: Path) -> Iterator[str]:
    """The rows of the table of memory."""
    first = folder / "part-0000"
    rng = np.random.default_rng(6)
    with tfr.RecordWriter(first) as writer:
        writer.write_many(map(rng.bytes, rng.integers(300, 350, LINKED_RECORDS).tolist()))
    shards, index_bytes = linked_copies(first, 1000)
    for count in 10, 100, 1000:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            growth = process.submit(_growth_bytes, shards[:count]).result()
        sizes = (f"{size / 2**20:.0f} MiB" for size in (count * index_bytes, growth))
        yield f"| {count * LINKED_RECORDS:,} | {' | '.join(sizes)} |"


def notes() -> Iterator[str]:
    """The lines of Markdown that follow the suite's times."""
    yield (
        "The next table is for the same 384,000 records, with batches of 256 and a buffer of an "
        "eighth of the data. D is the chi-square of a batch's counts by shard, divided by its "
        "degrees of freedom: a uniform shuffle has 1, and no shuffle has nearly the batch size. "
        "The correlations compare a record's position in the epoch with its position in its "
        "shard, and in the next epoch. Bytes are relative to the stored size, and include indexes."
    )
    yield ""
    yield (
        "| files | D | correlation with the shard | with the next epoch | records a request "
        "| bytes | bytes over 8 ranks |"
    )
    yield "| --- " * 7 + "|"
    for kind in KINDS:
        _write(kind)
    with slow_store(FOLDER) as options:
        yield from (_quality(kind, options) for kind in KINDS)
    yield "| goal | 6; 20 in another tool's gzip | 0.2 | 0.2 | 200 | 1.15; 1.5 | 1.25; 1.5 |"
    yield ""
    yield (
        f"Memory is the growth of the process's peak over up to {MEMORY_BATCHES:,} batches, with a "
        f"buffer of {MEMORY_BUFFER >> 20} MiB, on local shards of {LINKED_RECORDS:,} records of "
        "about 340 bytes. It includes what the loader holds of the indexes."
    )
    yield from ("", "| records | indexes | memory |", "| ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as folder:
        yield from _memory(Path(folder))
