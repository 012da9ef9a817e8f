"""The commands `stats` and `diff`."""

import json
import os
import shutil
import sys
from typing import Any

import click

from tfrecord_fs._cli import options
from tfrecord_fs._cli.summaries import ASCII_BARS, BARS, difference_lines, statistics_lines

DIFFERENT = 4
_WIDTH_OF_A_PIPE = 120


@click.command()
@options.sources
@options.as_json
@options.columns
@options.where
@click.option("-n", "--limit", type=click.IntRange(0), help="Read only the first so many records.")
@options.describing_options
@options.index_and_source_options
@options.on_error
def stats(
    source: list[Any], as_json: bool, filters: Any, limit: int | None, **reading: Any
) -> None:
    """Print each feature's type, presence, range, histogram and commonest values."""
    from tfrecord_fs._operations.statistics.statistics import compute_statistics
    from tfrecord_fs._shards.sources.opening import open_source

    statistics = compute_statistics(open_source(source, **reading), filters, limit)
    if as_json:
        print(json.dumps(statistics.to_json(), allow_nan=False))
    else:
        width = shutil.get_terminal_size((_WIDTH_OF_A_PIPE, 0)).columns
        has_bars = b"?" not in BARS.encode(sys.stdout.encoding or "utf-8", "replace")
        print(*statistics_lines(statistics, width, BARS if has_bars else ASCII_BARS), sep="\n")


def _one_key(_: object, __: object, keys: tuple[str, ...]) -> str | None:
    if len(keys) > 1:
        raise click.BadParameter("records are paired by one feature, so give it once")
    return keys[0] if keys else None


@click.command()
@click.argument("a", callback=options.standard_input)
@click.argument("b", callback=options.standard_input)
@click.option(
    "--key",
    metavar="FEATURE",
    multiple=True,
    callback=_one_key,
    help="Pair records by this feature, to show changes.",
)
@click.option("--ordered", is_flag=True, help="Count another order as a difference.")
@click.option(
    "--list",
    "listed",
    type=click.IntRange(0),
    default=100,
    help="How many records to list for each kind of change; 100 by default.",
)
@options.as_json
@options.message_options
@options.source_options
@options.storage_option("b_options", "source B, which then ignores -o", "-O", "--b-option")
@click.option("--b-split", metavar="SPLIT", help="The split of B, or '' if only A has splits.")
@options.on_error
def diff(
    a: list[Any],
    b: list[Any],
    key: str | None,
    ordered: bool,
    listed: int,
    as_json: bool,
    b_options: dict[str, Any] | None,
    b_split: str | None,
    **reading: Any,
) -> None:
    """Tell whether two sources hold the same records: exit 0 if they do, and 4 if not.

    Sharding, compression, the order of records, and the order and encoding of a record's features
    make no difference. The options apply to both sources, unless B is given its own.
    """
    from tfrecord_fs._operations.diff.comparison import compare
    from tfrecord_fs._shards.sources.opening import open_source

    if a == b and not isinstance(a[0], str):
        raise click.UsageError("only one of A and B can be the standard input")
    of_b = dict(reading)
    if b_options is not None:
        of_b["storage_options"] = b_options
    if b_split is not None:
        of_b["split"] = b_split or None
    difference = compare(open_source(a, **reading), open_source(b, **of_b), key, ordered, listed)
    try:
        if as_json:
            print(json.dumps(difference.to_json(), allow_nan=False))
        else:
            print(*difference_lines(difference, key), sep="\n")
        sys.stdout.flush()
    except BrokenPipeError:  # After `| head`, the exit status must still give the verdict.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if not difference.same:
        click.get_current_context().exit(DIFFERENT)
