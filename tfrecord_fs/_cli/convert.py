"""The command `convert`."""

import os
import sys
from typing import Any

import click

import tfrecord_fs as tfr
from tfrecord_fs._cli import options
from tfrecord_fs._cli.render import printable
from tfrecord_fs._cli.tables import table_options

_FORMATS = click.Choice(["tfrecord", "parquet", "jsonl"])


@click.command()
@options.sources
@click.argument("target")
@click.option("--from", "source_format", type=_FORMATS, help="By default, as the suffix says.")
@click.option("--to", "target_format", type=_FORMATS, help="By default, as the suffix says.")
@table_options
@click.option("--shards", type=click.IntRange(1), help="Write so many files of equal length.")
@click.option("--overwrite", is_flag=True, help="Replace the shards that exist under this name.")
@click.option("--index", "build_index", is_flag=True, help="Store an index for each file written.")
@click.option(
    "--target-compression",
    default="infer",
    metavar="NAME",
    help="The target's compression. By default, as the suffix says.",
)
@click.option("--level", type=int, help="The compression level.")
@options.where
@options.source_options
@options.target_options
@options.on_error
@options.scheduler
def convert(source: list[Any], target: str, **arguments: Any) -> None:
    """Convert TFRecord to TFRecord, Parquet or JSON Lines, or back. Prints the files written."""
    if target == "-":
        raise click.UsageError("TARGET must name a file; `head` prints records")
    for url in tfr.convert(source, target, **arguments):
        if not _is_standard_output(url):  # Its name would become part of the data.
            print(printable(url))


def _is_standard_output(url: str) -> bool:
    try:
        return os.path.samestat(os.stat(url), os.fstat(sys.stdout.fileno()))
    except (OSError, ValueError):
        return False
