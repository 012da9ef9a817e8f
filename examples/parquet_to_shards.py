"""Parquet in one store to indexed gzip shards in another, on Dask.

python examples/parquet_to_shards.py s3://bucket/trips gs://bucket/trips [--scheduler ADDRESS]
"""

import argparse

import dask.dataframe as dd
from distributed import Client

import tfrecord_fs as tfr


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="a folder of Parquet files")
    parser.add_argument("target", help="the folder for the shards")
    parser.add_argument("--scheduler", help="a cluster's address; by default one is started here")
    arguments = parser.parse_args()

    with Client(arguments.scheduler):
        frame = dd.read_parquet(arguments.source)
        urls = tfr.write_dask(frame, arguments.target, compression="gzip", build_index=True)
    print(f"{len(tfr.open_dataset(arguments.target)):,} records in {len(urls)} shards")


if __name__ == "__main__":
    main()
