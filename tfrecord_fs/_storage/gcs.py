"""Google Cloud Storage's JSON API, with gcsfs's credentials and session.

gcsfs's own calls would drop the pinned generation, inflate stored gzip and retry for half a minute.
"""

import asyncio
import base64
import contextlib
import json
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import Future
from typing import Any
from urllib.parse import quote

import yarl

from tfrecord_fs._config import KIB, MIB
from tfrecord_fs._framing.layout import Buffer
from tfrecord_fs._storage.buckets import BucketStore, PartBuffer
from tfrecord_fs._storage.remote import Answer, get, timeout
from tfrecord_fs._storage.retries import TransientError, denied, describe, retrying, status_error
from tfrecord_fs._storage.store import File, Listing, Upload, changed
from tfrecord_fs._threads import wait

_CHUNK_BYTES, _CHUNK_UNIT = 16 * MIB, 256 * KIB
_INCOMPLETE, _CANCELLED = 308, 499
_BINARY = {"Content-Type": "application/octet-stream"}


class GcsStore(BucketStore):
    def url(self, path: str) -> str:
        return f"gs://{path}"

    def label(self, path: str) -> str:
        return f"gs://{path}"

    def address(self, api: str, bucket: str, key: str | None, **query: Any) -> yarl.URL:
        name = "" if key is None else "/" + quote(key, safe="")
        base = f"{self.fs._location}{api}/storage/v1/b/{quote(bucket, safe='')}/o{name}"
        return yarl.URL(base, encoded=True).with_query(self.fs._get_params(query))

    async def _session_and_headers(self, path: str, headers: Mapping[str, str]) -> tuple[Any, Any]:
        await self.fs._set_session()
        try:
            return self.fs.session, self.fs._get_headers(dict(headers))
        except Exception as error:  # Each kind of credential fails to refresh in its own way.
            raise denied(self.url(path), describe(error)) from None

    async def call(
        self,
        method: str,
        url: yarl.URL,
        path: str,
        body: bytes = b"",
        headers: Mapping[str, str] = {},
    ) -> tuple[int, Mapping[str, str], Any]:
        """One try of a request about `path`. Gives the status, the headers and the JSON."""
        session, headers = await self._session_and_headers(path, headers)
        async with session.request(
            method,
            url,
            data=body or None,
            headers=headers,
            timeout=timeout(len(body)),
            allow_redirects=False,
        ) as response:
            text = await response.read()
        try:
            document = json.loads(text) if text.strip() else {}
        except ValueError:
            document = {}
            if response.status == 200 and method == "GET":
                raise TransientError("the answer is not JSON") from None
        if response.status >= 300 and response.status not in (_INCOMPLETE, _CANCELLED):
            error = document.get("error") if isinstance(document, dict) else None
            detail = error.get("message", "") if isinstance(error, dict) else ""
            raise status_error(response.status, self.url(path), detail)
        return response.status, response.headers, document

    def file(self, path: str, resource: dict[str, Any]) -> File:
        md5 = resource.get("md5Hash")
        digest = md5 and f"md5:{base64.b64decode(md5).hex()}"
        return File(self, path, int(resource["size"]), f"gcs:{resource['generation']}", digest)

    async def _resource(self, path: str) -> dict[str, Any]:
        bucket, _, key = path.partition("/")
        return (await self.call("GET", self.address("", bucket, key), path))[2]

    def stat(self, path: str) -> File | None:
        if not path.partition("/")[2]:
            return None
        try:
            return self.file(path, self.run(path, lambda: self._resource(path)))
        except FileNotFoundError:
            return None

    async def _page(
        self, bucket: str, prefix: str, deep: bool, token: str | None
    ) -> tuple[Listing, str | None]:
        delimiter = None if deep else "/"
        url = self.address(
            "", bucket, None, prefix=prefix or None, delimiter=delimiter, pageToken=token
        )
        page = (await self.call("GET", url, f"{bucket}/{prefix}"))[2]
        files = [self.file(f"{bucket}/{item['name']}", item) for item in page.get("items", ())]
        folders = [f"{bucket}/{folder}" for folder in page.get("prefixes", ())]
        return (files, folders), page.get("nextPageToken")

    @contextlib.asynccontextmanager
    async def _get(self, file: File, byte_range: str | None) -> AsyncIterator[Answer]:
        bucket, _, key = file.path.partition("/")
        generation = file.version and file.version.removeprefix("gcs:")
        url = self.address("/download", bucket, key, alt="media", generation=generation)
        # Accepting gzip is what makes the store give an encoded object's stored bytes.
        wanted = {"Accept-Encoding": "gzip", **({"Range": byte_range} if byte_range else {})}
        session, headers = await self._session_and_headers(file.path, wanted)
        async with get(session, url, headers=headers) as answer:
            if generation and answer.status == 404:
                await self._resource(file.path)  # Raises if the object is gone, not replaced.
                raise changed(file)
            if generation and answer.headers.get("x-goog-generation", generation) != generation:
                raise changed(file)
            yield answer

    def upload(self, path: str) -> Upload:
        if not path.partition("/")[2]:
            raise IsADirectoryError(f"{self.url(path)} is a bucket; name an object in it")
        return _GcsUpload(self, path)

    def remove(self, path: str) -> None:
        bucket, _, key = path.partition("/")
        with contextlib.suppress(FileNotFoundError):
            self.run(path, lambda: self.call("DELETE", self.address("", bucket, key), path))


