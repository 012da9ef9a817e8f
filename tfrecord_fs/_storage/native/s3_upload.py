"""Atomic writes to S3, from bytes or from another object: one request, or concurrent parts."""

import asyncio
import contextlib
import hashlib
import os
import re
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from tfrecord_fs._base.config import GIB, MIB
from tfrecord_fs._base.errors import StaleIndexError
from tfrecord_fs._base.threads import wait
from tfrecord_fs._formats.framing.layout import Buffer
from tfrecord_fs._storage.native.buckets import PartBuffer
from tfrecord_fs._storage.native.remote import RemoteStore, timeout
from tfrecord_fs._storage.native.retries import TransientError, retrying
from tfrecord_fs._storage.native.s3_client import S3Client, s3_file
from tfrecord_fs._storage.store import File, Upload, changed

_PART_BYTES = 8 * MIB
_PARTS_IN_FLIGHT = 4
_MOST_PARTS = 10_000
# S3 copies up to 5 GiB in one request, but a store may be silent for as long as that takes.
LARGEST_SINGLE_COPY, COPY_PART_BYTES = GIB, 256 * MIB
_COPIED_METADATA = (
    "CacheControl",
    "ContentDisposition",
    "ContentEncoding",
    "ContentLanguage",
    "ContentType",
    "Metadata",
)
_ARCHIVE_CLASSES = ("GLACIER", "DEEP_ARCHIVE")  # S3 neither serves nor copies such an object.
_BOOKKEEPING = re.compile(
    r".*(/_tfr(index|jobs|replaced|schema|stage)\b.*|\.tfrjournal)", re.DOTALL
)
# S3 starts to answer these calls with 200 before it knows whether they will succeed. Only an
# ETag, in the named part of the answer, shows that they did.
_RESULTS = {
    "copy_object": "CopyObjectResult",
    "upload_part_copy": "CopyPartResult",
    "complete_multipart_upload": "",
}


class _Target:
    """The object that is being written, and its multipart upload once a part has been added.

    `client` returns the store's client for the current process and settings.
    """

    def __init__(self, store: RemoteStore, client: Callable[[], S3Client], path: str) -> None:
        self.parts: list[Future[dict[str, Any]]] = []
        self.metadata: dict[str, Any] = {}
        self._store, self._client, self._file = store, client, File(store, path)
        self._id: Future[Any] | None = None
        self._pid = os.getpid()

    async def call(self, method: str, **arguments: Any) -> Any:
        """Make a call about the object, with retries."""
        is_archiving = self._client().request_options.get("StorageClass") in _ARCHIVE_CLASSES
        if is_archiving and _BOOKKEEPING.fullmatch(self._file.path):
            arguments["StorageClass"] = "STANDARD"  # Stages, journals and indexes are read again.

        async def attempt() -> Any:
            async with asyncio.timeout(timeout(len(arguments.get("Body", b""))).total):
                answer = await self._client().call(method, self._file, **arguments)
            if method in _RESULTS and not answer.get(_RESULTS[method], answer).get("ETag"):
                raise TransientError(f"the answer to {method} ended without a result")
            return answer

        return await retrying(self._file.url, attempt)

    def make_room(self) -> None:
        """Open the multipart upload if need be, and wait until another part may be added."""
        if len(self.parts) == _MOST_PARTS:
            raise OSError(
                f"{self._file.url}: it needs more than S3's {_MOST_PARTS:,} parts; "
                "raise the storage option default_block_size, or write smaller files"
            )
        if self._id is None:
            # If the answer to this call is lost, the retry leaves an empty upload behind. It has
            # to stay, because nothing in a listing tells it from another process's new upload.
            self._id = self._store.start(self.call("create_multipart_upload", **self.metadata))
        self._id.result()  # An interrupted `wait` would cancel the call, and `abort` needs the ID.
        if len(self.parts) >= _PARTS_IN_FLIGHT:
            wait(self.parts[-_PARTS_IN_FLIGHT])

    def add_part(self, method: str, **arguments: Any) -> None:
        """Start sending the next part. Call `make_room` first."""
        assert self._id is not None
        upload_id = self._id.result()["UploadId"]
        part = self._part(method, len(self.parts) + 1, UploadId=upload_id, **arguments)
        self.parts.append(self._store.start(part))

    async def _part(self, method: str, number: int, **arguments: Any) -> dict[str, Any]:
        answer = await self.call(method, PartNumber=number, **arguments)
        answer = answer.get("CopyPartResult", answer)
        wanted = "ChecksumAlgorithm" in self._client().request_options
        checksums = {k: v for k, v in answer.items() if wanted and k.startswith("Checksum")}
        return {"PartNumber": number, "ETag": answer["ETag"], **checksums}

    def complete(self) -> Any:
        """Publish the parts as the object, and return the store's answer."""
        if self._id is None:
            raise OSError(f"{self._file.url}: its upload has already ended")
        parts = [wait(part) for part in self.parts]
        answer = wait(self._store.start(self._complete(self._id.result()["UploadId"], parts)))
        self._id = None
        return answer

    async def _complete(self, upload_id: str, parts: list[dict[str, Any]]) -> Any:
        try:
            return await self.call(
                "complete_multipart_upload", UploadId=upload_id, MultipartUpload={"Parts": parts}
            )
        except FileNotFoundError:
            # The upload is also gone if an earlier try worked and only its answer was lost.
            head = await self.call("head_object")
            if head["ETag"].strip('"') != _multipart_etag(parts):
                raise
            return head

    def abort(self) -> None:
        """Abort the multipart upload, unless this is a forked copy of the process that owns it."""
        created, self._id = self._id, None
        if created is not None and os.getpid() == self._pid:
            for part in self.parts:
                part.cancel()
            self._store.clean_up(self._abort(created))

    async def _abort(self, created: Future[Any]) -> None:
        try:
            upload_id = (await asyncio.wrap_future(created))["UploadId"]
        except (OSError, ValueError):
            return
        with contextlib.suppress(FileNotFoundError):
            await self.call("abort_multipart_upload", UploadId=upload_id)


