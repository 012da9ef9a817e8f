"""Single tries of GCS requests. This is the only module that uses private members of gcsfs.

gcsfs supplies the credentials and the session. Its own calls are not used, because they would drop
the pinned generation, inflate stored gzip and retry for half a minute.
"""

import asyncio
import base64
import contextlib
import json
import re
from collections.abc import AsyncIterator, Callable, Container, Mapping
from typing import Any, TypeVar
from urllib.parse import quote

import aiohttp
import yarl
from gcsfs.retry import HttpError
from google.auth.exceptions import GoogleAuthError
from google.auth.transport.requests import Request

from tfrecord_fs._storage.native.remote import Answer, get, timeout
from tfrecord_fs._storage.native.retries import (
    TokenRefreshError,
    TransientError,
    denied,
    describe,
    status_error,
)
from tfrecord_fs._storage.native.sessions import session_options
from tfrecord_fs._storage.store import File, Store

Response = TypeVar("Response", Answer, aiohttp.ClientResponse)

# How the token service and google-auth say that the credentials themselves are no good.
_REVOKED = re.compile("invalid_grant|(invalid|unauthorized|disabled|deleted)_client|Reauthenticat")


def gcs_file(store: Store, path: str, resource: dict[str, Any]) -> File:
    """Return the file for an object resource of the JSON API."""
    md5 = resource.get("md5Hash")
    digest = md5 and f"md5:{base64.b64decode(md5).hex()}"
    return File(store, path, int(resource["size"]), f"gcs:{resource['generation']}", digest)


class GcsClient:
    """A twin of the user's `GCSFileSystem`, for requests to the JSON API."""

    def __init__(self, kind: type, args: tuple[Any, ...], options: dict[str, Any]) -> None:
        session = session_options(options.get("session_kwargs"))
        self._fs = kind(*args, **{**options, "session_kwargs": session})
        self._renewing = asyncio.Lock()

    def address(
        self, api: str, bucket: str, key: str | None, action: str = "", **query: Any
    ) -> yarl.URL:
        """Return the URL of an object, or of a bucket's objects if `key` is None."""
        name = "" if key is None else "/" + quote(key, safe="")
        base = f"{self._fs._location}{api}/storage/v1/b/{quote(bucket, safe='')}/o{name}{action}"
        return yarl.URL(base, encoded=True).with_query(self._fs._get_params(query))

    def get(
        self, url: yarl.URL, path: str, headers: Mapping[str, str]
    ) -> contextlib.AbstractAsyncContextManager[Answer]:
        """Send a GET for an object's bytes, whatever the status of its answer."""
        return self._authorized(path, headers, lambda session, h: get(session, url, headers=h))

    async def call(
        self,
        method: str,
        url: yarl.URL,
        path: str,
        body: bytes = b"",
        headers: Mapping[str, str] = {},
        *,
        also_accept: Container[int] = (),
        limits: aiohttp.ClientTimeout | None = None,
    ) -> tuple[int, Mapping[str, str], Any]:
        """Make one try of a request about `path`, and return the status, headers and JSON.

        A status of 300 or more raises an error unless it is in `also_accept`.
        """

        def send(session: aiohttp.ClientSession, headers: dict[str, str]) -> Any:
            return session.request(
                method,
                url,
                data=body or None,
                headers=headers,
                timeout=limits or timeout(len(body)),
                allow_redirects=False,
            )

        response: aiohttp.ClientResponse
        async with self._authorized(path, headers, send) as response:
            text = await response.read()
        try:
            document = json.loads(text) if text.strip() else {}
        except ValueError:
            document = {}
            if response.status == 200 and method == "GET":
                raise TransientError("the answer is not JSON") from None
        if response.status >= 300 and response.status not in also_accept:
            error = document.get("error") if isinstance(document, dict) else None
            detail = error.get("message", "") if isinstance(error, dict) else ""
            raise status_error(response.status, f"gs://{path}", detail, response.headers)
        return response.status, response.headers, document

    async def resource(self, path: str, generation: str | None = None) -> dict[str, Any]:
        """Make one try to get the metadata of an object, or of one generation of it."""
        bucket, _, key = path.partition("/")
        url = self.address("", bucket, key, generation=generation)
        return dict((await self.call("GET", url, path))[2])

    @contextlib.asynccontextmanager
    async def _authorized(
        self,
        path: str,
        headers: Mapping[str, str],
        send: Callable[
            [aiohttp.ClientSession, dict[str, str]],
            contextlib.AbstractAsyncContextManager[Response],
        ],
    ) -> AsyncIterator[Response]:
        """Send a request with the access token. After a 401, renew it and send the request again.

        GCS sometimes refuses a token that has not expired by our clock.
        """
        session = await self._fs._set_session()
        authorized = self._with_token(path, headers)
        token = getattr(self._fs.credentials.credentials, "token", None)
        async with send(session, authorized) as response:
            if response.status != 401:
                yield response
                return
        await self._renew(token)
        async with send(session, self._with_token(path, headers)) as response:
            yield response

    def _with_token(self, path: str, headers: Mapping[str, str]) -> dict[str, str]:
        """Add the access token to the headers. gcsfs renews it first if it is about to expire."""
        try:
            return dict(self._fs._get_headers(dict(headers)))
        except Exception as error:  # Each kind of credential fails to refresh in its own way.
            cause = describe(error.__cause__ or error)
            may_pass = isinstance(error, HttpError | GoogleAuthError | OSError)
            if may_pass and not _REVOKED.search(cause):
                raise TokenRefreshError(cause) from None
            raise denied(f"gs://{path}", cause) from None

    async def _renew(self, refused_token: object) -> None:
        async with self._renewing:
            credentials = self._fs.credentials.credentials
            if credentials is not None and credentials.token == refused_token:
                # A bare token cannot be renewed. The second 401 then reports the denial.
                with contextlib.suppress(GoogleAuthError, OSError):
                    await asyncio.to_thread(credentials.refresh, Request())
