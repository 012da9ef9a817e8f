"""Random access and a query on gzip shards, on an S3 server that runs inside this process."""

import logging
import os
import random
import threading

import fsspec
import numpy as np
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

import tfrecord_fs as tfr

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
RECORDS = 200_000
WORDS = ["quick", "slow", "late", "clean", "noisy", "driver", "route", "fare", "airport", "rain"]


class MeteredS3:
    """moto's S3 on loopback, counting the requests that it gets and the bytes that it sends."""

    def __init__(self):
        self.requests = self.bytes = 0
        self.app = DomainDispatcherApplication(create_backend_app)
        self.lock = threading.Lock()
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        server = make_server("127.0.0.1", 0, self, threaded=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.options = {
            "endpoint_url": f"http://127.0.0.1:{server.port}",
            "key": "demo",
            "secret": "demo",
        }

    def __call__(self, environ, start_response):
        body = b"".join(self.app(environ, start_response))
        with self.lock:
            self.requests += 1
            self.bytes += len(body)
        return [body]

    def report(self, work):
        print(f"{work:<58}{self.requests:>9,}{self.bytes:>13,}")
        self.requests = self.bytes = 0


def trips(rng):
    for trip in range(RECORDS):
        fare = np.float32(rng.uniform(3, 80))  # An Example stores floats in 32 bits.
        yield {"trip": trip, "fare": fare, "note": " ".join(rng.choices(WORDS, k=30))}


def main():
    s3, rng = MeteredS3(), random.Random(0)
    where = {"storage_options": s3.options}
    fs = fsspec.filesystem("s3", **s3.options)
    fs.mkdir("demo")
    print(f"{'':<58}{'requests':>9}{'bytes down':>13}")

    with tfr.ShardedWriter("s3://demo/trips-{shard}.gz", max_records=50_000, **where) as writer:
        writer.write_many(trips(rng))
    s3.report(f"write {RECORDS:,} records as {len(writer.urls)} gzip shards")

    tfr.build_index("s3://demo/trips-*", columns=["fare"], **where)
    s3.report("index them and store the fares (once; it reads everything)")

    dataset = tfr.open_dataset("s3://demo/trips-*", **where).map(tfr.decode_example)
    s3.report(f"open the data set: {len(dataset):,} records")

    dataset.take(range(0, RECORDS, 50_000))
    s3.report("take the first of each shard, which fetches its index")

    for number in rng.sample(range(RECORDS), 5):
        example = dataset[number]
        assert example["trip"] == [number]
        s3.report(f"dataset[{number}]: trip {example['trip'][0]}, fare {example['fare'][0]:.2f}")

    dear = tfr.read_table("s3://demo/trips-*", filters=[("fare", ">", 79.998)], **where)
    assert all(fare > 79.998 for fare in dear["fare"].to_pylist())
    s3.report(f"query: the {len(dear)} whole records with a fare over 79.998")


if __name__ == "__main__":
    main()