def _multipart_etag(parts: list[dict[str, Any]]) -> str | None:
    """Return the ETag that S3 gives an object of these parts, or None if theirs are no hashes."""
    try:
        hashes = b"".join(bytes.fromhex(part["ETag"].strip('"')) for part in parts)
    except ValueError:
        return None
    return f"{hashlib.md5(hashes, usedforsecurity=False).hexdigest()}-{len(parts)}"


class S3Upload(Upload):
    """An upload that is one PUT if it is smaller than a part, and a multipart upload otherwise."""

    def __init__(self, store: RemoteStore, client: Callable[[], S3Client], path: str) -> None:
        self._store, self._path = store, path
        self._target = _Target(store, client, path)
        self._fixed_part_bytes = client().fixed_part_bytes
        self._buffer = PartBuffer()
        self._size = 0

    def _part_bytes(self) -> int:
        # Doubling every 1,000 parts keeps the largest object that S3 takes within 10,000 parts.
        growing = min(_PART_BYTES << len(self._target.parts) // 1000, 4 * GIB)
        return self._fixed_part_bytes or growing

    def write(self, data: Buffer) -> None:
        self._buffer.add(data)
        self._size += len(data)
        while self._buffer.size >= self._part_bytes():
            self._send_part()

    def _send_part(self) -> None:
        self._target.make_room()
        self._target.add_part("upload_part", Body=self._buffer.take(self._part_bytes()))

    def finish(self) -> None:
        if self._buffer.size:
            self._send_part()
        for part in self._target.parts:
            wait(part)

    def commit(self) -> File:
        if self._target.parts:
            self.finish()
            answer = self._target.complete()
        else:
            body = self._buffer.take(self._size)
            if len(body) != self._size:
                raise OSError(f"{self._store.url(self._path)}: its upload has already ended")
            answer = wait(self._store.start(self._target.call("put_object", Body=body)))
        return s3_file(self._store, self._path, self._size, answer.get("ETag"))

    def abort(self) -> None:
        self._buffer = PartBuffer()
        self._target.abort()


def copy_object(store: RemoteStore, client: Callable[[], S3Client], file: File, path: str) -> None:
    """Have S3 copy this version of a file to `path`. The file's size must be known."""
    assert file.size is not None
    target, options = _Target(store, client, path), client().request_options
    source: dict[str, Any] = {
        "CopySource": client().address(file.path),
        # A key that the user supplies for encryption is needed to read the source too.
        **{f"CopySource{k}": v for k, v in options.items() if k.startswith("SSECustomer")},
    }
    if client().sends_if_match and file.version:
        source["CopySourceIfMatch"] = file.version

    def check_source() -> Any:
        head = store.run(file.path, lambda: client().call("head_object", file))
        if s3_file(store, file.path, 0, head.get("ETag")).version != file.version:
            raise changed(file) from None
        return head

    try:
        if file.size <= LARGEST_SINGLE_COPY:
            if "CopySourceIfMatch" not in source:
                check_source()
            wait(store.start(target.call("copy_object", **source)))
            return
        head = check_source()
        target.metadata = {k: head[k] for k in _COPIED_METADATA if k in head and k not in options}
        part_bytes = max(COPY_PART_BYTES, -(-file.size // _MOST_PARTS))
        for start in range(0, file.size, part_bytes):
            extent = f"bytes={start}-{min(start + part_bytes, file.size) - 1}"
            target.make_room()
            target.add_part("upload_part_copy", CopySourceRange=extent, **source)
        if "CopySourceIfMatch" not in source:
            for part in target.parts:
                wait(part)
            check_source()
        target.complete()
    except (FileNotFoundError, StaleIndexError):
        check_source()  # The error names the target. This raises if the source is the cause.
        raise
    finally:
        target.abort()
