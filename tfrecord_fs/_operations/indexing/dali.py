"""The text index of NVIDIA DALI and the `tfrecord` package."""

from typing import Any

import numpy as np

from tfrecord_fs._shards.index.format import Index
from tfrecord_fs._shards.index.locator import IndexLocator
from tfrecord_fs._shards.sources.opening import Source, open_source
from tfrecord_fs._shards.sources.tfrecords import catalog_of
from tfrecord_fs._storage.connect import Options, Url


def export_dali_index(
    source: Source,
    folder: Url,
    *,
    split: str | None = None,
    index_url: Url | None = None,
    compression: str | None = "infer",
    checksums: bool = True,
    storage_options: Options = None,
    index_storage_options: Options = None,
    filesystem: Any = None,
    progress: bool | None = None,
) -> list[str]:
    """Write the text index of NVIDIA DALI for each plain file: an offset and a size a line.

    Args:
        source: The files, as in `list_files`, or those of a `Dataset`.
        folder: Where to write `NAME.idx`. `index_storage_options` serves it too.
        split: Take `source` as a TensorFlow Datasets folder, and read this split of it.
        index_url: The folder that `build_index` was given, if any.
        compression: By default detected from each file's content, whatever its name says.
        checksums: False trusts the lengths alone, for files written with wrong checksums.
        storage_options: Arguments for the fsspec filesystem.
        index_storage_options: Arguments for the filesystem of `index_url`.
        filesystem: An fsspec or pyarrow filesystem to use instead.
        progress: Whether to show a bar. By default, on long work in a terminal or notebook.

    Returns:
        The URL of each text index.

    Raises:
        ValueError: A file is compressed.

    Example:
        >>> _ = tfr.write_table({"label": [3]}, "s3://bucket/train")
        >>> tfr.export_dali_index("s3://bucket/train", "s3://bucket/idx")
        ['s3://bucket/idx/train.idx']
    """
    opened = open_source(
        source,
        split=split,
        index_url=index_url,
        compression=compression,
        checksums=checksums,
        storage_options=storage_options,
        index_storage_options=index_storage_options,
        filesystem=filesystem,
        progress=progress,
    )
    files, catalog = opened.files, catalog_of(opened)
    catalog.load(range(len(files)))
    for number, file in enumerate(files):
        if (codec := catalog.use(number, lambda index: index.summary.codec)) != "none":
            raise ValueError(f"{file.url}: it is {codec}, and DALI's index is for plain files only")
    exports, urls = IndexLocator.of(files, folder, index_storage_options, filesystem), []
    assert exports.folder
    for number, file in enumerate(files):
        index_path = exports.folder.child(exports.name(file) + ".idx")
        index_path.put(catalog.use(number, _text))
        urls.append(index_path.url)
    return urls


def _text(index: Index) -> bytes:
    return b"".join(
        "".join(map("{} {}\n".format, bounds.tolist(), np.diff(bounds).tolist())).encode()
        for bounds in index.all_bounds()
    )
