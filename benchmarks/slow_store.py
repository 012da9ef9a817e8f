"""A read-only S3 on loopback that waits before each answer and paces each connection.

It serves a folder as the bucket `bench`, from a process of its own, at little cost in CPU.
"""

import asyncio
import collections
import contextlib
import json
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

LATENCY = 0.030
BYTES_A_SECOND = 90e6
_STEP = 1 << 20
_served = collections.Counter()


@contextlib.contextmanager
def slow_store(folder: Path) -> Iterator[dict]:
    """Gives the storage options under which `s3://bench/` is the folder."""
    with subprocess.Popen([sys.executable, __file__, folder], stdout=subprocess.PIPE) as server:
        try:
            url = f"http://127.0.0.1:{int(server.stdout.readline())}"
            yield {"endpoint_url": url, "key": "testkey", "secret": "testsecret"}
        finally:
            server.terminate()


def served(options: dict) -> tuple[int, int]:
    """The requests that the store has had and the bytes that it has sent, since last asked."""
    with urllib.request.urlopen(options["endpoint_url"] + "/served") as answer:
        counts = json.load(answer)
    return counts.get("requests", 0), counts.get("bytes", 0)


def _etag(path: Path) -> str:
    return f'"{path.stat().st_mtime_ns:032x}"'


def _listing(folder: Path, query: dict) -> bytes:
    prefix, flat = query.get("prefix", [""])[0], "delimiter" not in query
    files, folders = [], set()
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        key = path.relative_to(folder).as_posix()
        head, slash, _ = key.removeprefix(prefix).partition("/")
        if key.startswith(prefix) and (flat or not slash):
            facts = f"<Size>{path.stat().st_size}</Size><ETag>{_etag(path)}</ETag>"
            files.append(f"<Contents><Key>{key}</Key>{facts}</Contents>")
        elif key.startswith(prefix):
            folders.add(f"<CommonPrefixes><Prefix>{prefix}{head}/</Prefix></CommonPrefixes>")
    count = f"<KeyCount>{len(files) + len(folders)}</KeyCount>"
    return f"<ListBucketResult>{count}{''.join([*files, *folders])}</ListBucketResult>".encode()


async def _answer(folder: Path, request: str, writer: asyncio.StreamWriter) -> None:
    def start(status: int, size: int, more: str = "") -> None:
        writer.write(f"HTTP/1.1 {status} -\r\nContent-Length: {size}\r\n{more}\r\n".encode())

    first, *lines = request.strip().split("\r\n")
    method, target, _ = first.split()
    headers = {k.lower(): v for k, _, v in (line.partition(": ") for line in lines)}
    url = urlsplit(target)
    path = folder / unquote(url.path).removeprefix("/bench").lstrip("/")
    if url.path == "/served":
        body = json.dumps(_served).encode()
        _served.clear()
        start(200, len(body))
        return writer.write(body)
    _served["requests"] += 1
    await asyncio.sleep(LATENCY)
    if "list-type" in url.query:
        body = _listing(folder, parse_qs(url.query))
        start(200, len(body))
        return writer.write(body)
    if not path.is_file():
        return start(404, 0)
    size, etag = path.stat().st_size, _etag(path)
    if headers.get("if-match", etag).strip('"') != etag.strip('"'):
        return start(412, 0)
    low, _, high = headers.get("range", "bytes=0-").removeprefix("bytes=").partition("-")
    at, end = int(low), min(int(high or size) + 1, size)
    partial = f"Content-Range: bytes {at}-{end - 1}/{size}\r\n" if "range" in headers else ""
    start(206 if partial else 200, end - at, f"ETag: {etag}\r\n{partial}")
    due = time.monotonic()
    with path.open("rb") as file:
        while method == "GET" and at < end:
            step = min(_STEP, end - at)
            due += step / BYTES_A_SECOND
            await asyncio.sleep(due - time.monotonic())
            await asyncio.get_running_loop().sendfile(writer.transport, file, at, step)
            at += step
            _served["bytes"] += step
    return None


async def _serve(folder: Path) -> None:
    async def connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError, RuntimeError):
            while True:
                await _answer(folder, (await reader.readuntil(b"\r\n\r\n")).decode(), writer)
        writer.close()

    server = await asyncio.start_server(connection, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve(Path(sys.argv[1])))
