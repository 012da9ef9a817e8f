"""Plain HTTP servers, which are read-only."""

import contextlib
import email.utils
import hashlib
from collections.abc import AsyncIterator
from typing import Any

import yarl

from tfrecord_fs._storage.remote import Answer, RemoteStore, content_range, get, md5_digest
from tfrecord_fs._storage.retries import status_error
from tfrecord_fs._storage.store import File, Listing, Upload, changed
from tfrecord_fs._threads import map_all


def _validator(answer: Answer) -> str | None:
    etag = answer.headers.get("etag", "")
    return etag if etag and not etag.startswith("W/") else answer.headers.get("last-modified")


def _is_settled(answer: Answer) -> bool:
    """Whether the last change is over: times, and many servers' ETags, count whole seconds."""
    try:
        now, modified = (
            email.utils.parsedate_to_datetime(answer.headers[name]).timestamp()
            for name in ("date", "last-modified")
        )
    except (KeyError, ValueError):
        return "last-modified" not in answer.headers
    return now - modified >= 2


class HttpStore(RemoteStore):
    def url(self, path: str) -> str:
        return path

    @contextlib.asynccontextmanager
    async def _get(self, file: File, byte_range: str | None) -> AsyncIterator[Answer]:
        options = dict(self.fs.kwargs)
        headers = {"Accept-Encoding": "identity", **options.pop("headers", {})}
        if byte_range:
            headers["Range"] = byte_range
        validator = file.version and file.version.partition(" ")[2]
        if validator and validator.startswith('"'):
            headers["If-Match"] = validator
        # A signed URL must go out exactly as it was signed.
        signed = "?" in file.path and file.path.isascii() and " " not in file.path
        url = yarl.URL(file.path, encoded=signed or self.fs.encoded)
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
                raise status_error(answer.status, self.label(path))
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
        # Validators are unique only to their URL, query and all.
        place = hashlib.sha256(path.encode()).hexdigest()[:16]
        version = validator and f"http:{place} {validator}"
        return File(self, path, size, version, digest, seekable=size is not None)

    def ls(self, prefix: str) -> Listing:
        """Follows the links on the folder's page."""
        folder = prefix[: prefix.rfind("/") + 1]
        try:
            links: list[Any] = self.run(folder, lambda: self._links(folder))
        except FileNotFoundError:
            return [], []
        links = [link for link in links if link.startswith(prefix) and "?" not in link]
        links = [link for link in links if "/" not in link[len(folder) : -1] and link != folder]
        found = map_all(self._follow, links, 32)
        return [f for f in found if isinstance(f, File)], [f for f in found if isinstance(f, str)]

    def _follow(self, link: str) -> File | str:
        """The file or the folder behind a link, which need not end in "/" to be a folder's."""
        if link.endswith("/"):
            return link
        file = self.stat(link) or File(self, link, seekable=False)  # Reading it says it is gone.
        if not file.seekable:
            with contextlib.suppress(FileNotFoundError, PermissionError):
                self.run(link, lambda: self._probe(link + "/"))
                return link + "/"
        return file

    async def _links(self, folder: str) -> list[str]:
        await self._probe(folder)  # fsspec's listing does not tell a denial from other failures.
        return await self.fs._ls_real(folder, detail=False)

    def upload(self, path: str) -> Upload:
        raise PermissionError(f"{self.label(path)}: an HTTP source is read-only")

    def remove(self, path: str) -> None:
        raise PermissionError(f"{self.label(path)}: an HTTP source is read-only")
