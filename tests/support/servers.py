"""moto's S3, emulators of GCS and Azure, and a static HTTP server, all on loopback."""

import base64
import contextlib
import json
import logging
import os
import re
import socket
import subprocess
import threading
from http import HTTPStatus
from unittest import mock

from aiohttp import web


@contextlib.contextmanager
def s3_server():
    """Gives the URL. moto's own server would list its package folder to route each request."""
    from moto.server import create_backend_app
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, create_backend_app("s3"), threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.05], name="moto", daemon=True).start()
    with _objects_as_bytes():
        yield f"http://127.0.0.1:{server.server_port}"
    server.shutdown()


def _objects_as_bytes():
    """As shipped, moto copies a whole object out of a temporary file to serve any range of it."""
    from moto.s3.models import FakeKey

    store_in_file = FakeKey.value.fset

    def store(key, value):
        store_in_file(key, value)  # The ETag is computed from the file.
        key.content = value.encode() if isinstance(value, str) else bytes(value)

    return mock.patch.object(FakeKey, "value", property(lambda key: key.content, store))


@contextlib.contextmanager
def gcs_server():
    """Gives the URL, and the emulator's table of unfinished uploads."""
    from gcp_storage_emulator import server

    _teach_emulator(server)
    _speed_up_emulator(server)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    emulator = server.create_server("127.0.0.1", port, in_memory=True, default_bucket="bucket")
    emulator.start()
    yield f"http://127.0.0.1:{port}", emulator._storage.resumable
    emulator.stop()


def _teach_emulator(server):
    """As shipped, it neither honours `generation` on reads nor cancels uploads."""
    from gcp_storage_emulator.handlers import objects

    def pinned_download(request, response, storage, *args, **kwargs):
        objects.download(request, response, storage)
        if response.status < 300 and (asked := request.query.get("generation")):
            stored = storage.get_file_obj(
                request.params["bucket_name"], request.params["object_id"]
            )
            if asked[0] != str(stored["generation"]):
                response.status = HTTPStatus.NOT_FOUND

    def cancel_upload(request, response, storage, *args, **kwargs):
        storage.resumable.pop(request.query["upload_id"][0], None)
        response.status = HTTPStatus.NO_CONTENT

    for _, methods in server.HANDLERS:
        if methods.get("GET") is objects.download:
            methods["GET"] = pinned_download
        if methods.get("PUT") is objects.upload_partial:
            methods["DELETE"] = cancel_upload


def _speed_up_emulator(server):
    """As shipped, it saves all its metadata at each change, and parses uploads line by line."""
    from gcp_storage_emulator.storage import Storage

    Storage._write_config_to_file = lambda storage: None
    read_any_body = server._read_data

    def read_body(handler, query):
        kind = re.match(
            r'multipart/related; boundary="(.+)"', handler.headers["Content-Type"] or ""
        )
        if not kind:
            return read_any_body(handler, query)
        body = server._decode_raw_data(server._read_raw_data(handler), handler)
        _, meta, content, _ = body.split(f"--{kind[1]}".encode())
        newline = b"\r\n" if meta.startswith(b"\r") else b"\n"
        head, _, content = content.partition(newline * 2)
        return {
            "meta": json.loads(meta.partition(newline * 2)[2]),
            "content": content.removesuffix(newline),
            "content-type": head.decode().partition(":")[2].strip(),
        }

    server._read_data = read_body


@contextlib.contextmanager
def azure_server(folder):
    """Runs `azurite-blob` from the PATH, and gives the storage options that reach it."""
    key = base64.b64encode(b"test key").decode()
    command = ["azurite-blob", "--blobHost", "127.0.0.1", "--blobPort", "0", "--silent"]
    command += ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck"]
    environment = {**os.environ, "AZURITE_ACCOUNTS": f"test:{key}"}
    with subprocess.Popen(
        command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            started = next(line for line in server.stdout if "successfully listens" in line)
            url = re.search(r"http://\S+", started)[0]
            account = f"DefaultEndpointsProtocol=http;AccountName=test;AccountKey={key}"
            yield {"connection_string": f"{account};BlobEndpoint={url}/test;"}
        finally:
            server.kill()


def static_app(folder):
    app = web.Application()
    app.router.add_static("/", folder, show_index=True)
    return app
