"""Which failures of a request are worth another try, and when to make it."""

import asyncio
import email.utils
import errno
import random
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

import aiohttp

from tfrecord_fs._base.config import settings
from tfrecord_fs._storage.store import bad_credential, is_refused_header, missing, redact

T = TypeVar("T")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 3.0
_PERMANENT = (
    aiohttp.ClientSSLError,
    aiohttp.InvalidURL,
    aiohttp.RedirectClientError,
    aiohttp.TooManyRedirects,
)
_jitter = random.Random()  # Drawing from the global generator would disturb the user's seed.


class TransientError(OSError):
    """A failure that may pass. Users see only the error that ends the retries."""

    retry_after = 0.0  # how many seconds the store asked us to wait


class TokenRefreshError(TransientError):
    """A failure to renew an access token. If it lasts, users see a `PermissionError`."""


def status_error(
    status: int, url: str, detail: str = "", headers: Mapping[str, str] | None = None
) -> OSError:
    """Return the error for an HTTP status. `headers` must find names in lower case."""
    detail = f"HTTP {status}{': ' if detail else ''}{redact(detail)}"
    if status in (404, 410):
        return missing(url, f"no such file or bucket ({detail})")
    if status in (401, 403):
        return denied(url, detail)
    if status in (408, 429) or (status >= 500 and status != 501):
        error = TransientError(detail)
        error.retry_after = _retry_after(headers or {})
        return error
    return OSError(f"{url}: the store refused the request ({detail})")


def _retry_after(headers: Mapping[str, str]) -> float:
    """Return the seconds in a Retry-After header, which holds a number or a date, or else 0."""
    value = headers.get("retry-after", "").strip()
    if value.isascii() and value.replace(".", "", 1).isdigit():
        return float(value)
    if (then := http_date(value)) is None:
        return 0.0
    # The server's own clock is the reference, because ours may differ from it.
    return max(then - (http_date(headers.get("date", "")) or time.time()), 0.0)


def http_date(text: str) -> float | None:
    """Return the Unix time in a date header, or None if the text is not a date."""
    try:
        fields = email.utils.parsedate_tz(text)
        return fields and float(email.utils.mktime_tz(fields))
    except (ValueError, OverflowError):
        return None


def denied(url: str, detail: str) -> PermissionError:
    """Return the error for a request that the credentials do not allow."""
    error = PermissionError(f"{url}: access denied; check the credentials ({detail})")
    error.errno = errno.EACCES
    return error


def describe(error: BaseException) -> str:
    """Put an error in words, without the signed URLs that clients include in their messages."""
    if isinstance(error, TimeoutError):
        return "the store did not answer in time"
    name = "" if isinstance(error, TransientError) else f"{type(error).__name__}: "
    return name + redact(str(error))


async def retrying(url: str, attempt: Callable[[], Awaitable[T]]) -> T:
    """Return the result of `attempt`, retried until `retry_seconds` after its first failure.

    The pauses double, and none is shorter than the store asked for.
    """
    deadline, backoff, tries = None, _FIRST_PAUSE, 0
    while True:
        tries += 1
        try:
            return await attempt()
        except ValueError as error:
            if is_refused_header(error):
                raise bad_credential(url) from None
            raise
        except (TransientError, aiohttp.ClientError, TimeoutError, ConnectionError) as error:
            if is_refused_header(error):  # botocore reports it as a failure of the network.
                raise bad_credential(url) from None
            failure = _as_transient(url, error)
        if not isinstance(failure, TransientError):
            raise failure
        deadline = deadline or time.monotonic() + settings.retry_seconds
        left = deadline - time.monotonic()
        if left <= failure.retry_after:
            raise _last_error(url, failure, tries)
        await asyncio.sleep(max(min(backoff * _jitter.uniform(0.6, 1), left), failure.retry_after))
        backoff = min(2 * backoff, _LONGEST_PAUSE)


def _as_transient(url: str, error: Exception) -> OSError:
    """Return a `TransientError` for a client's error, or the error to raise if it cannot pass."""
    if isinstance(error, TransientError):
        return error
    if isinstance(error, _PERMANENT):
        return OSError(f"{url}: {describe(error)}")
    if isinstance(error, aiohttp.ClientHttpProxyError) and error.status in (403, 407):
        return OSError(f"{url}: the proxy refused the connection (HTTP {error.status})")
    failure = TransientError(describe(error))
    if isinstance(error, aiohttp.ClientResponseError):
        failure.retry_after = _retry_after(error.headers or {})
    return failure


def _last_error(url: str, failure: TransientError, tries: int) -> OSError:
    if isinstance(failure, TokenRefreshError):
        return denied(url, f"the token could not be renewed in {tries} tries: {failure}")
    message = f"{url}: the store still failed after {tries} tries ({failure})"
    if failure.retry_after:
        message += (
            f"; it asks for a wait of {failure.retry_after:g} s, which would pass the limit of "
            f"retry_seconds={settings.retry_seconds:g}; raise that with tfrecord_fs.configure"
        )
    return ConnectionError(message)
