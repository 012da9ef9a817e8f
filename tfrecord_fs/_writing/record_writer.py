"""The writer of one file."""

from typing import Unpack

from tfrecord_fs._base.keywords import expand_keywords
from tfrecord_fs._formats.compression.codecs import codec_for_writing
from tfrecord_fs._storage.connect import Url, connect
from tfrecord_fs._storage.store import redact
from tfrecord_fs._writing.indexing import Indexing, warn_of_unknown_columns
from tfrecord_fs._writing.keywords import OutputOptions
from tfrecord_fs._writing.output import Output
from tfrecord_fs._writing.writer import Writer


@expand_keywords
class RecordWriter(Writer):
    """Writes one file, which appears whole on a clean close or not at all.

    Args:
        url: Where to write, on any fsspec store. Missing local folders are created.
        overwrite: False refuses to replace a file of that name.

    Raises:
        FileExistsError: `overwrite` is false, and a name is taken.
        NotSeekableError: `build_index` is true, and the compression cannot be indexed.
        ValueError: The compression or its level is unknown.

    Example:
        >>> with tfr.RecordWriter("s3://bucket/train.tfrecord.gz") as writer:
        ...     writer.write({"label": 3, "text": "good"})
    """

    def __init__(
        self, url: Url, *, overwrite: bool = True, **options: Unpack[OutputOptions]
    ) -> None:
        super().__init__()
        if isinstance(url, str) and url.endswith("/"):
            raise IsADirectoryError(f"{redact(url)} is a folder; name a file in it")
        store, path = connect(url, options.get("storage_options"), options.get("filesystem"))
        codec = codec_for_writing(options.get("compression", "infer"), path)
        level, indexing = options.get("level"), Indexing.of(options)
        self._output = Output(store, path, codec, level, indexing, overwrite=overwrite)
        self._write = self._output.write

    def _publish(self) -> None:
        self._output.commit()
        warn_of_unknown_columns([self._output.indexed])
