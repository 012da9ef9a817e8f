"""The command that finishes an interrupted write."""

from typing import Any

import click

from tfrecord_fs._cli import options
from tfrecord_fs._cli.render import printable


@click.command()
@click.argument("url")
@options.storage_option("storage_options", "the shards", "-o", "--option")
def finish(url: str, storage_options: dict[str, Any] | None) -> None:
    """Finish a write of shards that was interrupted.

    URL is the journal that a reader's error names, the name that the shards share, or their
    folder. Run this once the writer has stopped. It is safe to interrupt, and to run again.
    """
    from tfrecord_fs._storage.connect import connect
    from tfrecord_fs._writing.recovery import finish_at

    store, path = connect(url, storage_options)
    for outcome in finish_at(store, path) or ["no write is unfinished"]:
        click.echo(printable(f"{store.label(path)}: {outcome}"))
