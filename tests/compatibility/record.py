"""Records a release's interface and stored files: `python -m tests.compatibility.record NAME`."""

import contextlib
import itertools
import json
import os
import sys
import tempfile
import zlib
from decimal import Decimal
from pathlib import Path

import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa

import tfrecord_fs as tfr
from tests.compatibility.documented import documented
from tests.compatibility.interface import as_text, describe
from tests.support.servers import s3_server

RELEASES = Path(__file__).parent / "releases"
# The name of a cached index is a hash of the file's URL, so the tests have to use this URL too.
URL = "s3://bucket/released"
ROWS = [{"id": number, "day": number % 2, "name": f"row {number}"} for number in range(12)]
PAYLOADS = [b"payload %02d" % number for number in range(12)]
CODECS = ["none", "gzip", "zlib"]
CITIES = ["Zürich", "東京", "a b/c=d%"]
LOADERS = ["plain", "gzip", "mix"]
EPISODES = [
    {
        "steps": {"image": np.full((n + 1, 4, 6, 3), n, np.uint8), "reward": [0.5] * (n + 1)},
        "label": n % 2,
        "note": f"épisode {n}".encode(),
        "pose": np.array([0.1, n]),
        "words": [[1], [2] * n],
    }
    for n in range(5)
]


def sales(day):
    """One day's rows, with types that only a stored schema keeps. The categories are unsorted."""
    sizes = pa.array(["small", "medium", "large", "unused"])
    return pa.table(
        {
            "id": pa.array(range(3 * day, 3 * day + 3), pa.int32()),
            "size": pa.DictionaryArray.from_arrays(
                pa.array([2, 0, 1], pa.int8()), sizes, ordered=True
            ),
            "at": pa.array([day, None, 1_700_000_000_123], pa.timestamp("ms", "UTC")),
            "price": pa.array([Decimal("19.99")] * 3, pa.decimal128(6, 2)),
            "share": [0.1, 1 / 3, None],
            "city": CITIES,
            "zip": ["01234", "00007", "10001"],
        }
    )


def loader(name, rank, options):
    """One of two ranks, on records that start with their number."""
    plain, gzip = (tfr.open_dataset(f"{URL}/training/{x}", **options) for x in ("plain", "gzip"))
    dataset = {"plain": plain, "gzip": gzip, "mix": tfr.mix([plain, gzip], [3, 1], seed=5)}[name]
    numbers = dataset.map(lambda payload: int(payload[:4]))
    return tfr.Loader(numbers, batch_size=8, seed=7, buffer_bytes=1 << 20, rank=rank, world_size=2)


def store_loader_states(fs, options):
    """Saves a state in the middle of an epoch, with the records that the epoch still owes."""
    with tfr.RecordWriter(f"{URL}/training/plain/0", **options) as writer:
        writer.write_many(b"%04d" % number for number in range(150))
    for shard in (1, 2):  # As another tool writes gzip: with no flush to a byte boundary.
        deflate = zlib.compressobj(wbits=31)
        frames = (tfr.frame_record(b"%d%03d" % (shard, n) + bytes(20_000)) for n in range(120))
        data = b"".join(deflate.compress(x) + deflate.flush(zlib.Z_BLOCK) for x in frames)
        fs.pipe(f"{URL}/training/gzip/{shard}.gz", data + deflate.flush())
    for folder in ("plain", "gzip"):
        tfr.build_index(f"{URL}/training/{folder}", **options)
    for name in LOADERS:
        remaining = []
        for rank in range(2):
            (made := loader(name, rank, options)).set_epoch(2)
            list(itertools.islice(batches := iter(made), 3))
            state = made.state_dict()
            remaining += itertools.chain.from_iterable(batches)
        saved = {"state": state, "remaining": sorted(remaining)}
        fs.pipe(f"{URL}/training/{name}.json", json.dumps(saved).encode())


