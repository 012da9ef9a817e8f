"""A loopback proxy that counts requests and bytes, and injects faults."""

import asyncio
import threading
from dataclasses import dataclass, field

import aiohttp
import yarl
from aiohttp import web

_HOP_HEADERS = {"connection", "transfer-encoding", "content-length", "expect", "keep-alive"}


@dataclass
class Request:
    method: str
    path: str
    query: dict
    range: str | None
    status: int = 0
    bytes: int = 0
    headers: dict = field(default_factory=dict, repr=False)  # names in lower case
    target: str = field(default="", repr=False)  # the path and query exactly as they were sent

    @property
    def is_listing(self):
        return "list-type" in self.query or (self.method == "GET" and self.path.endswith("/o"))

    @property
    def is_index(self):
        return "_tfrindex" in self.path


class Loop:
    """An event loop on its own thread, for the tests' aiohttp servers."""

    def __init__(self):
        self._loop = asyncio.new_event_loop()
        self._runners = []
        threading.Thread(target=self._loop.run_forever, name="test servers", daemon=True).start()

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def serve(self, app):
        runner = web.AppRunner(app, auto_decompress=False, shutdown_timeout=0.1)
        self.run(runner.setup())
        self.run(web.TCPSite(runner, "127.0.0.1", 0, backlog=512).start())
        self._runners.append(runner)
        return f"http://127.0.0.1:{runner.addresses[0][1]}"

    def close(self):
        for runner in self._runners:
            self.run(runner.cleanup())


class Proxy:
    """`log` has every request. `fault(request)` may name what goes wrong with one:

    a status ("403", "503"); "reset" or "stall" before the store sees it; "lost" (the store acts
    and the answer is dropped); "cut" (half the body); "garble" (one wrong byte); "slow";
    "ignore-range"; a `(status, headers, body)` to answer with, in place of the store; or a function
    that changes the store's `(status, headers, body)`.
    """

    def __init__(self, loop, upstream):
        self.upstream = upstream
        self.reset()
        app = web.Application(client_max_size=1 << 30)
        app.router.add_route("*", "/{path:.*}", self._handle)
        app.cleanup_ctx.append(self._client)
        self.url = loop.serve(app)

    def reset(self):
        self.log = []
        self.fault = lambda request: None

    @property
    def bytes(self):
        return sum(request.bytes for request in self.log)

    async def _client(self, app):
        connector = aiohttp.TCPConnector(limit=4, force_close=True)  # The emulator has one thread.
        options = {
            "auto_decompress": False,
            "skip_auto_headers": ["Accept-Encoding", "Content-Type"],
        }
        async with aiohttp.ClientSession(connector=connector, **options) as self._session:
            yield

    async def _handle(self, request):
        entry = Request(
            request.method, request.path, dict(request.query), request.headers.get("Range")
        )
        entry.headers = {name.lower(): value for name, value in request.headers.items()}
        entry.target = request.raw_path
        self.log.append(entry)
        fault = self.fault(entry)
        try:
            body = await request.read()
        except ConnectionError:
            return _hang_up(request)
        if isinstance(fault, str) and fault.isdigit():
            return web.Response(status=int(fault))
        if isinstance(fault, tuple):
            return web.Response(status=fault[0], headers=fault[1], body=fault[2])
        for _ in range({"stall": 600, "slow": 4}.get(fault, 0)):
            if request.transport is not None:
                await asyncio.sleep(0.05)
        if fault in ("reset", "stall"):
            return _hang_up(request)
        status, headers, body = await self._forward(request, body, fault == "ignore-range")
        if callable(fault):
            status, headers, body = fault(status, headers, body)
        if fault == "garble" and body:
            middle = len(body) // 2
            body = body[:middle] + bytes([body[middle] ^ 0x10]) + body[middle + 1 :]
        entry.status, entry.bytes = status, len(body)
        if fault == "lost" or (fault == "cut" and not body):
            return _hang_up(request)
        if request.method != "HEAD":
            headers["content-length"] = str(len(body))
        response = web.StreamResponse(status=status, headers=headers)
        try:
            await response.prepare(request)
            await response.write(body[: len(body) // 2] if fault == "cut" else body)
        except ConnectionError:
            return response
        return _hang_up(request) if fault == "cut" else response

    async def _forward(self, request, body, ignore_range):
        dropped = _HOP_HEADERS | ({"range"} if ignore_range else set())
        headers = {k: v for k, v in request.headers.items() if k.lower() not in dropped}
        url = yarl.URL(self.upstream + request.raw_path, encoded=True)
        async with self._session.request(
            request.method, url, headers=headers, data=body or None, allow_redirects=False
        ) as answer:
            kept = {
                k.lower(): v for k, v in answer.headers.items() if k.lower() not in _HOP_HEADERS
            }
            if request.method == "HEAD":
                kept["content-length"] = answer.headers.get("Content-Length", "0")
            if "location" in kept:
                kept["location"] = self.url + yarl.URL(kept["location"], encoded=True).raw_path_qs
            return answer.status, kept, await answer.read()


def _hang_up(request):
    if request.transport is not None:
        request.transport.close()
    return web.Response()
