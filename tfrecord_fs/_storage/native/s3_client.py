"""Single tries of S3 calls. This is the only module that uses private members of s3fs."""

import asyncio
import contextlib
import os
import time
import urllib.request
from collections.abc import Callable, Iterator
from typing import Any

import yarl
from aiobotocore.session import AioSession
from botocore import exceptions
from botocore.config import Config
from botocore.credentials import RefreshableCredentials

from tfrecord_fs._base.config import MIB, settings
from tfrecord_fs._storage.native.remote import md5_digest
from tfrecord_fs._storage.native.retries import TransientError, denied, describe, status_error
from tfrecord_fs._storage.store import File, Store, cannot_connect, changed
from tfrecord_fs._storage.versions import split_version_id

_TRANSIENT = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    exceptions.FlexibleChecksumError,
)
_TRANSIENT_CODES = {"RequestTimeout", "SlowDown", "IncompleteBody", "BadDigest", "InternalError"}
_EXPIRED_CODES = {"ExpiredToken", "InvalidToken", "TokenRefreshRequired"}
_KEYS = ("key", "secret", "token")
_SMALLEST_PART = 5 * MIB
_SELF_RENEWING = "self-renewing"


def s3_file(store: Store, path: str, size: int, etag: str | None) -> File:
    """Return the file for an object that a listing, a HEAD or an upload described."""
    etag = (etag or "").strip('"')
    return File(store, path, size, f'"{etag}"' if etag else None, md5_digest(etag))


def status_of(error: exceptions.ClientError) -> int:
    """Return the HTTP status behind botocore's error."""
    return int(error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 400))


def with_current_keys(options: dict[str, Any], original: Any) -> dict[str, Any]:
    """Return the options with any keys that the user has since assigned to their filesystem."""
    if original is None:
        return options
    aliases = {"key": "username", "secret": "password"}
    current = {name: getattr(original, name) for name in _KEYS}
    if all(current[n] == (options.get(n) or options.get(aliases.get(n, n))) for n in _KEYS):
        return options
    return {**{k: v for k, v in options.items() if k not in aliases.values()}, **current}


@contextlib.contextmanager
def translating(file: File) -> Iterator[None]:
    """Turn botocore's errors into ours, as errors about `file`."""
    try:
        yield
    except exceptions.ClientError as error:
        status, code = status_of(error), error.response.get("Error", {}).get("Code", "")
        if status == 412:
            raise changed(file) from None
        if code in _EXPIRED_CODES:
            raise denied(file.url, code) from None
        status = 503 if code in _TRANSIENT_CODES and status < 500 else status
        headers = error.response.get("ResponseMetadata", {}).get("HTTPHeaders")
        raise status_error(status, file.url, "" if code.isdigit() else code, headers) from None
    except exceptions.NoCredentialsError:
        why = "none were found; a public bucket takes the storage option anon=True"
        raise denied(file.url, why) from None
    except exceptions.SSLError as error:
        raise OSError(f"{file.url}: {describe(error)}") from None
    except _TRANSIENT as error:
        raise TransientError(describe(error)) from None
    except exceptions.ParamValidationError as error:
        raise ValueError(f"{file.url}: {error}") from None
    except exceptions.BotoCoreError as error:
        raise OSError(f"{file.url}: {describe(error)}") from None


