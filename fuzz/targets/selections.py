"""Targets for saved views and for the outlines of records."""

import functools

import numpy as np
from harness import target
from inputs import MEMORY, dumped, fix_versions, json_of

import tfrecord_fs as tfr
from tfrecord_fs._formats.outlines import Outline
from tfrecord_fs._shards.sources.saved_view import format

VIEW = "/views/clean.tfrview"
RECORD = {"id": 7, "frames": [bytes(1500)] * 4, "tokens": range(5000), "steps": [[0.5] * 400] * 3}
# A seed may have at most 8 KiB, so each has one large feature.
LARGE = {"frames": [bytes(1500)] * 3, "tokens": [1] * 4500, "steps": [[0.5] * 400] * 3}


@functools.cache
def saved():
    tfr.write_table({"id": range(8), "label": [0, 1] * 4}, "memory://views/rows", shards=2)
    fix_versions("/views")
    features = {"label": tfr.tfds.ClassLabel(names=["cat", "dog"])}
    dataset = tfr.open_dataset("memory://views/rows-*", features=features, schema={"id": "int32"})
    dataset.with_columns({"score": [0.5] * 8})[::3].save(f"memory:/{VIEW}")
    return format.decode(MEMORY.cat_file(VIEW), VIEW)


@target(lambda: dumped(saved().document), 400, tfr.TFRecordError, FileNotFoundError, ValueError)
def saved_view(data):
    """The document of a view, with its checksum put right. It can name only files in memory."""
    document, file = json_of(data), saved()
    if not isinstance(document, dict) or b'"url"' in dumped(document)[0]:
        return False
    schema = file.parquet.schema_arrow.remove_metadata()
    MEMORY.pipe_file("/views/input.tfrview", format.encode(document, schema, file.groups()))
    tfr.read_table("memory://views/input.tfrview").validate(full=True)
    return True


@target(lambda: [Outline.of(tfr.encode_example(RECORD)).encode()], 3000, tfr.TFRecordError)
def outline(data):
    try:
        found = Outline.decode(data)
    except ValueError:
        return False
    for large in found.large.values():
        assert (np.diff(large.parts[:, :2].ravel()) >= 0).all()
    found.payload({name: [b"part"] for name in found.large})
    return True


@target(
    lambda: [tfr.encode_example({"id": 7, x: y}) for x, y in LARGE.items()], 1000, tfr.TFRecordError
)
def outlined_record(data):
    """An outline and all its parts mean what the record means."""
    if (found := Outline.of(data)) is None:
        return False
    found = Outline.decode(found.encode())
    parts = {name: [data[a:b] for a, b, _ in x.parts] for name, x in found.large.items()}
    joined = found.payload(parts)
    if found.is_example:
        expected = sorted(tfr.decode_example(data).items())
        assert repr(sorted(tfr.decode_example(joined).items())) == repr(expected)
    else:
        assert sorted(joined) == sorted(data)
    return True
