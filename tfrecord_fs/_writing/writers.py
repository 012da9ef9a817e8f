"""Atomic writers, for one file and for rolling shards."""

import abc
import contextlib
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeAlias

from tfrecord_fs._compression.codecs import codec_for_writing
from tfrecord_fs._errors import LimitError, SchemaError, warn
from tfrecord_fs._framing.kernels import kernels
from tfrecord_fs._framing.layout import OVERHEAD, Buffer
from tfrecord_fs._storage.connect import Options, Url, as_text, connect
from tfrecord_fs._storage.store import File, redact
from tfrecord_fs._writing.output import Output, write_manifest

if TYPE_CHECKING:
    from tfrecord_fs._index.format import Summary

_AT_ONCE = 512


class _Message(Protocol):
    def SerializeToString(self) -> bytes: ...


Record: TypeAlias = Buffer | _Message | Mapping[str, Any]


def _payload(record: Any) -> bytes:
    if isinstance(record, Mapping):
        from tfrecord_fs._example.mappings import encode_example

        return encode_example(record)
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

    Example:
        >>> tfr.frame_record(b"a").hex()
        '01000000000000000175de4161786ee428'
    """
    return kernels.frame([_payload(payload)])


def framed_size(payload: Record) -> int:
    """The number of bytes that `frame_record` gives: the payload's and 16."""
    return len(payload if type(payload) is bytes else _payload(payload)) + OVERHEAD


class _Writer(abc.ABC):
    _output: Output
    _write: Callable[[bytes], None]  # an attribute, so that it can be the output's own method
    _closed = False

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
        """Add a record: bytes-like, a protobuf message, or a mapping, which becomes an Example."""
        self._write(record if type(record) is bytes else self._encode(record))

    def write_many(self, records: Iterable[Record]) -> None:
        """Add each of these records."""
        if isinstance(records, bytes | bytearray | str | Mapping):
            raise TypeError("write_many takes an iterable of records; write takes one")
        write = self._write
        for record in records:
            write(record if type(record) is bytes else self._encode(record))

    def _encode(self, record: Record) -> bytes:
        try:
            return _payload(record)
        except (SchemaError, LimitError, TypeError) as error:
            place = f"{self._output.url}: record {self._output.records:,}"
            raise type(error)(f"{place}: {error}") from None

    def close(self) -> None:
        """Publish what was written. Closing again, or after `abort`, does nothing."""
        if not self._closed:
            self._closed = True
            self._publish()

    def abort(self) -> None:
        """Give up the file being written: the old one, or none, stays."""
        self._closed = True
        self._output.abort()


class RecordWriter(_Writer):
    """Writes one file, which appears whole on a clean close or not at all.

    Args:
        url: Where to write, on any fsspec store. Missing local folders are created.
        compression: By default told from the suffix: `.gz`, `.zz`, `.bz2`, `.xz`, `.zst` and more.
        level: The compression level; 3 by default for gzip and zlib.
        build_index: Store the file's index beside it, at no further reading.
        storage_options: Arguments for the fsspec filesystem.
        filesystem: An fsspec or pyarrow filesystem to use instead.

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
        storage_options: Options = None,
        filesystem: Any = None,
    ) -> None:
        if isinstance(url, str) and url.endswith("/"):
            raise IsADirectoryError(f"{redact(url)} is a folder; name a file in it")
        store, path = connect(url, storage_options, filesystem)
        self._output = Output(store, path, codec_for_writing(compression, path), level, build_index)
        self._write = self._output.write

    @property
    def records_written(self) -> int:
        """The number of records so far."""
        return self._output.records

    @property
    def bytes_written(self) -> int:
        """Their size as frames, before compression."""
        return self._output.plain_bytes

    def write_many(self, records: Iterable[Record]) -> None:
        """Add each of these records."""
        if not isinstance(records, list | tuple):
            super().write_many(records)
            return
        for start in range(0, len(records), _AT_ONCE):
            some = records[start : start + _AT_ONCE]
            if not self._output.try_write_all(some):
                super().write_many(some)

    def _publish(self) -> None:
        self._output.commit()


class ShardedWriter(_Writer):
    """Writes shard after shard, and publishes each when it is full.

    After an exception the finished shards stay and the unfinished one does not appear. The other
    arguments are those of `RecordWriter`.

    Args:
        pattern: A URL with a `{shard}` field, which counts from 0.
        max_bytes: The most bytes of frames in a shard, before compression. A larger record gets
            a shard to itself.
        max_records: The most records in a shard.

    Attributes:
        urls: The shards published so far.

    Example:
        >>> with tfr.ShardedWriter("gs://bucket/part-{shard:05d}.gz", max_bytes=2**28) as writer:
        ...     writer.write_many(examples)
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
        storage_options: Options = None,
        filesystem: Any = None,
    ) -> None:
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
        self._max_bytes, self._max_records = max_bytes or float("inf"), max_records or float("inf")
        self._options = codec_for_writing(compression, self._pattern), level, build_index
        self._published: list[tuple[File, Summary | None]] = []
        self._earlier_records = self._earlier_bytes = 0
        self._output = Output(self._store, self._next_path(), *self._options)

    @property
    def records_written(self) -> int:
        """The number of records so far, in all shards."""
        return self._earlier_records + self._output.records

    @property
    def bytes_written(self) -> int:
        """Their size as frames, before compression."""
        return self._earlier_bytes + self._output.plain_bytes

    def _next_path(self) -> str:
        return self._pattern.format(shard=len(self.urls))

    def _write(self, payload: bytes) -> None:
        output = self._output
        too_large = output.plain_bytes + len(payload) + OVERHEAD > self._max_bytes
        if output.records >= self._max_records or (too_large and output.records):
            self._commit()
            totals = self.records_written, self.bytes_written
            self._output = Output(self._store, self._next_path(), *self._options)
            self._earlier_records, self._earlier_bytes = totals
        self._output.write(payload)

    def _commit(self) -> None:
        file = self._output.commit()
        self._published.append((file, self._output.summary))
        self.urls.append(self._store.url(file.path))

    def _publish(self) -> None:
        self._commit()
        write_manifest(self._published)
        with contextlib.suppress(OSError):  # Writing may be all that is allowed.
            if stale := self._store.stat(self._next_path()):
                warn(f"{stale.url} is left from an earlier run, and a glob will read it too")
