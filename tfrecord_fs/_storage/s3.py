"""Amazon S3 and its look-alikes, through s3fs."""

import asyncio
import contextlib
import time
import urllib.request
from collections.abc import AsyncIterator, Iterator
from typing import Any

import aiohttp
import yarl
from botocore import exceptions
from botocore.config import Config
from fsspec.implementations.http import HTTPFileSystem

from tfrecord_fs._config import settings
from tfrecord_fs._storage.buckets import BucketStore
from tfrecord_fs._storage.remote import Answer, get, md5_digest
from tfrecord_fs._storage.retries import TransientError, denied, describe, status_error
from tfrecord_fs._storage.s3_upload import S3Upload
from tfrecord_fs._storage.store import File, Listing, Upload, cannot_connect, changed

_PASSING = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    exceptions.FlexibleChecksumError,
)
_PASSING_CODES = {"RequestTimeout", "SlowDown", "IncompleteBody", "BadDigest", "InternalError"}
_DENYING_CODES = {"ExpiredToken", "InvalidToken", "TokenRefreshRequired"}
_BULK_REQUESTS = 4


class _Presigned:
    """A cheaper route for bulk reads: one signed URL a file, and then plain GETs.

    botocore spends three times the CPU on each request. This route opens once an ordinary request
    has worked, and closes for good if the store refuses it.
    """

    def __init__(self, fs: Any) -> None:
        special = (
            fs.req_kw,  # requester pays
            fs.s3_additional_kwargs,
            fs.config_kwargs.keys() & {"proxies", "client_cert"},
            fs.client_kwargs.get("verify"),
            urllib.request.getproxies().keys() - {"no"},
        )
        self.allowed = not any(special)
        self.proven = False
        self.in_flight = 0
        self._urls: dict[str, tuple[float, yarl.URL]] = {}
        self._http = HTTPFileSystem(skip_instance_cache=True, get_client=self._session)

    def serves(self, path: str) -> bool:
        """A file that was read in bulk once, as a training batch is, most likely is again."""
        is_bulk = self.in_flight > _BULK_REQUESTS or path in self._urls
        return self.allowed and self.proven and is_bulk

    @staticmethod
    async def _session(**_: Any) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=settings.concurrency))

    @contextlib.asynccontextmanager
    async def get(self, fs: Any, path: str, headers: dict[str, str]) -> AsyncIterator[Answer]:
        if self._urls.get(path, (0, None))[0] < time.monotonic():
            if len(self._urls) > 10_000:
                self._urls.clear()
            # Temporary credentials are renewed ten minutes before they end.
            url = yarl.URL(await fs._url(path, expires=900), encoded=True)
            self._urls[path] = time.monotonic() + 240, url
        url, session = self._urls[path][1], await self._http.set_session()
        headers = {**headers, "Accept-Encoding": "identity"}
        async with get(session, url, headers=headers, allow_redirects=False) as answer:
            yield answer


