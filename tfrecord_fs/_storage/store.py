"""Defines the interface of every store, its files and uploads, and its errors."""

import abc
import collections
import errno
import hashlib
import json
import re
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from tfrecord_fs._base.errors import CorruptRecordError, NotSeekableError, StaleIndexError
from tfrecord_fs._formats.framing.layout import Buffer
from tfrecord_fs._storage.access import Access


@dataclass(frozen=True, slots=True)
class File:
    """One version of an object. Reads of it give that version's bytes or an error."""

    store: "Store" = field(repr=False)
    path: str = field(repr=False)
    size: int | None = None  # None if unknown; then a read past the end comes back short
    version: str | None = None  # None if the store offers nothing that changes with the content
    digest: str | None = None  # the store's hash of the whole content, which a copy shares
    seekable: bool = True
    name: str = ""  # the end of the path, below the root of the source that named it
    in_folder: bool = False  # found by reading a folder, not by a name or pattern
    may_have_schema: bool = field(default=True, compare=False)  # False if a listing showed none
    may_grow: bool = False  # a live log, which has no version; `size` is the part to read
    descriptions: tuple[str, ...] = field(default=(), compare=False)  # those listed beside it

    @property
    def url(self) -> str:
        """The URL to show, without credentials."""
        return self.store.label(self.path)

    @property
    def root(self) -> str:
        return self.path[: len(self.path) - len(self.name)]

    @property
    def identity(self) -> tuple[object, str]:
        """What is equal for two openings of one file, whatever their caches and processes."""
        return (
            (self.store.url(self.path), self.version) if self.version else (self.store, self.path)
        )


Listing: TypeAlias = tuple[list[File], list[str]]  # files, and folders that end in "/"


class Upload(abc.ABC):
    """Bytes on their way to an object, of which nothing is visible before `commit`."""

    @abc.abstractmethod
    def write(self, data: Buffer) -> None:
        """Take bytes, which the caller does not change afterwards."""

    @abc.abstractmethod
    def finish(self) -> None:
        """Release memory and descriptors after the last write. Calling this is optional."""

    @abc.abstractmethod
    def commit(self) -> File:
        """Publish the object, and give the version that was written."""

    @abc.abstractmethod
    def abort(self) -> None:
        """Remove whatever was sent. Safe to call twice, and after a failure."""


class Store(abc.ABC):
    """A filesystem behind one interface. Paths are the filesystem's own, with "/" between names.

    Stores can be pickled, shared by threads and used after `fork`.
    """

    concurrent = False  # whether reads wait on something, so that many at once are faster
    sequential = False  # whether a file is best streamed in one pass rather than by ranges
    on_disk = False  # whether it is `LOCAL`, whose `gather` and `read_into` save time
    reading_threads = 16  # how many reads run at once in a concurrent store that has no `submit`

    @abc.abstractmethod
    def url(self, path: str) -> str:
        """Return a URL that opens the path again."""

    @property
    def uncached(self) -> "Store":
        """The store itself, or the one beneath it if it is the data cache."""
        return self

    def label(self, path: str) -> str:
        return redact(self.url(path))

    @abc.abstractmethod
    def stat(self, path: str) -> File | None:
        """Return the file as it is now, or None if no file has that name."""

    def settle(self, file: File) -> None:  # noqa: B027 - most stores' versions need no wait
        """Return once any further change to the file is sure to change its version."""

    @abc.abstractmethod
    def ls(self, prefix: str) -> Listing:
        """List one folder's entries that start with `prefix`, which names it up to its last "/"."""

    def walk(self, prefix: str, enter: Callable[[str], bool]) -> list[File]:
        """The files at any depth that start with `prefix`.

        Those in folders that `enter` refuses may be left out.
        """
        files, folders = self.ls(prefix)
        for folder in filter(enter, folders):
            files += self.walk(folder, enter)
        return files

    @abc.abstractmethod
    def read(self, file: File, start: int, end: int) -> bytes:
        """Return exactly these bytes of this version of the file. The range is not empty."""

    def read_again(self, file: File, start: int, end: int) -> bytes:
        """Like `read`, for bytes that may have been garbled in transit: no cache answers it."""
        return self.read(file, start, end)

    @abc.abstractmethod
    def stream(self, file: File) -> Generator[bytes, None, None]:
        """Yield the whole file in one pass, for when ranges are slow or do not work."""

    @abc.abstractmethod
    def upload(self, path: str) -> Upload: ...

    def upload_within(self, path: str, access: Access | None) -> Upload:
        """Like `upload`, for a file that may allow no more than `access`, if files have modes."""
        return self.upload(path)

    def access(self, paths: Iterable[str]) -> Access | None:
        """What all of these files allow, or None if none exists or the store has no modes."""
        return None

    @abc.abstractmethod
    def remove(self, path: str) -> None:
        """Delete a file, if it is there."""

    def prune(self, folder: str) -> None:  # noqa: B027 - most stores have no empty folders
        """Delete a folder, if it is there and empty."""

    def check_changeable(self, paths: Iterable[str]) -> None:  # noqa: B027
        """Raise `OSError` if the store can tell that a file cannot be made or removed."""

    def sync(self, paths: Iterable[str]) -> None:  # noqa: B027 - most stores' writes are durable
        """Return once these files and their names would survive a loss of power."""

    def move(self, file: File, path: str) -> None:
        """Give a file another name, under which it appears whole."""
        self.put(path, self.stream(file))
        self.remove(file.path)

    def put(self, path: str, data: bytes | Iterable[bytes], access: Access | None = None) -> File:
        """Write a whole object, atomically, from its bytes or from chunks of them."""
        upload = self.upload_within(path, access)
        try:
            for chunk in [data] if isinstance(data, bytes) else data:
                upload.write(chunk)
            return upload.commit()
        except BaseException:
            upload.abort()
            raise

    def read_all(self, path: str, limit: int) -> bytes:
        """A small file's bytes, up to `limit`, in one request."""
        return self.read(File(self, path), 0, limit)


