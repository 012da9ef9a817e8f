"""Every engine takes the tensors that a source's description declares."""

import json

import numpy as np
import pytest

import tfrecord_fs as tfr

VALUES = np.arange(24, dtype="float16").reshape(4, 2, 3)
FEATURES = {
    "raw": tfr.tfds.Tensor((2, 3), "float16", encoding="bytes"),
    "in": {"flat": tfr.tfds.Tensor((2, 3), "int32")},
}


@pytest.fixture
def source(local):
    with tfr.RecordWriter(local.url("t.tfrecord")) as writer:
        writer.write_many({"raw": x.tobytes(), "in/flat": x.astype(int)} for x in VALUES)
    return local.url("t.tfrecord")


def check(rows):
    for row, expected in zip(rows, VALUES, strict=True):
        inner = row["in"]["flat"] if "in" in row else row["in/flat"]
        assert (
            np.ravel(row["raw"]).tolist() == np.ravel(inner).tolist() == expected.ravel().tolist()
        )


@pytest.mark.parametrize("nested", [False, True])
def test_frames_and_json_lines(source, tmp_path, nested):
    options = {"features": FEATURES, "nested": nested}
    check(tfr.read_pandas(source, **options).to_dict("records"))
    check(tfr.read_dask(source, **options).compute(scheduler="sync").to_dict("records"))
    check(tfr.scan_polars(source, **options).collect().to_dicts())
    tfr.convert(source, lines := tmp_path / "out.jsonl", **options)
    check(map(json.loads, lines.read_text().splitlines()))
    assert len(tfr.read_table(source, limit=0, **options)) == 0


@pytest.mark.ray
@pytest.mark.parametrize("nested", [False, True])
def test_ray(ray_logs, source, nested):
    check(tfr.read_ray(source, features=FEATURES, nested=nested).take_all())


@pytest.mark.spark
def test_spark(spark, source, tmp_path):
    for nested in False, True:
        frame = tfr.read_spark(spark, source, features=FEATURES, nested=nested)
        check(row.asDict(True) for row in frame.collect())
    rows = [{"raw": x, "in": {"flat": x.astype("int32")}} for x in VALUES]
    tfr.write_tfds({"train": rows}, tmp_path / "set", features=FEATURES)
    tfr.register_spark(spark, "described")
    described = str(next(tmp_path.rglob("features.json")))
    frame = spark.read.format("described").load(source, features=described)
    check(row.asDict() for row in frame.collect())
    for _ in range(2):
        tfr.write_spark(frame, tmp_path / "out", mode="overwrite")
    assert len(tfr.open_dataset(tmp_path / "out")) == len(VALUES)
