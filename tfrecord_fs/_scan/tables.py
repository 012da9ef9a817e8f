"""Reads a source as a table: its schema, all of it at once, or batch by batch."""

import contextlib
import itertools
from collections.abc import Generator, Iterable, Sequence

import pyarrow as pa

from tfrecord_fs._arrow.batches import decode_batches, decode_table, infer_types
from tfrecord_fs._arrow.options import SchemaLike, TableOptions, Text
from tfrecord_fs._arrow.schema import ResolvedSchema, resolve_schema
from tfrecord_fs._errors import OnDamage
from tfrecord_fs._scan.planner import plan_scan
from tfrecord_fs._scan.sample import head, sample
from tfrecord_fs._sources.blocks import ScanBlock
from tfrecord_fs._sources.fileset import FileSet
from tfrecord_fs._sources.opening import Source, SourceOptions, open_source


def open_table(
    source: Source,
    columns: Iterable[str] | None,
    schema: SchemaLike,
    text: Text,
    lists: bool,
    reading: SourceOptions,
) -> tuple[FileSet, TableOptions]:
    """Open a source from the arguments that every table reader takes."""
    opened = open_source(source, **reading)
    return opened, TableOptions.of(columns, schema, text, lists, opened.table_defaults)


def exact_schema(
    source: FileSet, options: TableOptions, limit: int | None = None
) -> ResolvedSchema:
    """The schema that fits every record, or the first `limit`."""
    with contextlib.closing(plan_scan(source).blocks(parallel=limit is None)) as blocks:
        types, rows = infer_types(options, blocks, source.options.on_damage, limit)
    return resolve_schema(options, source.files, types, rows)


def sampled_schema(
    source: FileSet, options: TableOptions, blocks: Sequence[ScanBlock] | None = None
) -> ResolvedSchema:
    """The schema that fits these blocks, or else a sample from across the files."""
    if options.schema is not None or options.features == frozenset():
        return resolve_schema(options, source.files, {}, 0)

    def infer(on_damage: OnDamage | None, sampled: FileSet) -> ResolvedSchema:
        found = sample(sampled) if blocks is None else blocks
        types, rows = infer_types(options, found, on_damage)
        return resolve_schema(options, source.files, types, rows, is_sample=True)

    # The read that reaches a bad record reports it. Only if all are bad is one raised here.
    tolerant = source.options.tolerant()
    schema = infer(tolerant.on_damage, source.with_options(tolerant))
    return schema if schema.types or source.options.on_damage else infer(None, source)


def scan_table(source: FileSet, options: TableOptions, limit: int | None = None) -> pa.Table:
    """One table, in types that fit every record read."""
    if limit != 0:
        with contextlib.closing(plan_scan(source).blocks(parallel=limit is None)) as blocks:
            table = decode_table(options, source.files, blocks, source.options.on_damage, limit)
        if len(table) or source.view is None:
            return table
    return sampled_schema(source, options).schema.empty_table()


def scan_batches(
    source: FileSet, options: TableOptions
) -> tuple[ResolvedSchema, Generator[pa.RecordBatch, None, None]]:
    """The schema of a sample, and the batches in it."""
    if source.is_repeatable:
        schema = sampled_schema(source, options)
        return schema, plan_scan(source).with_schema(schema).batches(parallel=True)
    # A pipe's sample is the start of the one pass that it allows.
    rest = plan_scan(source).blocks()
    first = list(head(rest))
    schema = sampled_schema(source, options, first)

    def blocks() -> Generator[ScanBlock, None, None]:
        with contextlib.closing(rest):
            yield from itertools.chain(first, rest)

    return schema, decode_batches(schema, blocks(), source.options.on_damage)
