"""The viewer's HTTP routes, which hand each question to the session on a thread."""

import asyncio
import contextlib
import functools
import socket
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from importlib import resources
from typing import TypeAlias
from urllib.parse import quote, urlencode

from aiohttp import web
from aiohttp.typedefs import Handler

from tfrecord_fs._base.errors import SchemaError, StaleIndexError, TFRecordError
from tfrecord_fs._base.threads import Pool, checkpoint
from tfrecord_fs._cli.viewer.charts import Json
from tfrecord_fs._cli.viewer.downloads import OPAQUE, saved_file, saved_name, value_at
from tfrecord_fs._cli.viewer.guards import TOKEN, add_headers, refuse_strangers, require_token
from tfrecord_fs._cli.viewer.session import Session
from tfrecord_fs._cli.viewer.sessions import Sessions
from tfrecord_fs._datasets.html.first_records import Found
from tfrecord_fs._datasets.html.media import MediaFile, media_file
from tfrecord_fs._datasets.html.notebook import stylesheet
from tfrecord_fs._datasets.html.record import describe_error
from tfrecord_fs._datasets.html.values import Address

_Route: TypeAlias = Callable[[Session, web.Request], Json | web.Response]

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
    sessions: Sessions, token: str, where: str | None = None, secrets: Sequence[str] = ()
) -> web.Application:
    """The application at `/token/`. The page starts with `where`, and no message has a secret."""

    def hidden(message: str) -> str:
        for secret in secrets:
            message = message.replace(secret, "…")
        return message

    def threaded(route: _Route) -> Handler:
        def respond(request: web.Request) -> web.Response:
            try:
                result = _answer(sessions, route, request)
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

    def check(session: Session, request: web.Request) -> Json:
        split, is_urgent = request.query.get("split", ""), "retry" in request.query
        return {"edition": sessions.checked(split, is_urgent).edition}

    for path, route in {**ROUTES, "/api/check": check}.items():
        app.router.add_get("/{token}" + path, threaded(route))
    return app


def _answer(sessions: Sessions, route: _Route, request: web.Request) -> Json | web.Response:
    """The route's answer. If the files have changed meanwhile, a new session gives it."""
    split = request.query.get("split", "")
    session = sessions.get(split)
    try:
        return route(session, request)
    except CancelledError:
        checkpoint()  # The request itself may have been given up.
        if (new := sessions.get(split)) is session:
            raise
    except (StaleIndexError, FileNotFoundError):
        if (new := sessions.checked(split, is_urgent=True)) is session:
            raise
    return route(new, request)


def _address(request: web.Request) -> Address:
    at = request.query.get("at", "")
    indices = tuple(_parse_number("at", x) for x in at.split(",")) if at else ()
    return Address(_number(request, "record"), request.query.get("feature", ""), indices)


def _media(session: Session, request: web.Request) -> web.Response:
    address = _address(request)
    read = session.cover if "cover" in request.query else session.record
    value = value_at(read(address.position), address)
    if not (file := media_file(value, _number(request, "edge") or None)):
        raise LookupError("This value is not a picture or a sound that can be shown.")
    return _ranged(request, file)


def _download(session: Session, request: web.Request) -> web.Response:
    address = _address(request)
    if "feature" in request.query:
        record = session.record(address.position)
        data, suffix = saved_file(value_at(record, address))
        name = f"{saved_name(record, address)}.{suffix}"
    elif isinstance(found := session.payload(address.position), Found):
        data, name = found.payload, f"record-{address.position}.bin"
    else:
        raise found
    headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name)}"}
    return web.Response(body=data, content_type=OPAQUE, headers=headers)


ROUTES: dict[str, _Route] = {
    "/api/records": lambda s, r: s.page(
        r.query.get("where", ""), _number(r, "start"), r.query.get("layout", "")
    ),
    "/api/find": lambda s, r: s.find(r.query.get("where", ""), _number(r, "record")),
    "/api/record": lambda s, r: s.detail(_number(r, "record")),
    "/api/step": lambda s, r: s.step(_number(r, "record"), _number(r, "step")),
    "/api/status": lambda s, r: s.status(r.query.get("where", ""), "retry" in r.query),
    "/api/statistics": lambda s, r: s.statistics("retry" in r.query, "all" in r.query),
    "/media": _media,
    "/download": _download,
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
