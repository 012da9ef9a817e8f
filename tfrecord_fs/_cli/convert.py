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
@click.option("--nested", is_flag=True, help="Give features named a/b as structs or objects.")
@options.names_option("--partition-on", "Columns that name key=value folders.")
@click.option(
    "--mode",
    type=click.Choice(["append", "overwrite_partitions", "overwrite"]),
    help="Add to the folder's shards, replace those of the partitions written, or replace all.",
)
@click.option("--job-id", metavar="NAME", help="Write nothing if the folder has committed it.")
@click.option(
    "--store-schema/--no-store-schema",
    default=None,
    help="Keep the exact types beside the shards. A float64 is then stored as decimal text.",
)
@click.option(
    "--overwrite/--no-overwrite",
    default=None,
    help="Replace the shards under this name, or not even a single file.",
)
@click.option("--index", "build_index", is_flag=True, help="Store an index for each file written.")
@options.names_option(
    "--index-columns",
    "Store these features as columns too, or with '*' all that have small values.",
)
@click.option("--index-parts", is_flag=True, help="Store where records' large values lie too.")
@click.option(
    "--target-compression",
    default="infer",
    metavar="NAME",
    help="The target's compression, or Parquet's codec. By default, as the suffix says.",
)
@click.option("--level", type=int, help="The compression level.")
@options.where
@options.describing_options
@options.source_options
@options.target_options
@options.on_error
@options.scheduler
def convert(source: list[Any], target: str, **arguments: Any) -> None:
    """Convert TFRecord to TFRecord, Parquet or JSON Lines, or back. Prints the files written.

    A SOURCE of - is the standard input, and a TARGET of - the standard output.
    """
    from tfrecord_fs._formats.media.content import starts_as_json
    from tfrecord_fs._operations.convert.pipes import HEAD_BYTES

    if "*" in (names := arguments["index_columns"] or ()):
        if set(names) != {"*"}:
            raise click.UsageError("give --index-columns either '*' or names")
        arguments["index_columns"] = True
    peek = getattr(source[0], "peek", None)
    if (
        arguments["source_format"] is None
        and peek
        and starts_as_json(peek(HEAD_BYTES)[:HEAD_BYTES])
    ):
        arguments["source_format"] = "jsonl"
    if target == "-":
        tfr.convert(source, sys.stdout.buffer, **arguments)
        return
    for url in tfr.convert(source, target, **arguments):
        if not _is_standard_output(url):  # Its name would become part of the data.
            print(printable(url))


def _is_standard_output(url: str) -> bool:
    try:
        return os.path.samestat(os.stat(url), os.fstat(sys.stdout.fileno()))
    except (OSError, ValueError):
        return False
