"""Converts between TFRecord, Parquet and JSON Lines, from any store to any other."""

import functools
import os
from collections.abc import Sequence
from typing import IO, Any, Unpack, cast

from tfrecord_fs._base.arguments import check_count
from tfrecord_fs._base.keywords import expand_keywords
from tfrecord_fs._base.progress import progress_bar
from tfrecord_fs._base.workers import Client
from tfrecord_fs._formats.compression.codecs import codec_for_writing
from tfrecord_fs._operations.convert.distributed import DistributedJob
from tfrecord_fs._operations.convert.exporting import Exporter, table_of
from tfrecord_fs._operations.convert.formats import (
    Format,
    checked_format,
    format_of_files,
    format_of_name,
)
from tfrecord_fs._operations.convert.importing import Importer
from tfrecord_fs._operations.convert.pipes import PipeTarget, spooled
from tfrecord_fs._operations.selection.saving import save_matches
from tfrecord_fs._operations.tables.copy import copy_plan, payloads_of, records_of
from tfrecord_fs._operations.tables.rewriting import open_rewrite, plan_rewrite
from tfrecord_fs._query.planner.planner import ScanPlan, plan_scan
from tfrecord_fs._query.planner.query import Query
from tfrecord_fs._shards.sources.keywords import ReaderOptions, SchemaLike
from tfrecord_fs._shards.sources.opening import OpenedSource, Source
from tfrecord_fs._storage.connect import Options, Url, as_text, connect
from tfrecord_fs._storage.naming.roles import is_saved_view
from tfrecord_fs._storage.store import File
from tfrecord_fs._writing.folder_job import FolderJob
from tfrecord_fs._writing.layouts import PartFiles, SingleFile
from tfrecord_fs._writing.options import TargetOptions, WriteOptions, WriterArguments
from tfrecord_fs._writing.shard_set import ShardSet
from tfrecord_fs._writing.table_writer import TableWriter
from tfrecord_fs._writing.target import Target


class ConvertOptions(TargetOptions, ReaderOptions, total=False):
    """The options for the target, and those for the source."""


