"""Turns a URL and its options into a store and a path in that store."""

import importlib
import os
import re
import weakref
from collections.abc import Mapping
from typing import Any, TypeAlias

from tfrecord_fs._storage.fsspec_internals import strip_protocol
from tfrecord_fs._storage.local import LOCAL, local_path
from tfrecord_fs._storage.store import File, Store, cannot_connect, redact

Url: TypeAlias = str | os.PathLike[str]
Options: TypeAlias = Mapping[str, Any] | None

_ADAPTERS = {
    "S3FileSystem": ("native.s3", "S3Store"),
    "GCSFileSystem": ("native.gcs", "GcsStore"),
    "HTTPFileSystem": ("native.http", "HttpStore"),
}
_GENERIC_STORES = {
    "ArrowFSWrapper": ("wrapped.pyarrow_fs", "PyarrowStore"),
    "CachingFileSystem": ("wrapped.caches", "CacheStore"),
    "HfFileSystem": ("wrapped.hub", "HubStore"),
}
_LOOP_OPTIONS = ("asynchronous", "loop")
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}
# A store keeps its connections for as long as the user's filesystem object lives.
_remote_stores: dict[int, Store] = {}
# The URLs of one filesystem share a store, and with it a lock and the listing of a folder.
_generic_stores = weakref.WeakValueDictionary[tuple[int, str, str], Store]()


def as_text(url: object) -> str:
    """A URL or path as a string."""
    if isinstance(url, str):
        return url
    if hasattr(url, "storage_options") and hasattr(url, "protocol"):  # universal_pathlib
        return str(url)
    if isinstance(url, os.PathLike):
        return os.fsdecode(url)
    raise TypeError(f"expected a URL or a path, not {type(url).__name__}")


def connect(url: Url, storage_options: Options = None, filesystem: Any = None) -> tuple[Store, str]:
    """The store that holds a URL, and the path there."""
    if hasattr(url, "full_name") and hasattr(url, "fs"):  # from fsspec.open, not yet entered
        return _store_of(url.fs, url.full_name), url.path  # type: ignore[union-attr]
    text = as_text(url)
    if not text:
        raise ValueError("the URL or path is empty")
    if re.match(r"(s3a?|gs|gcs)://[^/]*:[^@]*@", text.rpartition("::")[2]) and "arn:" not in text:
        raise ValueError("a bucket's URL cannot hold credentials; give them as storage options")
    if filesystem is not None:
        if storage_options:
            raise ValueError("give storage_options or filesystem, not both")
        fs = _as_fsspec(filesystem)
        return _store_of(fs, text), strip_protocol(fs, text)
    if "::" in text and re.match(r"(s3a?|gs|gcs)://[^/]+/", text):
        # A bucket is the last link of any chain, so this "::" is part of an object's name.
        bucket = "/".join(text.split("/", 3)[:3])
        return connect(bucket, storage_options)[0], text.partition("://")[2]
    if "://" not in text and ("::" not in text or os.path.lexists(text)):
        return LOCAL, local_path(text)

    import fsspec

    options = {**getattr(url, "storage_options", {}), **(storage_options or {})}
    try:
        fs, path = fsspec.core.url_to_fs(text, **options)
    except ImportError as error:
        extra = _EXTRAS.get(text.rpartition("::")[2].partition("://")[0])
        advice = f"install tfrecord-fs with its [{extra}] extra" if extra else str(error)
        raise ImportError(f"{redact(text)}: this store needs another package: {advice}") from None
    except Exception as error:
        raise cannot_connect(redact(text), error) from None
    return _store_of(fs, text), path


def connect_near(
    file: File, url: Url, storage_options: Options, filesystem: Any = None
) -> tuple[Store, str]:
    """Like `connect`, for a second URL that by default shares the store of a source's file.

    The store is shared by a URL of the same kind of bucket, and by a relative path on `filesystem`.
    """
    bare = isinstance(url, str) and "://" not in url and not os.path.isabs(os.path.expanduser(url))
    if bare and filesystem is not None and storage_options is None:
        return connect(url, None, filesystem)
    scheme, _, path = as_text(url).partition("://")
    bucket_scheme = _EXTRAS.get(scheme)
    shared = bucket_scheme and bucket_scheme == _EXTRAS.get(file.url.partition("://")[0])
    if shared and storage_options is None and "::" not in path:
        return file.store, path.rstrip("/")
    return connect(url, storage_options)


def reconnect(kind: type, args: tuple[Any, ...], options: dict[str, Any]) -> Store:
    """Unpickle a remote store, onto the connections that this process already has."""
    return _store_of(kind(*args, **options), "")


def _as_fsspec(filesystem: Any) -> Any:
    if hasattr(filesystem, "cat_file"):
        return filesystem
    if type(filesystem).__module__.startswith("pyarrow."):
        from fsspec.implementations.arrow import ArrowFSWrapper

        return ArrowFSWrapper(filesystem)
    raise TypeError(f"filesystem must be fsspec's or pyarrow's, not {type(filesystem).__name__}")


def _store_of(fs: Any, url: str) -> Store:
    from fsspec.implementations.local import LocalFileSystem

    if type(fs) is LocalFileSystem:
        return LOCAL
    if store := _remote_stores.get(id(fs)):
        return store
    for kind in type(fs).__mro__:
        if kind.__name__ in _ADAPTERS:
            module, name = _ADAPTERS[kind.__name__]
            adapter = getattr(importlib.import_module(f"{__package__}.{module}"), name)
            options = {k: v for k, v in fs.storage_options.items() if k not in _LOOP_OPTIONS}
            _remote_stores[id(fs)] = remote = adapter(type(fs), fs.storage_args, options)
            remote.original = weakref.ref(fs)
            weakref.finalize(fs, _remote_stores.pop, id(fs), None)
            return _remote_stores[id(fs)]
    return _generic_store(fs, *_around_path(fs, url))


def _generic_store(fs: Any, scheme: str, rest_of_chain: str) -> Store:
    key = id(fs), scheme, rest_of_chain
    if (store := _generic_stores.get(key)) is None:
        names = [kind.__name__ for kind in type(fs).__mro__ if kind.__name__ in _GENERIC_STORES]
        module, name = _GENERIC_STORES[names[0]] if names else ("wrapped.generic", "GenericStore")
        adapter = getattr(importlib.import_module(f"{__package__}.{module}"), name)
        store = _generic_stores[key] = adapter(fs, scheme, rest_of_chain)
    return store


def _around_path(fs: Any, url: str) -> tuple[str, str]:
    """Return what comes before and what comes after the path in URLs like this one."""
    first, chain, rest = url.partition("::")
    if chain and "://" not in first:  # A cache passes its target's paths through.
        scheme, slashes, _ = rest.partition("://")
        return f"{first}::{scheme}://" if slashes else f"{first}::", ""
    if "://" not in first:
        return "", ""
    scheme, _, address = first.partition("://")
    host = address.partition("/")[0]
    if strip_protocol(fs, first).lstrip("/").startswith(host):  # Not a host, but part of the path.
        host = ""
    return f"{scheme}://{host}", chain + rest
