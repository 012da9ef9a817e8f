"""Binds saved views to copies of their files, for `index --adopt`."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from tfrecord_fs._base.errors import TFRecordError
from tfrecord_fs._shards.index.finding import read_index
from tfrecord_fs._shards.index.locator import IndexLocator
from tfrecord_fs._shards.sources.fileset import FileSet
from tfrecord_fs._shards.sources.saved_view import format
from tfrecord_fs._shards.sources.saved_view.opening import SavedView, names_version, version_of
from tfrecord_fs._shards.sources.saved_view.places import ViewPlace
from tfrecord_fs._storage.connect import Options, Url
from tfrecord_fs._storage.naming.roles import is_saved_view
from tfrecord_fs._storage.store import File, folder_of


class CopiedView:
    """A saved view as the source of all its files, whichever versions they now have."""

    def __init__(self, url: Url, storage_options: Options, filesystem: Any) -> None:
        self.saved = SavedView.read(ViewPlace.of(url, storage_options, filesystem))

    def __tfrecord_source__(self) -> FileSet:
        return FileSet(self.saved.files)


def views_near(files: Sequence[File]) -> list[SavedView]:
    """The readable views in the folders of a source, and in the folders just above them."""
    roots = {(file.store, file.root) for file in files}
    roots |= {(store, folder_of(root.rstrip("/"))) for store, root in roots}
    views = []
    for store, root in roots:
        with contextlib.suppress(OSError):
            for file in store.ls(root)[0] if root else ():
                with contextlib.suppress(OSError, TFRecordError):
                    if is_saved_view(file.path):
                        views.append(SavedView.read(ViewPlace(store, file.path)))
    return views


def prepare_adoption(
    views: Sequence[SavedView], files: Sequence[File], locator: IndexLocator, is_named: bool
) -> Callable[[Sequence[int]], None]:
    """Find the entries that are for the originals of these copies, before their indexes change.

    `is_named` says that the user vouched for the view itself, and not only for files beside it.

    Returns:
        A function that takes each file's number of records, and stores the views for the copies.
    """
    numbers = {file.url: number for number, file in enumerate(files)}

    def is_for_original(entry: dict[str, Any], file: File) -> bool:
        if file.url not in numbers or entry["size"] != file.size:
            return False
        if names_version(entry, file):
            return False
        # An index that was copied too tells which version the original had.
        index = read_index(locator.sidecar(files[numbers[file.url]]))
        if index is None or (old := index.summary).describes(file):
            return index is None or is_named
        return names_version(entry, old)

    stale = [
        [pair for pair in zip(view.entries, view.files, strict=True) if is_for_original(*pair)]
        for view in views
    ]

    def adopt(counts: Sequence[int]) -> None:
        for view, pairs in zip(views, stale, strict=True):
            fitting = [(x, file) for x, file in pairs if x["records"] == counts[numbers[file.url]]]
            for entry, file in fitting:
                entry.update(version_of(file))
            if fitting:
                schema = view.file.parquet.schema_arrow.remove_metadata()
                data = format.encode(view.file.document, schema, view.file.groups())
                view.place.store.put(view.place.path, data)

    return adopt