class S3Store(BucketStore):
    def url(self, path: str) -> str:
        return f"s3://{path}"

    def label(self, path: str) -> str:
        return f"s3://{path}"

    def _make_twin(self, kind: type, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        config = {
            "max_pool_connections": settings.concurrency,
            "connect_timeout": settings.stall_seconds,
            "read_timeout": settings.stall_seconds,
            **({} if options.get("anon") else {"signature_version": "s3v4"}),
            **(options.get("config_kwargs") or {}),
            "retries": {"total_max_attempts": 1},
        }
        if "response_checksum_validation" in Config.OPTION_DEFAULTS:
            # Some stores answer a range with the whole object's checksum. Records have their own.
            config["response_checksum_validation"] = "when_required"
        twin = kind(*args, **{**options, "config_kwargs": config})
        twin.presigned = _Presigned(twin)
        twin.connecting = asyncio.Lock()
        return twin

    @contextlib.contextmanager
    def _translating(self, file: File) -> Iterator[None]:
        try:
            yield
        except exceptions.ClientError as error:
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 400)
            code = error.response.get("Error", {}).get("Code", "")
            if status == 412:
                raise changed(file) from None
            if code in _DENYING_CODES:
                raise denied(file.url, code) from None
            status = 503 if code in _PASSING_CODES and status < 500 else status
            raise status_error(status, file.url, "" if code.isdigit() else code) from None
        except exceptions.NoCredentialsError:
            why = "none were found; a public bucket takes the storage option anon=True"
            raise denied(file.url, why) from None
        except exceptions.SSLError as error:
            raise OSError(f"{file.url}: {describe(error)}") from None
        except _PASSING as error:
            raise TransientError(describe(error)) from None
        except exceptions.ParamValidationError as error:
            raise ValueError(f"{file.url}: {error}") from None
        except exceptions.BotoCoreError as error:
            raise OSError(f"{file.url}: {describe(error)}") from None

    async def _send(self, method: str, arguments: dict[str, Any]) -> Any:
        """One try, with the user's per-request settings and without s3fs's own retries."""
        fs = self.fs
        if fs._s3 is None:
            async with fs.connecting:
                try:
                    await fs.set_session()
                except (ValueError, TypeError, AttributeError, exceptions.ProfileNotFound) as error:
                    raise cannot_connect(self.url(arguments["Bucket"]), error) from None
        send = getattr(await fs.get_s3(arguments["Bucket"]), method)
        return await send(**fs._get_s3_method_kwargs(send, fs.req_kw, **arguments))

    def _address(self, path: str) -> dict[str, Any]:
        bucket, key, version = self.fs.split_path(path)
        return {"Bucket": bucket, "Key": key, **({"VersionId": version} if version else {})}

    async def call(self, method: str, path: str, **arguments: Any) -> Any:
        """One try of an S3 call about the object at `path`."""
        with self._translating(File(self, path)):
            return await self._send(method, {**self._address(path), **arguments})

    def file(self, path: str, size: int, etag: str | None) -> File:
        etag = (etag or "").strip('"')
        return File(self, path, size, f'"{etag}"' if etag else None, md5_digest(etag))

    def stat(self, path: str) -> File | None:
        if not self._address(path)["Key"]:
            return None
        try:
            head = self.run(path, lambda: self.call("head_object", path))
        except FileNotFoundError:
            return None
        return self.file(path, head["ContentLength"], head.get("ETag"))

    async def _page(
        self, bucket: str, prefix: str, deep: bool, token: str | None
    ) -> tuple[Listing, str | None]:
        page = await self.call(
            "list_objects_v2",
            f"{bucket}/{prefix}",
            Prefix=prefix,
            **({} if deep else {"Delimiter": "/"}),
            **({"ContinuationToken": token} if token else {}),
        )
        files = [
            self.file(f"{bucket}/{entry['Key']}", entry["Size"], entry.get("ETag"))
            for entry in page.get("Contents", ())
        ]
        folders = [f"{bucket}/{entry['Prefix']}" for entry in page.get("CommonPrefixes", ())]
        return (files, folders), page.get("NextContinuationToken")

    @contextlib.asynccontextmanager
    async def _get(self, file: File, byte_range: str | None) -> AsyncIterator[Answer]:
        route: _Presigned = self.fs.presigned
        headers = {"Range": byte_range, "If-Match": file.version}
        given = {name: value for name, value in headers.items() if value}
        route.in_flight += 1
        try:
            async with contextlib.AsyncExitStack() as exits:
                exits.enter_context(self._translating(file))
                answer = None
                if route.serves(file.path):
                    answer = await self._try_presigned(file, given, exits)
                answer = answer or await self._signed(file, given, exits)
                etag = answer.headers.get("etag", "").strip('"')
                if answer.status < 300 and file.version and etag not in ("", file.version[1:-1]):
                    raise changed(file)
                yield answer
        finally:
            route.in_flight -= 1

    async def _try_presigned(
        self, file: File, headers: dict[str, str], exits: contextlib.AsyncExitStack
    ) -> Answer | None:
        route: _Presigned = self.fs.presigned
        with contextlib.suppress(aiohttp.ClientSSLError):
            answer = await exits.enter_async_context(route.get(self.fs, file.path, headers))
            if not 300 <= answer.status <= 403:
                return answer
            # Without the right to list, S3 says 403 for a missing index: no fault of the route.
            if file.size is None:
                return None
        route.allowed = False
        return None

    async def _signed(
        self, file: File, headers: dict[str, str], exits: contextlib.AsyncExitStack
    ) -> Answer:
        arguments = {name.replace("-", ""): value for name, value in headers.items()}
        try:
            response = await self._send("get_object", {**self._address(file.path), **arguments})
        except exceptions.ClientError as error:
            if error.response.get("ResponseMetadata", {}).get("HTTPStatusCode") != 416:
                raise
            return Answer(416, {}, lambda _: asyncio.sleep(0, b""))
        await exits.enter_async_context(response["Body"])
        self.fs.presigned.proven = True
        metadata = response["ResponseMetadata"]
        return Answer(metadata["HTTPStatusCode"], metadata["HTTPHeaders"], response["Body"].read)

    def upload(self, path: str) -> Upload:
        if not self._address(path)["Key"]:
            raise IsADirectoryError(f"{self.url(path)} is a bucket; name an object in it")
        return S3Upload(self, path)

    def remove(self, path: str) -> None:
        self.run(path, lambda: self.call("delete_object", path))
