"""Opens the target of `write_table` or `convert`: one file, numbered shards, or a folder."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from tfrecord_fs._base.arguments import check_count
from tfrecord_fs._formats.compression.codecs import codec_for_writing, split_suffix
from tfrecord_fs._query.schemas.hive import values_in
from tfrecord_fs._shards.sources.keywords import SchemaLike
from tfrecord_fs._storage.connect import Url, connect
from tfrecord_fs._storage.naming.shards import ShardName
from tfrecord_fs._storage.store import File
from tfrecord_fs._writing.appending import newest_first
from tfrecord_fs._writing.indexing import Indexing
from tfrecord_fs._writing.layouts import NumberedShards, SingleFile
from tfrecord_fs._writing.options import WriteOptions
from tfrecord_fs._writing.shard_set import ShardSet
from tfrecord_fs._writing.table_writer import TableWriter


@dataclass(frozen=True, repr=False)
class Target:
    """The arguments that say where and how to write Examples."""

    url: Url
    shards: int | None
    options: WriteOptions

    def open(
        self, schema: SchemaLike, numbered: bool = False, prefers_schema: bool = False
    ) -> tuple[TableWriter, list[File]]:
        """The writer, and the shards under the target's name that it will replace.

        With `numbered`, the target is a set of shards even if their number is not given. With
        `prefers_schema`, the schema is stored wherever it can be.
        """
        check_count("shards", self.shards, 1)
        options = self.options
        if options.needs_folder:
            return TableWriter.for_folder(self.url, schema, options, prefers_schema), []
        store, path = connect(self.url, options.storage_options, options.filesystem)
        shard_set, old = ShardSet(
            (NumberedShards if numbered or self.shards else SingleFile).at(store, path),
            codec_for_writing(options.compression, path),
            level=options.level,
            indexing=Indexing.of(vars(options)),
            overwrite=options.overwrite,
        ).begun()
        writer = TableWriter(shard_set, schema, bool(options.store_schema or prefers_schema))
        return writer.of_messages(options.message), old

    def as_folder(self) -> Self:
        return replace(self, options=replace(self.options, is_folder=True))

    def is_root_of(self, files: Sequence[File]) -> bool:
        """Whether these files were found by reading this target as a folder."""
        roots = {file.store.label(file.root).rstrip("/") for file in files}
        return roots == {self._label} and all(file.in_folder for file in files)

    def check_hides_no_source(self, files: Sequence[File]) -> None:
        """Refuse one file named like the source's folder. In a bucket it would hide the folder."""
        is_one_file = not (self.options.needs_folder or self.shards)
        if is_one_file and any(file.url.startswith(self._label + "/") for file in files):
            raise IsADirectoryError(
                f"{self._label} is a folder that holds the source; name another target, or pass "
                "mode='overwrite' (--mode) to replace the whole folder"
            )

    def replaced_among(self, files: Sequence[File]) -> list[File]:
        """The source's files that this write may replace, with names relative to the target."""
        options, label = self.options, self._label
        if options.needs_folder:
            if not (options.overwrite or options.mode == "overwrite_partitions"):
                return []
            inside = [file for file in files if file.url.startswith(label + "/")]
            return [replace(file, name=file.url[len(label) + 1 :]) for file in inside]
        stem = split_suffix(label)[0]

        def is_replaced(url: str) -> bool:
            if shard := ShardName.parse(split_suffix(url)[0]):
                return url == label or (bool(options.overwrite) and shard.stem == stem)
            return url == label

        return [replace(x, name=x.url.rpartition("/")[2]) for x in files if is_replaced(x.url)]

    def succeeding(self, shards: Sequence[File]) -> Self:
        """This target with the partition keys and the codec of the shards that it replaces."""
        options = self.options
        if not options.needs_folder:
            return self
        if options.partition_on is None:
            keys = dict.fromkeys(key for file in shards for key in values_in(file.name))
            options = replace(options, partition_on=list(keys))
        if options.compression == "infer" and not split_suffix(self._label)[1]:
            codec = codec_for_writing("infer", newest_first(shards)[0].name)
            options = replace(options, compression=codec)
        return replace(self, options=options)

    @functools.cached_property
    def _label(self) -> str:
        store, path = connect(self.url, self.options.storage_options, self.options.filesystem)
        return store.label(path).rstrip("/")
