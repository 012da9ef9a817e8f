"""Which failures of a request are worth another try, and trying again."""

import asyncio
import errno
import random
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

import aiohttp

from tfrecord_fs._config import settings
from tfrecord_fs._storage.store import missing, redact

T = TypeVar("T")

_MOST_TRIES = 10
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 3.0
_jitter = random.Random()  # The user's seeded generator is not ours to advance.


class TransientError(OSError):
    """A failure that may pass. Users see it only as the `ConnectionError` that ends the retries."""


def status_error(status: int, url: str, detail: str = "") -> OSError:
    """The error for an HTTP status."""
    detail = f"HTTP {status}{': ' if detail else ''}{redact(detail)}"
    if status in (404, 410):
        return missing(url, f"no such file or bucket ({detail})")
    if status in (401, 403):
        return denied(url, detail)
    if status in (408, 429) or (status >= 500 and status != 501):
        return TransientError(detail)
    return OSError(f"{url}: the store refused the request ({detail})")


def denied(url: str, detail: str) -> PermissionError:
    error = PermissionError(f"{url}: access denied; check the credentials ({detail})")
    error.errno = errno.EACCES
    return error


def describe(error: BaseException) -> str:
    """An error in words, without the signed URLs that clients put in theirs."""
    if isinstance(error, TimeoutError):
        return "the store did not answer in time"
    name = "" if isinstance(error, TransientError) else f"{type(error).__name__}: "
    return name + redact(str(error))


async def retrying(url: str, attempt: Callable[[], Awaitable[T]]) -> T:
    """The attempt's result. Pauses double, and the retries are bounded in number and in time."""
    deadline, tries = None, 0
    while True:
        try:
            return await attempt()
        except (aiohttp.ClientSSLError, aiohttp.InvalidURL, aiohttp.TooManyRedirects) as error:
            raise OSError(f"{url}: {describe(error)}") from None
        except (TransientError, aiohttp.ClientError, TimeoutError, ConnectionError) as error:
            cause = describe(error)
        pause = min(_FIRST_PAUSE * 2**tries, _LONGEST_PAUSE) * _jitter.uniform(0.6, 1)
        tries += 1
        deadline = deadline or time.monotonic() + settings.retry_seconds
        if tries == _MOST_TRIES or time.monotonic() + pause > deadline:
            raise ConnectionError(f"{url}: the store still failed after {tries} tries ({cause})")
        await asyncio.sleep(pause)
