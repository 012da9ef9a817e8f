"""Converts between TFRecord, Parquet and JSON Lines, from any store to any other."""

import contextlib
import functools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias, Unpack, get_args

import pyarrow as pa

from tfrecord_fs._arrow.encode import Rows, encode_rows
from tfrecord_fs._arrow.options import Filters, SchemaLike, TableOptions, Text, types_of
from tfrecord_fs._compression.codecs import codec_for_writing, split_suffix
from tfrecord_fs._convert.distributed import DistributedJob
from tfrecord_fs._convert.json_lines import read_json_lines, write_json_lines
from tfrecord_fs._convert.parquet import MAGIC, read_parquet, write_parquet
from tfrecord_fs._progress import progress_bar
from tfrecord_fs._scan.planner import ScanPlan, plan_scan
from tfrecord_fs._scan.query import Query
from tfrecord_fs._sources.fileset import FileSet
from tfrecord_fs._sources.opening import OpenedSource, Source, SourceOptions
from tfrecord_fs._storage.connect import Options, Url, as_text, connect
from tfrecord_fs._storage.store import File
from tfrecord_fs._tables.copy import copies_payloads, copy_plan, payloads_of
from tfrecord_fs._workers import Client
from tfrecord_fs._writing.layouts import NumberedShards, PartFiles, named_layout
from tfrecord_fs._writing.shard_set import Content, ShardSet
from tfrecord_fs._writing.table_writer import TableWriter

if TYPE_CHECKING:
    from tfrecord_fs._arrow.filters import Filter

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
    filters: Filters = None,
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
    **reading: Unpack[SourceOptions],
) -> list[str]:
    """Convert TFRecord to TFRecord, Parquet or JSON Lines, or back, in bounded memory.

    From TFRecord to TFRecord the payloads are copied unchanged, whatever they are, unless
    `columns` or `schema` is given.

    Args:
        source: The files, as in `list_files`, or a `Dataset` that has no `map`.
        target: The file to write, or the name that its shards share.
        source_format: `"tfrecord"`, `"parquet"` or `"jsonl"`. By default detected from the suffix,
            and Parquet also from its content.
        target_format: The same, for the target.
        columns: Which columns, in this order; by default all, in name order. Other features are not
            decoded. `__index` is a row's number, `__filename` its file and `__record` its payload.
        filters: Which rows to keep: `(name, operator, value)` tuples as in `pandas.read_parquet`,
            or a `pyarrow.compute.Expression`.
        schema: A whole `pyarrow.Schema`, which also chooses the columns, or a mapping from some
            names to their types.
        text: The byte features to give as strings, or True for all that hold only UTF-8.
        lists: Keep every feature a list, so that shapes do not depend on the rows read.
        shards: Write so many files of equal length, `target-00000-of-0000N`.
        overwrite: Replace shards that exist under this name, whatever their number.
        build_index: Store each new file's index beside it.
        target_compression: By default detected from the target's suffix.
        level: The compression level; 3 by default for gzip and zlib.
        target_storage_options: Arguments for the target's fsspec filesystem.
        client: A Dask `Client` or a `concurrent.futures.Executor`, whose workers each write a
            shard. The shards are then of about equal size, by default 128 MiB of the source, and
            a Parquet or JSON Lines target is a folder of them.
        **reading: The options that every reader takes.

            - split: Take `source` as a TensorFlow Datasets folder, and read this split of it.
            - index_url: The folder that `build_index` was given, if any.
            - compression: By default detected from each file's content, whatever its name says.
            - checksums: False trusts the lengths alone, for files written with wrong checksums.
            - storage_options: Arguments for the fsspec filesystem.
            - index_storage_options: Arguments for the filesystem of `index_url`.
            - filesystem: An fsspec or pyarrow filesystem to use instead.
            - on_error: At damage, `"raise"`, `"skip"` with a warning, or call a function and go on.
            - progress: Whether to show a bar. By default, on long work in a terminal or notebook.

    Returns:
        The URLs of the files written.

    Raises:
        FileExistsError: There are shards under this name, and `overwrite` is false.
        SchemaError: A column does not fit the target's format, or the type asked for.
        CorruptRecordError: The source is damaged.

    Example:
        >>> _ = tfr.write_table({"title": ["a", "b"]}, "train.tfrecord")
        >>> tfr.convert("train.tfrecord", "s3://bucket/train.parquet", text=True)
        ['s3://bucket/train.parquet']
    """
    query = Query.open(source, reading, columns, schema, text, lists, filters)
    opened = query.source
    target_name = as_text(target).partition("::")[0]
    writes = _checked(target_format) or _format_of_name(target_name) or "tfrecord"
    reads = _checked(source_format)
    if isinstance(source, OpenedSource) and reads not in (None, "tfrecord"):
        raise ValueError(f"a dataset holds TFRecords, so its source_format cannot be {reads!r}")
    reads = reads or (
        "tfrecord" if isinstance(source, OpenedSource) else _format_of_files(opened.files)
    )
    if "tfrecord" not in (reads, writes):
        raise ValueError(f"one side must be TFRecord, but this is {reads} to {writes}")
    if writes != "tfrecord" and ((shards is not None and client is None) or build_index):
        raise ValueError(f"shards and an index are for TFRecord, and the target is {writes}")
    store, path = connect(target, target_storage_options)
    codec = codec_for_writing(target_compression, path)
    if writes == "parquet" and codec != "none":
        raise ValueError("a Parquet file is compressed inside; give the target no compression")
    layout = named_layout(store, path, shards)
    if client is not None:
        is_folder = writes != "tfrecord"
        layout = (
            PartFiles.in_folder(store, path, writes)
            if is_folder
            else NumberedShards.at(store, path)
        )
    shard_set, old = ShardSet.open(
        layout, codec, level=level, build_index=build_index, overwrite=overwrite
    )
    copies = reads == writes and columns is None and not types_of(schema)
    if copies:
        copies_payloads(opened, TableWriter(shard_set))
    importer = _Importer(reads, query.options, query.filter, schema)
    if client is None:
        if reads != "tfrecord":
            rows = importer.rows(opened)
            return _import(rows, schema, shard_set, shards or 1, opened.options.progress)
        if copies:
            return query.retrying(
                lambda: copy_plan(query.plan(), TableWriter(shard_set), shards or 1)
            )
        return query.retrying(lambda: _export(query, writes, shard_set, shards or 1))
    if both := {file.url for file in old} & {file.url for file in opened.files}:
        raise ValueError(f"{min(both)}: workers cannot replace what they read; give a new name")
    job = DistributedJob(client, shard_set, shards, opened.options.progress)
    size = job.task_bytes(opened)
    if reads != "tfrecord":
        common = importer.rows(opened).schema
        return job.run(plan_scan(opened, size, may_cut=False), functools.partial(importer, common))
    if copies:
        return query.retrying(lambda: job.run(query.plan(size), payloads_of))
    work = functools.partial(_exported, writes)
    return query.retrying(lambda: job.run(query.table_plan(size), work))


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


