"""Keeps the server to its own user and page on this machine, and to reading."""

import hmac
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

TOKEN = web.AppKey("token", str)  # the secret with which every path starts

_LOOPBACK_NAMES = {"127.0.0.1", "localhost", "[::1]"}
_SHORTEST_SECRET = 4
_SECRET_NAME = re.compile("key|secret|token|password|credential|auth|connection|sas|cookie", re.I)
_STORE_VARIABLES = ("AWS_", "AZURE_", "FSSPEC_", "HF_")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "media-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",  # The same port may serve another source tomorrow.
}


@web.middleware
async def refuse_strangers(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Refuse a request that another site could have made a browser send.

    A site that points its own name at 127.0.0.1 still sends that name as `Host`. The port is not
    checked, since a tunnel may change it.
    """
    name, colon, port = request.headers.get("Host", "").lower().rpartition(":")
    if not (colon and port.isdecimal()):
        name += colon + port
    if name not in _LOOPBACK_NAMES:
        raise web.HTTPForbidden(text="The viewer answers only as localhost or 127.0.0.1.")
    if request.method not in ("GET", "HEAD"):
        raise web.HTTPMethodNotAllowed(
            request.method, ["GET", "HEAD"], text="The viewer only reads."
        )
    is_foreign = request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
    is_page = not request.path.strip("/").partition("/")[2]
    if is_foreign and not is_page:  # A link to the page may be followed from anywhere.
        raise web.HTTPForbidden(text="The viewer answers only its own page.")
    return await handler(request)


@web.middleware
async def require_token(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Refuse a request of another user of this machine, who can find the port but not the token.

    The token is in the path, since a browser would send a cookie to every port of the machine.
    """
    given = request.path.removeprefix("/").partition("/")[0]
    if not hmac.compare_digest(given.encode(errors="replace"), request.app[TOKEN].encode()):
        raise web.HTTPForbidden(text="Open the whole address that `tfrecord-fs view` printed.")
    return await handler(request)


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def secrets_of(options: Mapping[str, Any]) -> list[str]:
    """The credentials in the options and the environment, which a store's refusal may quote.

    The longest come first, since one may contain another.
    """
    variables = {k: v for k, v in os.environ.items() if k.startswith(_STORE_VARIABLES)}
    return sorted({*_secrets_in(options), *_secrets_in(variables)}, key=len, reverse=True)


def _secrets_in(options: Any, is_secret: bool = False) -> Iterator[str]:
    if isinstance(options, Mapping):
        for key, value in options.items():
            yield from _secrets_in(value, is_secret or bool(_SECRET_NAME.search(str(key))))
    elif is_secret and isinstance(options, str) and len(options) >= _SHORTEST_SECRET:
        yield options
