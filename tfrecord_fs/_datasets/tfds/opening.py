"""The public function that opens a TensorFlow Datasets folder as decoded examples."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from tfrecord_fs._base.errors import OnError, TFRecordError, warn
from tfrecord_fs._datasets.tfds.dataset import TfdsDataset
from tfrecord_fs._datasets.tfds.labels import load_names
from tfrecord_fs._datasets.tfds.parsing import FEATURES_FILE, parse_features
from tfrecord_fs._formats.connectors.containers import FeaturesDict
from tfrecord_fs._formats.connectors.layout import leaves, select
from tfrecord_fs._formats.connectors.leaves import Connector, Stored
from tfrecord_fs._shards.sources.opening import open_source
from tfrecord_fs._shards.sources.tfds_folder import TfdsFolder, find_folder, read_metadata
from tfrecord_fs._shards.sources.tfrecords import TFRecords
from tfrecord_fs._shards.sources.views import rebased
from tfrecord_fs._storage.connect import Options, Url, connect
from tfrecord_fs._storage.data_cache import with_data_cache


def open_tfds(
    url: Url,
    *,
    split: str | None = None,
    features: Iterable[str] | None = None,
    decode_images: bool = True,
    decode_audio: bool = True,
    data_cache: str | os.PathLike[str] | None = None,
    data_cache_bytes: int | None = None,
    index_url: Url | None = None,
    compression: str | None = "infer",
    checksums: bool = True,
    storage_options: Options = None,
    index_storage_options: Options = None,
    filesystem: Any = None,
    on_error: OnError = "raise",
    progress: bool | None = None,
) -> TfdsDataset:
    """Open a TensorFlow Datasets folder as a list of decoded examples. No record is read yet.

    An example is a nested dict of NumPy arrays in their declared dtypes and shapes, with text as
    bytes. Without features.json, or for an unknown connector, the values are given as
    `decode_example` gives them, with a warning. Reading a record that does not fit its
    description raises a `SchemaError`.

    Args:
        url: The version's folder, or a folder above it, in which the highest version is taken.
        split: A split or an expression such as `"train[:10%]+test"`. The default is the folder's
            only split, or else `"train"`.
        features: The paths to decode, such as `["steps/action"]`. The default is all.
        decode_images: False leaves each image and video frame as the bytes of its file.
        decode_audio: False leaves each sound that is stored as a file as that file's bytes.
        data_cache: A local folder in which to keep the bytes that are fetched, for later reads.
        data_cache_bytes: The most that it may hold. The default is half of the disk's free space.
        index_url: The folder that `build_index` was given, if any.
        compression: By default detected from each file's content, whatever its name says.
        checksums: False trusts the lengths alone, for files written with wrong checksums.
        storage_options: Arguments for the fsspec filesystem.
        index_storage_options: Arguments for the filesystem of `index_url`.
        filesystem: An fsspec or pyarrow filesystem to use instead.
        on_error: What iteration does at a record that is damaged or does not fit: `"raise"`,
            `"skip"` with a warning, or call a function and go on.
        progress: Whether to show a bar. By default, on long work in a terminal or notebook.

    Returns:
        A `Dataset` that also has `features` and `info`.

    Raises:
        FileNotFoundError: There is no dataset_info.json, or a shard is missing.
        ValueError: The folder holds several configs, or the split or a feature does not exist.
        TFRecordError: A description is malformed, or the shards are not TFRecord files.

    Example:
        >>> rows = [{"id": n, "steps": [{"reward": 0.5}, {"reward": 1.0}]} for n in range(10)]
        >>> _ = tfr.write_tfds({"train": rows}, "s3://bucket/episodes/1.0.0")
        >>> dataset = tfr.open_tfds("s3://bucket/episodes", split="train[:20%]", features=["steps"])
        >>> len(dataset), dataset[1]
        (2, {'steps': {'reward': array([0.5, 1. ])}})
    """
    if not isinstance(url, str | os.PathLike):
        raise TypeError(f"open_tfds takes the URL of one folder, not {type(url).__name__}")
    if isinstance(features, Mapping):
        raise TypeError("features is a list of paths such as 'steps/action', not a mapping")
    folder = find_folder(*connect(url, storage_options, filesystem))
    if split is None:
        split = next(iter(folder.splits)) if len(folder.splits) == 1 else "train"
    opened = open_source(
        folder,
        split=split,
        index_url=index_url,
        compression=compression,
        checksums=checksums,
        index_storage_options=index_storage_options,
        filesystem=filesystem,
        on_error=on_error,
        progress=progress,
    )
    opened = replace(opened, files=with_data_cache(opened.files, data_cache, data_cache_bytes))
    root = chosen_features(folder, [features] if isinstance(features, str) else features)
    view = rebased(opened.view, TFRecords.of(opened))
    return TfdsDataset(view, root, folder.info, decode_images, decode_audio)


def chosen_features(folder: TfdsFolder, paths: Iterable[str] | None) -> Connector:
    """The connectors at these paths, with their class names, warning of any left undecoded."""
    url = folder.store.label(folder.root + FEATURES_FILE)
    root = _read_features(folder, url)
    if isinstance(root, Stored):
        warn(f"{url}: {root.reason}, so examples hold the stored values, undecoded")
        return root if paths is None else FeaturesDict(dict.fromkeys(paths, root))
    if paths is not None:
        try:
            root = select(root, paths)
        except ValueError as error:
            raise ValueError(f"{url}: {error}") from None
    if obstacles := [f"{leaf.path!r} ({leaf.obstacle})" for leaf in leaves(root) if leaf.obstacle]:
        warn(f"{url}: examples hold the stored values, undecoded, for {', '.join(obstacles)}")
    load_names(root, folder)
    return root


def _read_features(folder: TfdsFolder, url: str) -> Connector:
    """The description in features.json, or else the one that dataset_info.json embeds."""
    try:
        try:
            description = json.loads(read_metadata(folder.store, folder.root + FEATURES_FILE))
        except (FileNotFoundError, PermissionError) as error:
            if not (description := folder.info.get("features")):
                is_denied = isinstance(error, PermissionError)
                return Stored("it is missing" + " or may not be read" * is_denied)
            url = folder.info_url
        return parse_features(description)
    except (ValueError, RecursionError) as error:
        raise TFRecordError(f"{url}: not a description of features ({error})") from None
