"""Pipes as the source and the target of a conversion."""

import contextlib
import io
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from typing import IO

from tfrecord_fs._formats.framing.layout import Buffer
from tfrecord_fs._shards.sources.fileset import FileSet
from tfrecord_fs._storage.fileobject import FileObjectStore
from tfrecord_fs._storage.store import File, Upload

HEAD_BYTES = 12


@contextlib.contextmanager
def spooled(source: FileSet) -> Iterator[FileSet]:
    """The source with each pipe copied to a temporary file, which can be read again."""
    with contextlib.ExitStack() as exits:

        def copied(file: File) -> File:
            if FileSet([file]).is_repeatable:
                return file
            spool = exits.enter_context(tempfile.TemporaryFile())
            spool.writelines(file.store.stream(file))
            spool.seek(0)
            return FileObjectStore(spool, file.url).file()  # Errors name the pipe.

        yield replace(source, files=list(map(copied, source.files)))


class PipeTarget(FileObjectStore):
    """An open binary file as a store with one file. What was written cannot be taken back."""

    def __init__(self, handle: IO[bytes]) -> None:
        if isinstance(handle, io.TextIOBase):
            raise TypeError("the target is open as text; open it with mode 'wb'")
        name = getattr(handle, "name", None)
        self.path = self._name = name if isinstance(name, str) else "<open file>"
        self._handle = handle

    def upload(self, path: str) -> Upload:
        return _PipeUpload(self._handle, File(self, path, seekable=False))

    def read_all(self, path: str, limit: int) -> bytes:
        raise FileNotFoundError(path)


class _PipeUpload(Upload):
    def __init__(self, handle: IO[bytes], file: File) -> None:
        self._handle, self._file = handle, file

    def write(self, data: Buffer) -> None:
        rest = memoryview(data).cast("B")
        while rest:  # An unbuffered pipe may take only a part.
            rest = rest[self._handle.write(rest) :]

    def finish(self) -> None:
        self._handle.flush()

    def commit(self) -> File:
        self.finish()
        return self._file

    def abort(self) -> None:
        """The reader learns of the failure from the exit status or the exception."""
