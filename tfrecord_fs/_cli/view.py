"""The command `view`."""

import contextlib
import errno
import secrets
import socket
import tempfile
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from tfrecord_fs._cli import options

_HOST = "127.0.0.1"


@click.command()
@options.sources
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, help="By default, any that is free."
)
@click.option("--no-browser", is_flag=True, help="Only print the page's address.")
@click.option("--where", metavar="CONDITION", help="The SQL condition that the page starts with.")
@options.describing_options
@options.source_options
def view(source: list[Any], port: int, no_browser: bool, where: str | None, **reading: Any) -> None:
    """Browse the records in a web page, until Ctrl-C.

    The server only reads, and answers only on this machine, at the secret address that it prints.
    """
    from tfrecord_fs._cli.viewer.sessions import Sessions

    with (
        _listen(port) as listener,
        contextlib.closing(Sessions(source, reading, warnings.warn)) as sessions,
        contextlib.suppress(KeyboardInterrupt),
        contextlib.ExitStack() as stack,
    ):
        token = secrets.token_hex(16)
        url = f"http://{_HOST}:{listener.getsockname()[1]}/{token}/"
        click.echo(url)
        click.echo("Press Ctrl-C to stop the viewer.", err=True)
        if not no_browser:
            stack.enter_context(_opened_in_browser(url))
        # aiohttp loads while the browser starts. An early request waits at the listening socket.
        from tfrecord_fs._cli.viewer.guards import secrets_of
        from tfrecord_fs._cli.viewer.server import make_app, serve

        serve(make_app(sessions, token, where, secrets_of(reading)), listener)


@contextlib.contextmanager
def _opened_in_browser(url: str) -> Iterator[None]:
    """Open the address through a private file, since any user can read a browser's arguments."""
    import webbrowser

    with tempfile.TemporaryDirectory(prefix="tfrecord-fs-") as folder:
        file = Path(folder, "viewer.html")
        file.write_text(f'<!doctype html><meta http-equiv="refresh" content="0;url={url}">')
        # Opening waits for some browsers to end.
        threading.Thread(target=webbrowser.open, args=[file.as_uri()], daemon=True).start()
        yield


def _listen(port: int) -> socket.socket:
    """A listening socket on loopback. Port 0 takes any that is free."""
    try:
        return socket.create_server((_HOST, port))
    except OSError as error:
        cause = "it is in use" if error.errno == errno.EADDRINUSE else error.strerror
        raise ValueError(f"cannot listen on port {port}: {cause}; choose another") from None
