"""Atomic writers, for one file and for rolling shards."""

import abc
import contextlib
import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from types import ModuleType
from typing import Any, Protocol, Self, TypeAlias

from tfrecord_fs._compression.codecs import codec_for_writing
from tfrecord_fs._errors import LimitError, SchemaError, warn
from tfrecord_fs._framing.kernels import kernels
from tfrecord_fs._framing.layout import OVERHEAD, Buffer
from tfrecord_fs._storage.connect import Options, Url, as_text, connect
from tfrecord_fs._storage.store import redact
from tfrecord_fs._writing.earlier_run import EarlierRun
from tfrecord_fs._writing.indexing import (
    IndexColumns,
    Indexed,
    Indexing,
    warn_of_unknown_columns,
    write_manifests,
)
from tfrecord_fs._writing.output import Output

_AT_ONCE = 512
_writers: "weakref.WeakSet[_Writer]" = weakref.WeakSet()


class _Message(Protocol):
    def SerializeToString(self) -> bytes: ...


Record: TypeAlias = Buffer | _Message | Mapping[str, Any]


@functools.cache
def _mappings() -> ModuleType:
    """The Example encoder, imported on first use. An import for each record would be slow."""
    from tfrecord_fs._example import mappings

    return mappings


def _payload(record: Any) -> bytes:
    if isinstance(record, Mapping):
        return _mappings().encode_example(record)
    if hasattr(record, "SerializeToString"):
        return record.SerializeToString()
    with contextlib.suppress(TypeError):
        view = memoryview(record)
        if "O" not in view.format:  # An array of objects holds only pointers.
            return view.tobytes()
    cure = "; encode text with .encode()" if isinstance(record, str) else ""
    kind = type(record).__name__
    raise TypeError(f"a record is bytes-like, a protobuf message or a mapping, not {kind}{cure}")


def frame_record(payload: Record) -> bytes:
    """One record's bytes in a plain file.

    Args:
        payload: Bytes-like data, a protobuf message, or a mapping, which becomes an Example.

    Returns:
        The frame: the payload's length, the payload, and a checksum after each.

    Raises:
        TypeError: The payload is none of those.

    Example:
        >>> tfr.frame_record(b"a").hex()
        '01000000000000000175de4161786ee428'
    """
    return kernels.frame([_payload(payload)])


def framed_size(payload: Record) -> int:
    """The number of bytes that a record takes in a plain file.

    Args:
        payload: Bytes-like data, a protobuf message, or a mapping, which becomes an Example.

    Returns:
        The payload's size plus 16.

    Raises:
        TypeError: The payload is none of those.

    Example:
        >>> tfr.framed_size(b"abc")
        19
    """
    return len(payload if type(payload) is bytes else _payload(payload)) + OVERHEAD


