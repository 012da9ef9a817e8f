"""The writer of one file."""

from typing import Any

from tfrecord_fs._formats.compression.codecs import codec_for_writing
from tfrecord_fs._storage.connect import Options, Url, connect
from tfrecord_fs._storage.store import redact
from tfrecord_fs._writing.indexing import (
    IndexColumns,
    Indexing,
    warn_of_unknown_columns,
)
from tfrecord_fs._writing.output import Output
from tfrecord_fs._writing.writer import Writer


class RecordWriter(Writer):
    """Writes one file, which appears whole on a clean close or not at all.

    Args:
        url: Where to write, on any fsspec store. Missing local folders are created.
        compression: By default told from the suffix: `.gz`, `.zz`, `.bz2`, `.xz`, `.zst` and more.
        level: The compression level; 3 by default for gzip and zlib.
        build_index: Store the file's index beside it, at no further reading.
        index_columns: Features to keep as stored columns too, or True for every feature with
            small values. It implies `build_index`.
        index_parts: Store where the large values of each record lie too, for `steps`, `pack` and
            readers of some features. It implies `build_index`.
        overwrite: False refuses to replace a file of that name.
        storage_options: Arguments for the fsspec filesystem.
        filesystem: An fsspec or pyarrow filesystem to use instead.

    Raises:
        FileExistsError: `overwrite` is false, and a name is taken.
        NotSeekableError: `build_index` is true, and the compression cannot be indexed.
        ValueError: The compression or its level is unknown.

    Example:
        >>> with tfr.RecordWriter("s3://bucket/train.tfrecord.gz") as writer:
        ...     writer.write({"label": 3, "text": "good"})
    """

    def __init__(
        self,
        url: Url,
        *,
        compression: str | None = "infer",
        level: int | None = None,
        build_index: bool = False,
        index_columns: IndexColumns = None,
        index_parts: bool = False,
        overwrite: bool = True,
        storage_options: Options = None,
        filesystem: Any = None,
    ) -> None:
        super().__init__()
        if isinstance(url, str) and url.endswith("/"):
            raise IsADirectoryError(f"{redact(url)} is a folder; name a file in it")
        store, path = connect(url, storage_options, filesystem)
        codec, indexing = (
            codec_for_writing(compression, path),
            Indexing.of(build_index, index_columns, index_parts),
        )
        self._output = Output(store, path, codec, level, indexing, overwrite=overwrite)
        self._write = self._output.write

    def _publish(self) -> None:
        self._output.commit()
        warn_of_unknown_columns([self._output.indexed])
