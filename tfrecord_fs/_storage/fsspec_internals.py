"""The only calls to private members of fsspec, so that a change in fsspec is mended in one place.

The name of fsspec's event loop thread is the exception. A lower layer needs it too, so
`tfrecord_fs._threads.on_io_thread` holds it.
"""

from typing import Any


def strip_protocol(fs: Any, url: str) -> str:
    """Return the path that a filesystem, or its class, uses for a URL."""
    return str(fs._strip_protocol(url))


async def list_links(http_fs: Any, url: str) -> list[str]:
    """Return the links on a folder's HTML page, without using the listing cache."""
    return list(await http_fs._ls_real(url, detail=False))


async def copy_file(async_fs: Any, source: str, target: str, **options: Any) -> None:
    """Copy one object within its store, without expanding wildcards in its name."""
    await async_fs._cp_file(source, target, **options)