@expand_keywords
def convert(
    source: Source,
    target: Url | IO[bytes],
    *,
    source_format: Format | None = None,
    target_format: Format | None = None,
    shards: int | None = None,
    target_compression: str | None = "infer",
    target_storage_options: Options = None,
    client: Client | None = None,
    **keywords: Unpack[ConvertOptions],
) -> list[str]:
    """Convert TFRecord to TFRecord, Parquet or JSON Lines, or back, in bounded memory.

    From TFRecord to TFRecord the table stays the same. The payloads are copied unchanged, whatever
    they are, unless options, `key=value` folders or a stored schema need them encoded anew. A
    target that replaces its source keeps the partitions, the stored schema and the stored columns.

    `message` describes whichever side is TFRecord, and JSON Lines then holds protobuf's JSON.

    Args:
        source: The files, as in `list_files`, or a `Dataset` that has no `map`.
        target: The file to write, or the name that its shards share, or an open binary file. With
            `partition_on`, `mode` or `job_id` it is a folder, as in `write_dask`. A name that ends
            in `.tfrview` saves a view of the matching records, and copies none.
        source_format: `"tfrecord"`, `"parquet"` or `"jsonl"`. By default detected from the suffix,
            and otherwise from the content.
        target_format: The same, for the target. An open file gets JSON Lines from TFRecord.
        shards: Write so many files of equal length, `target-00000-of-0000N`. A Parquet or JSON
            Lines target is then a folder of them.
        target_compression: By default detected from the target's suffix. For Parquet it is the
            codec inside the file: snappy by default, gzip, zstd, brotli, lz4 or None.
        target_storage_options: Arguments for the target's fsspec filesystem.
        client: A Dask `Client` or a `concurrent.futures.Executor`, whose workers each write a
            shard. The shards are then of about equal size, by default 128 MiB of the source, and
            a Parquet or JSON Lines target is a folder of them.

    Returns:
        The URLs of the files written.

    Raises:
        FileExistsError: The target exists, and `overwrite` does not allow replacing it.
        SchemaError: A column does not fit the target's format, or the type asked for.
        CorruptRecordError: The source is damaged.

    Example:
        >>> _ = tfr.write_table({"title": ["a", "b"]}, "train.tfrecord")
        >>> tfr.convert("train.tfrecord", "s3://bucket/train.parquet", text=True)
        ['s3://bucket/train.parquet']
    """
    check_count("shards", shards, 1)
    given: dict[str, Any] = dict(keywords)
    writing = {x: given.pop(x) for x in TargetOptions.__annotations__ if x in given}
    reading = cast(ReaderOptions, given)
    access: dict[str, Any] = {
        "compression": target_compression,
        "storage_options": target_storage_options,
    }
    access["message"] = reading.get("message")
    options = WriteOptions.of(cast(WriterArguments, writing | access))
    of_tfrecords = [x for x, value in writing.items() if value and x not in ("overwrite", "level")]
    if isinstance(target, str | os.PathLike) and is_saved_view(as_text(target)):
        if of_tfrecords or shards or target_format:
            raise ValueError("a saved view copies no records, so it takes no options for shards")
        replaces = options.overwrite is not False
        return [save_matches(source, reading, target, target_storage_options, replaces)]
    query = Query.open(source, reading)
    reads, schema = checked_format(source_format), reading.get("schema")
    if isinstance(source, OpenedSource) and reads not in (None, "tfrecord"):
        raise ValueError(f"a dataset holds TFRecords, so its source_format cannot be {reads!r}")
    reads = reads or (
        "tfrecord" if isinstance(source, OpenedSource) else format_of_files(query.source.files)
    )
    is_pipe = hasattr(target, "write") and not isinstance(target, os.PathLike)
    pipe = PipeTarget(cast(IO[bytes], target)) if is_pipe else None
    url = pipe.path if pipe else cast(Url, target)
    writes = checked_format(target_format) or format_of_name(as_text(url).partition("::")[0])
    writes = writes or ("jsonl" if pipe and reads == "tfrecord" else "tfrecord")
    if "tfrecord" not in (reads, writes):
        raise ValueError(f"one side must be TFRecord, but this is {reads} to {writes}")
    to = Target(url, shards, options)
    if (pipe or writes != "tfrecord") and (of_tfrecords or options.needs_folder):
        raise ValueError(
            "partition_on, mode, job_id, store_schema and an index are for TFRecord files, and "
            f"the target is {'an open file' if pipe else writes}"
        )
    is_folder = options.needs_folder if writes == "tfrecord" else bool(shards or client)
    if not pipe and is_folder and reads != writes and to.is_root_of(query.source.files):
        raise ValueError(
            f"{query.source.files[0].url} is in the target's folder, which could not be read with "
            f"both {reads} and {writes} in it; convert to another folder"
        )
    if pipe and (shards is not None or client is not None):
        raise ValueError("an open file takes neither shards nor workers; name a target")
    job = None if client is None else DistributedJob(client, shards, query.source.options.progress)
    if writes != "tfrecord":
        return _export(query, writes, to, pipe, job)
    if reads != "tfrecord":
        if reading.get("features"):
            raise ValueError(
                f"features describes a TFRecord source, but this one is {reads}; choose its "
                "columns with columns=, or encode described rows with write_tfds"
            )
        writer = _pipe_writer(pipe, options, schema) if pipe else to.open(schema, bool(job))[0]
        if writer.is_done:
            return []
        importer = Importer.of(reads, query, schema, writer)
        return _import(query, importer, writer, job, to)
    if pipe:
        rewrite = plan_rewrite(
            query, _pipe_writer(pipe, options, None).of_messages(query.options.format.message)
        )
    else:
        rewrite, old = open_rewrite(query, to, numbered=job is not None)
        _check_inputs_stay(query, old if job else [])
    query, writer, copies_payloads = rewrite
    if writer.is_done:
        return []
    if copies_payloads:
        return _copy(query, writer, job, to, is_pipe)
    if job:
        size = job.task_bytes(query.source)
        return query.retrying(lambda: job.run_table(query.table_plan(size), table_of, writer))

    def write(plan: ScanPlan) -> list[str]:
        with table_of(plan, parallel=True) as (rows, _):
            return writer.restarted().write_all(rows, shards or 1)

    return write(_final_plan(query)) if pipe else query.retrying(lambda: write(query.table_plan()))


