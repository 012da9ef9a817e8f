"""The memory of converting records that are each larger than a row group."""

import os
import sys

import pyarrow.parquet as pq
import pytest

import tfrecord_fs as tfr
from tests.support.processes import peak_mib


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_huge_records_go_to_parquet_one_at_a_time(tmp_path):
    def peak(size):
        source, target = tmp_path / f"{size}", tmp_path / f"{size}.parquet"
        rows = [{"data": data, "id": n} for n, data in enumerate([os.urandom(size)] * 5 + [b"a"])]
        with tfr.RecordWriter(source) as writer:
            writer.write_many(rows)
        used = peak_mib(
            "import sys, tfrecord_fs; tfrecord_fs.convert(*sys.argv[1:])", source, target
        )
        assert pq.read_table(target).to_pylist() == rows
        return used

    assert peak(64 << 20) - peak(1) < 8 * 64
