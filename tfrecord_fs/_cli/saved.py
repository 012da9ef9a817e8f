"""Describes the folder of a saved tf.data data set for the `info` command."""

from collections.abc import Sequence
from typing import Any

from tfrecord_fs._base.threads import map_all
from tfrecord_fs._datasets.tfdata.folders import METADATA, SPEC, find_saved
from tfrecord_fs._shards.sources.fileset import ReadOptions
from tfrecord_fs._storage.store import File

_FORMATS = {
    "save": "saved tf.data data set",
    "snapshot": "saved tf.data data set (snapshot)",
    "distributed": "saved tf.data data set (distributed)",
}


def describe_saved(files: Sequence[File]) -> dict[str, Any] | None:
    """Return the facts that `info` prints, or None unless `files` list one saved folder."""
    candidates = (f for f in files if f.name.split("/", 1)[-1] in (METADATA, SPEC) and f.in_folder)
    metadata = next(candidates, None)
    if metadata is None or any(file.root != metadata.root for file in files):
        return None
    saved = find_saved(metadata.store, metadata.root)
    data = [file for shard in saved.shards for file in shard]
    return {
        "format": _FORMATS[saved.layout],
        "files": len(data),
        "bytes": sum(file.size or 0 for file in data),
        "compression": sorted(set(map_all(ReadOptions().codec_of, data, 32))),
        "shards": len(saved.shards),
        "elements": saved.elements,
        "spec": str(saved.spec),
    }
