"""The command `scalars`."""

import sys
from typing import Any

import click

import tfrecord_fs as tfr
from tfrecord_fs._cli import options
from tfrecord_fs._cli.rows import print_json_lines, print_table


@click.command()
@click.argument("logdir", nargs=-1, required=True)
@click.option("--tag", "tags", multiple=True, help="Only this tag. Can be repeated.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "jsonl"]),
    help="By default a table on a terminal, and JSON Lines in a pipe.",
)
@options.storage_option("-o", "--option", "storage_options", "source")
@options.on_error
def scalars(
    logdir: tuple[str, ...], tags: tuple[str, ...], form: str | None, **reading: Any
) -> None:
    """Print every scalar of TensorBoard logs."""
    sources = [sys.stdin.buffer if name == "-" else name for name in logdir]
    table = tfr.read_scalars(sources, tags=tags or None, **reading)
    if form == "table" or (form is None and sys.stdout.isatty()):
        print_table(table.column_names, table.to_batches())
    else:
        print_json_lines(table.to_batches())
