"""The command `view`."""

import contextlib
import errno
import socket
import threading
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

    The server only reads, and only this machine can reach it.
    """
    import webbrowser

    from tfrecord_fs._cli.viewer.session import Session
    from tfrecord_fs._shards.sources.opening import open_source

    with (
        _listen(port) as listener,
        contextlib.closing(
            Session(open_source(source, "train", **reading), reading["split"])
        ) as session,
        contextlib.suppress(KeyboardInterrupt),
    ):
        url = f"http://{_HOST}:{listener.getsockname()[1]}/"
        click.echo(url)
        click.echo("Press Ctrl-C to stop the viewer.", err=True)
        if not no_browser:  # Opening waits for some browsers to end.
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        # aiohttp loads while the browser starts. An early request waits at the listening socket.
        from tfrecord_fs._cli.viewer.guards import secrets_of
        from tfrecord_fs._cli.viewer.server import make_app, serve

        serve(make_app(session, where, secrets_of(reading)), listener)


def _listen(port: int) -> socket.socket:
    """A listening socket on loopback. Port 0 takes any that is free."""
    try:
        return socket.create_server((_HOST, port))
    except OSError as error:
        cause = "it is in use" if error.errno == errno.EADDRINUSE else error.strerror
        raise ValueError(f"cannot listen on port {port}: {cause}; choose another") from None
