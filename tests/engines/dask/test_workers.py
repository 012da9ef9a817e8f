"""What a cluster's workers tell the client, and how much memory they take."""

import sys
import time

import pytest

import tfrecord_fs as tfr
from tests.support import worker_memory
from tests.support.clusters import cluster_client
from tests.support.samples import flip, framed


def test_a_workers_warning_is_issued_by_the_client(client, local, recwarn):
    url = local.put("skipped", flip(framed([tfr.encode_example({"x": 1})] * 3), -1))
    frame = tfr.read_dask(url, on_error="skip")
    assert not recwarn
    assert len(client.compute(frame).result()) == 2
    deadline = time.monotonic() + 60  # The warning travels apart from the result.
    while not any(f"{url}: record 2" in str(x.message) for x in recwarn):
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("blocksize", [worker_memory.BLOCKSIZE, None])
def test_a_workers_memory_grows_with_the_task_and_not_the_file(tmp_path, blocksize):
    def copy(source, target):
        frame = tfr.read_dask(source, blocksize=blocksize)
        own.compute(tfr.write_dask(frame, target, compute=False)).result()

    with cluster_client(tmp_path / "cache") as own:
        small, large = worker_memory.peaks_of_copying(copy, tmp_path, "multiprocessing.spawn")
    assert (large < small + 3 * worker_memory.SMALL_MIB) == (blocksize is not None)
