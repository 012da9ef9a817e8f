"""Large values, wide tables, and the bounds on memory."""

import sys

import numpy as np
import pyarrow as pa
import pytest

import tfrecord_fs as tfr
from tests.support.processes import peak_mib

pytestmark = pytest.mark.slow

MIB = 2**20
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture(scope="module", params=["small records", "images"])
def large(request, tmp_path_factory):
    """A source of about 700 MiB, which names one file 20 times."""
    rng = np.random.default_rng(0)
    columns = {"image": [rng.bytes(110_000) for _ in range(320)]}
    if request.param == "small records":
        columns = {f"feature_{i}": rng.integers(0, 1000, 80_000) for i in range(20)}
    return tfr.write_table(columns, tmp_path_factory.mktemp("large") / "data") * 20


@on_linux
def test_streaming_and_converting_stay_under_500_mib(large, tmp_path):
    code = """
        import os, sys, tfrecord_fs as tfr
        tfr.configure(threads=16)  # as on a large machine, where more is in flight
        for batch in tfr.read_batches(sys.argv[2:], batch_size=100_000):
            pass
        parquet = tfr.convert(sys.argv[2:], sys.argv[1] + ".parquet")
        for path in tfr.convert(parquet, sys.argv[1], shards=3) + parquet:
            os.remove(path)
    """
    assert peak_mib(code, tmp_path / "out", *large) < 500


@on_linux
def test_read_table_holds_little_more_than_its_result(large):
    result = tfr.read_table(large[0]).nbytes * len(large) / MIB
    code = "import sys, tfrecord_fs as tfr; tfr.read_table(sys.argv[1:])"
    assert peak_mib(code, *large) < 1.5 * result + 300


@on_linux
def test_thousands_of_sparse_features_stream_in_bounded_memory(tmp_path):
    with tfr.RecordWriter(tmp_path / "wide") as writer:
        writer.write_many({f"f{i % 5000}": i} for i in range(30_000))
    code = """
        import sys, tfrecord_fs as tfr
        batches = tfr.read_batches(sys.argv[1])
        assert len(batches.schema) == 5000
        assert sum(len(batch["f7"].drop_null()) for batch in batches) == 6
    """
    assert peak_mib(code, tmp_path / "wide") < 500


def test_examples_of_100_mib_make_a_column_over_2_gib(tmp_path):
    value = b"\x01" * (100 * MIB)
    column = tfr.read_pandas(tfr.write_table({"x": [value]}, tmp_path / "one") * 21).x
    assert column.array.nbytes > 2**31
    assert column[20] == value


def test_an_example_over_2_gib_fails_at_once(tmp_path):
    buffers = [None, pa.py_buffer(np.array([0, 2**31])), pa.py_buffer(np.zeros(2**31, np.uint8))]
    table = pa.table({"x": pa.Array.from_buffers(pa.large_binary(), 1, buffers)})
    with pytest.raises(tfr.LimitError, match=r"2 GiB.*'x'"):
        tfr.write_table(table, tmp_path / "out")
    assert list(tmp_path.iterdir()) == []
