"""The command `scalars`."""

from typing import Any

import click

import tfrecord_fs as tfr
from tfrecord_fs._cli import options
from tfrecord_fs._cli.rows import print_json_lines, print_table


@click.command()
@click.argument("logdir", nargs=-1, required=True, callback=options.standard_input)
@click.option("--tag", "tags", multiple=True, help="Only this tag. Can be repeated.")
@options.row_format
@options.storage_option("storage_options", "the source", "-o", "--option")
@options.on_error
def scalars(logdir: list[Any], tags: tuple[str, ...], as_table: bool, **reading: Any) -> None:
    """Print every scalar of TensorBoard logs."""
    table = tfr.read_scalars(logdir, tags=tags or None, **reading)
    if as_table:
        print_table(table.column_names, table.to_batches())
    else:
        print_json_lines(table.to_batches())
