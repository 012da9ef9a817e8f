"""Building stored columns and filtering stay in bounded memory at ten million rows."""

import sys

import numpy as np
import pytest

import tfrecord_fs as tfr
from tests.support.processes import peak_mib

ROWS = 10_000_000


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_ten_million_rows_are_indexed_and_filtered_in_under_500_mib(tmp_path):
    ids = np.arange(ROWS)
    path = tmp_path / "rows"
    tfr.write_table({"id": ids, "label": ids % 100, "x": ids.astype("f4")}, path)
    start = "import sys, tfrecord_fs as tfr; tfr.configure(threads=16)\n"
    read = """
for columns, term, rows in [(["id"], "!=", 9_900_000), (["__record"], "=", 100_000)]:
    batches = tfr.read_batches(sys.argv[1], columns=columns, filters=[("label", term, 3)])
    assert sum(map(len, batches)) == rows
"""
    build = "tfr.build_index(sys.argv[1], columns=True)"
    steps = {"scan": read, "build": build, "stored": read}
    peaks = {name: round(peak_mib(start + code, path)) for name, code in steps.items()}
    path.unlink()
    print(peaks)
    assert max(peaks.values()) < 500, peaks
