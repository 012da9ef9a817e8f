import pytest

import tfrecord_fs as tfr
from tests.support.messages import scene


@pytest.fixture
def scenes(tmp_path):
    """A file of six scenes. Scene `n` has `n % 3` tracks, and the odd ones have a count."""
    payloads = []
    for n in range(6):
        tracks = [{"x": n + k / 2, "kind": 2 * k, "seen": {"seconds": n}} for k in range(n % 3)]
        size = {"count": n} if n % 2 else {"score": 0.5}
        payloads.append(scene({"a": {"x": n, "note": "é"}}, id=f"s{n}", tracks=tracks, **size))
    with tfr.RecordWriter(tmp_path / "scenes.tfrecord") as writer:
        writer.write_many(payloads)
    return str(tmp_path / "scenes.tfrecord")