class _Writer(abc.ABC):
    _output: Output
    _write: Callable[[bytes], None]  # an attribute, so that it can be the output's own method

    def __init__(self) -> None:
        self._closed = False
        self._rounded: set[str] = set()  # the features whose loss of digits has been reported
        self._lock = threading.RLock()
        _writers.add(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self.abort()

    @property
    @abc.abstractmethod
    def records_written(self) -> int: ...

    @abc.abstractmethod
    def _publish(self) -> None: ...

    def write(self, record: Record) -> None:
        """Add a record. Several threads may call this at once.

        Args:
            record: Bytes-like data, a protobuf message, or a mapping, which becomes an Example.
                A feature whose floats lose digits as float32 gives one warning.

        Raises:
            TypeError: The record is none of those.
            SchemaError: A mapping's value has no place in an Example.
            LimitError: The record is larger than `max_record_bytes`.
            ValueError: The writer is closed, or has failed.
            RuntimeError: The writer was opened in another process.

        Example:
            >>> with tfr.RecordWriter("one.tfrecord") as writer:
            ...     writer.write({"label": 3})
        """
        self._write(record if type(record) is bytes else self._encode(record))

    def write_many(self, records: Iterable[Record]) -> None:
        """Add records in order.

        Args:
            records: An iterable of what `write` takes.

        Raises:
            TypeError: The argument is a single record. The errors of `write` apply too.

        Example:
            >>> with tfr.RecordWriter("two.tfrecord") as writer:
            ...     writer.write_many([b"a", b"b"])
        """
        if isinstance(records, bytes | bytearray | str | Mapping):
            raise TypeError("write_many takes an iterable of records; write takes one")
        self._write_many(records)

    def _write_many(self, records: Iterable[Record]) -> None:
        write = self._write
        for record in records:
            write(record if type(record) is bytes else self._encode(record))

    def _encode(self, record: Record) -> bytes:
        try:
            if not isinstance(record, Mapping):
                return _payload(record)
            payload, rounded = _mappings().encode_noting_loss(record, self._rounded)
        except (SchemaError, LimitError, TypeError) as error:
            where = f"{self._output.url}: record {self._output.records:,}"
            raise type(error)(f"{where}: {error}") from None
        for name in rounded:
            self._rounded.add(name)
            warn(
                f"{self._output.url}: feature {name!r} loses digits, as an Example stores floats "
                "as float32; cast it to float32 to accept that"
            )
        return payload

    def close(self) -> None:
        """Publish what was written. Closing again, or after `abort`, does nothing.

        Raises:
            OSError: The store failed, and the file being written was not published.
            RuntimeError: The writer was opened in another process.

        Example:
            >>> writer = tfr.RecordWriter("closed.tfrecord")
            >>> writer.write(b"a")
            >>> writer.close()
            >>> list(tfr.read_records("closed.tfrecord"))
            [b'a']
        """
        with self._lock:
            if not self._closed:
                self._closed = True
                self._publish()

    def abort(self) -> None:
        """Give up the file being written: the old one, or none, stays.

        Raises:
            UserWarning: The upload could not be removed, and warnings are set to be errors.

        Example:
            >>> import os
            >>> writer = tfr.RecordWriter("aborted.tfrecord")
            >>> writer.abort()
            >>> os.path.exists("aborted.tfrecord")
            False
        """
        with self._lock:
            self._closed = True
            self._output.abort()


def _renew_locks() -> None:
    """A lock that another thread held at a fork would stay held in the child."""
    for writer in list(_writers):
        writer._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)


