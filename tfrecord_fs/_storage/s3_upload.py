"""An atomic upload to S3: one PUT if it is small, else parts sent side by side."""

import asyncio
import contextlib
import hashlib
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from tfrecord_fs._config import GIB, MIB
from tfrecord_fs._framing.layout import Buffer
from tfrecord_fs._storage.buckets import PartBuffer
from tfrecord_fs._storage.remote import timeout
from tfrecord_fs._storage.retries import retrying
from tfrecord_fs._storage.store import File, Upload
from tfrecord_fs._threads import wait

if TYPE_CHECKING:
    from tfrecord_fs._storage.s3 import S3Store

_PART_BYTES = 8 * MIB
_PARTS_IN_FLIGHT = 4


class S3Upload(Upload):
    def __init__(self, store: "S3Store", path: str) -> None:
        self._store, self._path = store, path
        self._buffer = PartBuffer()
        self._size = 0
        self._id: Future[str] | None = None
        self._parts: list[Future[dict[str, Any]]] = []

    async def _call(self, method: str, **arguments: Any) -> Any:
        async def attempt() -> Any:
            async with asyncio.timeout(timeout(len(arguments.get("Body", b""))).total):
                return await self._store.call(method, self._path, **arguments)

        return await retrying(self._store.url(self._path), attempt)

    def _part_bytes(self) -> int:
        if self._store.fs.fixed_upload_size:
            return self._store.fs.default_block_size
        # Doubling keeps the largest object that S3 takes within its 10,000 parts.
        return min(_PART_BYTES << len(self._parts) // 1000, 4 * GIB)

    def write(self, data: Buffer) -> None:
        self._buffer.add(data)
        self._size += len(data)
        while self._buffer.size >= self._part_bytes():
            self._send_part()

    def _send_part(self) -> None:
        self._id = self._id or self._store.start(self._create())
        upload_id = self._id.result()  # Never cancelled: the ID is needed to abort.
        if len(self._parts) >= _PARTS_IN_FLIGHT:
            wait(self._parts[-_PARTS_IN_FLIGHT])
        body = self._buffer.take(self._part_bytes())
        self._parts.append(self._store.start(self._part(upload_id, len(self._parts) + 1, body)))

    async def _create(self) -> str:
        tries = 0

        async def attempt() -> Any:
            nonlocal tries
            tries += 1
            return await self._store.call("create_multipart_upload", self._path)

        upload_id = None
        try:
            upload_id = (await retrying(self._store.url(self._path), attempt))["UploadId"]
            return upload_id
        finally:
            if tries > 1:
                with contextlib.suppress(OSError):
                    await self._abort_orphans(upload_id)

    async def _abort_orphans(self, ours: str | None) -> None:
        """A try whose answer was lost has still opened an upload, which will never get a part."""
        key = self._path.partition("/")[2]
        for upload in (await self._call("list_multipart_uploads", Prefix=key)).get("Uploads", ()):
            other = upload["UploadId"]
            rival = upload["Key"] == key and other != ours
            if rival and not (await self._call("list_parts", UploadId=other)).get("Parts"):
                await self._call("abort_multipart_upload", UploadId=other)

    async def _part(self, upload_id: str, number: int, body: bytes) -> dict[str, Any]:
        sent = await self._call("upload_part", UploadId=upload_id, PartNumber=number, Body=body)
        wanted = "ChecksumAlgorithm" in self._store.fs.s3_additional_kwargs
        checksums = {k: v for k, v in sent.items() if wanted and k.startswith("Checksum")}
        return {"PartNumber": number, "ETag": sent["ETag"], **checksums}

    def finish(self) -> None:
        if self._buffer.size:
            self._send_part()
        for part in self._parts:
            wait(part)

    def commit(self) -> File:
        if self._id is None:
            work = self._call("put_object", Body=self._buffer.take(self._size))
        else:
            self.finish()
            work = self._complete(self._id.result(), [part.result() for part in self._parts])
        answer = wait(self._store.start(work))
        self._id = None
        return self._store.file(self._path, self._size, answer.get("ETag"))

    async def _complete(self, upload_id: str, parts: list[dict[str, Any]]) -> Any:
        try:
            return await self._call(
                "complete_multipart_upload", UploadId=upload_id, MultipartUpload={"Parts": parts}
            )
        except FileNotFoundError:
            # The upload is also gone if an earlier try worked and only its answer was lost.
            head = await self._call("head_object")
            etags = b"".join(bytes.fromhex(part["ETag"].strip('"')) for part in parts)
            ours = f"{hashlib.md5(etags, usedforsecurity=False).hexdigest()}-{len(parts)}"
            if head["ETag"].strip('"') != ours:
                raise
            return head

    def abort(self) -> None:
        self._buffer = PartBuffer()
        created, self._id = self._id, None
        for part in self._parts:
            part.cancel()
        if created is not None:
            self._store.clean_up(self._abort(created))

    async def _abort(self, created: Future[str]) -> None:
        try:
            upload_id = await asyncio.wrap_future(created)
        except OSError:
            return
        with contextlib.suppress(FileNotFoundError):
            await self._call("abort_multipart_upload", UploadId=upload_id)
