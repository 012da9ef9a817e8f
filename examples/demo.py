"""Seeks, queries, trains on, selects from and looks at gzip shards, on a local S3 server.

It prints the requests and the bytes that each step cost. `--browse` keeps the viewer running.
"""

import logging
import os
import random
import subprocess
import sys
import threading
import urllib.request

import fsspec
import numpy as np
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

import tfrecord_fs as tfr

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
RECORDS, SHARDS, SOURCE = 100_000, 4, "s3://demo/trips-*"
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
        url = f"http://127.0.0.1:{server.port}"
        self.options = {"endpoint_url": url, "key": "demo", "secret": "demo"}

    def __call__(self, environ, start_response):
        body = b"".join(self.app(environ, start_response))
        with self.lock:
            self.requests += 1
            self.bytes += len(body)
        return [body]

    def report(self, job, work):
        """Print what was counted since the last report."""
        print(f"{job:<8}{work:<60}{self.requests:>8,}{self.bytes:>12,}", flush=True)
        self.requests = self.bytes = 0


def prepare(s3):
    """Write and index some taxi trips, and return their fares."""
    rng = random.Random(0)
    notes = [" ".join(rng.choices(WORDS, k=30)) for _ in range(5000)]
    fares = np.float32([rng.uniform(3, 80) for _ in range(RECORDS)])
    trips = {"trip": range(RECORDS), "fare": fares, "note": rng.choices(notes, k=RECORDS)}
    fs = fsspec.filesystem("s3", **s3.options)
    fs.mkdir("demo")
    tfr.write_table(trips, "s3://demo/trips.gz", shards=SHARDS, storage_options=s3.options)
    s3.report(
        "set up", f"write {RECORDS:,} records as {SHARDS} gzip shards, {fs.du('demo'):,} bytes"
    )
    tfr.build_index(SOURCE, columns=["fare"], storage_options=s3.options)
    s3.report("", "index them and store the fares, which reads them once")
    return fares


def seek(s3, fares):
    dataset = tfr.open_dataset(SOURCE, storage_options=s3.options).map(tfr.decode_example)
    assert len(dataset) == RECORDS
    s3.report("seek", "open the data set and count its records")
    dataset.take(range(0, RECORDS, RECORDS // SHARDS))
    s3.report("", "take each shard's first record, which fetches its index")
    for number in random.Random(0).sample(range(RECORDS), 5):
        example = dataset[number]
        assert (example["trip"], example["fare"]) == ([number], [fares[number]])
        s3.report("", f"dataset[{number}]: a fare of {example['fare'][0]:.2f}")


def query(s3, fares):
    least = np.float32(79.995)
    found = tfr.read_table(SOURCE, filters=[("fare", ">", least)], storage_options=s3.options)
    assert found["trip"].to_pylist() == np.flatnonzero(fares > least).tolist()
    s3.report("query", f"the {len(found)} whole records with a fare over {least:.3f}")


def train(s3):
    dataset = tfr.open_dataset(SOURCE, storage_options=s3.options)
    loader = tfr.Loader(dataset, batch_size=1000, batch_format="numpy", seed=7)
    order = np.concatenate([batch["trip"] for batch in loader]).tolist()
    assert order != sorted(order) == list(range(RECORDS))  # Shuffled, and each record once.
    s3.report("train", f"a shuffled epoch of {len(loader)} batches of arrays, each record once")


def keep(s3, fares):
    cheap = tfr.open_dataset(SOURCE, storage_options=s3.options).filter([("fare", "<", 10)])
    url = cheap.save("s3://demo/cheap.tfrview")
    assert len(tfr.open_dataset(url, storage_options=s3.options)) == np.sum(fares < 10)
    s3.report("keep", f"save the {len(cheap):,} trips under 10 as a view, and open it")


def look(s3):
    command = [sys.executable, "-m", "tfrecord_fs", "view", SOURCE, "--no-browser"]
    command += [f"-o{name}={value}" for name, value in s3.options.items()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as viewer:
        try:
            url = viewer.stdout.readline().decode().strip()
            assert url, viewer.stderr.read().decode()
            with urllib.request.urlopen(f"{url}api/records") as first_page:
                assert b"airport" in first_page.read()
            s3.report("look", "start `tfrecord-fs view` and load its first page")
            if "--browse" in sys.argv:
                input(f"Open {url} in a browser, and press Enter to stop. ")
        finally:
            viewer.kill()


def main():
    s3 = MeteredS3()
    print(f"{'requests':>76}{'bytes down':>12}")
    fares = prepare(s3)
    seek(s3, fares)
    query(s3, fares)
    train(s3)
    keep(s3, fares)
    look(s3)


if __name__ == "__main__":
    main()
