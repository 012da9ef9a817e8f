"""Opens a `source` argument. Every function that reads starts here."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol, TypeAlias, TypedDict, runtime_checkable

from tfrecord_fs._base.errors import OnError, damage_handler
from tfrecord_fs._formats.compression.codecs import parse_codec
from tfrecord_fs._shards.index.locator import IndexLocator
from tfrecord_fs._shards.sources.fileset import FileSet, ReadOptions
from tfrecord_fs._shards.sources.tfds import open_split
from tfrecord_fs._shards.sources.tfds_folder import TfdsFolder, find_folder
from tfrecord_fs._storage.connect import Options, Url, connect
from tfrecord_fs._storage.naming import listing
from tfrecord_fs._storage.store import File


@runtime_checkable
class OpenedSource(Protocol):
    """A `Dataset`, which this layer cannot import."""

    def __tfrecord_source__(self) -> FileSet: ...


Source: TypeAlias = listing.Source | OpenedSource


class SourceOptions(TypedDict, total=False):
    """The keyword arguments of `open_source`, for the functions that take them as `**reading`."""

    split: str | None
    index_url: Url | None
    compression: str | None
    checksums: bool
    storage_options: Options
    index_storage_options: Options
    filesystem: Any
    on_error: OnError
    progress: bool | None


def open_source(
    source: Source | TfdsFolder,
    *,
    split: str | None = None,
    index_url: Url | None = None,
    compression: str | None = "infer",
    checksums: bool = True,
    storage_options: Options = None,
    index_storage_options: Options = None,
    filesystem: Any = None,
    on_error: OnError = "raise",
    progress: bool | None = None,
    **unknown: object,
) -> FileSet:
    """Check the options and list the files. No record is read."""
    if unknown:  # Python's own message would name this function, which the user did not call.
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    codec, on_damage = parse_codec(compression), damage_handler(on_error)

    def options_for(files: Sequence[File]) -> ReadOptions:
        locator = IndexLocator.of(files, index_url, index_storage_options, filesystem)
        return ReadOptions(locator, codec, checksums, on_damage, progress)

    if isinstance(source, OpenedSource):
        opened = source.__tfrecord_source__()
        return opened.with_options(_over_dataset(opened.options, options_for(opened.files), split))
    if isinstance(source, TfdsFolder):
        assert split is not None
        return open_split(source, split, options_for)
    if split is None:
        files = listing.resolve(source, storage_options, filesystem)
        return FileSet(files, options_for(files))
    url = source[0] if isinstance(source, list | tuple) and len(source) == 1 else source
    if not isinstance(url, str | os.PathLike):
        raise TypeError("with `split`, the source is the URL of one folder")
    return open_split(find_folder(*connect(url, storage_options, filesystem)), split, options_for)


def _over_dataset(own: ReadOptions, given: ReadOptions, split: str | None) -> ReadOptions:
    """A dataset's options, with the call's `on_error` and `progress` if it gave them.

    The other options decided how the dataset numbers its records, so they cannot change.
    """
    conflicts = {
        "split": split is not None,
        "index_url": given.locator.folder not in (None, own.locator.folder),
        "compression": given.codec not in (None, own.codec),
        "checksums": own.checksums and not given.checksums,
    }
    for name, conflict in conflicts.items():
        if conflict:
            raise ValueError(f"the source is an open dataset, so give {name} to open_dataset")
    progress = own.progress if given.progress is None else given.progress
    return replace(own, on_damage=given.on_damage or own.on_damage, progress=progress)
