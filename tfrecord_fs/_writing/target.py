"""Opens the target of `write_table` or `convert`: one file, numbered shards, or a folder."""

from dataclasses import dataclass

from tfrecord_fs._base.arguments import check_count
from tfrecord_fs._formats.compression.codecs import codec_for_writing
from tfrecord_fs._shards.sources.keywords import SchemaLike
from tfrecord_fs._storage.connect import Url, connect
from tfrecord_fs._storage.store import File
from tfrecord_fs._writing.layouts import NumberedShards, named_layout
from tfrecord_fs._writing.options import WriteOptions
from tfrecord_fs._writing.shard_set import ShardSet
from tfrecord_fs._writing.table_writer import TableWriter


@dataclass(frozen=True, repr=False)
class Target:
    """The arguments that say where and how to write Examples."""

    url: Url
    shards: int | None
    options: WriteOptions

    def open(self, schema: SchemaLike, numbered: bool = False) -> tuple[TableWriter, list[File]]:
        """The writer, and the shards under the target's name that it will replace.

        With `numbered`, the target is a set of shards even if their number is not given.
        """
        check_count("shards", self.shards, 1)
        options = self.options
        if options.needs_folder:
            return TableWriter.open(self.url, schema=schema, **vars(options)), []
        store, path = connect(self.url, options.storage_options, options.filesystem)
        shard_set, old = ShardSet.open(
            NumberedShards.at(store, path) if numbered else named_layout(store, path, self.shards),
            codec_for_writing(options.compression, path),
            level=options.level,
            build_index=options.build_index,
            index_columns=options.index_columns,
            overwrite=options.overwrite,
        )
        return TableWriter(shard_set, schema, options.store_schema), old
