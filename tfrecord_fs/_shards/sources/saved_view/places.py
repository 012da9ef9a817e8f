"""How a saved view names its files, and which of the reader's options may reach each of them.

Anyone may have written a view file, so it can name only what is harmless to open.
"""

import collections
import contextlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self
from urllib.parse import urlsplit

from tfrecord_fs._base.threads import map_all
from tfrecord_fs._storage.connect import Options, Url, as_text, connect
from tfrecord_fs._storage.local import LOCAL
from tfrecord_fs._storage.store import File, Store, folder_of, is_http

# In these URLs the part after the scheme is a bucket, and cannot choose a server.
_BUCKET = re.compile(r"(s3|gs)://[\w.-]+/.+|(az|abfs|hf|memory)://(?!.*::)/?[\w.-]+/.+", re.DOTALL)
_WEB = re.compile(r"https?://[^/@?#\\]+/(?!.*::)[^?#]*")
_LOCAL = re.compile(r"(/(?![/\\])|[A-Za-z]:/).*", re.DOTALL)
# No web server's filesystem takes these, so options that have one are meant for a bucket.
_BUCKET_OPTIONS = {"anon", "key", "secret", "token", "endpoint_url", "profile", "project"}
_WORTH_A_LISTING = 4


@dataclass(frozen=True, repr=False)
class ViewPlace:
    """Where a view file is, and the options of the user who opens or saves it."""

    store: Store
    path: str
    bucket_options: Options = None
    filesystem: Any = None

    @classmethod
    def of(cls, url: Url, storage_options: Options, filesystem: Any) -> Self:
        if is_http(as_text(url)) and _BUCKET_OPTIONS & set(storage_options or ()):
            return cls(*connect(url, None, filesystem), storage_options)
        if filesystem is not None and os.path.isabs(url) and os.path.isfile(url):
            return cls(*connect(url), None, filesystem)
        store, path = connect(url, storage_options, filesystem)
        return cls(store, path, storage_options if store is LOCAL else None)

    @property
    def url(self) -> str:
        return self.store.label(self.path)

    @property
    def _folder(self) -> str:
        return folder_of(self.path.partition("?")[0] if is_http(self.url) else self.path)

    def name_of(self, file: File) -> dict[str, str]:
        """A file's `path` below the view's folder, or else its `url`."""
        url, folder = file.store.url(file.path), self._folder
        if url != file.url:
            raise ValueError(f"{file.url}: its URL may hold a credential, which a view never does")
        if file.path.startswith(folder) and url == self.store.url(file.path):
            return {"path": file.path[len(folder) :]}
        if _LOCAL.fullmatch(url) and file.store.uncached is not LOCAL:
            raise ValueError(f"{url}: it has no URL; save the view in a folder above its files")
        self._check(url)
        return {"url": url}

    def locate(self, entry: dict[str, Any]) -> tuple[Store, str]:
        """The store and the path of a file that `name_of` named."""
        if "path" in entry:
            if {"..", ""} & set(re.split(r"[/\\]", entry["path"])):
                raise ValueError(f"the path {entry['path']!r} leaves the view's folder")
            return self.store, self._folder + entry["path"]
        self._check(url := entry["url"])
        if _LOCAL.fullmatch(url):
            return LOCAL, url
        own, named = urlsplit(self.url), urlsplit(url)
        if _WEB.fullmatch(url):
            is_same_host = (own.scheme, own.netloc) == (named.scheme, named.netloc)
            return (self.store, url) if is_same_host else _without_credentials(url)
        if own.scheme == named.scheme in ("s3", "gs"):
            return self.store, url.partition("://")[2]
        return connect(url, self.bucket_options, self.filesystem)

    def _check(self, url: str) -> None:
        is_in_memory = url.startswith("memory://") and not self.url.startswith("memory://")
        if (_LOCAL.fullmatch(url) or is_in_memory) and self.store is not LOCAL:
            raise ValueError(f"a remote view cannot name the local file {url}")
        if not any(form.fullmatch(url) for form in (_LOCAL, _BUCKET, _WEB)):
            raise ValueError(
                f"a view names a file like {url} only by a relative path, because such a URL "
                "can choose a server or an option; save the view in a folder above its files"
            )


def _without_credentials(url: str) -> tuple[Store, str]:
    """A web server that only the view names gets none of the reader's options."""
    import fsspec.config

    if any(fsspec.config.conf.get(scheme) for scheme in ("http", "https")):
        raise ValueError(
            f"fsspec's configuration would send its HTTP options to {url}, which only the view "
            "names; pass them as storage_options instead"
        )
    return connect(url)


def current_files(places: Sequence[tuple[Store, str]], names: Sequence[str]) -> list[File | None]:
    """Each file as it is now, or None. Many files below one folder cost one listing."""
    by_root = collections.defaultdict(set)
    for (store, path), name in zip(places, names, strict=True):
        if store.concurrent and not is_http(path):
            by_root[store, path.removesuffix(name)].add(path)
    listed: dict[tuple[Store, str], File] = {}
    for (store, _), paths in by_root.items():
        if len(paths) >= _WORTH_A_LISTING:
            with contextlib.suppress(PermissionError, FileNotFoundError):
                found = store.walk(os.path.commonprefix(list(paths)), lambda folder: True)
                listed |= {(store, file.path): file for file in found}

    def find(number: int) -> File | None:
        store, path = places[number]
        file = listed.get((store, path)) or store.stat(path)
        return file and replace(file, name=names[number])

    is_remote = any(store.concurrent for store, _ in places)
    return map_all(find, range(len(places)), 32 if is_remote and not listed else 1)
