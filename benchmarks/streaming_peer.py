"""MosaicML Streaming's side of the training suite, which runs in a process of its own.

Streaming needs an older NumPy and filelock. Usage: `write FOLDER` converts the suite's rows to its
format, and `read URL` prints the seconds that one shuffled epoch takes, the sum of its ids and the
number of its floats. `read-on-one-core URL` does the same on one core, which needs Linux. The
process can connect only to `S3_ENDPOINT_URL`.
"""

import importlib
import json
import os
import sys
import tempfile
import time
from unittest import mock
from urllib.parse import urlsplit

import filelock
import numpy as np

_STORE = urlsplit(os.environ.get("S3_ENDPOINT_URL", ""))


def _allow_only_the_store(event: str, arguments: tuple) -> None:
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo"):
        address = arguments[:2] if event == "socket.getaddrinfo" else arguments[1][:2]
        if address != (_STORE.hostname, _STORE.port):
            raise RuntimeError(f"the peer may contact only the benchmark's store, not {address}")


sys.addaudithook(_allow_only_the_store)

# These parts import torchvision and transformers, which reading samples does not need.
for name in (
    *("streaming.multimodal", "streaming.text", "streaming.vision"),
    *("transformers.feature_extraction_utils", "transformers.tokenization_utils_base"),
):
    sys.modules[name] = mock.MagicMock()

from streaming import MDSWriter, StreamingDataset  # noqa: E402


def write(folder: str) -> None:
    values = np.load(f"{folder}.npy")
    columns = {"id": "int", "x": f"ndarray:float32:{values.shape[1]}"}
    shard_bytes = values.nbytes // 30  # With the ids and offsets, this makes 32 shards.
    with MDSWriter(out=folder, columns=columns, size_limit=shard_bytes, exist_ok=True) as writer:
        for number, row in enumerate(values):
            writer.write({"id": number, "x": row})


def read(url: str) -> None:
    importlib.import_module("boto3.s3.transfer")  # Neither side's imports are timed.
    with tempfile.TemporaryDirectory() as local:
        start = time.perf_counter()
        samples = StreamingDataset(remote=url, local=local, shuffle=True, batch_size=256)
        ids = floats = 0
        for sample in samples:
            ids, floats = ids + sample["id"], floats + len(sample["x"])
        print(json.dumps([time.perf_counter() - start, ids, floats]))


def read_on_one_core(url: str) -> None:
    """Its threads pass the GIL around for each sample, which can cost more between cores."""
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    read(url)


if __name__ == "__main__":
    # Streaming takes a file lock for each sample, which costs five times as much in filelock 4.
    if filelock.__version__ != "3.18.0":
        sys.exit("for a fair time, Streaming needs filelock==3.18.0 in the folder STREAMING_PATH")
    {"write": write, "read": read, "read-on-one-core": read_on_one_core}[sys.argv[1]](sys.argv[2])
