"""An atomic upload to GCS: one request if it is small, else chunks, one in flight at a time."""

import asyncio
import base64
import contextlib
import json
import os
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any

import yarl

from tfrecord_fs._base.config import KIB, MIB
from tfrecord_fs._base.threads import wait
from tfrecord_fs._formats.framing.kernels import kernels
from tfrecord_fs._formats.framing.layout import Buffer
from tfrecord_fs._storage.native.buckets import PartBuffer
from tfrecord_fs._storage.native.gcs_client import GcsClient, gcs_file
from tfrecord_fs._storage.native.remote import RemoteStore
from tfrecord_fs._storage.native.retries import TransientError, retrying
from tfrecord_fs._storage.store import File, Upload

_CHUNK_BYTES, _CHUNK_UNIT = 16 * MIB, 256 * KIB
_INCOMPLETE, _CANCELLED = 308, 499
_BINARY = {"Content-Type": "application/octet-stream"}
# An empty object goes as metadata and an empty part, since emulators refuse a missing body.
_EMPTY_UPLOAD = (
    "multipart",
    b"--part\r\nContent-Type: application/json\r\n\r\n{}\r\n"
    b"--part\r\nContent-Type: application/octet-stream\r\n\r\n\r\n--part--\r\n",
    {"Content-Type": "multipart/related; boundary=part"},
)


class GcsUpload(Upload):
    """A single or resumable upload. `client` returns the store's client for this process."""

    def __init__(self, store: RemoteStore, client: Callable[[], GcsClient], path: str) -> None:
        self._store, self._client, self._path = store, client, path
        self._pid = os.getpid()
        self._buffer = PartBuffer()
        self._sent = self._crc = 0
        self._session: Future[yarl.URL] | None = None
        self._chunk: Future[Any] | None = None

    async def _post(self, kind: str, body: bytes, headers: Mapping[str, str]) -> Any:
        bucket, _, key = self._path.partition("/")
        url = self._client().address("/upload", bucket, None, uploadType=kind, name=key)
        return await retrying(
            self._store.url(self._path),
            lambda: self._client().call("POST", url, self._path, body, headers),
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
        self._crc = kernels.crc32c(data, self._crc)
        while self._buffer.size > _CHUNK_BYTES:
            self._send(_CHUNK_BYTES, last=False)

    def _send(self, size: int, last: bool) -> Future[Any]:
        self._session = self._session or self._store.start(self._open())
        url = self._session.result()  # `wait` could cancel the call, and `abort` needs the URL.
        if self._chunk:
            wait(self._chunk)
        self._chunk = self._store.start(self._put(url, self._buffer.take(size), self._sent, last))
        self._sent += size
        return self._chunk

    async def _put(self, url: yarl.URL, chunk: bytes, start: int, last: bool) -> Any:
        """Send a chunk. After a failure, ask how much of it arrived and send only the rest."""
        end = start + len(chunk)
        total = end if last else "*"
        failed_before = False

        async def put(body: bytes, extent: str) -> tuple[int, Any]:
            """Return how many bytes the store holds, and the object once it is complete."""
            headers = {**_BINARY, "Content-Range": f"bytes {extent}/{total}"}
            status, answer, resource = await self._client().call(
                "PUT", url, self._path, body, headers, also_accept=(_INCOMPLETE,)
            )
            if status != _INCOMPLETE:
                return end, resource
            held = int(answer.get("Range", "").partition("-")[2] or -1) + 1
            return held - held % _CHUNK_UNIT, None

        async def attempt() -> Any:
            nonlocal failed_before
            held, resource = await put(b"", "*") if failed_before else (start, None)
            failed_before = True
            if start <= held < end:
                try:
                    held, resource = await put(chunk[held - start :], f"{held}-{end - 1}")
                except OSError as error:
                    # aiohttp repeats a PUT whose answer was lost, and the repeat may be refused.
                    if type(error) is not OSError or (found := await put(b"", "*"))[0] == held:
                        raise
                    held, resource = found
            if held != end or (last and not resource):
                raise TransientError(f"the store kept {held:,} of {end:,} bytes")
            return resource

        try:
            return await retrying(self._store.url(self._path), attempt)
        except FileNotFoundError:
            if not last:
                raise
            # The session may be gone because the upload was completed and only the answer was lost.
            found = await retrying(self._store.url(self._path), self._published)
            if (found.get("crc32c"), int(found["size"])) != (self._checksum(), end):
                raise
            return found

    async def _published(self) -> dict[str, Any]:
        return await self._client().resource(self._path)

    def _checksum(self) -> str:
        return base64.b64encode(self._crc.to_bytes(4)).decode()

    def finish(self) -> None:
        if (size := (self._buffer.size - 1) // _CHUNK_UNIT * _CHUNK_UNIT) > 0:
            self._send(size, last=False)
        if self._chunk:
            wait(self._chunk)

    def commit(self) -> File:
        if self._session is None:
            body = self._buffer.take(self._buffer.size)
            post = self._post("media", body, _BINARY) if body else self._post(*_EMPTY_UPLOAD)
            resource = wait(self._store.start(post))[2]
        else:
            resource = wait(self._send(self._buffer.size, last=True))
            self._session = None
        return gcs_file(self._store, self._path, resource)

    def abort(self) -> None:
        self._buffer = PartBuffer()
        opened, self._session = self._session, None
        if os.getpid() != self._pid:  # A forked child must leave its parent's upload alone.
            return
        if self._chunk:
            self._chunk.cancel()
        if opened is not None:
            self._store.clean_up(self._cancel(opened))

    async def _cancel(self, opened: Future[yarl.URL]) -> None:
        # A session that cannot be cancelled is invisible, costs nothing and expires.
        with contextlib.suppress(OSError):
            url = await asyncio.wrap_future(opened)
            await retrying(
                self._path,
                lambda: self._client().call("DELETE", url, self._path, also_accept=(_CANCELLED,)),
            )
