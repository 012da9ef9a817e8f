"""Plain HTTP servers, which are read-only."""

import contextlib
import hashlib
import re
from collections.abc import AsyncIterator
from typing import Any

import yarl

from tfrecord_fs._base.threads import map_all
from tfrecord_fs._storage.fsspec_internals import list_links
from tfrecord_fs._storage.native.remote import Answer, RemoteStore, content_range, get, md5_digest
from tfrecord_fs._storage.native.retries import http_date, status_error
from tfrecord_fs._storage.native.sessions import sendable, session_options
from tfrecord_fs._storage.store import File, Listing, Upload, changed, folder_of


def _validator(answer: Answer) -> str | None:
    """Return the header that identifies the version: a strong ETag, or else Last-Modified."""
    etag = answer.headers.get("etag", "")
    return etag if etag and not etag.startswith("W/") else answer.headers.get("last-modified")


def _is_settled(answer: Answer) -> bool:
    """Return whether the file is old enough that another change would change its validator.

    Last-Modified counts whole seconds, and many servers derive their ETags from it.
    """
    now, modified = (http_date(answer.headers.get(name, "")) for name in ("date", "last-modified"))
    if now is None or modified is None:
        return "last-modified" not in answer.headers
    return now - modified >= 2


class HttpStore(RemoteStore):
    """A web server. Its paths are whole URLs."""

    def url(self, path: str) -> str:
        return path

    def _make_twin(self, kind: type, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        if "get_client" not in options:  # A user's own factory decides all about its session.
            options = {**options, "client_kwargs": session_options(options.get("client_kwargs"))}
        return kind(*args, **options)

    @contextlib.asynccontextmanager
    async def _get(self, file: File, byte_range: str | None) -> AsyncIterator[Answer]:
        options = dict(self.fs.kwargs)
        headers = {"Accept-Encoding": "identity", **options.pop("headers", {})}
        if byte_range:
            headers["Range"] = byte_range
        validator = file.version and file.version.partition(" ")[2]
        if validator and validator.startswith('"'):
            headers["If-Match"] = validator
        # A URL with a query or an escape may be signed, and must then go out byte for byte.
        encoded = file.path.isascii() and re.search(r"\?|%[0-9A-Fa-f]{2}", file.path)
        url = sendable(yarl.URL(file.path, encoded=bool(encoded or self.fs.encoded)))
        async with get(await self.fs.set_session(), url, headers=headers, **options) as answer:
            if validator and answer.status < 300 and _validator(answer) not in (validator, None):
                raise changed(file)
            yield answer

    def stat(self, path: str) -> File | None:
        try:
            return self.run(path, lambda: self._probe(path))
        except FileNotFoundError:
            return None

    async def _probe(self, path: str) -> File | None:
        """Ask for one byte: a signed URL refuses HEAD, and this shows whether ranges work."""
        async with self._get(File(self, path), "bytes=0-0") as answer:
            if answer.status not in (200, 206, 416):
                raise status_error(answer.status, self.label(path), headers=answer.headers)
            if path.endswith("/"):
                return None
            size: int | None = None
            if answer.status == 416 or answer.headers.get("content-length") == "0":
                size = 0
            elif answer.status == 206 and (got := content_range(answer)):
                size = got[2]
                await answer.read(1)
            digest = md5_digest(answer.headers.get("etag", ""))
            validator = _validator(answer) if digest or _is_settled(answer) else None
        # Two URLs may have the same validator, so the version includes the URL and its query.
        url_hash = hashlib.sha256(path.encode()).hexdigest()[:16]
        version = validator and f"http:{url_hash} {validator}"
        return File(self, path, size, version, digest, seekable=size is not None)

    def ls(self, prefix: str) -> Listing:
        """List a folder by following the links on its HTML page."""
        folder = folder_of(prefix)
        try:
            links: list[Any] = self.run(folder, lambda: self._links(folder))
        except FileNotFoundError:
            return [], []
        links = [link for link in links if link.startswith(prefix) and "?" not in link]
        links = [link for link in links if "/" not in link[len(folder) : -1] and link != folder]
        found = map_all(self._follow, links, 32)
        return [f for f in found if isinstance(f, File)], [f for f in found if isinstance(f, str)]

    def _follow(self, link: str) -> File | str:
        """Return the file or the folder behind a link. A folder's link may lack the final "/"."""
        if link.endswith("/"):
            return link
        # A dead link stays in the listing, so that reading it raises an error.
        file = self.stat(link) or File(self, link, seekable=False)
        if not file.seekable:
            with contextlib.suppress(FileNotFoundError, PermissionError):
                self.run(link, lambda: self._probe(link + "/"))
                return link + "/"
        return file

    async def _links(self, folder: str) -> list[str]:
        await self._probe(folder)  # fsspec's listing does not tell a denial from other failures.
        return await list_links(self.fs, folder)

    def upload(self, path: str) -> Upload:
        raise PermissionError(f"{self.label(path)}: an HTTP source is read-only")

    def remove(self, path: str) -> None:
        raise PermissionError(f"{self.label(path)}: an HTTP source is read-only")