def _pipe_writer(pipe: PipeTarget, options: WriteOptions, schema: SchemaLike) -> TableWriter:
    codec = codec_for_writing(options.compression, pipe.path)
    shard_set, _ = ShardSet(SingleFile.at(pipe, pipe.path), codec, options.level).begun()
    return TableWriter(shard_set, schema).of_messages(options.message)


def _check_inputs_stay(query: Query, old: Sequence[File]) -> None:
    if both := {file.url for file in old} & {file.url for file in query.source.files}:
        raise ValueError(f"{min(both)}: workers cannot replace what they read; give a new name")


def _final_plan(query: Query) -> ScanPlan:
    """A plan with exact types, since output that was written to a pipe cannot be redone."""
    source = query.source
    if not source.is_repeatable or query.options.schema is not None:
        return query.table_plan()
    exact = query.over(source.quiet()).exact_schema()
    return query.plan().with_schema(exact)


def _import(
    query: Query, importer: Importer, writer: TableWriter, job: DistributedJob | None, to: Target
) -> list[str]:
    if job:
        plan = plan_scan(query.source, job.task_bytes(query.source), may_cut=False)
        importer, rows = importer.open(query.source, writer)
        return job.run_table(plan, functools.partial(importer.on_worker, rows.schema), writer)
    with spooled(query.source) as source:
        _, rows = importer.open(source, writer)
        with progress_bar(source.options.progress, "converting", rows.total, "rows") as advance:
            return writer.write_all(rows, to.shards or 1, advance)


def _copy(
    query: Query, writer: TableWriter, job: DistributedJob | None, to: Target, is_pipe: bool
) -> list[str]:
    def run() -> list[str]:
        if job is None:
            return copy_plan(query.plan(), writer.restarted(), to.shards or 1)
        plan = query.plan(job.task_bytes(query.source))
        if isinstance(writer.shard_set, FolderJob):
            return job.run_table(plan, records_of, writer)
        return job.run(plan, payloads_of, writer.shard_set)

    return run() if is_pipe else query.retrying(run)


def _export(
    query: Query, writes: Format, to: Target, pipe: PipeTarget | None, job: DistributedJob | None
) -> list[str]:
    options = to.options
    store, path = (pipe, pipe.path) if pipe else connect(to.url, options.storage_options)
    exporter, shards = Exporter.of(writes, options.compression, options.level, path), to.shards
    query = query.without_loss()
    if query.options.format.message and writes == "jsonl":
        query, exporter = exporter.for_messages(query)
    layout = (
        PartFiles.in_folder(store, path, writes) if job or shards else SingleFile.at(store, path)
    )
    shard_set, old = ShardSet(
        layout, exporter.codec, exporter.level, overwrite=options.overwrite
    ).begun()
    if job:
        _check_inputs_stay(query, old)
        size = job.task_bytes(query.source)
        return query.retrying(lambda: job.run(query.table_plan(size), exporter.content, shard_set))
    if pipe:
        return exporter.write(_final_plan(query), shard_set)
    if shards:
        return query.retrying(lambda: exporter.write_shards(query, shard_set, shards))
    return query.retrying(lambda: exporter.write(query.table_plan(), shard_set))
