"""Google Cloud Storage, through its JSON API."""

import contextlib
from collections.abc import AsyncIterator
from functools import partial
from typing import Any
from urllib.parse import quote

import aiohttp

from tfrecord_fs._base.config import settings
from tfrecord_fs._storage.native.buckets import BucketStore
from tfrecord_fs._storage.native.gcs_client import GcsClient, gcs_file
from tfrecord_fs._storage.native.gcs_upload import GcsUpload
from tfrecord_fs._storage.native.remote import Answer
from tfrecord_fs._storage.native.retries import TransientError
from tfrecord_fs._storage.store import File, Listing, Upload, changed, missing
from tfrecord_fs._storage.versions import split_generation, split_version


class GcsStore(BucketStore):
    """GCS, with the credentials and settings of a `gcsfs.GCSFileSystem`."""

    scheme = "gs://"

    def _make_twin(self, kind: type, args: tuple[Any, ...], options: dict[str, Any]) -> GcsClient:
        return GcsClient(kind, args, options)

    @property
    def _client(self) -> GcsClient:
        client: GcsClient = self.fs
        return client

    def stat(self, path: str) -> File | None:
        """Find the object of exactly this name, or else the generation that `key#N` names."""
        if not self._key(path):
            return None
        with contextlib.suppress(FileNotFoundError):
            return gcs_file(self, path, self.run(path, lambda: self._client.resource(path)))
        plain, generation = split_generation(path)
        if generation is None or not self._key(plain):
            return None
        with contextlib.suppress(FileNotFoundError):
            resource = self.run(path, lambda: self._client.resource(plain, generation))
            if str(resource["generation"]) == generation:  # An emulator may ignore the parameter.
                return gcs_file(self, path, resource)
        return None

    async def _page(
        self, bucket: str, prefix: str, deep: bool, token: str | None
    ) -> tuple[Listing, str | None]:
        delimiter = None if deep else "/"
        url = self._client.address(
            "", bucket, None, prefix=prefix or None, delimiter=delimiter, pageToken=token
        )
        page = (await self._client.call("GET", url, f"{bucket}/{prefix}"))[2]
        files = [gcs_file(self, f"{bucket}/{item['name']}", item) for item in page.get("items", ())]
        folders = [f"{bucket}/{folder}" for folder in page.get("prefixes", ())]
        return (files, folders), page.get("nextPageToken")

    @contextlib.asynccontextmanager
    async def _get(self, file: File, byte_range: str | None) -> AsyncIterator[Answer]:
        client, (path, named_generation) = self._client, split_version(file)
        bucket, _, key = path.partition("/")
        generation = _generation(file)
        url = client.address("/download", bucket, key, alt="media", generation=generation)
        # GCS inflates an object with Content-Encoding: gzip unless the client accepts gzip.
        headers = {"Accept-Encoding": "gzip", **({"Range": byte_range} if byte_range else {})}
        async with client.get(url, file.path, headers) as answer:
            if generation and answer.status == 404 and not named_generation:
                await client.resource(path)  # This raises if the object is gone, not replaced.
                raise changed(file)
            if generation and answer.headers.get("x-goog-generation", generation) != generation:
                raise changed(file)
            yield answer

    def upload(self, path: str) -> Upload:
        self._check_target(path)
        return GcsUpload(self, lambda: self._client, path)

    def _copy(self, file: File, path: str) -> None:
        """Rewrite the object. GCS answers with a token for as long as there is more to copy."""
        token = None
        while not (answer := self.run(path, partial(self._rewrite, file, path, token)))["done"]:
            token = answer["rewriteToken"]

    async def _rewrite(self, file: File, path: str, token: str | None) -> Any:
        source, named_generation = split_version(file)
        bucket, _, key = source.partition("/")
        to_bucket, _, to_key = (quote(part, safe="") for part in path.partition("/"))
        url = self._client.address(
            "",
            bucket,
            key,
            f"/rewriteTo/b/{to_bucket}/o/{to_key}",
            sourceGeneration=named_generation,
            ifSourceGenerationMatch=_generation(file),
            rewriteToken=token,
        )
        # GCS is silent while it copies, so this request may stall for longer than others.
        stall = settings.stall_seconds
        limits = aiohttp.ClientTimeout(total=None, sock_connect=stall, sock_read=6 * stall)
        headers = {"Content-Type": "application/json"}
        status, _, answer = await self._client.call(
            "POST", url, path, headers=headers, also_accept=(404, 412), limits=limits
        )
        if status == 412:
            raise changed(file)
        if status == 404:
            await self._client.resource(source, named_generation)  # Raises if the source is gone.
            raise missing(self.url(path), "no such bucket")
        if "done" not in answer:
            raise TransientError("the answer to a copy does not say whether it is done")
        return answer

    def remove(self, path: str) -> None:
        bucket, _, key = path.partition("/")
        url = self._client.address("", bucket, key)
        with contextlib.suppress(FileNotFoundError):
            self.run(path, lambda: self._client.call("DELETE", url, path))


def _generation(file: File) -> str | None:
    return file.version and file.version.removeprefix("gcs:")
