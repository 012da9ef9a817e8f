"""The store rows again, against a server that is not ours: MinIO, on loopback with no delay."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from dataclasses import replace

import fsspec

from benchmarks import data
from benchmarks.harness import Row
from benchmarks.stores import store_rows

_ENVIRONMENT = {
    "MINIO_ROOT_USER": "testkey",
    "MINIO_ROOT_PASSWORD": "testsecret",
    "MINIO_UPDATE": "off",
    "MINIO_BROWSER": "off",
    "MINIO_CALLHOME_ENABLE": "off",
}


@contextlib.contextmanager
def _minio(folder: str) -> Iterator[dict]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = ["minio", "server", folder, "--quiet", "--address", address]
    with subprocess.Popen(command, env=os.environ | _ENVIRONMENT) as server:
        try:
            for _ in range(100):
                time.sleep(0.2)
                with contextlib.suppress(OSError):
                    urllib.request.urlopen(f"http://{address}/minio/health/cluster").close()
                    break
            yield {"endpoint_url": f"http://{address}", "key": "testkey", "secret": "testsecret"}
        finally:
            server.terminate()


def rows() -> Iterator[Row]:
    if not shutil.which("minio"):
        print("MinIO is left out: put conda-forge's minio-server on the PATH", file=sys.stderr)
        return
    with tempfile.TemporaryDirectory() as folder, _minio(folder) as options:
        fs = fsspec.filesystem("s3", **options)
        fs.mkdir("bench")
        for path in (data.written(data.images), data.written(data.big)):
            fs.put_file(str(path), f"bench/{path.name}")
        # The goals are for a link with latency, and this one has none.
        yield from (replace(row, goal=None) for row in store_rows(options, "MinIO", paced=False))
