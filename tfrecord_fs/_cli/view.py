"""The command `view`."""

import contextlib
import threading
from typing import Any

import click

from tfrecord_fs._cli import options


@click.command()
@options.sources
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, help="By default, any that is free."
)
@click.option("--no-browser", is_flag=True, help="Only print the page's address.")
@click.option("--where", metavar="CONDITION", help="The SQL condition that the page starts with.")
@options.source_options
def view(source: list[Any], port: int, no_browser: bool, where: str | None, **reading: Any) -> None:
    """Browse the records in a web page, until Ctrl-C.

    The server only reads, and only this machine can reach it.
    """
    import webbrowser

    from tfrecord_fs._sources.opening import open_source
    from tfrecord_fs._viewer.guards import secrets_in
    from tfrecord_fs._viewer.server import HOST, listen, make_app, serve
    from tfrecord_fs._viewer.session import Session

    with (
        listen(port) as listener,
        contextlib.closing(Session(open_source(source, **reading), reading["split"])) as session,
    ):
        app = make_app(session, where, list(secrets_in(reading)))
        url = f"http://{HOST}:{listener.getsockname()[1]}/"
        click.echo(url)
        click.echo("Press Ctrl-C to stop the viewer.", err=True)
        if not no_browser:  # Opening waits for some browsers to end.
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        serve(app, listener)
