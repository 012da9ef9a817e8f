"""What object stores share: listing by prefix, moving by a server-side copy, and parts."""

import abc
from collections.abc import Callable

from tfrecord_fs._formats.framing.cursor import Cursor
from tfrecord_fs._formats.framing.layout import Buffer
from tfrecord_fs._storage.native.remote import RemoteStore
from tfrecord_fs._storage.store import File, Listing, missing


class BucketStore(RemoteStore):
    """A store whose paths are `bucket/key`, and whose folders are only shared key prefixes."""

    scheme: str

    def url(self, path: str) -> str:
        return self.scheme + path

    label = url  # A bucket's URL holds no credentials.

    def _key(self, path: str) -> str:
        return path.partition("/")[2]

    def _check_target(self, path: str) -> None:
        if not self._key(path):
            raise IsADirectoryError(f"{self.url(path)} is a bucket; name an object in it")

    @abc.abstractmethod
    async def _page(
        self, bucket: str, prefix: str, deep: bool, token: str | None
    ) -> tuple[Listing, str | None]:
        """Return one page of a listing, and the token for the next page if there is one."""

    @abc.abstractmethod
    def _copy(self, file: File, path: str) -> None:
        """Have the store copy this version of a file, so that it appears whole at `path`."""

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
                # S3's directory buckets list in no particular order.
                return sorted(files, key=lambda file: file.path), sorted(folders)

    def ls(self, prefix: str) -> Listing:
        return self._list(prefix, deep=False)

    def move(self, file: File, path: str) -> None:
        """Copy the file inside the store, whatever its size, and then delete the original."""
        source = file if file.version and file.size is not None else self.stat(file.path)
        if source is None:
            raise missing(file.url)
        if path != file.path:
            self._check_target(path)
            self._copy(source, path)
            self.remove(file.path)

    def walk(self, prefix: str, enter: Callable[[str], bool]) -> list[File]:
        """List the top folder first, and then each subfolder if there are at most two.

        One recursive listing serves more subfolders in fewer requests, but it also pages through
        every index file.
        """
        files, folders = self.ls(prefix)
        wanted = list(filter(enter, folders))
        if len(wanted) > 2:
            return self._list(prefix, deep=True)[0]
        return files + [file for folder in wanted for file in self._list(folder, deep=True)[0]]


class PartBuffer:
    """Bytes that wait to be sent, handed out in parts of an exact size."""

    def __init__(self) -> None:
        self.size = 0
        self._chunks: list[Buffer] = []

    def add(self, data: Buffer) -> None:
        """Keep a chunk, without copying it."""
        self._chunks.append(data)
        self.size += len(data)

    def take(self, size: int) -> bytes:
        """Remove and return the first `size` bytes, or all of them if there are fewer."""
        cursor = Cursor(self._chunks)
        part = cursor.read(size)
        self.size -= len(part)
        self._chunks = list(cursor.chunks(self.size))
        return part
