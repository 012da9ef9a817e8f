"""Google Cloud Storage's JSON API, with gcsfs's credentials and session.

gcsfs's own calls would drop the pinned generation, inflate stored gzip and retry for half a minute.
"""

import base64
import contextlib
import json
from collections.abc import AsyncIterator, Mapping
from typing import Any
from urllib.parse import quote

import yarl

from tfrecord_fs._storage.buckets import BucketStore
from tfrecord_fs._storage.gcs_upload import CANCELLED, INCOMPLETE, GcsUpload
from tfrecord_fs._storage.remote import Answer, get, timeout
from tfrecord_fs._storage.retries import TransientError, denied, describe, status_error
from tfrecord_fs._storage.store import File, Listing, Upload, changed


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
        if response.status >= 300 and response.status not in (INCOMPLETE, CANCELLED):
            error = document.get("error") if isinstance(document, dict) else None
            detail = error.get("message", "") if isinstance(error, dict) else ""
            raise status_error(response.status, self.url(path), detail)
        return response.status, response.headers, document

    def file(self, path: str, resource: dict[str, Any]) -> File:
        md5 = resource.get("md5Hash")
        digest = md5 and f"md5:{base64.b64decode(md5).hex()}"
        return File(self, path, int(resource["size"]), f"gcs:{resource['generation']}", digest)

    async def resource(self, path: str) -> dict[str, Any]:
        bucket, _, key = path.partition("/")
        return (await self.call("GET", self.address("", bucket, key), path))[2]

    def stat(self, path: str) -> File | None:
        if not path.partition("/")[2]:
            return None
        try:
            return self.file(path, self.run(path, lambda: self.resource(path)))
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
                await self.resource(file.path)  # Raises if the object is gone, not replaced.
                raise changed(file)
            if generation and answer.headers.get("x-goog-generation", generation) != generation:
                raise changed(file)
            yield answer

    def upload(self, path: str) -> Upload:
        if not path.partition("/")[2]:
            raise IsADirectoryError(f"{self.url(path)} is a bucket; name an object in it")
        return GcsUpload(self, path)

    def remove(self, path: str) -> None:
        bucket, _, key = path.partition("/")
        with contextlib.suppress(FileNotFoundError):
            self.run(path, lambda: self.call("DELETE", self.address("", bucket, key), path))
