"""The options that all writers share. `_base/keywords.py` says how functions take them."""

from typing import Annotated, Any, TypedDict

from tfrecord_fs._base.keywords import Keyword
from tfrecord_fs._storage.connect import Options
from tfrecord_fs._writing.indexing import IndexColumns


class ShardOptions(TypedDict, total=False):
    """How each file is compressed and indexed."""

    build_index: Annotated[
        bool, Keyword(False, "Store each file's index, and a manifest for several.")
    ]
    index_columns: Annotated[
        IndexColumns,
        Keyword(
            None,
            "Features to keep as stored columns too, or True for every feature with small values. "
            "It implies `build_index`.",
        ),
    ]
    index_parts: Annotated[
        bool,
        Keyword(
            False,
            "Store where the large values of each record lie too, for `steps`, `pack` and readers "
            "of some features. It implies `build_index`.",
        ),
    ]
    level: Annotated[
        int | None, Keyword(None, "The compression level; 3 by default for gzip and zlib.")
    ]


class OutputOptions(ShardOptions, total=False):
    """The options of everything that writes files. `convert` has other names for these."""

    compression: Annotated[
        str | None,
        Keyword("infer", "The codec. By default told from the suffix: `.gz`, `.zst` and others."),
    ]
    storage_options: Annotated[Options, Keyword(None, "Arguments for the fsspec filesystem.")]
    filesystem: Annotated[Any, Keyword(None, "An fsspec or pyarrow filesystem to use instead.")]
