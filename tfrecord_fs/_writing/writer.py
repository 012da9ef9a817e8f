"""What the writers of single records share: encoding, closing and aborting."""

import abc
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Self

from tfrecord_fs._base.errors import LimitError, SchemaError, warn
from tfrecord_fs._formats.example.mappings import encode_noting_loss
from tfrecord_fs._writing.output import Output
from tfrecord_fs._writing.records import Record, payload_of

_AT_ONCE = 512
_writers: "weakref.WeakSet[Writer]" = weakref.WeakSet()


class Writer(abc.ABC):
    _output: Output
    _write: Callable[[bytes], None]  # an attribute, so that it can be the output's own method

    def __init__(self) -> None:
        self._closed = False
        self._earlier_records = self._earlier_bytes = 0  # in the files before the current one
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
    def records_written(self) -> int:
        """The number of records so far, in all of the writer's files.

        Returns:
            The count, which includes records that are not yet published.

        Example:
            >>> with tfr.RecordWriter("counted.tfrecord") as writer:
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
            >>> with tfr.RecordWriter("sized.tfrecord") as writer:
            ...     writer.write(b"abc")
            >>> writer.bytes_written
            19
        """
        return self._earlier_bytes + self._output.plain_bytes

    @abc.abstractmethod
    def _publish(self) -> None: ...

    def write(self, record: Record) -> None:
        """Add a record. Several threads may call this at once.

        Args:
            record: Bytes-like data, a protobuf message, or a mapping, which becomes an Example.
                A feature whose floats lose digits as float32 gives one warning.

        Raises:
            TypeError: The record is none of those.
            SchemaError: A mapping's value has no place in an Example, or float32 would move it by
                0.005 or more. A cast with `numpy.float32` accepts the rounding.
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
        if not isinstance(records, list | tuple):
            self._write_each(records)
            return
        for start in range(0, len(records), _AT_ONCE):
            some = records[start : start + _AT_ONCE]
            if not self._output.try_write_all(some):
                self._write_each(some)

    def _write_each(self, records: Iterable[Record]) -> None:
        for record in records:
            self._write(record if type(record) is bytes else self._encode(record))

    def _encode(self, record: Record) -> bytes:
        try:
            if not isinstance(record, Mapping):
                return payload_of(record)
            payload, rounded = encode_noting_loss(record, self._rounded)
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
