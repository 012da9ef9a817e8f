"""The writer that starts a new shard whenever one is full."""

import sys
import threading
import weakref
from typing import Unpack

from tfrecord_fs._base.keywords import expand_keywords
from tfrecord_fs._formats.compression.codecs import codec_for_writing
from tfrecord_fs._storage.connect import Url, as_text, connect
from tfrecord_fs._storage.store import redact
from tfrecord_fs._writing.earlier_run import EarlierRun
from tfrecord_fs._writing.indexing import (
    Indexed,
    Indexing,
    warn_of_unknown_columns,
    write_manifests,
)
from tfrecord_fs._writing.keywords import OutputOptions
from tfrecord_fs._writing.output import LimitedOutput, Output
from tfrecord_fs._writing.writer import Writer


@expand_keywords
class ShardedWriter(Writer):
    """Writes shard after shard, and publishes each when it is full.

    After an exception the finished shards stay and the unfinished one does not appear. While the
    writer is replacing an earlier run's shards, and after it fails there, reading their folder or
    a glob raises an error instead of giving a mix of the two runs. If the earlier run had more
    shards, `close` moves the rest to a hidden folder, and warns.

    Args:
        pattern: A URL with a `{shard}` field, which counts from 0.
        max_bytes: The most bytes of frames in a shard, before compression. A larger record gets
            a shard to itself.
        max_records: The most records in a shard.
        overwrite: False refuses to replace an earlier run's shards.

    Attributes:
        urls: The shards published so far.

    Raises:
        FileExistsError: `overwrite` is false, and a name is taken.
        ValueError: The pattern has no `{shard}` field, or a limit is less than 1.

    Example:
        >>> with tfr.ShardedWriter("s3://bucket/part-{shard:02d}.gz", max_records=2) as writer:
        ...     writer.write_many([b"a", b"b", b"c"])
        >>> writer.urls
        ['s3://bucket/part-00.gz', 's3://bucket/part-01.gz']
    """

    _lock: "threading.RLock"
    _output: LimitedOutput

    def __init__(
        self,
        pattern: Url,
        *,
        max_bytes: int | None = None,
        max_records: int | None = None,
        overwrite: bool = True,
        **options: Unpack[OutputOptions],
    ) -> None:
        super().__init__()
        for name, limit in (("max_bytes", max_bytes), ("max_records", max_records)):
            if limit is not None and not limit >= 1:
                raise ValueError(f"{name} must be at least 1, not {limit!r}")
        self._store, self._pattern = connect(
            pattern, options.get("storage_options"), options.get("filesystem")
        )
        try:
            numbered = self._pattern.format(shard=0) != self._pattern.format(shard=1)
        except (KeyError, IndexError, ValueError):
            numbered = False
        if not numbered:
            raise ValueError(f"{redact(as_text(pattern))} needs one field, like {{shard:05d}}")
        self.urls: list[str] = []
        self._max_bytes, self._max_records = max_bytes or sys.maxsize, max_records or sys.maxsize
        codec = codec_for_writing(options.get("compression", "infer"), self._pattern)
        self._options = codec, options.get("level"), Indexing.of(options)
        self._published: list[Indexed | None] = []
        self._overwrite = overwrite
        self._earlier_run = EarlierRun(self._store, self._pattern)
        self._output = self._next_output()
        self._write = self._output.write

    def _next_output(self) -> LimitedOutput:
        path = self._pattern.format(shard=len(self.urls))
        # A run that is longer than the one that it replaces stays as private as its first shard.
        access = self._store.access([self._pattern.format(shard=0)])
        output = LimitedOutput(
            self._store, path, *self._options, overwrite=self._overwrite, access=access
        )
        output.max_records, output.max_bytes = self._max_records, self._max_bytes
        output.on_full = weakref.WeakMethod(self._write_after)
        return output

    def _write_after(self, full: Output, payload: bytes) -> None:
        """Write a payload to the shard after a full one, which another thread may have begun."""
        with self._lock:
            if full is not self._output:
                self._write(payload)
                return
            self._commit()
            totals = self.records_written, self.bytes_written
            self._output = self._next_output()
            self._earlier_records, self._earlier_bytes = totals
            self._write = self._output.write
            self._write(payload)

    def _commit(self) -> None:
        if not self.urls and self._output.is_open:
            try:
                self._earlier_run.begin_replacing(self._overwrite)
            except BaseException:
                self._output.abort()
                raise
        file = self._output.commit()
        self._published.append(self._output.indexed)
        self.urls.append(self._store.url(file.path))

    def _publish(self) -> None:
        # A later shard is empty only if the record that began it was refused.
        if not (self.urls and self._output.abort_if_empty()):
            self._commit()
        self._earlier_run.end_replacing(len(self.urls))
        write_manifests(self._published)
        warn_of_unknown_columns(self._published)
