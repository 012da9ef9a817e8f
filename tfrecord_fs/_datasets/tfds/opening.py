"""The public function that opens a TensorFlow Datasets folder as decoded examples."""

import os
from dataclasses import replace
from typing import Unpack

from tfrecord_fs._base.keywords import expand_keywords
from tfrecord_fs._datasets.dataset.opening import view_with_options
from tfrecord_fs._datasets.tfds.dataset import TfdsDataset
from tfrecord_fs._shards.sources.keywords import RecordOptions
from tfrecord_fs._shards.sources.opening import open_with_filters
from tfrecord_fs._shards.sources.tfds.folder import find_folder
from tfrecord_fs._storage.connect import Url, connect


@expand_keywords
def open_tfds(
    url: Url,
    *,
    decode_images: bool = True,
    decode_audio: bool = True,
    **options: Unpack[RecordOptions],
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
        features: The paths to decode, such as `["steps/action"]`; by default all. A mapping of
            connectors replaces features.json, and False gives the stored values.
        decode_images: False leaves each image and video frame as the bytes of its file.
        decode_audio: False leaves each sound that is stored as a file as that file's bytes.
        on_error: What iteration does at a record that is damaged or does not fit: `"raise"`,
            `"skip"` with a warning, or call a function and go on.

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
    folder = find_folder(*connect(url, options.get("storage_options"), options.get("filesystem")))
    opened, filters = open_with_filters(folder, options, "train")
    opened = replace(opened, description=replace(opened.description, decodes_items=True))
    decoder = opened.description.item_decoder(decode_images, decode_audio)
    dataset = TfdsDataset(view_with_options(opened), decoder, folder.info)
    return dataset if filters is None else dataset.filter(filters)