class _GcsUpload(Upload):
    """One request if the object is small, else a resumable upload with one chunk in flight."""

    def __init__(self, store: GcsStore, path: str) -> None:
        self._store, self._path = store, path
        self._buffer = PartBuffer()
        self._sent = 0
        self._session: Future[yarl.URL] | None = None
        self._chunk: Future[Any] | None = None

    async def _post(self, kind: str, body: bytes, headers: Mapping[str, str]) -> Any:
        bucket, _, key = self._path.partition("/")
        url = self._store.address("/upload", bucket, None, uploadType=kind, name=key)
        return await retrying(
            self._store.url(self._path),
            lambda: self._store.call("POST", url, self._path, body, headers),
        )

    async def _open(self) -> yarl.URL:
        body = json.dumps({"name": self._path.partition("/")[2]}).encode()
        headers = {
            "Content-Type": "application/json",
            "X-Upload-Content-Type": _BINARY["Content-Type"],
        }
        return yarl.URL((await self._post("resumable", body, headers))[1]["Location"], encoded=True)

    def write(self, data: Buffer) -> None:
        self._buffer.add(data)
        while self._buffer.size > _CHUNK_BYTES:
            self._send(_CHUNK_BYTES, last=False)

    def _send(self, size: int, last: bool) -> Future[Any]:
        self._session = self._session or self._store.start(self._open())
        url = self._session.result()  # Never cancelled: the URL is needed to abort.
        if self._chunk:
            wait(self._chunk)
        self._chunk = self._store.start(self._put(url, self._buffer.take(size), self._sent, last))
        self._sent += size
        return self._chunk

    async def _put(self, url: yarl.URL, chunk: bytes, start: int, last: bool) -> Any:
        end = start + len(chunk)
        total = end if last else "*"
        failed_before = False

        async def put(body: bytes, extent: str) -> tuple[int, Any]:
            """How many bytes the store then holds, and the object once it is complete."""
            headers = {**_BINARY, "Content-Range": f"bytes {extent}/{total}"}
            status, answer, resource = await self._store.call("PUT", url, self._path, body, headers)
            if status != _INCOMPLETE:
                return end, resource
            return int(answer.get("Range", "").partition("-")[2] or -1) + 1, None

        async def attempt() -> Any:
            nonlocal failed_before
            held, resource = await put(b"", "*") if failed_before else (start, None)
            failed_before = True
            if start <= held < end:
                held, resource = await put(chunk[held - start :], f"{held}-{end - 1}")
            if held != end or (last and not resource):
                raise TransientError(f"the store kept {held:,} of {end:,} bytes")
            return resource

        return await retrying(self._store.url(self._path), attempt)

    def finish(self) -> None:
        if (size := (self._buffer.size - 1) // _CHUNK_UNIT * _CHUNK_UNIT) > 0:
            self._send(size, last=False)
        if self._chunk:
            wait(self._chunk)

    def commit(self) -> File:
        if self._session is None:
            body = self._buffer.take(self._buffer.size)
            resource = wait(self._store.start(self._post("media", body, _BINARY)))[2]
        else:
            resource = wait(self._send(self._buffer.size, last=True))
            self._session = None
        return self._store.file(self._path, resource)

    def abort(self) -> None:
        self._buffer = PartBuffer()
        opened, self._session = self._session, None
        if self._chunk:
            self._chunk.cancel()
        if opened is not None:
            self._store.clean_up(self._cancel(opened))

    async def _cancel(self, opened: Future[yarl.URL]) -> None:
        with contextlib.suppress(OSError):  # What is left is invisible and free, and expires.
            url = await asyncio.wrap_future(opened)
            await retrying(self._path, lambda: self._store.call("DELETE", url, self._path))
