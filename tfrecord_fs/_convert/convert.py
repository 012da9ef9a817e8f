"""Converts between TFRecord, Parquet and JSON Lines, from any store to any other."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Literal, TypeAlias, Unpack, get_args

import pyarrow as pa

from tfrecord_fs._arrow.encode import Rows, encode_rows
from tfrecord_fs._arrow.options import INDEX, SchemaLike, TableOptions, Text, types_of
from tfrecord_fs._arrow.schema import ResolvedSchema, SampleError
from tfrecord_fs._compression.codecs import split_suffix
from tfrecord_fs._convert.distributed import Spread
from tfrecord_fs._convert.json_lines import read_json_lines, write_json_lines
from tfrecord_fs._convert.parquet import MAGIC, read_parquet, write_parquet
from tfrecord_fs._errors import TFRecordError
from tfrecord_fs._example.payloads import Payloads
from tfrecord_fs._progress import progress_bar
from tfrecord_fs._scan import passes
from tfrecord_fs._scan.scanning import Scanning
from tfrecord_fs._storage.connect import Options, Url, as_text
from tfrecord_fs._storage.listing import Source
from tfrecord_fs._storage.store import File
from tfrecord_fs._tables.read import SourceArguments
from tfrecord_fs._workers import Client
from tfrecord_fs._writing.publishing import Target, byte_sink, publish

Format: TypeAlias = Literal["tfrecord", "parquet", "jsonl"]

_FORMAT_OF_SUFFIX: dict[str, Format] = {
    "parquet": "parquet",
    "parq": "parquet",
    "pq": "parquet",
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "json": "jsonl",
}
_OTHER_SUFFIXES = ("csv", "tsv", "arrow", "feather", "orc", "avro", "xlsx")


def convert(
    source: Source,
    target: Url,
    *,
    source_format: Format | None = None,
    target_format: Format | None = None,
    columns: Iterable[str] | None = None,
    schema: SchemaLike = None,
    text: Text = False,
    lists: bool = False,
    shards: int | None = None,
    overwrite: bool = False,
    build_index: bool = False,
    target_compression: str | None = "infer",
    level: int | None = None,
    target_storage_options: Options = None,
    client: Client | None = None,
    **reading: Unpack[SourceArguments],
) -> list[str]:
    """Convert TFRecord to TFRecord, Parquet or JSON Lines, or back, in bounded memory.

    From TFRecord to TFRecord the payloads are copied unchanged, whatever they are, unless
    `columns` or `schema` is given. Those, `text`, `lists` and `**reading` are as in `read_table`;
    `shards`, `overwrite`, `build_index` and `level` as in `write_table`.

    Args:
        source: The files, as in `list_files`.
        target: The file to write, or the name that its shards share.
        source_format: `"tfrecord"`, `"parquet"` or `"jsonl"`. By default told from the suffix, and
            Parquet also from its content.
        target_format: The same, for the target.
        target_compression: By default told from the target's suffix.
        target_storage_options: Arguments for the target's fsspec filesystem.
        client: A Dask `Client` or a `concurrent.futures.Executor`, whose workers each write a
            shard. The shards are then of about equal size, by default 128 MiB of the source, and
            a Parquet or JSON Lines target is a folder of them.

    Returns:
        The URLs of the files written. After an error there are none, except for the whole shards
        that a client's workers had finished.

    Example:
        >>> tfr.convert("s3://bucket/train-*", "gs://bucket/train.parquet", text=True)
        ['gs://bucket/train.parquet']
    """
    options, scanning = (
        TableOptions.of(columns, schema, text, lists),
        Scanning.of(source, **reading),
    )
    target_name = as_text(target).partition("::")[0]
    writes = _checked(target_format) or _format_of_name(target_name) or "tfrecord"
    reads = _checked(source_format) or _format_of_files(scanning.files)
    if "tfrecord" not in (reads, writes):
        raise ValueError(f"one side must be TFRecord, but this is {reads} to {writes}")
    if writes != "tfrecord" and ((shards is not None and client is None) or build_index):
        raise ValueError(f"shards and an index are for TFRecord, and the target is {writes}")
    destination = Target.of(
        target,
        shards=shards,
        overwrite=overwrite,
        build_index=build_index,
        compression=target_compression,
        level=level,
        storage_options=target_storage_options,
    )
    if writes == "parquet" and destination.codec != "none":
        raise ValueError("a Parquet file is compressed inside; give the target no compression")
    copies = reads == writes and options.columns is None and not options.overrides
    if client is not None:
        extension = None if writes == "tfrecord" else writes
        spread = Spread.of(client, scanning, destination, overwrite, reads == "tfrecord", extension)
        if reads != "tfrecord":
            common = _read_rows(reads, scanning, options).schema
            return spread.run(functools.partial(_import_share, reads, options, common, schema))
        return spread.run(_copy_share) if copies else _export_on(spread, writes, options, scanning)
    if reads != "tfrecord":
        return _import(_read_rows(reads, scanning, options), schema, destination, scanning.progress)
    if copies:
        return _copy(scanning, destination)
    return _export(options, scanning, functools.partial(_write_batches, writes, destination))


def _checked(name: Format | None) -> Format | None:
    if name is not None and name not in get_args(Format):
        raise ValueError(f"a format is one of {', '.join(get_args(Format))}, not {name!r}")
    return name


def _format_of_name(name: str) -> Format | None:
    suffix = split_suffix(name.rstrip("/"))[0].rpartition(".")[2].lower()
    if suffix in _OTHER_SUFFIXES:
        raise ValueError(f"a .{suffix} file is none of the formats: {', '.join(get_args(Format))}")
    return _FORMAT_OF_SUFFIX.get(suffix)


def _format_of_files(files: Sequence[File]) -> Format:
    first = files[0]
    if named := _format_of_name(first.url):
        return named
    can_peek = first.seekable and (first.size or 0) >= len(MAGIC)
    return "parquet" if can_peek and first.store.read(first, 0, len(MAGIC)) == MAGIC else "tfrecord"


def _read_rows(reads: Format, scanning: Scanning, options: TableOptions) -> Rows:
    if reads == "parquet":
        return read_parquet(scanning.files, options.columns)
    if not scanning.is_repeatable:
        raise ValueError("JSON Lines are read twice, which a pipe cannot be; save them to a file")
    return read_json_lines(scanning.files, options.columns, scanning.codec, scanning.on_damage)


def _import(rows: Rows, schema: SchemaLike, target: Target, progress: bool | None) -> list[str]:
    with (
        contextlib.closing(encode_rows(rows, schema)) as runs,
        progress_bar(progress, "converting", rows.total, "rows") as advance,
    ):
        return publish(target, runs, rows.total, advance)


def _copy(scanning: Scanning, target: Target) -> list[str]:
    total = scanning.count() if len(target.paths) > 1 and scanning.is_repeatable else None
    with contextlib.closing(scanning.batches()) as batches:
        return publish(target, (Payloads(x.data, x.starts, x.ends) for x in batches), total)


def _export(
    options: TableOptions, scanning: Scanning, write: Callable[[Rows], list[str]]
) -> list[str]:
    """Write in the types of a sample. If it misled, look at every record and start again."""
    on_damage, reported = scanning.on_damage, set[str]()

    def report_once(error: TFRecordError) -> None:
        if on_damage and str(error) not in reported:
            reported.add(str(error))
            on_damage(error)

    scanning = replace(scanning, on_damage=on_damage and report_once)
    try:
        plan, batches = passes.stream(options, scanning)
        with contextlib.closing(batches):
            return write(Rows(plan.schema, batches, None))
    except SampleError:
        if not scanning.is_repeatable:
            raise
    plan = passes.infer_plan(options, scanning.quietly())
    batches = passes.decode_batches(plan, scanning.batches(), scanning.files, scanning.on_damage)
    with contextlib.closing(batches):
        return write(Rows(plan.schema, batches, None))


def _copy_share(scanning: Scanning, target: Target, first_index: int) -> None:
    _copy(scanning, target)


def _import_share(
    reads: Format,
    options: TableOptions,
    common: pa.Schema,
    schema: SchemaLike,
    scanning: Scanning,
    target: Target,
    first_index: int,
) -> None:
    """Import some of the files, in the types that are `common` to all of them."""
    rows = _read_rows(reads, scanning, options) if scanning.files else Rows(common, [], 0)
    if not isinstance(schema, pa.Schema):
        types = {**types_of(common), **types_of(schema)}
        lacking = set(common.names).difference(rows.schema.names)
        schema = {name: types[name] for name in types.keys() - lacking}
    _import(rows, schema, target, progress=False)


def _export_on(
    spread: Spread, writes: Format, options: TableOptions, scanning: Scanning
) -> list[str]:
    """Like `_export`, with one plan for all the workers."""

    def export(plan: ResolvedSchema) -> list[str]:
        return spread.run(functools.partial(_export_share, writes, plan), INDEX in options.specials)

    with contextlib.suppress(SampleError):
        return export(passes.sample_plan(options, scanning.quietly()))
    return export(passes.infer_plan(options, scanning.quietly()))


def _export_share(
    writes: Format, plan: ResolvedSchema, scanning: Scanning, target: Target, first_index: int
) -> None:
    scan = scanning.batches()
    batches = passes.decode_batches(plan, scan, scanning.files, scanning.on_damage, first_index)
    with contextlib.closing(batches):
        _write_batches(writes, target, Rows(plan.schema, batches, None))


def _write_batches(writes: Format, target: Target, rows: Rows) -> list[str]:
    if writes == "tfrecord":
        return _import(rows, None, target, progress=False)
    with byte_sink(target) as emit:
        if writes == "parquet":
            write_parquet(rows.schema, rows.batches, emit)
        else:
            write_json_lines(rows.batches, emit)
    return [target.store.url(target.path)]