class RecordWriter(_Writer):
    """Writes one file, which appears whole on a clean close or not at all.

    Args:
        url: Where to write, on any fsspec store. Missing local folders are created.
        compression: By default told from the suffix: `.gz`, `.zz`, `.bz2`, `.xz`, `.zst` and more.
        level: The compression level; 3 by default for gzip and zlib.
        build_index: Store the file's index beside it, at no further reading.
        index_columns: Features to keep as stored columns too, or True for every feature with
            small values. It implies `build_index`.
        storage_options: Arguments for the fsspec filesystem.
        filesystem: An fsspec or pyarrow filesystem to use instead.

    Raises:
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
        storage_options: Options = None,
        filesystem: Any = None,
    ) -> None:
        super().__init__()
        if isinstance(url, str) and url.endswith("/"):
            raise IsADirectoryError(f"{redact(url)} is a folder; name a file in it")
        store, path = connect(url, storage_options, filesystem)
        codec, indexing = (
            codec_for_writing(compression, path),
            Indexing.of(build_index, index_columns),
        )
        self._output = Output(store, path, codec, level, indexing)
        self._write = self._output.write

    @property
    def records_written(self) -> int:
        """The number of records so far.

        Returns:
            The count, which includes records that are not yet published.

        Example:
            >>> with tfr.RecordWriter("counted.tfrecord") as writer:
            ...     writer.write(b"abc")
            >>> writer.records_written
            1
        """
        return self._output.records

    @property
    def bytes_written(self) -> int:
        """The size of the records' frames so far, before compression.

        Returns:
            The number of bytes: those of the payloads, and 16 for each record.

        Example:
            >>> with tfr.RecordWriter("sized.tfrecord") as writer:
            ...     writer.write(b"abc")
            >>> writer.bytes_written
            19
        """
        return self._output.plain_bytes

    def _write_many(self, records: Iterable[Record]) -> None:
        if not isinstance(records, list | tuple):
            super()._write_many(records)
            return
        for start in range(0, len(records), _AT_ONCE):
            some = records[start : start + _AT_ONCE]
            if not self._output.try_write_all(some):
                super()._write_many(some)

    def _publish(self) -> None:
        self._output.commit()
        warn_of_unknown_columns([self._output.indexed])


class ShardedWriter(_Writer):
    """Writes shard after shard, and publishes each when it is full.

    After an exception the finished shards stay and the unfinished one does not appear. While the
    writer is replacing an earlier run's shards, and after it fails there, reading their folder or
    a glob raises an error instead of giving a mix of the two runs.

    Args:
        pattern: A URL with a `{shard}` field, which counts from 0.
        max_bytes: The most bytes of frames in a shard, before compression. A larger record gets
            a shard to itself.
        max_records: The most records in a shard.
        compression: By default told from the suffix, as in `RecordWriter`.
        level: The compression level; 3 by default for gzip and zlib.
        build_index: Store each shard's index, and a manifest at the end.
        index_columns: Features to keep as stored columns too, or True for every feature with
            small values. It implies `build_index`.
        storage_options: Arguments for the fsspec filesystem.
        filesystem: An fsspec or pyarrow filesystem to use instead.

    Attributes:
        urls: The shards published so far.

    Raises:
        ValueError: The pattern has no `{shard}` field, or a limit is less than 1.

    Example:
        >>> with tfr.ShardedWriter("s3://bucket/part-{shard:02d}.gz", max_records=2) as writer:
        ...     writer.write_many([b"a", b"b", b"c"])
        >>> writer.urls
        ['s3://bucket/part-00.gz', 's3://bucket/part-01.gz']
    """

    def __init__(
        self,
        pattern: Url,
        *,
        max_bytes: int | None = None,
        max_records: int | None = None,
        compression: str | None = "infer",
        level: int | None = None,
        build_index: bool = False,
        index_columns: IndexColumns = None,
        storage_options: Options = None,
        filesystem: Any = None,
    ) -> None:
        super().__init__()
        for name, limit in (("max_bytes", max_bytes), ("max_records", max_records)):
            if limit is not None and not limit >= 1:
                raise ValueError(f"{name} must be at least 1, not {limit!r}")
        self._store, self._pattern = connect(pattern, storage_options, filesystem)
        try:
            numbered = self._pattern.format(shard=0) != self._pattern.format(shard=1)
        except (KeyError, IndexError, ValueError):
            numbered = False
        if not numbered:
            raise ValueError(f"{redact(as_text(pattern))} needs one field, like {{shard:05d}}")
        self.urls: list[str] = []
        self._max_bytes, self._max_records = max_bytes or sys.maxsize, max_records or sys.maxsize
        indexing = Indexing.of(build_index, index_columns)
        self._options = codec_for_writing(compression, self._pattern), level, indexing
        self._published: list[Indexed | None] = []
        self._earlier_records = self._earlier_bytes = 0
        self._earlier_run = EarlierRun(self._store, self._pattern)
        self._output = Output(self._store, self._next_path(), *self._options)

    @property
    def records_written(self) -> int:
        """The number of records so far, in all shards.

        Returns:
            The count, which includes records that are not yet published.

        Example:
            >>> with tfr.ShardedWriter("counted-{shard}") as writer:
            ...     writer.write(b"abc")
            >>> writer.records_written
            1
        """
        return self._earlier_records + self._output.records

    @property
    def bytes_written(self) -> int:
        """The size of the records' frames so far, before compression.

        Returns:
            The number of bytes: those of the payloads, and 16 for each record.

        Example:
            >>> with tfr.ShardedWriter("sized-{shard}") as writer:
            ...     writer.write(b"abc")
            >>> writer.bytes_written
            19
        """
        return self._earlier_bytes + self._output.plain_bytes

    def _next_path(self) -> str:
        return self._pattern.format(shard=len(self.urls))

    def _write(self, payload: bytes) -> None:
        self._lock.acquire()  # This runs for each record, and a `with` block is slower.
        try:
            output = self._output
            too_large = output.plain_bytes + len(payload) + OVERHEAD > self._max_bytes
            if output.records >= self._max_records or (too_large and output.records):
                self._commit()
                totals = self.records_written, self.bytes_written
                output = self._output = Output(self._store, self._next_path(), *self._options)
                self._earlier_records, self._earlier_bytes = totals
            output.write(payload)
        finally:
            self._lock.release()

    def _commit(self) -> None:
        if not self.urls and self._output.is_open:
            try:
                self._earlier_run.begin_replacing()
            except BaseException:
                self._output.abort()
                raise
        file = self._output.commit()
        self._published.append(self._output.indexed)
        self.urls.append(self._store.url(file.path))

    def _publish(self) -> None:
        self._commit()
        self._earlier_run.end_replacing(len(self.urls))
        write_manifests(self._published)
        warn_of_unknown_columns(self._published)
