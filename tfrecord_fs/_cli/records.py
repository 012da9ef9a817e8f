"""The commands `count`, `head` and `get`."""

import itertools
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click

import tfrecord_fs as tfr
from tfrecord_fs._cli import options
from tfrecord_fs._cli.described import declared_to_show, described
from tfrecord_fs._cli.render import print_feature, print_record
from tfrecord_fs._cli.rows import print_json_lines, print_many_records

if TYPE_CHECKING:
    import pyarrow as pa

    from tfrecord_fs._query.planner.planner import ScanPlan
    from tfrecord_fs._query.planner.query import Query
    from tfrecord_fs._shards.sources.blocks import ScanBlock
    from tfrecord_fs._shards.sources.fileset import FileSet

_MANY_RECORDS = 10_000
_raw = click.option("--raw", is_flag=True, help="Write the payloads' bytes, with nothing between.")


@click.command()
@options.sources
@options.where
@options.describing_options
@options.index_and_source_options
@options.on_error
def count(source: list[Any], filters: Any, **reading: Any) -> None:
    """Print the number of records. Files without an index are read."""
    from tfrecord_fs._query.planner.planner import plan_scan
    from tfrecord_fs._shards.sources.opening import open_source

    if filters is None:
        print(plan_scan(open_source(source, "all", **reading)).count())
    else:
        print(_query(open_source(source, "all", **reading), filters).count())


@click.command()
@options.sources
@click.option(
    "-n", "--records", type=click.IntRange(0), default=10, help="How many; 10 by default."
)
@_raw
@options.columns
@options.where
@options.describing_options
@options.source_options
@options.on_error
def head(
    source: list[Any],
    records: int,
    raw: bool,
    columns: list[str] | None,
    filters: Any,
    **reading: Any,
) -> None:
    """Print the first records, one JSON object a line."""
    from tfrecord_fs._query.planner.planner import plan_scan
    from tfrecord_fs._shards.sources.blocks import between
    from tfrecord_fs._shards.sources.opening import open_source

    if raw and columns is not None:
        raise click.UsageError("--raw gives whole payloads, so it does not go with --columns")
    opened = open_source(source, "train", columns=columns, progress=False, **reading)
    declared = None if raw else declared_to_show(opened)
    if columns is not None:
        query = _query(opened, filters, columns)
        if declared is None:
            stored = _first_rows(query.with_stored_encodings(), records)
            print_json_lines(stored.to_batches(), as_lists=True)
        else:
            print_json_lines(_first_rows(query, records).to_batches())
        return
    printed = 0

    def unprinted(plan: "ScanPlan") -> Iterator["ScanBlock"]:
        nonlocal printed
        for block in between(plan.blocks(), printed, records):
            printed += len(block)
            yield block

    def print_rest(plan: "ScanPlan") -> None:
        nonlocal printed
        if records > _MANY_RECORDS and not (raw or declared or sys.stdout.isatty()):
            print_many_records(unprinted(plan))
            return
        shown = plan.payloads() if declared is None else described(opened, declared, plan.blocks())
        for record in itertools.islice(shown, printed, records):
            print_record(record, raw)
            printed += 1

    if filters is None:
        print_rest(plan_scan(opened))
    else:
        query = _query(opened, filters)
        query.retrying(lambda: print_rest(query.plan()))


def _query(source: "FileSet", filters: Any, columns: Sequence[str] = ()) -> "Query":
    from tfrecord_fs._query.planner.query import Query  # It imports Arrow, which is slow.

    return Query(source, filters, columns)


def _first_rows(query: "Query", limit: int) -> "pa.Table":
    """The first rows. If they all lack a column, a sample tells a rare feature from a typo."""
    try:
        return query.table(limit)
    except tfr.SchemaError:
        if query.filter is not None or not query.source.is_repeatable:
            raise  # A filter has been given a sample already, and a pipe cannot give one now.
    query.schema()
    return query.table(limit)


@click.command(context_settings={"ignore_unknown_options": True})  # so that -1 is a number
@options.source
@click.argument("numbers", metavar="N...", nargs=-1, required=True)
@_raw
@click.option("--key", metavar="FEATURE", help="Take each N as a value of this feature.")
@click.option("--feature", metavar="NAME", help="Only this feature; with --raw, its value's bytes.")
@click.option("--item", type=int, metavar="I", help="Only the feature's value number I, from 0.")
@options.describing_options
@options.index_and_source_options
def get(
    source: list[Any],
    numbers: tuple[str, ...],
    raw: bool,
    feature: str | None,
    item: int | None,
    **opening: Any,
) -> None:
    """Print records by number: 0 is the first and -1 the last."""
    if item is not None and feature is None:
        raise click.UsageError("--item needs --feature")
    from tfrecord_fs._datasets.dataset.opening import view_with_options
    from tfrecord_fs._datasets.dataset.positions import numbers_at
    from tfrecord_fs._formats.example.payloads import pack
    from tfrecord_fs._shards.sources.blocks import ScanBlock
    from tfrecord_fs._shards.sources.opening import open_source

    key = opening.pop("key")
    if key is None and (unknown := [x for x in numbers if x.startswith("--")]):
        raise click.NoSuchOption(unknown[0])
    opened = open_source(source, **opening)
    if key is not None:
        from tfrecord_fs._query.schemas.stored_options import with_stored_message

        opened = with_stored_message(opened)
    view = view_with_options(opened, key)
    records = view.records
    dataset = tfr.Dataset(view)
    if key is None:
        wanted = [click.INT(number) for number in numbers]
        payloads = dataset.take(wanted)
    else:
        wanted, payloads = map(list, zip(*(_lookup(dataset, key, x) for x in numbers), strict=True))
    declared = None if raw or item is not None else declared_to_show(opened)
    format = declared.options.format if declared else opened.description.format
    is_declared = declared and feature in declared.schema.names and not format.message
    if declared is not None and (feature is None or is_declared):
        found = records.lookup_many(wanted)[0] if key else numbers_at(view, wanted)
        block = ScanBlock(pack(payloads), records.origins(found))
        for record in described(opened, declared, [block]):
            if feature is not None and isinstance(record, dict):
                record = {feature: record[feature]}
            print_record(record, raw)
    elif feature is None:
        for payload in payloads:
            print_record(payload, raw)
    else:
        labels = (f"record {number}" for number in numbers)
        print_feature(format, zip(labels, payloads, strict=True), feature, item, raw)


def _lookup(dataset: "tfr.Dataset", key: str, text: str) -> tuple[Any, bytes]:
    """The key and its record. A command line cannot tell 7 from "7", so both are tried."""
    for value in (text, int(text)) if text.removeprefix("-").isdecimal() else (text,):
        try:
            return value, dataset.lookup(value)
        except KeyError:
            continue
    raise ValueError(f"no record has {text!r} as its {key!r}")
