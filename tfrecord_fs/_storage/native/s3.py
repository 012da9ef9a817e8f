"""Amazon S3 and compatible stores."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from botocore.exceptions import ClientError

from tfrecord_fs._storage.native.buckets import BucketStore
from tfrecord_fs._storage.native.remote import Answer
from tfrecord_fs._storage.native.s3_client import (
    S3Client,
    s3_file,
    status_of,
    translating,
    with_current_keys,
)
from tfrecord_fs._storage.native.s3_presigned import PresignedRoute
from tfrecord_fs._storage.native.s3_upload import S3Upload, copy_object
from tfrecord_fs._storage.store import File, Listing, Upload, changed, folder_of

# How the names of directory buckets (S3 Express One Zone) and of their access points end.
_DIRECTORY_BUCKETS = ("--x-s3", "--xa-s3")


class _Twin(NamedTuple):
    client: S3Client
    route: PresignedRoute


class S3Store(BucketStore):
    """S3, with the credentials and settings of an `s3fs.S3FileSystem`."""

    scheme = "s3://"

    def __reduce__(self) -> tuple[Any, ...]:
        reconnect, (kind, args, options) = super().__reduce__()
        return reconnect, (kind, args, with_current_keys(options, self.original()))

    def _make_twin(self, kind: type, args: tuple[Any, ...], options: dict[str, Any]) -> _Twin:
        client = S3Client(kind, args, options, self.original)
        return _Twin(client, PresignedRoute(client))

    @property
    def _client(self) -> S3Client:
        twin: _Twin = self.fs
        return twin.client

    async def _call(self, method: str, path: str, **arguments: Any) -> Any:
        return await self._client.call(method, File(self, path), **arguments)

    def _key(self, path: str) -> str:
        return self._client.address(path)["Key"]  # The name of an access point has a "/" too.

    def stat(self, path: str) -> File | None:
        if not self._key(path):
            return None
        try:
            head = self.run(path, lambda: self._call("head_object", path))
        except FileNotFoundError:
            return None
        return s3_file(self, path, head["ContentLength"], head.get("ETag"))

    async def _page(
        self, bucket: str, prefix: str, deep: bool, token: str | None
    ) -> tuple[Listing, str | None]:
        # A directory bucket lists only whole folders, so the rest of the prefix is matched here.
        asked = folder_of(prefix) if bucket.endswith(_DIRECTORY_BUCKETS) else prefix
        page = await self._call(
            "list_objects_v2",
            f"{bucket}/{prefix}",
            Prefix=asked,
            **({} if deep else {"Delimiter": "/"}),
            **({"ContinuationToken": token} if token else {}),
        )
        files = [
            s3_file(self, f"{bucket}/{entry['Key']}", entry["Size"], entry.get("ETag"))
            for entry in page.get("Contents", ())
            if entry["Key"].startswith(prefix)
        ]
        folders = [
            f"{bucket}/{entry['Prefix']}"
            for entry in page.get("CommonPrefixes", ())
            if entry["Prefix"].startswith(prefix)
        ]
        return (files, folders), page.get("NextContinuationToken")

    @contextlib.asynccontextmanager
    async def _get(self, file: File, byte_range: str | None) -> AsyncIterator[Answer]:
        client, route = self.fs
        headers = {"Range": byte_range, "If-Match": client.sends_if_match and file.version}
        given = {name: value for name, value in headers.items() if value}
        route.in_flight += 1
        try:
            async with contextlib.AsyncExitStack() as exits:
                exits.enter_context(translating(file))
                url = await route.url_for(file.path)
                answer = None if url is None else await route.get(url, given, exits)
                if answer is None:
                    answer = await self._ordinary_get(file, given, exits)
                    await route.note_ordinary_get(file.path, refused=url)
                if answer.status < 300 and file.version:
                    self._check_etag(file, answer.headers.get("etag", "").strip('"'))
                yield answer
        finally:
            route.in_flight -= 1

    def _check_etag(self, file: File, etag: str) -> None:
        if etag and f'"{etag}"' != file.version:
            raise changed(file)
        if not (etag or self._client.sends_if_match):
            raise OSError(f"{file.url}: the store sent no ETag, which local_expiry_check needs")

    async def _ordinary_get(
        self, file: File, headers: dict[str, str], exits: contextlib.AsyncExitStack
    ) -> Answer:
        client = self._client
        arguments = {name.replace("-", ""): value for name, value in headers.items()}
        try:
            response = await client.send("get_object", {**client.address(file.path), **arguments})
        except ClientError as error:
            if status_of(error) != 416:
                raise
            return Answer(416, {}, lambda _: asyncio.sleep(0, b""))
        await exits.enter_async_context(response["Body"])
        metadata = response["ResponseMetadata"]
        return Answer(metadata["HTTPStatusCode"], metadata["HTTPHeaders"], response["Body"].read)

    def _check_target(self, path: str) -> None:
        super()._check_target(path)
        if "VersionId" in self._client.address(path):
            raise ValueError(f"{self.url(path)}: a version cannot be written; leave out ?versionId")

    def upload(self, path: str) -> Upload:
        self._check_target(path)
        return S3Upload(self, lambda: self._client, path)

    def _copy(self, file: File, path: str) -> None:
        copy_object(self, lambda: self._client, file, path)

    def remove(self, path: str) -> None:
        self.run(path, lambda: self._call("delete_object", path))
