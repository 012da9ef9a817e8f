"""The text index of NVIDIA DALI and the `tfrecord` package."""

from typing import Unpack

import numpy as np

from tfrecord_fs._base.keywords import expand_keywords
from tfrecord_fs._shards.index.format import Index
from tfrecord_fs._shards.index.locator import IndexLocator
from tfrecord_fs._shards.sources.keywords import FileOptions
from tfrecord_fs._shards.sources.opening import Source, open_source
from tfrecord_fs._shards.sources.tfrecords import catalog_of
from tfrecord_fs._storage.connect import Url


@expand_keywords
def export_dali_index(
    source: Source,
    folder: Url,
    **options: Unpack[FileOptions],
) -> list[str]:
    """Write the text index of NVIDIA DALI for each plain file: an offset and a size a line.

    Args:
        source: The files, as in `list_files`, or those of a `Dataset`.
        folder: Where to write `NAME.idx`. `index_storage_options` serves it too.

    Returns:
        The URL of each text index.

    Raises:
        ValueError: A file is compressed.

    Example:
        >>> _ = tfr.write_table({"label": [3]}, "s3://bucket/train")
        >>> tfr.export_dali_index("s3://bucket/train", "s3://bucket/idx")
        ['s3://bucket/idx/train.idx']
    """
    opened = open_source(source, "all", **options)
    files, catalog = opened.files, catalog_of(opened)
    catalog.load(range(len(files)))
    for number, file in enumerate(files):
        if (codec := catalog.use(number, lambda index: index.summary.codec)) != "none":
            raise ValueError(f"{file.url}: it is {codec}, and DALI's index is for plain files only")
    access = options.get("index_storage_options"), options.get("filesystem")
    exports, urls = IndexLocator.of(files, folder, *access), []
    assert exports.folder
    for number, file in enumerate(files):
        index_path = exports.folder.child(exports.name(file) + ".idx", [file])
        index_path.put(catalog.use(number, _text))
        urls.append(index_path.url)
    return urls


def _text(index: Index) -> bytes:
    return b"".join(
        "".join(map("{} {}\n".format, bounds.tolist(), np.diff(bounds).tolist())).encode()
        for bounds in index.all_bounds()
    )
