"""Scratch space that stays in memory while it is small, and then moves to a temporary file."""

import os
import tempfile
import weakref

from tfrecord_fs._formats.framing.layout import Buffer


class Spool:
    """Bytes that are appended, and read back by offset. One thread may use it at a time.

    The file has no name, and goes away when the spool is closed or dropped.
    """

    def __init__(self, memory_bytes: int) -> None:
        self.size = 0
        self._file = tempfile.SpooledTemporaryFile(memory_bytes)  # noqa: SIM115
        self.close = weakref.finalize(self, self._file.close)

    def append(self, data: Buffer) -> tuple[int, int]:
        """Add bytes at the end, and return where they start and end."""
        start = self.size
        try:
            self._file.seek(0, os.SEEK_END)
            self.size += self._file.write(data)
            self._file.flush()  # A forked child must not inherit bytes that are yet to be written.
        except OSError as error:
            raise OSError(
                f"cannot write a temporary file in {tempfile.gettempdir()}: {error}; "
                "set TMPDIR to a folder with more room"
            ) from error
        return start, self.size

    def read(self, start: int, end: int) -> bytes:
        self._file.seek(start)
        return self._file.read(end - start)
