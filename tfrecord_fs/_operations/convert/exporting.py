"""Writes a query's rows as Parquet or JSON Lines: one file, or a folder of them."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import pyarrow as pa

from tfrecord_fs._base.dealer import Dealer, equal_counts
from tfrecord_fs._formats.compression.codecs import Codec, codec_for_writing
from tfrecord_fs._formats.example.json_form import JsonStyle
from tfrecord_fs._formats.example.json_rows import json_lines
from tfrecord_fs._operations.convert.formats import Format
from tfrecord_fs._operations.convert.parquet_writing import parquet_codec, write_parquet
from tfrecord_fs._query.arrow.encode import Rows
from tfrecord_fs._query.planner.planner import ScanPlan
from tfrecord_fs._query.planner.query import Query
from tfrecord_fs._query.schemas.options import RECORD
from tfrecord_fs._shards.sources.keywords import SchemaLike
from tfrecord_fs._writing.shard_set import Content, ShardSet


@contextlib.contextmanager
def table_of(plan: ScanPlan, parallel: bool = False) -> Iterator[tuple[Rows, SchemaLike]]:
    """A plan's rows, which need no further cast. Reading stops when the block ends."""
    schema = plan.tasks[0].schema
    assert schema
    with contextlib.closing(plan.batches(parallel)) as batches:
        yield Rows(schema.schema, batches, None), None


def _write_json_lines(batches: Iterable[pa.RecordBatch], emit: Callable[[bytes], object]) -> None:
    for lines in json_lines(batches, JsonStyle()):
        emit(bytes(lines))


@dataclass(frozen=True)
class Exporter:
    """A target's format and compression. Parquet is compressed inside, JSON Lines as a whole."""

    writes: Format
    codec: Codec
    level: int | None
    parquet_options: tuple[str, int | None] = ("snappy", None)
    write_lines: Callable[..., None] = _write_json_lines

    @classmethod
    def of(cls, writes: Format, compression: str | None, level: int | None, path: str) -> Self:
        if writes != "parquet":
            return cls(writes, codec_for_writing(compression, path), level)
        if codec_for_writing("infer", path) != "none":
            raise ValueError(
                "a Parquet file is compressed inside; give it no compression suffix, and name "
                "its codec with target_compression"
            )
        return cls(writes, "none", None, (parquet_codec(compression, level), level))

    def for_messages(self, query: Query) -> tuple[Query, Self]:
        """The query and the exporter that give protobuf's JSON, which is made from the payloads."""
        from tfrecord_fs._operations.convert.json_messages import write_json_messages

        assert query.options.format.message
        names = query.options.columns or query.schema().schema.names
        write = functools.partial(write_json_messages, query.options.format.message, names)
        return query.choosing([*names, RECORD]), replace(self, write_lines=write)

    @contextlib.contextmanager
    def content(self, plan: ScanPlan, parallel: bool = False) -> Iterator[Content]:
        """The one file that a plan's records become."""
        with table_of(plan, parallel) as (rows, _):
            yield self._content(rows.schema, rows.batches)

    def write(self, plan: ScanPlan, shard_set: ShardSet) -> list[str]:
        with self.content(plan, parallel=True) as content:
            return shard_set.write(content)

    def write_shards(self, query: Query, shard_set: ShardSet, shards: int) -> list[str]:
        """Count the rows, and then write them as so many files of equal length."""
        source, shard_set = query.source, shard_set.restarted()
        if not source.is_repeatable:
            raise ValueError("shards of equal length need two passes; save the pipe to a file")
        total = query.over(source.quiet()).count()
        with table_of(query.table_plan(), parallel=True) as (rows, _), shard_set.aborting():
            batches, receipts = Dealer(rows.batches), []
            for n, count in enumerate(equal_counts(total, shards)):
                content = self._content(rows.schema, batches.take(count))
                receipts.append(shard_set.stage(shard_set.layout.name(n, shards), content))
            return shard_set.commit(receipts)

    def _content(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Content:
        if self.writes == "parquet":
            return functools.partial(write_parquet, schema, batches, *self.parquet_options)
        return functools.partial(self.write_lines, batches)
