"""The store for repositories on the Hugging Face Hub, where a range is one request."""

import functools
import os
import threading
import time
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from fsspec.implementations.http import HTTPFileSystem
from huggingface_hub import HfApi, get_hf_file_metadata, hf_hub_url
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined,unused-ignore]

from tfrecord_fs._base.errors import StaleIndexError
from tfrecord_fs._storage.native.http import HttpStore
from tfrecord_fs._storage.store import File, changed, folder_of, redact
from tfrecord_fs._storage.wrapped.generic import GenericStore

_LOCATION_SECONDS = 600  # A signed location is used this long, unless it is refused sooner.


@dataclass(frozen=True, slots=True)
class _CommittedFile(File):
    """A file whose address names the commit that listed it, so its bytes cannot change."""

    address: str = field(default="", repr=False, compare=False)


@dataclass(slots=True)
class _Location:
    """The URL to which the Hub redirects an address."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    url: str = ""
    expires: float = 0.0


@functools.lru_cache(maxsize=16)
def _web(headers: tuple[tuple[str, str], ...]) -> HttpStore:
    return HttpStore(HTTPFileSystem, (), {"headers": dict(headers), "encoded": True})


@functools.lru_cache(maxsize=65_536)
def _location(address: str, token: str | bool | None, pid: int) -> _Location:
    """Return the entry that a process's stores share. A fork could inherit a held lock."""
    return _Location()


class HubStore(GenericStore):
    """Lists a repository at one commit, and reads ranges from where the Hub redirects to.

    `HfFileSystem` would download 5 MiB and call the rate-limited API for each range. Writes, and
    the Hub's buckets, which have no commits, still go through it.
    """

    def _entries(self, fs: Any, folder: str) -> list[dict[str, Any]]:
        if folder.startswith("buckets/"):
            return super()._entries(fs, folder)
        fs.invalidate_cache(folder.rstrip("/") + "/-")  # It remembers that a repository is missing.
        where = fs.resolve_path(folder.rstrip("/"))
        api = HfApi(endpoint=fs.endpoint, token=fs.token)
        repo: dict[str, Any] = {"repo_id": where.repo_id, "repo_type": where.repo_type}
        only_the_commit: Any = ["sha"]  # By default the answer names every file in the repository.
        repo["revision"] = api.repo_info(
            **repo, revision=where.revision, expand=only_the_commit
        ).sha
        entries: list[dict[str, Any]] = []
        for entry in api.list_repo_tree(path_in_repo=where.path_in_repo or None, **repo):
            info: dict[str, Any] = {"name": folder + entry.path.rpartition("/")[2]}
            if hasattr(entry, "blob_id"):
                address = hf_hub_url(filename=entry.path, endpoint=fs.endpoint, **repo)
                info.update(type="file", size=entry.size, blob_id=entry.blob_id, address=address)  # type: ignore[union-attr,unused-ignore]
            entries.append({"type": "directory", **info})
        return entries

    def _info(self, fs: Any, path: str) -> dict[str, Any]:
        if path.startswith("buckets/") or not fs.resolve_path(path).path_in_repo:
            return super()._info(fs, path)
        for info in self._entries(fs, folder_of(path)):
            if info["name"] == path:
                return info
        raise FileNotFoundError(path)

    def _file(self, path: str, info: dict[str, Any]) -> File:
        file = super()._file(path, info)
        if "address" not in info:
            return file
        return _CommittedFile(self, path, file.size, file.version, address=info["address"])

    def read(self, file: File, start: int, end: int) -> bytes:
        if isinstance(file, _CommittedFile):
            try:
                return self._read_committed(file, start, end)
            except FileNotFoundError:
                self.confirm(file)  # Squashing a branch's history deletes its commits.
                raise changed(file) from None
        if file.version or file.path.startswith("buckets/"):
            return super().read(file, start, end)
        with self.using(file.path) as fs:  # An index is read by name, from the branch.
            where = fs.resolve_path(file.path)
        repo = {"repo_type": where.repo_type, "revision": where.revision, "endpoint": fs.endpoint}
        return self._get(file, hf_hub_url(where.repo_id, where.path_in_repo, **repo), start, end)

    def _read_committed(self, file: _CommittedFile, start: int, end: int) -> bytes:
        url = self._locate(file)
        try:
            return self._get(file, url, start, end)
        except ConnectionError:
            raise
        except OSError:  # The location's signature may have expired.
            return self._get(file, self._locate(file, refused=url), start, end)

    def _locate(self, file: _CommittedFile, refused: str | None = None) -> str:
        location = _location(file.address, self.fs.token, os.getpid())
        with location.lock:
            if location.url == refused or location.expires <= time.monotonic():
                with self.using(file.path) as fs:
                    # With the default Accept header, the Hub describes a Xet file and sends no URL.
                    location.url = get_hf_file_metadata(
                        file.address,
                        token=fs.token,
                        endpoint=fs.endpoint,
                        headers={"Accept": "*/*"},
                        retry_on_errors=True,
                    ).location
                location.expires = time.monotonic() + _LOCATION_SECONDS
            return location.url

    def _get(self, file: File, url: str, start: int, end: int) -> bytes:
        on_hub = urlsplit(url)[:2] == urlsplit(self.fs.endpoint)[:2]
        headers = build_hf_headers(token=self.fs.token if on_hub else False)
        web = _web(tuple(headers.items()))
        try:
            return web.read(File(web, url, file.size), start, end)
        except StaleIndexError:
            raise changed(file) from None
        except OSError as error:
            raise type(error)(str(error).replace(redact(url), file.url)) from None
