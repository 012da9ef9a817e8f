"""Records a release's interface and stored files: `python -m tests.compatibility.record NAME`."""

import contextlib
import os
import sys
import tempfile
from pathlib import Path

import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd

import tfrecord_fs as tfr
from tests.compatibility.interface import as_text, describe
from tests.support.servers import s3_server

RELEASES = Path(__file__).parent / "releases"
# The name of a cached index is a hash of the file's URL, so the tests have to use this URL too.
URL = "s3://bucket/released"
ROWS = [{"id": number, "day": number % 2, "name": f"row {number}"} for number in range(12)]
PAYLOADS = [b"payload %02d" % number for number in range(12)]
CODECS = ["none", "gzip", "zlib"]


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


def record(folder):
    folder.mkdir()  # An earlier release's record must never be written again.
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        with tfr.configure(cache_dir=Path(scratch, "cache")):
            (folder / "interface.txt").write_text(as_text(describe()))
        with s3_server() as endpoint, tfr.configure(cache_dir=folder / "stored" / "cache"):
            options = {"key": "testkey", "secret": "testsecret", "endpoint_url": endpoint}
            fs = fsspec.filesystem("s3", use_listings_cache=False, **options)
            fs.mkdir("bucket")
            store_samples({"storage_options": options})
            fs.get(f"{URL}/", f"{folder}/stored/bucket/", recursive=True)
            # An index names its file's ETag, which depends on the way the file was uploaded.
            multipart = [x for x, info in fs.find(URL, detail=True).items() if "-" in info["ETag"]]
            (folder / "multipart.txt").write_text("".join(f"s3://{x}\n" for x in multipart))


if __name__ == "__main__":
    record(RELEASES.resolve() / sys.argv[1])
