"""The text index of NVIDIA DALI and the `tfrecord` package."""

from typing import Any

import numpy as np

from tfrecord_fs._compression.codecs import parse_codec
from tfrecord_fs._index.catalog import Catalog
from tfrecord_fs._index.format import Index
from tfrecord_fs._index.locator import IndexLocator
from tfrecord_fs._storage.connect import Options, Url
from tfrecord_fs._storage.listing import Source, resolve


def export_dali_index(
    source: Source,
    folder: Url,
    *,
    index_url: Url | None = None,
    compression: str | None = "infer",
    storage_options: Options = None,
    filesystem: Any = None,
    index_storage_options: Options = None,
    progress: bool | None = None,
) -> list[str]:
    """Write `NAME.idx` in `folder` for each plain file: a line of offset and size for each record.

    The other arguments are those of `open_dataset`; `index_storage_options` serves `folder` too.

    Example:
        >>> tfr.export_dali_index("s3://bucket/train-*", "s3://bucket/idx")[0]
        's3://bucket/idx/train-00000-of-00004.idx'
    """
    files = resolve(source, storage_options, filesystem)
    locator = IndexLocator.of(files, index_url, index_storage_options, filesystem)
    catalog = Catalog(files, locator, parse_codec(compression), progress)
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