def _import(
    rows: Rows, schema: SchemaLike, shard_set: ShardSet, shards: int, progress: bool | None
) -> list[str]:
    with (
        contextlib.closing(encode_rows(rows, schema)) as payloads,
        progress_bar(progress, "converting", rows.total, "rows") as advance,
    ):
        return shard_set.write(payloads, shards, rows.total, advance)


@dataclass(frozen=True)
class _Importer:
    """Reads Parquet or JSON Lines, in this process or as the work of a `DistributedJob`."""

    reads: Format
    options: TableOptions
    filter: "Filter | None"
    schema: SchemaLike

    def rows(self, source: FileSet) -> Rows:
        """The matching rows. The filter sees the source's own types."""
        columns = self.options.columns
        if self.filter is None:
            return self._read(source, columns)
        read = columns and self.options.choosing([*columns, *self.filter.names]).columns
        schema, batches, _ = self._read(source, read)
        matches, url = self.filter.fitted(schema).matching_rows, source.files[0].url
        matches(pa.RecordBatch.from_pylist([], schema), url)
        names = list(columns or schema.names)
        kept = (batch.select(names).take(matches(batch, url)) for batch in batches)
        return Rows(pa.schema(map(schema.field, names)), kept, None)

    def _read(self, source: FileSet, columns: Sequence[str] | None) -> Rows:
        if self.reads == "parquet":
            return read_parquet(source.files, columns)
        if not source.is_repeatable:
            raise ValueError(
                "JSON Lines are read twice, which a pipe cannot be; save them to a file"
            )
        codec, on_damage = source.options.codec, source.options.on_damage
        return read_json_lines(source.files, columns, codec, on_damage)

    def __call__(self, common: pa.Schema, plan: ScanPlan) -> AbstractContextManager[Content]:
        """One worker's files, in the types that are `common` to those of all workers."""
        files = [fragment.file for task in plan.tasks for fragment in task.fragments]
        schema = self.schema
        rows = self.rows(FileSet(files, plan.tasks[0].options)) if files else Rows(common, [], 0)
        if not isinstance(schema, pa.Schema):
            types = {**types_of(common), **types_of(schema)}
            lacking = set(common.names).difference(rows.schema.names)
            schema = {name: types[name] for name in types.keys() - lacking}
        return contextlib.closing(encode_rows(rows, schema))


def _export(query: Query, writes: Format, shard_set: ShardSet, shards: int) -> list[str]:
    with _exported(writes, query.table_plan(), parallel=True) as content:
        return shard_set.write(content, shards)


@contextlib.contextmanager
def _exported(writes: Format, plan: ScanPlan, parallel: bool = False) -> Iterator[Content]:
    schema = plan.tasks[0].schema
    assert schema
    with (
        contextlib.closing(plan.batches(parallel)) as batches,
        _content(writes, Rows(schema.schema, batches, None)) as content,
    ):
        yield content


def _content(writes: Format, rows: Rows) -> AbstractContextManager[Content]:
    """The rows in the target's format."""
    if writes == "tfrecord":
        return contextlib.closing(encode_rows(rows, None))
    if writes == "parquet":
        return contextlib.nullcontext(functools.partial(write_parquet, rows.schema, rows.batches))
    return contextlib.nullcontext(functools.partial(write_json_lines, rows.batches))
