"""The public function that writes rows as a TensorFlow Datasets folder."""

import contextlib
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from tfrecord_fs._base.arguments import check_count
from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.progress import Advance, progress_bar
from tfrecord_fs._datasets.tfds.publishing import VersionFolder, VersionWrite
from tfrecord_fs._datasets.tfds.rows import RowEncoder
from tfrecord_fs._formats.connectors.describing import describe_features
from tfrecord_fs._formats.example.payloads import Payloads, pack
from tfrecord_fs._shards.sources.tfds.folder import DEFAULT_TEMPLATE, INFO_FILE, VERSION
from tfrecord_fs._shards.sources.tfds.labels import label_files
from tfrecord_fs._storage.connect import Options, Url, connect
from tfrecord_fs._storage.naming.roles import FEATURES_FILE
from tfrecord_fs._writing.indexing import Indexing

_DATASET_NAME = re.compile(r"[a-zA-Z]\w*", re.ASCII)
_SPLIT_NAME = re.compile(r"(?!all$)[-_]*[a-zA-Z0-9][\w-]*", re.ASCII)
_PACKED_BYTES = MIB


def write_tfds(
    splits: Mapping[str, Any],
    url: Url,
    *,
    features: Any = None,
    name: str | None = None,
    description: str = "",
    shard_bytes: int = 256 * MIB,
    index_parts: bool = False,
    overwrite: bool = False,
    storage_options: Options = None,
    filesystem: Any = None,
    progress: bool | None = None,
) -> list[str]:
    """Write rows as a folder that `open_tfds` and `tfds.builder_from_directory` read.

    Rows are read once and keep their order, and memory does not grow with their number. The folder
    appears whole or not at all.

    Args:
        splits: For each split's name, its rows: an iterable of nested dicts, a dataset from
            `open_tfds`, or a table or stream of Arrow, pandas or Polars.
        url: The version's folder, like `gs://bucket/name/1.0.0`. If its last part is not a
            version, the data set is recorded as version 1.0.0.
        features: A dict of the connectors in `tfr.tfds`, the `features` of an opened dataset, the
            parsed content of a features.json, or a `FeaturesDict` of TFDS itself. By default an
            opened dataset keeps its own, and others are inferred from the first rows.
        name: The data set's name. The default is that of the folder above the version.
        description: The data set's description.
        shard_bytes: A shard ends once its payloads reach this size.
        index_parts: Store each shard's index, with where the large values of its records lie, for
            `steps` and readers of some features.
        overwrite: Replace the data set that the folder holds.
        storage_options: Arguments for the fsspec filesystem.
        filesystem: An fsspec or pyarrow filesystem to use instead.
        progress: Whether to show a bar. By default, on long work in a terminal or notebook.

    Returns:
        The URL of each shard.

    Raises:
        SchemaError: A row does not fit the features. Nothing is published.
        ValueError: A name is invalid, or TFDS could not read these features.
        FileExistsError: The folder holds a data set, and `overwrite` is false.

    Example:
        >>> import numpy as np
        >>> features = {"image": tfr.tfds.Image(), "label": tfr.tfds.ClassLabel(names=["a", "b"])}
        >>> rows = [{"image": np.zeros((4, 6, 3), np.uint8), "label": "b"}]
        >>> tfr.write_tfds({"train": rows}, "s3://bucket/toy/1.0.0", features=features)
        ['s3://bucket/toy/1.0.0/toy-train.tfrecord-00000-of-00001']
        >>> tfr.open_tfds("s3://bucket/toy")[0]["image"].shape
        (4, 6, 3)
    """
    _check_splits(splits)
    check_count("shard_bytes", shard_bytes or 0, 1)
    store, path = connect(url, storage_options, filesystem)
    root = path.rstrip("/") + "/"
    name, version = _identity(root, name)
    layout = VersionFolder(store, root, name, "")
    encoder = RowEncoder(layout.url, features, splits.values())
    if features is not None:
        label_files(encoder.features)  # Bad class names are refused before any row is read.
    indexing = Indexing(parts=True) if index_parts else None
    job, _ = VersionWrite(layout, "none", indexing=indexing, overwrite=overwrite).begun()
    with job.aborting(), progress_bar(progress, "writing", None, "records") as advance:
        shards, entries = [], []
        for split, rows in splits.items():
            with contextlib.closing(encoder.payloads(split, rows)) as payloads:
                cutter = _ShardCutter(payloads, shard_bytes, advance)
                shards += job.stage_split(split, cutter.shards())
            entries.append(
                {
                    "filepathTemplate": DEFAULT_TEMPLATE,
                    "name": split,
                    "numBytes": str(cutter.total_bytes),
                    "shardLengths": list(map(str, cutter.lengths)),
                }
            )
        info = {"name": name, "version": version, "description": description}
        files = {
            **label_files(encoder.features),
            FEATURES_FILE: _as_json(describe_features(encoder.features)),
            INFO_FILE: _as_json(info | {"fileFormat": "tfrecord", "splits": entries}),
        }
        urls = job.commit([*shards, *(job.stage_file(*item) for item in files.items())])
    return urls[: len(shards)]


def _check_splits(splits: object) -> None:
    if not isinstance(splits, Mapping) or not splits:
        raise TypeError("splits maps each split's name to its rows, like {'train': rows}")
    for split in splits:
        if not isinstance(split, str) or not _SPLIT_NAME.fullmatch(split):
            raise ValueError(
                f"{split!r} cannot name a split: use letters, digits, _ and -, and not 'all'"
            )


def _identity(root: str, name: str | None) -> tuple[str, str]:
    """The data set's name and version, from the last parts of its folder's path."""
    parent, _, last = root.rstrip("/").rpartition("/")
    is_version = bool(VERSION.fullmatch(last))
    if name is None:
        folder = parent.rpartition("/")[2] if is_version else last
        name = re.sub(r"\W", "_", folder, flags=re.ASCII)
        name = name if _DATASET_NAME.fullmatch(name) else f"dataset{name}"
    if not _DATASET_NAME.fullmatch(name):
        raise ValueError(
            f"{name!r} cannot name a data set: use a letter, then letters, digits or _"
        )
    return name, last if is_version else "1.0.0"


def _as_json(content: Mapping[str, Any]) -> bytes:
    return json.dumps(content, indent=2, sort_keys=True).encode() + b"\n"


class _ShardCutter:
    """Divides one split's payloads into shards, and notes what dataset_info.json says of them."""

    def __init__(self, payloads: Iterator[bytes], shard_bytes: int, advance: Advance) -> None:
        self._payloads, self._shard_bytes, self._advance = payloads, shard_bytes, advance
        self._next: bytes | None = None
        self.lengths: list[int] = []
        self.total_bytes = 0

    def shards(self) -> Iterator[Iterator[Payloads]]:
        """Each shard's payloads, to be used in turn. A split with no rows has one empty shard."""
        self._next = next(self._payloads, None)
        while self._next is not None or not self.lengths:
            self.lengths.append(0)
            yield self._shard(self.total_bytes + self._shard_bytes)

    def _shard(self, end: int) -> Iterator[Payloads]:
        while self._next is not None and self.total_bytes < end:
            held, stop = [], min(self.total_bytes + _PACKED_BYTES, end)
            while self._next is not None and self.total_bytes < stop:
                held.append(self._next)
                self.total_bytes += len(self._next)
                self._next = next(self._payloads, None)
            self.lengths[-1] += len(held)
            self._advance(len(held))
            yield pack(held)
