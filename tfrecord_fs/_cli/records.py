"""The commands `count`, `head` and `get`."""

import itertools
from typing import Any

import click

import tfrecord_fs as tfr
from tfrecord_fs._cli import options
from tfrecord_fs._cli.render import print_records

_raw = click.option("--raw", is_flag=True, help="Write the payloads' bytes, with nothing between.")


@click.command()
@options.sources
@options.source_options
@options.index_options
@options.on_error
def count(source: list[Any], **reading: Any) -> None:
    """Print the number of records. Files without an index are read."""
    from tfrecord_fs._scan.planner import plan_scan
    from tfrecord_fs._sources.opening import open_source

    print(plan_scan(open_source(source, **reading)).count())


@click.command()
@options.sources
@click.option(
    "-n", "--records", type=click.IntRange(0), default=10, help="How many; 10 by default."
)
@_raw
@options.source_options
@options.on_error
def head(source: list[Any], records: int, raw: bool, **reading: Any) -> None:
    """Print the first records, one JSON object a line."""
    print_records(
        itertools.islice(tfr.read_records(source, progress=False, **reading), records), raw
    )


@click.command(context_settings={"ignore_unknown_options": True})  # so that -1 is a number
@options.source
@click.argument("numbers", metavar="N...", nargs=-1, required=True)
@_raw
@click.option("--key", metavar="FEATURE", help="Take each N as a value of this feature.")
@options.source_options
@options.index_options
def get(source: list[Any], numbers: tuple[str, ...], raw: bool, **opening: Any) -> None:
    """Print records by number: 0 is the first and -1 the last."""
    if opening["key"] is None:
        indices = [click.INT(number) for number in numbers]
        print_records(tfr.open_dataset(source, **opening).take(indices), raw)
    else:
        dataset = tfr.open_dataset(source, **opening)
        print_records([_lookup(dataset, opening["key"], value) for value in numbers], raw)


def _lookup(dataset: "tfr.Dataset", key: str, text: str) -> bytes:
    """The command line cannot tell the number 7 from the text "7", so both are tried."""
    for value in (text, int(text)) if text.removeprefix("-").isdecimal() else (text,):
        try:
            return dataset.lookup(value)
        except KeyError:
            continue
    raise ValueError(f"no record has {text!r} as its {key!r}")