def store_samples(options):
    """Writes one small sample of each kind of file that the package stores."""
    for codec in CODECS:
        with tfr.RecordWriter(f"{URL}/records/{codec}", compression=codec, **options) as writer:
            writer.write_many(PAYLOADS)
    pattern = f"{URL}/sharded/{{shard}}.gz"
    with tfr.ShardedWriter(pattern, max_records=8, build_index=True, **options) as writer:
        writer.write_many(PAYLOADS)

    frame = pd.DataFrame(ROWS)
    tfr.write_table(frame, f"{URL}/table/rows", shards=2, build_index=True, **options)
    partitions = dd.from_pandas(frame, npartitions=2)
    tfr.write_dask(partitions, f"{URL}/by-day", partition_on="day", build_index=True, **options)
    for _ in range(2):  # The shards of an overwrite have other names.
        tfr.write_dask(partitions, f"{URL}/overwritten", overwrite=True, **options)

    for folder in ("indexed-apart", "cached"):
        tfr.write_table(frame, f"{URL}/{folder}/rows.gz", **options)
    tfr.build_index(f"{URL}/indexed-apart", index_url=f"{URL}/indexes", key="name", **options)
    tfr.open_dataset(f"{URL}/cached", key="name", **options).lookup("row 7")
    len(tfr.open_fixed_length(f"{URL}/records/gzip", 26, **options))
    tfr.export_dali_index(f"{URL}/records/none", f"{URL}/dali", **options)

    elements = [({"tokens": np.arange(n), "name": f"row {n}"}, n) for n in range(5)]
    for codec in (None, "gzip", "snappy"):
        tfr.tfdata.save(elements, f"{URL}/saved-{codec or 'none'}", codec, **options)

    typed = {"partition_on": ["city", "zip"], "store_schema": True, "index_columns": ["id"]}
    for day in range(2):
        job = {"mode": "append", "job_id": f"día {day}"}
        tfr.write_table(sales(day), f"{URL}/sales", **typed, **job, **options)
        untyped = sales(day).select(["id", "city"])
        tfr.write_table(untyped, f"{URL}/cities", partition_on="city", mode="append", **options)
    tfr.build_index(f"{URL}/sales", key="id", columns=["id"], **options)

    step = {"image": tfr.tfds.Image(shape=(4, 6, 3)), "reward": "float32"}
    features = {
        "steps": tfr.tfds.Dataset(step),
        "label": tfr.tfds.ClassLabel(names=["chat", "éléphant"]),
        "note": tfr.tfds.Text(),
        "pose": tfr.tfds.Tensor((2,), "float64", encoding="zlib"),
        "words": tfr.tfds.Sequence(tfr.tfds.Sequence("int64")),
    }
    splits = {"train": EPISODES[:4], "test": EPISODES[4:]}
    tfr.write_tfds(splits, f"{URL}/arm/1.0.0", features=features, shard_bytes=600, **options)


def record(folder):
    folder.mkdir()  # An earlier release's record must never be written again.
    checkout = Path.cwd()
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        with tfr.configure(cache_dir=Path(scratch, "cache")):
            (folder / "interface.txt").write_text(as_text(documented(describe(), checkout)))
        with s3_server() as endpoint, tfr.configure(cache_dir=folder / "stored" / "cache"):
            options = {"key": "testkey", "secret": "testsecret", "endpoint_url": endpoint}
            fs = fsspec.filesystem("s3", use_listings_cache=False, **options)
            fs.mkdir("bucket")
            store_samples({"storage_options": options})
            store_loader_states(fs, {"storage_options": options})
            for path in fs.find(URL):
                copy = folder / "stored" / "bucket" / path.split("/", 2)[2]
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(fs.cat_file(path))
            # An index names its file's ETag, which depends on the way the file was uploaded.
            multipart = [x for x, info in fs.find(URL, detail=True).items() if "-" in info["ETag"]]
            (folder / "multipart.txt").write_bytes(
                "".join(f"s3://{x}\n" for x in multipart).encode()
            )


if __name__ == "__main__":
    record(RELEASES.resolve() / sys.argv[1])
