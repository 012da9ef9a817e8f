"""moto's S3, a GCS emulator and a static HTTP server, all on loopback."""

import contextlib
import logging
import socket
from http import HTTPStatus

from aiohttp import web


@contextlib.contextmanager
def s3_server():
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@contextlib.contextmanager
def gcs_server():
    """Gives the URL, and the emulator's table of unfinished uploads."""
    from gcp_storage_emulator import server

    _teach_emulator(server)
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


def static_app(folder):
    app = web.Application()
    app.router.add_static("/", folder, show_index=True)
    return app
