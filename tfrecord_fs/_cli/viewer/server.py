"""The viewer's HTTP routes, which hand each question to the session on a thread."""

import asyncio
import contextlib
import functools
import mimetypes
import socket
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from importlib import resources
from typing import Any
from urllib.parse import urlencode

from aiohttp import web
from aiohttp.typedefs import Handler

from tfrecord_fs._base.errors import SchemaError, TFRecordError
from tfrecord_fs._base.threads import Pool
from tfrecord_fs._cli.viewer.charts import Json
from tfrecord_fs._cli.viewer.downloads import OPAQUE, saved_file, value_at
from tfrecord_fs._cli.viewer.guards import TOKEN, add_headers, refuse_strangers, require_token
from tfrecord_fs._cli.viewer.session import Session
from tfrecord_fs._datasets.html.media import MediaFile, media_file
from tfrecord_fs._datasets.html.notebook import stylesheet
from tfrecord_fs._datasets.html.record import describe_error
from tfrecord_fs._datasets.html.values import Address

_LARGEST_NUMBER = 2**53 - 1  # what JavaScript holds exactly
_LONGEST_URL = 1 << 16
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
# The first that fits decides. Any other error is a 500.
_STATUSES: dict[type[Exception], int] = {
    LookupError: 404,
    SchemaError: 400,
    TFRecordError: 502,
    OSError: 502,
    ValueError: 400,
    ImportError: 501,
}


def make_app(
    session: Session, token: str, where: str | None = None, secrets: Sequence[str] = ()
) -> web.Application:
    """The application at `/token/`. The page starts with `where`, and no message has a secret."""

    def hidden(message: str) -> str:
        for secret in secrets:
            message = message.replace(secret, "…")
        return message

    def threaded(answer: Callable[[web.Request], Json | web.Response]) -> Handler:
        def respond(request: web.Request) -> web.Response:
            try:
                result = answer(request)
            except CancelledError:
                return web.json_response({"error": "The work was stopped."}, status=503)
            except Exception as error:
                status = next((n for kind, n in _STATUSES.items() if isinstance(error, kind)), 500)
                message = str(error) if type(error) is LookupError else describe_error(error)
                return web.json_response({"error": hidden(message)}, status=status)
            if isinstance(result, web.Response):
                return result
            if "error" in result:
                result["error"] = hidden(result["error"])
            if "notices" in result:
                result["notices"] = list(map(hidden, result["notices"]))
            return web.json_response(result)

        return functools.partial(_on_thread, respond)

    async def index(request: web.Request) -> web.Response:
        if not request.path.endswith("/"):  # The page's links are relative to its folder.
            raise web.HTTPFound(f"/{token}/?{request.rel_url.raw_query_string}")
        if where and not request.query_string:
            raise web.HTTPFound("?" + urlencode({"where": where}))
        return _page_file(files, "index.html")

    async def page_file(request: web.Request) -> web.Response:
        return _page_file(files, request.match_info["name"])

    files = {x.name: x.read_bytes() for x in (resources.files(__package__) / "page").iterdir()}
    files["records.css"] = stylesheet().encode()
    app = web.Application(
        middlewares=[refuse_strangers, require_token], handler_args={"max_line_size": _LONGEST_URL}
    )
    app.on_response_prepare.append(add_headers)
    app[TOKEN] = token
    app.router.add_get("/{token}", index)
    app.router.add_get("/{token}/", index)
    app.router.add_get("/{token}/page/{name}", page_file)
    for path, answer in _routes(session).items():
        app.router.add_get("/{token}" + path, threaded(answer))
    return app


def _routes(session: Session) -> dict[str, Callable[[web.Request], Json | web.Response]]:
    def value(request: web.Request) -> Any:
        at = request.query.get("at", "")
        indices = tuple(_parse_number("at", x) for x in at.split(",")) if at else ()
        address = Address(_number(request, "record"), request.query.get("feature", ""), indices)
        return value_at(session.record(address.position), address)

    def media(request: web.Request) -> web.Response:
        if not (file := media_file(value(request), _number(request, "edge") or None)):
            raise LookupError("This value is not a picture or a sound that can be shown.")
        return _ranged(request, file)

    def download(request: web.Request) -> web.Response:
        position = _number(request, "record")
        if "feature" in request.query:
            file = saved_file(value(request))
        elif isinstance(payload := session.payload(position), bytes):
            file = MediaFile(OPAQUE, payload)
        else:
            raise payload
        suffix = mimetypes.guess_extension(file.content_type) or ".bin"
        headers = {"Content-Disposition": f'attachment; filename="record-{position}{suffix}"'}
        return web.Response(body=file.data, content_type=OPAQUE, headers=headers)

    return {
        "/api/records": lambda r: session.page(
            r.query.get("where", ""), _number(r, "start"), r.query.get("layout", "")
        ),
        "/api/record": lambda r: session.detail(_number(r, "record")),
        "/api/step": lambda r: session.step(_number(r, "record"), _number(r, "step")),
        "/api/status": lambda r: session.status(r.query.get("where", ""), "retry" in r.query),
        "/api/statistics": lambda r: session.statistics("retry" in r.query, "all" in r.query),
        "/media": media,
        "/download": download,
    }


def serve(app: web.Application, listener: socket.socket) -> None:
    """Answer requests until the process is interrupted or terminated."""
    web.run_app(app, sock=listener, print=None, handler_cancellation=True, shutdown_timeout=0.2)


async def _on_thread(
    respond: Callable[[web.Request], web.Response], request: web.Request
) -> web.Response:
    """Run `respond` on a thread that stops reading if the browser gives up the request."""
    pool = Pool(1)
    try:
        return await asyncio.wrap_future(pool.submit(respond, request))
    finally:
        asyncio.get_running_loop().run_in_executor(None, pool.close)


def _page_file(files: dict[str, bytes], name: str) -> web.Response:
    content_type = _TYPES.get(name.rpartition(".")[2])
    if name not in files or content_type is None:
        raise web.HTTPNotFound
    return web.Response(body=files[name], content_type=content_type, charset="utf-8")


def _ranged(request: web.Request, file: MediaFile) -> web.Response:
    """The file or a range of it. A browser can seek in a sound only if ranges are served."""
    wanted, headers = range(len(file.data)), {"Accept-Ranges": "bytes"}
    with contextlib.suppress(ValueError):
        if "Range" in request.headers and (part := wanted[request.http_range]):
            headers["Content-Range"] = f"bytes {part.start}-{part.stop - 1}/{len(wanted)}"
            wanted = part
    body, status = file.data[wanted.start : wanted.stop], 206 if "Content-Range" in headers else 200
    return web.Response(body=body, status=status, content_type=file.content_type, headers=headers)


def _number(request: web.Request, name: str) -> int:
    return _parse_number(name, request.query.get(name, "0"))


def _parse_number(name: str, text: str) -> int:
    if not (
        text.isascii() and text.isdecimal() and len(text) < 20 and int(text) <= _LARGEST_NUMBER
    ):
        raise ValueError(f"{name} must be a whole number from 0 up, not {text[:40]!r}")
    return int(text)
