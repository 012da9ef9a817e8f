"""The only calls to private members of fsspec, so that a change in fsspec is mended in one place.

The name of fsspec's event loop thread is the exception. A lower layer needs it too, so
`tfrecord_fs._base.threads.on_io_thread` holds it.
"""

from typing import Any


def strip_protocol(fs: Any, url: str) -> str:
    """Return the path that a filesystem, or its class, uses for a URL."""
    return str(fs._strip_protocol(url))


async def list_links(http_fs: Any, url: str) -> list[str]:
    """Return the links on a folder's HTML page, without using the listing cache."""
    return list(await http_fs._ls_real(url, detail=False))


def cached_copy(cache_fs: Any, path: str) -> str | None:
    """Return the local file in which `simplecache` or `filecache` holds a path, if it is valid."""
    found = cache_fs._check_file(path)
    if not found:
        cache_fs.load_cache()  # Another process may have added it since the table was read.
        found = cache_fs._check_file(path)
    if isinstance(found, tuple):  # `filecache` also gives its table's entry.
        return found[1] if found[0]["blocks"] is True else None
    return found or None


def register_copy(cache_fs: Any, path: str) -> None:
    """Enter a path's local copy in the table of a `filecache`. A `simplecache` has no table."""
    if cache_fs.protocol != "simplecache":
        cache_fs._make_local_details(path)
        cache_fs.save_cache()
