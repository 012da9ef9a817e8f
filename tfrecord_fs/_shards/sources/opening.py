"""Opens a `source` argument. Every function that reads starts here."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol, TypeAlias, Unpack, runtime_checkable

from tfrecord_fs._base.errors import OnError, TFRecordError, damage_handler
from tfrecord_fs._formats.compression.codecs import parse_codec
from tfrecord_fs._shards.index.locator import IndexLocator
from tfrecord_fs._shards.sources.description import Description, format_of
from tfrecord_fs._shards.sources.fileset import FileSet, ReadOptions
from tfrecord_fs._shards.sources.keywords import Features, Filters, RecordOptions, TableShape
from tfrecord_fs._shards.sources.tfds.detection import (
    features_beside,
    refuse_several_versions,
    tfds_folder_of,
)
from tfrecord_fs._shards.sources.tfds.features import names_features_file, read_features_file
from tfrecord_fs._shards.sources.tfds.folder import TfdsFolder, UnnamedSplit, find_folder
from tfrecord_fs._shards.sources.tfds.splits import OptionsFor, open_split
from tfrecord_fs._storage.connect import Options, Url, as_text, connect, connect_near
from tfrecord_fs._storage.data_cache import with_data_cache
from tfrecord_fs._storage.naming import listing
from tfrecord_fs._storage.naming.roles import is_saved_view
from tfrecord_fs._storage.store import File, redact


@runtime_checkable
class OpenedSource(Protocol):
    """A `Dataset`, which this layer cannot import."""

    def __tfrecord_source__(self) -> FileSet: ...


Source: TypeAlias = listing.Source | OpenedSource


def open_source(
    source: Source | TfdsFolder,
    unnamed_split: UnnamedSplit = "refuse",
    /,
    *,
    split: str | None = None,
    features: Features = None,
    message: Any = None,
    index_url: Url | None = None,
    compression: str | None = "infer",
    checksums: bool = True,
    storage_options: Options = None,
    index_storage_options: Options = None,
    filesystem: Any = None,
    data_cache: str | os.PathLike[str] | None = None,
    data_cache_bytes: int | None = None,
    on_error: OnError = "raise",
    progress: bool | None = None,
    **shape: Unpack[TableShape],
) -> FileSet:
    """Check a reader's options, list the files and describe them. No record is read."""
    if unknown := shape.keys() - TableShape.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    codec, on_damage = parse_codec(compression), damage_handler(on_error)

    def options_for(files: Sequence[File]) -> ReadOptions:
        locator = IndexLocator.of(files, index_url, index_storage_options, filesystem)
        return ReadOptions(locator, codec, checksums, on_damage, progress)

    if isinstance(source, OpenedSource):
        opened = source.__tfrecord_source__()
        opened = _over_dataset(opened, options_for(opened.files), split)
    elif (url := saved_view_url(source)) is not None:
        from tfrecord_fs._shards.sources.saved_view.opening import SavedView
        from tfrecord_fs._shards.sources.saved_view.places import ViewPlace

        if split is not None:
            raise ValueError("a saved view has its records already, so it takes no split")
        opened = SavedView.read(ViewPlace.of(url, storage_options, filesystem)).open(options_for)
    else:
        found = _find(source, split is not None, storage_options, filesystem)
        if isinstance(found, TfdsFolder):
            split = found.split_when_unnamed(unnamed_split) if split is None else split
            opened = open_split(found, split, options_for)
        else:
            files = [x for part in found for x in _files_of(part, unnamed_split, options_for)]
            description = Description(format_of(files), features_file=features_beside(files))
            opened = FileSet(files, options_for(files), description=description)
    if names_features_file(features):
        features = read_features_file(*connect_near(opened.files[0], features, None, filesystem))
    description = opened.description.with_features(features).with_message(message)
    description = description.with_table_shape(shape)
    return _cached(replace(opened, description=description), data_cache, data_cache_bytes)


def open_with_filters(
    source: Source | TfdsFolder, options: RecordOptions, unnamed_split: UnnamedSplit = "refuse"
) -> tuple[FileSet, Filters]:
    """Open a source with a reader's options, and hand back the `filters` among them."""
    opening: dict[str, Any] = dict(options)
    filters = opening.pop("filters", None)
    return open_source(source, unnamed_split, **opening), filters


def saved_view_url(source: object) -> Url | None:
    """The URL of the saved view that a source is, if it is one."""
    items = source if isinstance(source, list | tuple) else [source]
    views = [x for x in items if isinstance(x, str | os.PathLike) and is_saved_view(as_text(x))]
    if views and len(items) > 1:
        raise ValueError(
            f"{redact(as_text(views[0]))}: a saved view is a whole source; to join it with others, "
            "open each with open_dataset and pass them to concat"
        )
    return views[0] if views else None


def _find(
    source: listing.Source | TfdsFolder, has_split: bool, storage_options: Options, filesystem: Any
) -> TfdsFolder | list[TfdsFolder | list[File]]:
    """The TensorFlow Datasets folder that a source is, or else what each of its items names."""
    if isinstance(source, TfdsFolder):
        return source
    url = source[0] if isinstance(source, list | tuple) and len(source) == 1 else source
    if has_split:
        if not isinstance(url, str | os.PathLike):
            raise TypeError("with `split`, the source is the URL of one folder")
        return find_folder(*connect(url, storage_options, filesystem))
    try:
        items = listing.resolve_each(source, storage_options, filesystem)
    except (FileNotFoundError, PermissionError):
        # A web server or a bucket may give a folder's files without listing them.
        if isinstance(url, str) and "://" in url and not set("*?@") & set(url):
            store, path = connect(url, storage_options, filesystem)
            with contextlib.suppress(OSError, TFRecordError):
                return TfdsFolder.read(store, path.rstrip("/") + "/")
        raise
    found = [(item.is_folder and tfds_folder_of(item.files)) or item.accept() for item in items]
    return found[0] if len(found) == 1 and isinstance(found[0], TfdsFolder) else found


def _files_of(
    item: TfdsFolder | list[File], unnamed_split: UnnamedSplit, options_for: OptionsFor
) -> Sequence[File]:
    """The files of one item of a source."""
    if isinstance(item, TfdsFolder):
        return open_split(item, item.split_when_unnamed(unnamed_split), options_for).files
    refuse_several_versions(item)
    return item


def _cached(source: FileSet, folder: str | os.PathLike[str] | None, most: int | None) -> FileSet:
    """The source, with its files and its view read through the data cache if one is given."""
    if folder is None and most is None:
        return source
    cached = replace(source, files=with_data_cache(source.files, folder, most))
    if source.view is None:
        return cached
    from tfrecord_fs._shards.sources.tfrecords import TFRecords
    from tfrecord_fs._shards.sources.views import rebased

    return replace(cached, view=rebased(source.view, TFRecords.of(cached)))


def _over_dataset(source: FileSet, given: ReadOptions, split: str | None) -> FileSet:
    """A dataset's source, with the call's `on_error` and `progress` if it gave them.

    The other options decided how the dataset numbers its records, so they cannot change.
    """
    own = source.options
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
    return source.with_options(on_damage=given.on_damage or own.on_damage, progress=progress)