def is_http(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def folder_of(path: str) -> str:
    """A path up to and including its last "/", which is empty for a bare name."""
    return path[: path.rfind("/") + 1]


def shared_access(files: Iterable[File]) -> Access | None:
    """What all of these files allow, whatever their stores."""
    paths, found = collections.defaultdict(list), None
    for file in files:
        paths[file.store].append(file.path)
    for access in filter(None, (store.access(some) for store, some in paths.items())):
        found = access.within(found)
    return found


def fingerprint(*parts: object) -> str:
    """Return the hash that stored files use in names and metadata (see docs/index-format.md)."""
    return hashlib.sha256(json.dumps(parts, separators=(",", ":")).encode()).hexdigest()[:32]


def is_same_version(known: Sequence[Any], file: Any) -> bool:
    """Whether a size, version and digest are those of a file, or of one with the same hash."""
    size, version, digest, *_ = known
    pairs = (version, file.version), (digest, file.digest)
    return size == file.size and any(ours and ours == its for ours, its in pairs)


def redact(text: str) -> str:
    """The text without the passwords and query strings of the URLs in it."""
    if "@" not in text and "?" not in text:
        return text
    text = re.sub(r"(?<=://)[^/\s@]*:[^/\s]*@|(?:(?<=http://)|(?<=https://))[^/\s]*@", "", text)
    text = re.sub(r"(?<=[Ee]ndpoint: )\S*@", "", text)
    return re.sub(r"(https?://[^\s?]*)\?[^\s'\"]*", r"\1", text)


def missing(url: str, why: str = "no such file") -> FileNotFoundError:
    error = FileNotFoundError(f"{url}: {why}")
    error.errno = errno.ENOENT
    return error


def is_refused_header(error: BaseException) -> bool:
    """Whether aiohttp, httpx or requests would not send a header. They have no class for that."""
    phrases = "header injection attack", "Illegal header value", "character(s) in header value"
    return any(phrase in str(error) for phrase in phrases)


def bad_credential(url: str) -> ValueError:
    """The error for a credential that cannot be sent. It does not repeat the credential."""
    return ValueError(
        f"{url}: a key, token or header has a line break or another control character in it; "
        "if it was read from a file, strip it"
    )


def cannot_connect(url: str, error: Exception) -> Exception:
    """Return the error for a filesystem that a damaged archive or a bad option keeps closed."""
    message = f"{url}: cannot open its store: {type(error).__name__}: {redact(str(error))}"
    if is_archive_damage(error):
        return CorruptRecordError(message, url)
    kinds = (FileNotFoundError, PermissionError, OSError)
    return next((kind for kind in kinds if isinstance(error, kind)), ValueError)(message)


def is_archive_damage(error: Exception) -> bool:
    return type(error).__module__ in ("zipfile", "tarfile", "zlib") or isinstance(error, EOFError)


def changed(file: File) -> StaleIndexError:
    return StaleIndexError(f"{file.url}: it was replaced or changed since it was opened")


def unseekable(file: File) -> NotSeekableError:
    return NotSeekableError(
        f"{file.url}: its store does not serve byte ranges of it, so it can only be streamed. "
        "If it is stored with Content-Encoding: gzip, remove that metadata; otherwise copy it "
        "to a store that serves ranges: tfrecord-fs convert SOURCE TARGET"
    )