class S3Client:
    """A twin of the user's `S3FileSystem`, called without s3fs's and botocore's retries.

    `original` returns the user's filesystem, or None once that has been collected.
    """

    def __init__(
        self,
        kind: type,
        args: tuple[Any, ...],
        options: dict[str, Any],
        original: Callable[[], Any],
    ) -> None:
        config = {
            "max_pool_connections": settings.concurrency,
            "connect_timeout": settings.stall_seconds,
            "read_timeout": settings.stall_seconds,
            **(options.get("config_kwargs") or {}),
            "retries": {"total_max_attempts": 1},
        }
        if "response_checksum_validation" in Config.OPTION_DEFAULTS:
            # Some stores answer a range with the whole object's checksum. Records have their own.
            config["response_checksum_validation"] = "when_required"
        options = {**with_current_keys(options, original()), "config_kwargs": config}
        # Older releases of s3fs do not know this option, so the twin never gets it.
        self.sends_if_match = not options.pop("local_expiry_check", False)
        self._fs = kind(*args, **options)
        self._original, self._given_session = original, self._fs.session
        self._signing = _Signing()
        self._connecting = asyncio.Lock()
        self._identity: object = None  # what `_identify` said of the credentials in use
        self._connected_at = self._looked_at = 0.0

    @property
    def request_options(self) -> dict[str, Any]:
        """The user's `s3_additional_kwargs`."""
        return dict(self._fs.s3_additional_kwargs)

    @property
    def can_presign(self) -> bool:
        """Whether a plain GET of a presigned URL would respect all of the user's settings."""
        fs = self._fs
        return not (
            fs.req_kw  # requester pays
            or fs.s3_additional_kwargs
            or fs.config_kwargs.keys() & {"proxies", "client_cert"}
            or fs.client_kwargs.get("verify")
            or urllib.request.getproxies().keys() - {"no"}
        )

    @property
    def fixed_part_bytes(self) -> int | None:
        """The size that every part but the last must have, for stores such as R2 that insist."""
        fs = self._fs
        endpoint = (
            fs.endpoint_url
            or fs.client_kwargs.get("endpoint_url")
            or os.environ.get("AWS_ENDPOINT_URL_S3")
            or os.environ.get("AWS_ENDPOINT_URL", "")
        )
        if fs.fixed_upload_size or ".r2.cloudflarestorage.com" in endpoint:
            return max(int(fs.default_block_size), _SMALLEST_PART)
        return None

    def address(self, path: str) -> dict[str, str]:
        """Return the arguments that name the object at `path`."""
        # s3fs would drop the version ID unless the filesystem is `version_aware`.
        path, version_id = split_version_id(path)
        bucket, key, _ = self._fs.split_path(path)
        return {"Bucket": bucket, "Key": key, **({"VersionId": version_id} if version_id else {})}

    async def call(self, method: str, file: File, **arguments: Any) -> Any:
        """Make one try of a call about `file`, and raise our errors."""
        with translating(file):
            return await self.send(method, {**self.address(file.path), **arguments})

    async def send(self, method: str, arguments: dict[str, Any]) -> Any:
        """Make one try of a call, and raise botocore's errors.

        A denied call is repeated once if other credentials are to be found by now.
        """
        await self._connect(arguments["Bucket"])
        sent_at = time.monotonic()
        try:
            return await self._send(method, arguments)
        except exceptions.NoCredentialsError:
            if not await self._renew(sent_at, expired=False):
                raise
        except exceptions.ClientError as error:
            # The answer to a HEAD has no body, so an expired token shows only as the code "400".
            expired = error.response.get("Error", {}).get("Code") in {*_EXPIRED_CODES, "400"}
            refused = expired or status_of(error) in (401, 403)
            if not (refused and await self._renew(sent_at, expired)):
                raise
        return await self._send(method, arguments)

    async def presign(self, path: str, seconds: int) -> yarl.URL:
        """Return a URL that serves GETs of the object without further credentials."""
        address = self.address(path)
        client = await self._client(address["Bucket"])
        url = await client.generate_presigned_url("get_object", address, ExpiresIn=seconds)
        return yarl.URL(url, encoded=True)

    async def _send(self, method: str, arguments: dict[str, Any]) -> Any:
        send = getattr(await self._client(arguments["Bucket"]), method)
        return await send(**self._fs._get_s3_method_kwargs(send, self._fs.req_kw, **arguments))

    async def _client(self, bucket: str) -> Any:
        client = await self._fs.get_s3(bucket)
        self._signing.attach(client)
        return client

    async def _connect(self, bucket: str) -> None:
        if self._connected_at:
            return
        async with self._connecting:
            if not self._connected_at:
                try:
                    await self._fs.set_session()
                except (ValueError, TypeError, AttributeError, exceptions.ProfileNotFound) as error:
                    raise cannot_connect(f"s3://{bucket}", error) from None
                self._identity = await self._identify(self._fs.session._credentials)
                self._connected_at = time.monotonic()

    async def _renew(self, sent_at: float, expired: bool) -> bool:
        """Look for credentials again. Return whether they changed since a request was sent."""
        fs = self._fs
        async with self._connecting:
            # One look answers for all the requests that were in flight when it began.
            if not fs.anon and self._looked_at < sent_at:
                self._looked_at = time.monotonic()
                if (original := self._original()) is not None:
                    fs.key, fs.secret, fs.token = (getattr(original, name) for name in _KEYS)
                # A role's credentials cost a request to find, so a mere denial leaves them alone.
                if expired or fs.key or self._identity != _SELF_RENEWING:
                    session = self._given_session or self._new_session()
                    found = None if self._has_keys() else await session.get_credentials()
                    identity = await self._identify(found)
                    if identity != self._identity or identity == _SELF_RENEWING:
                        # Marking the session as ours keeps s3fs from looking a second time.
                        fs.session, fs._session_is_owned = session, False
                        await fs.set_session(refresh=True)
                        self._identity, self._connected_at = identity, time.monotonic()
            return self._connected_at > sent_at

    def _new_session(self) -> AioSession:
        session = AioSession(**self._fs.kwargs)
        if self._identity is None:
            # This machine had no role before, and asking again would take seconds to time out.
            session.get_component("credential_provider").remove("iam-role")
        return session

    def _has_keys(self) -> bool:
        return bool(self._fs.key or "aws_access_key_id" in self._fs.client_kwargs)

    async def _identify(self, found: Any) -> object:
        """Return a value that is equal for equal credentials, given those that a session found."""
        if self._has_keys():
            return self._fs.key, self._fs.secret, self._fs.token
        if isinstance(found, RefreshableCredentials):
            return _SELF_RENEWING
        return found and await found.get_frozen_credentials()


class _Signing:
    """botocore event handlers that sign a presigned URL as an ordinary request is signed."""

    def __init__(self) -> None:
        self._regions: dict[str, str] = {}
        self._clients: set[Any] = set()

    def attach(self, client: Any) -> None:
        if client not in self._clients:
            self._clients.add(client)
            client.meta.events.register("choose-signer.s3.GetObject", self._use_version_4)
            client.meta.events.register("before-sign.s3.GetObject", self._use_bucket_region)

    @staticmethod
    def _use_version_4(signature_version: object, **_: Any) -> str | None:
        """Replace botocore's default for URLs, which is the retired version 2.

        Setting the version on the client would also override a directory bucket's own scheme.
        """
        return "s3v4-query" if signature_version in ("v4-query", "s3v4-query") else None

    def _use_bucket_region(self, request: Any, **_: Any) -> None:
        """botocore follows a redirect to the bucket's region, but presigns for the client's."""
        context = request.context
        bucket = context.get("input_params", {}).get("Bucket")
        signing = context.get("signing", {})
        if not context.get("is_presign_request"):
            if "region" in signing:
                self._regions[bucket] = signing["region"]
        elif bucket in self._regions:
            context["signing"] = {**signing, "region": self._regions[bucket]}
