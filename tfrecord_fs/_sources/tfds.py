"""The files and record counts of one split of a TensorFlow Datasets folder."""

import contextlib
import json
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tfrecord_fs._config import MIB
from tfrecord_fs._errors import TFRecordError
from tfrecord_fs._storage.shards import ShardName
from tfrecord_fs._storage.store import File, Store, missing
from tfrecord_fs._threads import map_all

_INFO = "dataset_info.json"
_MALFORMED = (ValueError, KeyError, TypeError, IndexError)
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
    except _MALFORMED as error:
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


def declared_counts(files: Sequence[File]) -> list[int | None]:
    """The length of each file, where it is a shard that its folder's dataset_info.json lists."""
    shards = [file for file in files if ".tfrecord-" in file.path and ShardName.parse(file.path)]
    declared: dict[tuple[Store, str], int] = {}
    for store, root in {(file.store, file.path[: file.path.rfind("/") + 1]) for file in shards}:
        # The description is optional here, so a missing or foreign one declares nothing.
        with contextlib.suppress(FileNotFoundError, PermissionError, *_MALFORMED):
            info = json.loads(store.read_all(root + _INFO, 64 * MIB))
            for split in info["splits"]:
                names, counts = _shards(info, split)
                declared |= zip(
                    [(store, root + name) for name in names], counts or (), strict=False
                )
    return [declared.get((file.store, file.path)) for file in files]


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
