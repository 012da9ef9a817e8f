"""A cheaper route for bulk reads from S3: one presigned URL for each file, then plain GETs."""

import contextlib
import time
from typing import Any

import aiohttp
import yarl
from fsspec.implementations.http import HTTPFileSystem

from tfrecord_fs._base.config import settings
from tfrecord_fs._storage.native.remote import Answer, get
from tfrecord_fs._storage.native.s3_client import S3Client

_BULK_REQUESTS = 4
_MOST_URLS = 10_000
# botocore renews temporary credentials at least ten minutes before they end.
_VALID_SECONDS, _USED_SECONDS = 900, 240


class PresignedRoute:
    """Sends GETs without botocore, which spends three times the CPU on each request.

    The route opens for a bucket once an ordinary GET has worked there. It closes for that bucket
    if the store refuses a URL while it accepts an ordinary GET with the same credentials.
    """

    def __init__(self, client: S3Client) -> None:
        self.in_flight = 0  # The store counts its GETs here, on either route.
        self._client = client
        self._allowed = client.can_presign
        self._is_open: dict[str, bool] = {}
        self._urls: dict[str, tuple[float, yarl.URL]] = {}
        # The filesystem is here only to close the session when it is collected.
        self._http = HTTPFileSystem(skip_instance_cache=True, get_client=_new_session)

    async def url_for(self, path: str) -> yarl.URL | None:
        """Return the file's presigned URL, or None if this read should go through botocore."""
        # A file that was read in bulk once, as for a training batch, is likely to be again.
        is_bulk = self.in_flight > _BULK_REQUESTS or path in self._urls
        if not (is_bulk and self._is_open.get(_bucket(path))):
            return None
        if self._urls.get(path, (0, None))[0] < time.monotonic():
            return await self._sign(path)
        return self._urls[path][1]

    async def get(
        self, url: yarl.URL, headers: dict[str, str], exits: contextlib.AsyncExitStack
    ) -> Answer | None:
        """Send a GET that `exits` will close. Return None if the store refuses the URL."""
        session = await self._http.set_session()
        headers = {**headers, "Accept-Encoding": "identity"}
        with contextlib.suppress(aiohttp.ClientSSLError):
            async with contextlib.AsyncExitStack() as response:
                request = get(session, url, headers=headers, allow_redirects=False)
                answer = await response.enter_async_context(request)
                if not 300 <= answer.status <= 403:
                    exits.push_async_exit(response.pop_all())
                    return answer
        return None

    async def note_ordinary_get(self, path: str, refused: yarl.URL | None) -> None:
        """Note that an ordinary GET worked, perhaps after the store had refused a presigned URL."""
        self._is_open.setdefault(_bucket(path), self._allowed)
        if refused is not None and _signer(await self._sign(path)) == _signer(refused):
            self._is_open[_bucket(path)] = False

    async def _sign(self, path: str) -> yarl.URL:
        url = await self._client.presign(path, _VALID_SECONDS)
        if len(self._urls) > _MOST_URLS:
            self._urls.clear()
        self._urls[path] = time.monotonic() + _USED_SECONDS, url
        return url


async def _new_session(**_: Any) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=settings.concurrency))


def _bucket(path: str) -> str:
    return path.partition("/")[0]


def _signer(url: yarl.URL) -> list[str | None]:
    """Return what identifies the credentials and the region that a URL was signed with."""
    names = ("X-Amz-Credential", "X-Amz-Security-Token", "X-Amz-S3session-Token")
    return [url.host, *map(url.query.get, names)]
