"""What object stores share: listing by prefix, and uploads in parts."""

import abc
from collections.abc import Callable

from tfrecord_fs._framing.cursor import Cursor
from tfrecord_fs._framing.layout import Buffer
from tfrecord_fs._storage.remote import RemoteStore
from tfrecord_fs._storage.store import File, Listing


class BucketStore(RemoteStore):
    @abc.abstractmethod
    async def _page(
        self, bucket: str, prefix: str, deep: bool, token: str | None
    ) -> tuple[Listing, str | None]:
        """One page of a listing, and the token for the next."""

    def _list(self, prefix: str, deep: bool) -> Listing:
        bucket, slash, key = prefix.partition("/")
        if not slash:
            raise ValueError(f"{self.label(prefix)}: a bucket's name cannot be a pattern")
        files: list[File] = []
        folders: list[str] = []
        token = None
        while True:
            page, token = self.run(prefix, lambda t=token: self._page(bucket, key, deep, t))  # type: ignore[misc]
            files += (file for file in page[0] if not file.path.endswith("/"))
            folders += page[1]
            if not token:
                return files, folders

    def ls(self, prefix: str) -> Listing:
        return self._list(prefix, deep=False)

    def move(self, file: File, path: str) -> None:
        """The store copies the bytes itself."""
        self.run(path, lambda: self.fs._cp_file(file.path, path))
        self.remove(file.path)

    def walk(self, prefix: str, enter: Callable[[str], bool]) -> list[File]:
        """Lists flat only if there are folders to enter: that also pages through the indexes."""
        files, folders = self.ls(prefix)
        wanted = list(filter(enter, folders))
        if len(wanted) > 2:
            return self._list(prefix, deep=True)[0]
        return files + [file for folder in wanted for file in self._list(folder, deep=True)[0]]


class PartBuffer:
    """Bytes that wait to be sent, handed out in parts of an exact size."""

    def __init__(self) -> None:
        self.size = 0
        self._pieces: list[Buffer] = []

    def add(self, data: Buffer) -> None:
        self._pieces.append(data)
        self.size += len(data)

    def take(self, size: int) -> bytes:
        cursor = Cursor(self._pieces)
        part = cursor.read(size)
        self.size -= len(part)
        self._pieces = list(cursor.chunks(self.size))
        return part
