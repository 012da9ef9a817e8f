"""The programs in `examples/`, run as a user would run them."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tfrecord_fs as tfr
from tests.support.clusters import cluster_client

EXAMPLES = Path(__file__).parents[1] / "examples"
MILES = np.linspace(0, 1, 640, dtype="float32")
TRIPS = pd.DataFrame({"miles": MILES, "fare": 3 + 2 * MILES, "payment": ["Cash", "Card"] * 320})


def run(name, *arguments, folders=()):
    """Runs an example with the test servers in fsspec's environment, and returns its output."""
    protocols = {"s3": "FSSPEC_S3", "gcs": "FSSPEC_GCS"}
    stores = {protocols[folder.kind]: json.dumps(folder.storage_options) for folder in folders}
    command = [sys.executable, EXAMPLES / name, *arguments]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=240, env={**os.environ, **stores}
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_parquet_in_s3_becomes_gzip_shards_in_gcs(s3, gcs, tmp_path):
    for number in range(2):
        s3.put(
            f"{number}.parquet", TRIPS[320 * number : 320 * (number + 1)].to_parquet(index=False)
        )
    with cluster_client(tmp_path) as client:
        scheduler = ["--scheduler", client.scheduler.address]
        output = run("parquet_to_shards.py", s3.url(), gcs.url(), *scheduler, folders=[s3, gcs])
    assert output == "640 records in 2 shards\n"
    assert gcs.get("part-00000-of-00002.tfrecord.gz").startswith(b"\x1f\x8b")
    written = tfr.read_pandas(gcs.url(), columns=list(TRIPS), text=True, **gcs.options)
    pd.testing.assert_frame_equal(written, TRIPS)


@pytest.mark.slow
def test_the_exploration_describes_and_groups(gcs):
    tfr.write_table(TRIPS, gcs.url("trips.gz"), shards=2, **gcs.options)
    output = run("explore.py", gcs.url("trips-*"), "--by", "payment", folders=[gcs])
    assert output.startswith("640 rows")
    assert re.search(r"Cash +3\.998", output)


@pytest.mark.training
def test_an_epoch_from_a_bucket_lowers_the_loss(s3):
    tfr.write_table(TRIPS, s3.url("trips"), shards=2, build_index=True, **s3.options)
    features = ["--inputs", "miles", "--label", "fare"]
    output = run("torch_epoch.py", s3.url("trips-*"), *features, folders=[s3])
    first, last = re.fullmatch(r"640 records; loss from (.*) to (.*)\n", output).groups()
    assert float(last) < float(first) / 2


@pytest.mark.training
def test_training_goes_on_from_its_last_checkpoint(tmp_path):
    tfr.write_table(TRIPS, tmp_path / "trips", build_index=True)
    arguments = [tmp_path / "trips", "--inputs", "miles", "--label", "fare"]
    arguments += ["--checkpoint", tmp_path / "saved", "--save-every", "15"]
    assert run("torch_epoch.py", *arguments).startswith("640 records")
    assert run("torch_epoch.py", *arguments, "--epochs", "2").startswith("800 records")


@pytest.mark.slow
def test_the_demo_fetches_only_what_each_job_needs():
    output = run("demo.py")
    assert re.findall(r"(?m)^ +dataset\[\d+\].* (\d+) +[\d,]+$", output) == ["1"] * 5
    output = output.replace(",", "")
    stored = int(re.search(r"(\d+) bytes", output)[1])
    fetched = {job: int(size) for job, size in re.findall(r"(?m)^(\w+) .* (\d+)$", output)}
    assert fetched["query"] < stored / 5
    assert fetched["train"] < stored * 1.1
    assert fetched["look"] < stored / 8
