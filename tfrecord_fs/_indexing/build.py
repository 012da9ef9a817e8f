"""Storing the indexes of a source, adopting those of a copy, and exporting them."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tfrecord_fs._compression.codecs import Codec
from tfrecord_fs._errors import CorruptRecordError, LimitError, NotSeekableError, StaleIndexError
from tfrecord_fs._index.builder import build
from tfrecord_fs._index.container import BadIndexError
from tfrecord_fs._index.fetching import spot_check
from tfrecord_fs._index.finding import cache_path, files_at_once, read_index
from tfrecord_fs._index.format import Index, Summary
from tfrecord_fs._index.keys import read_keys, store_keys
from tfrecord_fs._index.locator import IndexLocator, IndexPath
from tfrecord_fs._index.manifest import update_manifests
from tfrecord_fs._progress import Advance, no_progress, progress_bar
from tfrecord_fs._sources.opening import Source, open_source
from tfrecord_fs._storage.connect import Options, Url
from tfrecord_fs._storage.store import File, unseekable
from tfrecord_fs._threads import map_all
from tfrecord_fs._workers import Client, map_on


@dataclass(frozen=True, slots=True)
class IndexedFile:
    """What `build_index` did for one file."""

    url: str
    index_url: str
    records: int
    action: Literal["built", "kept", "adopted"]


@dataclass(frozen=True, slots=True)
class Indexer:
    """Stores the index of one file at a time, in this process or another."""

    locator: IndexLocator
    codec: Codec | None = None
    checksums: bool = True
    force: bool = False
    adopt: bool = False

    def __call__(
        self, file: File, advance: Advance = no_progress, concurrent_readers: int = 1
    ) -> tuple[IndexedFile, Summary]:
        index_path = self.locator.sidecar(file)
        if index_path is None:
            raise _cannot_store(file)
        action: Literal["built", "kept", "adopted"] = "kept"
        index = None if self.force else _sound_index(index_path)
        if index is None or not index.summary.describes(file):
            if index and self.adopt:
                action, data = "adopted", _adopt(file, index)
            else:
                action, data = "built", self._build(file, advance, concurrent_readers)
            index_path.put(data)
            index = Index.from_bytes(data, index_path.url)
        if action != "built":
            advance(file.size or 0)
        return IndexedFile(file.url, index_path.url, index.summary.records, action), index.summary

    def _build(self, file: File, advance: Advance, concurrent_readers: int) -> bytes:
        cached = None if self.force else _sound_index(cache_path(file))
        if cached and cached.summary.describes(file):
            advance(file.size or 0)
            return cached.adopted_by(file)
        return build(file, self.codec, advance, concurrent_readers, self.checksums)


def _sound_index(index_path: IndexPath) -> Index | None:
    try:
        index = read_index(index_path)
        if index:
            index.check_all()
    except (BadIndexError, LimitError):
        return None
    return index


def _cannot_store(file: File) -> Exception:
    if not file.seekable:
        return unseekable(file)
    if file.version:
        return ValueError(f"{file.url}: nothing can be stored beside this URL; give index_url")
    return NotSeekableError(
        f"{file.url}: its store gives no version for it, so a stored index could not be trusted; "
        "open_dataset still works, with an index in memory"
    )


def _adopt(file: File, index: Index) -> bytes:
    summary = index.summary
    why = f"it has {file.size:,} bytes, and the indexed file had {summary.size:,}"
    if summary.size == file.size:
        try:
            spot_check(file, index)
            return index.adopted_by(file)
        except CorruptRecordError as error:
            why = f"record {error.record:,} is not where the index says"
    raise StaleIndexError(f"{file.url}: not a copy of the indexed file: {why}; index it anew")


def _read_keys_on(
    client: Client,
    files: Sequence[File],
    feature: str,
    codec: Codec | None,
    checksums: bool,
    progress: bool | None,
) -> list[list[bytes | None]]:
    read = functools.partial(read_keys, feature=feature, codec=codec, checksums=checksums)
    return map_on(client, read, files, progress, "reading keys")


def build_index(
    source: Source,
    *,
    index_url: Url | None = None,
    key: str | None = None,
    force: bool = False,
    adopt: bool = False,
    split: str | None = None,
    checksums: bool = True,
    compression: str | None = "infer",
    storage_options: Options = None,
    filesystem: Any = None,
    index_storage_options: Options = None,
    progress: bool | None = None,
    client: Client | None = None,
) -> list[IndexedFile]:
    """Store an index for each file that has no fresh one, and a manifest for them all.

    Args:
        source: The files, as in `list_files`, or those of a `Dataset`.
        index_url: A folder on any store for the indexes. By default they go in `_tfrindex/`
            beside each file.
        key: A feature that names each record. Its values are stored too, for `Dataset.lookup`.
        force: Build fresh indexes again too.
        adopt: Vouch that the files are exact copies of those that the indexes were built for.
            After a spot check the indexes are bound to the copies.
        split: Take `source` as a TensorFlow Datasets folder, and read this split of it.
        checksums: False trusts the lengths alone, for files written with wrong checksums.
        compression: The files' compression, if it is not to be told from their content.
        storage_options: Arguments for the source's fsspec filesystem.
        filesystem: A filesystem to use instead.
        index_storage_options: Arguments for the filesystem of `index_url`. On the source's kind
            of store the source's are the default.
        progress: Whether to show a bar. By default, on long work in a terminal or notebook.
        client: A Dask `Client` or a `concurrent.futures.Executor`, whose workers read the files.

    Returns:
        For each file: its `url`, `index_url`, `records`, and the `action` taken.

    Raises:
        CorruptRecordError: A file is damaged, and so has no numbering to rely on.
        NotSeekableError: A file's compression or store rules out random access.

    Example:
        >>> _ = tfr.write_table({"label": range(1000)}, "train.gz", shards=2)
        >>> [(file.records, file.action) for file in tfr.build_index("train@2")]
        [(500, 'built'), (500, 'built')]
    """
    opened = open_source(
        source,
        split=split,
        compression=compression,
        checksums=checksums,
        storage_options=storage_options,
        filesystem=filesystem,
    )
    files, codec, checksums = opened.files, opened.options.codec, opened.options.checksums
    locator = opened.options.locator
    if index_url is not None:
        locator = IndexLocator.of(files, index_url, index_storage_options, filesystem)
    indexer, concurrent_readers = (
        Indexer(locator, codec, checksums, force, adopt),
        files_at_once(files),
    )
    if client is None:
        with progress_bar(progress, "indexing", sum(file.size or 0 for file in files)) as advance:
            results = map_all(
                lambda file: indexer(file, advance, concurrent_readers), files, concurrent_readers
            )
    else:
        results = map_on(client, indexer, files, progress, "indexing")
    update_manifests(locator, zip(files, (summary for _, summary in results), strict=True))
    if key is not None:
        reading = () if client is None else (functools.partial(_read_keys_on, client),)
        store_keys(files, locator, key, codec, checksums, force, progress, *reading)
    return [indexed for indexed, _ in results]
