"""Where indexes are kept: beside the data, under `index_url`, or in the local cache."""

import contextlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tfrecord_fs._base.config import settings
from tfrecord_fs._base.errors import NotSeekableError, warn
from tfrecord_fs._shards.index.container import Container
from tfrecord_fs._storage.access import PRIVATE, make_private_folder
from tfrecord_fs._storage.connect import Options, Url, connect_near
from tfrecord_fs._storage.local import LOCAL, local_path
from tfrecord_fs._storage.store import File, Store, fingerprint, folder_of, shared_access
from tfrecord_fs._storage.versions import with_plain_name

FOLDER = "_tfrindex/"
SUFFIX = ".tfri"
# Stored columns end like an index. They cannot then replace a user's own `name.parquet` under
# `index_url`, and no release takes them for data.
COLUMNS_SUFFIX = ".parquet" + SUFFIX


class IndexPath(NamedTuple):
    """The location of one stored index, manifest or key file, or of a folder of them."""

    store: Store
    path: str
    chosen: bool = False  # True under `index_url`, which the user expects to be readable.
    sources: tuple[File, ...] = ()  # What is stored here is no more readable than these files.
    is_private: bool = False

    @property
    def url(self) -> str:
        return self.store.label(self.path)

    def child(self, name: str, sources: Iterable[File] = ()) -> "IndexPath":
        return self._replace(path=self.path + name, sources=tuple(sources))

    def open(self, kind: str, first_read: int | None = None) -> Container | None:
        """Open the container at this path, or return None if it is missing or cannot be read.

        A denial counts as missing, because S3 denies a missing name to those who may not list.
        """
        try:
            return Container.open(self.store, self.path, kind, first_read)
        except ConnectionError:
            raise
        except (OSError, NotSeekableError) as error:
            if self.chosen and isinstance(error, PermissionError):
                warn("index_url denies access, so its indexes are not used; check its credentials")
            return None

    def put(self, data: bytes | Iterable[bytes]) -> None:
        if self.is_private and not settings.cache_dir:  # A chosen folder may hold other things.
            make_private_folder(self.path.rpartition("/")[0])
        self.store.put(self.path, data, PRIVATE if self.is_private else shared_access(self.sources))

    def put_if_possible(self, data: bytes) -> None:
        with contextlib.suppress(OSError):
            self.put(data)


def in_cache(name: str) -> IndexPath:
    """Return the path of a file in the local index cache."""
    folder = settings.cache_dir or os.path.join(
        os.environ.get("XDG_CACHE_HOME") or "~/.cache", "tfrecord-fs"
    )
    return IndexPath(LOCAL, local_path(os.path.join(folder, name)), is_private=True)


def _has_query(file: File) -> bool:
    """Return whether the name ends in an HTTP query string, which `file.url` leaves out."""
    return "?" in file.name and "?" not in file.url


def _common_root(files: Sequence[File]) -> str:
    common = os.path.commonprefix([file.root for file in files])
    return folder_of(common)


@dataclass(frozen=True, slots=True)
class IndexLocator:
    """The stored indexes of one source. By default they are beside the data."""

    folder: IndexPath | None = None  # `index_url`
    root: str = ""  # the deepest folder that holds all of the source's files

    @classmethod
    def of(
        cls, files: Sequence[File], index_url: Url | None, options: Options, filesystem: Any = None
    ) -> "IndexLocator":
        """Return the locator for a source's files and the user's `index_url`."""
        if index_url is None:
            return cls()
        store, path = connect_near(files[0], index_url, options, filesystem)
        folder = IndexPath(store, path.rstrip("/") + "/", chosen=True)
        return cls(folder, _common_root(list(map(with_plain_name, files))))

    def name(self, file: File) -> str:
        """Return the name under which the manifest lists the file."""
        file = with_plain_name(file)
        name = file.path[len(self.root) :] if self.folder else file.name
        if _has_query(file):  # The query may hold a credential, so it is never stored.
            name, _, query = name.partition("?")
            name += "" if file.digest else f"-{fingerprint(query)}"
        return name.replace("://", "/").lstrip("/")

    def home(self, file: File) -> IndexPath | None:
        """Return the folder of the file's manifest, or None if no index can be stored for it."""
        if not file.version:
            return None
        if self.folder or _has_query(file):
            return self.folder
        return IndexPath(file.store, with_plain_name(file).root + FOLDER)

    def sidecar(self, file: File) -> IndexPath | None:
        """Return the path of the file's own index, or None if none can be stored for it."""
        if self.home(file) is None:
            return None
        if self.folder:
            return self.folder.child(self.name(file) + SUFFIX, [file])
        folder, slash, name = with_plain_name(file).path.rpartition("/")
        return IndexPath(file.store, f"{folder}{slash}{FOLDER}{name}{SUFFIX}", sources=(file,))
