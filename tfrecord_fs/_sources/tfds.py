"""The files and record counts of one split of a TensorFlow Datasets folder."""

import json
import os
from dataclasses import replace
from typing import Any

from tfrecord_fs._config import MIB
from tfrecord_fs._errors import TFRecordError
from tfrecord_fs._storage.store import File, Store, missing
from tfrecord_fs._threads import map_all

_INFO = "dataset_info.json"
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


def split_files(store: Store, folder: str, split: str) -> tuple[list[File], list[int] | None]:
    """The split's files, and their lengths if the folder records them."""
    root = folder.rstrip("/") + "/"
    url = store.label(root + _INFO)
    try:
        text = store.read_all(root + _INFO, 64 * MIB)
    except FileNotFoundError:
        raise missing(
            url, "not found; `split` is for a version folder of TensorFlow Datasets"
        ) from None
    try:
        info = json.loads(text)
        splits = {entry["name"]: entry for entry in info["splits"]}
        names, counts = _shards(info, splits[split]) if split in splits else ([], None)
    except (ValueError, KeyError, TypeError, IndexError) as error:
        raise TFRecordError(f"{url}: not a description of a data set ({error!r})") from None
    if split not in splits:
        raise ValueError(f"{url}: there is no split {split!r}, only {', '.join(map(repr, splits))}")
    if info.get("fileFormat", "tfrecord") != "tfrecord":
        raise TFRecordError(f"{url}: its files are {info['fileFormat']}, not TFRecord")
    if not names:
        raise missing(url, f"the split {split!r} has no shards")
    listed = {file.path: file for file in store.ls(root + os.path.commonprefix(names))[0]}

    def find(name: str) -> File:
        if file := listed.get(root + name) or store.stat(root + name):
            return replace(file, name=name)
        raise missing(store.label(root + name), f"no such file, though {_INFO} names it")

    return map_all(find, names, 1 if listed else 32), counts


def _shards(info: dict[str, Any], split: dict[str, Any]) -> tuple[list[str], list[int] | None]:
    counts = [int(length) for length in split.get("shardLengths", ())]
    total = len(counts) or int(split.get("numShards", 0))
    if min(counts, default=0) < 0 or total > 10_000_000:
        raise ValueError("impossible shard lengths")
    digits = max(5, len(str(total)))
    names = [
        split.get("filepathTemplate", _TEMPLATE).format(
            DATASET=info["name"],
            SPLIT=split["name"],
            FILEFORMAT="tfrecord",
            SHARD_INDEX=f"{number:0{digits}d}",
            NUM_SHARDS=f"{total:0{digits}d}",
            SHARD_X_OF_Y=f"{number:0{digits}d}-of-{total:0{digits}d}",
        )
        for number in range(total)
    ]
    return names, counts or None
