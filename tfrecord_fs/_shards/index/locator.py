"""Where indexes are kept: beside the data, under `index_url`, or in the local cache."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tfrecord_fs._base.config import settings
from tfrecord_fs._base.errors import NotSeekableError, warn
from tfrecord_fs._shards.index.container import Container
from tfrecord_fs._storage.connect import LOCAL, Options, Url, connect_near
from tfrecord_fs._storage.local import local_path
from tfrecord_fs._storage.store import File, Store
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
    former: str | None = None  # The path that an earlier release used, which is tried second.

    @property
    def url(self) -> str:
        return self.store.label(self.path)

    def child(self, name: str, former_name: str | None = None) -> "IndexPath":
        former = self.path + former_name if former_name and former_name != name else None
        return self._replace(path=self.path + name, former=former)

    def open(self, kind: str, *first_read: int) -> Container | None:
        """Open the container at this path, or return None if it is missing or cannot be read.

        A denial counts as missing, because S3 denies a missing name to those who may not list.
        """
        container = self._open(self.path, kind, *first_read)
        if container is None and self.former:
            return self._open(self.former, kind, *first_read)
        return container

    def _open(self, path: str, kind: str, *first_read: int) -> Container | None:
        try:
            return Container.open(self.store, path, kind, *first_read)
        except ConnectionError:
            raise
        except (OSError, NotSeekableError) as error:
            if self.chosen and isinstance(error, PermissionError):
                warn("index_url denies access, so its indexes are not used; check its credentials")
            return None

    def put(self, data: bytes | Iterable[bytes]) -> None:
        self.store.put(self.path, data)

    def put_if_possible(self, data: bytes) -> None:
        with contextlib.suppress(OSError):
            self.put(data)


def fingerprint(*parts: object) -> str:
    """Return the hash that stored files use in names and metadata (see docs/index-format.md)."""
    return hashlib.sha256(json.dumps(parts, separators=(",", ":")).encode()).hexdigest()[:32]


def in_cache(name: str) -> IndexPath:
    """Return the path of a file in the local index cache."""
    folder = settings.cache_dir or os.path.join(
        os.environ.get("XDG_CACHE_HOME") or "~/.cache", "tfrecord-fs"
    )
    return IndexPath(LOCAL, local_path(os.path.join(folder, name)))


def _has_query(file: File) -> bool:
    """Return whether the name ends in an HTTP query string, which `file.url` leaves out."""
    return "?" in file.name and "?" not in file.url


def _common_root(files: Sequence[File]) -> str:
    common = os.path.commonprefix([file.root for file in files])
    return common[: common.rfind("/") + 1]


@dataclass(frozen=True, slots=True)
class IndexLocator:
    """The stored indexes of one source. By default they are beside the data."""

    folder: IndexPath | None = None  # `index_url`
    root: str = ""  # the deepest folder that holds all of the source's files
    former_root: str | None = None  # `root` for `former_name`, if a file's URL names a version

    @classmethod
    def of(
        cls, files: Sequence[File], index_url: Url | None, options: Options, filesystem: Any = None
    ) -> "IndexLocator":
        """Return the locator for a source's files and the user's `index_url`."""
        if index_url is None:
            return cls()
        store, path = connect_near(files[0], index_url, options, filesystem)
        folder = IndexPath(store, path.rstrip("/") + "/", chosen=True)
        plain = list(map(with_plain_name, files))
        # S3 takes a former name for a version of another object, so no index there has one.
        has_former = plain != list(files) and not folder.url.startswith("s3://")
        return cls(folder, _common_root(plain), _common_root(files) if has_former else None)

    def name(self, file: File) -> str:
        """Return the name under which the manifest lists the file."""
        return self._name(with_plain_name(file), self.root)

    def former_name(self, file: File) -> str:
        """Return the file's name in earlier releases, which left `?versionId=V` as it is."""
        return self.name(file) if self.former_root is None else self._name(file, self.former_root)

    def _name(self, file: File, root: str) -> str:
        name = file.path[len(root) :] if self.folder else file.name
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
            return self.folder.child(self.name(file) + SUFFIX, self.former_name(file) + SUFFIX)
        folder, slash, name = with_plain_name(file).path.rpartition("/")
        return IndexPath(file.store, f"{folder}{slash}{FOLDER}{name}{SUFFIX}")
