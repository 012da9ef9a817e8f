"""Opens the target of `write_table` or `convert`: one file, numbered shards, or a folder."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from tfrecord_fs._arguments import check_count
from tfrecord_fs._arrow.options import SchemaLike
from tfrecord_fs._compression.codecs import codec_for_writing
from tfrecord_fs._storage.connect import Options, Url, connect
from tfrecord_fs._storage.store import File
from tfrecord_fs._writing.indexing import IndexColumns
from tfrecord_fs._writing.layouts import NumberedShards, named_layout
from tfrecord_fs._writing.shard_set import ShardSet
from tfrecord_fs._writing.table_writer import Mode, TableWriter


@dataclass(frozen=True, repr=False)
class Target:
    """The arguments that say where and how to write Examples."""

    url: Url
    shards: int | None
    partition_on: str | Iterable[str] | None
    mode: Mode | None
    job_id: str | None
    store_schema: bool
    overwrite: bool
    build_index: bool
    index_columns: IndexColumns
    compression: str | None
    level: int | None
    storage_options: Options
    filesystem: Any = None

    @property
    def is_folder(self) -> bool:
        return any(option is not None for option in (self.partition_on, self.mode, self.job_id))

    def open(self, schema: SchemaLike, numbered: bool = False) -> tuple[TableWriter, list[File]]:
        """The writer, and the shards under the target's name that it will replace.

        With `numbered`, the target is a set of shards even if their number is not given.
        """
        check_count("shards", self.shards, 1)
        if self.is_folder:
            options = {x: value for x, value in vars(self).items() if x not in ("url", "shards")}
            return TableWriter.open(self.url, schema=schema, **options), []
        store, path = connect(self.url, self.storage_options, self.filesystem)
        shard_set, old = ShardSet.open(
            NumberedShards.at(store, path) if numbered else named_layout(store, path, self.shards),
            codec_for_writing(self.compression, path),
            level=self.level,
            build_index=self.build_index,
            index_columns=self.index_columns,
            overwrite=self.overwrite,
        )
        return TableWriter(shard_set, schema, self.store_schema), old
