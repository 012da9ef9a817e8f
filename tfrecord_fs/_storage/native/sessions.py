"""aiohttp sessions that send URLs unchanged and obey the proxy variables."""

import os
import re
import urllib.parse
import urllib.request
from collections.abc import Mapping
from typing import Any

import aiohttp
import yarl

# What a request line cannot hold: spaces, control and non-ASCII characters, and a stray "%".
_UNSENDABLE = re.compile(r"[^!-~]|%(?![0-9A-Fa-f]{2})")


def session_options(given: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the arguments of an `aiohttp.ClientSession`. Those that the user gave win.

    aiohttp would requote the target of a redirect, which breaks a signature over the exact URL.
    """
    given = given or {}
    request_class = _Request if "trust_env" in given else _ProxiedRequest
    return {"requote_redirect_url": False, "request_class": request_class, **given}


def sendable(url: yarl.URL) -> yarl.URL:
    """Escape only the characters of the path and query that cannot be sent as they are."""
    path, query = url.raw_path, url.raw_query_string
    if not (_UNSENDABLE.search(path) or re.search(r"[^!-~]", query)):
        return url
    path, query = (
        _UNSENDABLE.sub(lambda found: urllib.parse.quote(found[0], errors="surrogateescape"), text)
        for text in (path, query)
    )
    return yarl.URL.build(
        scheme=url.scheme, authority=url.raw_authority, path=path, query_string=query, encoded=True
    )


class _Request(aiohttp.ClientRequest):
    """One request. aiohttp makes a new one for each redirect."""

    def __init__(self, method: str, url: yarl.URL, **options: Any) -> None:
        super().__init__(method, sendable(url), **options)


class _ProxiedRequest(_Request):
    """A request that takes its proxy from the environment.

    aiohttp's `trust_env` does so too, but it uses a thread for each request, and it reads `.netrc`,
    whose entries then clash with an Authorization header.
    """

    def __init__(self, method: str, url: yarl.URL, **options: Any) -> None:
        options["proxy"] = options.get("proxy") or _proxy_for(url)
        super().__init__(method, url, **options)


def _proxy_for(url: yarl.URL) -> yarl.URL | None:
    name = f"{url.scheme}_proxy"
    if name not in os.environ and name.upper() not in os.environ:
        return None  # This is the usual case, and urllib would scan the whole environment.
    proxy = urllib.request.getproxies().get(url.scheme)
    if not proxy or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    address = yarl.URL(proxy if "://" in proxy else f"http://{proxy}")
    return address if address.scheme in ("http", "https") else None  # aiohttp has no SOCKS.
