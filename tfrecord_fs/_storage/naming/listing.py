"""From a `source` argument to the files that it names."""

import collections
import contextlib
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import IO, Any, NamedTuple, TypeAlias

from tfrecord_fs._base.errors import holding_warnings, warn
from tfrecord_fs._base.threads import map_all
from tfrecord_fs._storage.connect import Options, Url, connect
from tfrecord_fs._storage.fileobject import FileObjectStore
from tfrecord_fs._storage.local import LOCAL
from tfrecord_fs._storage.naming.appends import schema_test, select_committed
from tfrecord_fs._storage.naming.patterns import Pattern
from tfrecord_fs._storage.naming.roles import FEATURES_FILE, INFO_FILE
from tfrecord_fs._storage.naming.shards import (
    SHARD_SET,
    check_sets,
    find_set,
    is_of_stem,
    stat_set,
)
from tfrecord_fs._storage.naming.unfinished import check_missing, check_pattern, refuse_unfinished
from tfrecord_fs._storage.store import File, Store, is_http, missing

Source: TypeAlias = Url | IO[bytes] | Iterable[Url | IO[bytes]]

_WORTH_A_LISTING = 16


class Listed(NamedTuple):
    """The files of one name, folder or glob, and the warnings that reading them all deserves."""

    files: list[File]
    is_folder: bool = False
    warnings: Sequence[str] = ()

    def accept(self) -> list[File]:
        """Give the warnings, and return the files."""
        for message in self.warnings:
            warn(message)
        return self.files


def resolve(source: Source, storage_options: Options = None, filesystem: Any = None) -> list[File]:
    """The files of a source as they are now. There is at least one."""
    return [
        file for item in resolve_each(source, storage_options, filesystem) for file in item.accept()
    ]


def source_items(source: Source) -> list[Any]:
    """The names and open files that a source lists. There is at least one."""
    single = isinstance(source, str | bytes | os.PathLike) or hasattr(source, "read")
    items = list(source) if isinstance(source, Iterable) and not single else [source]
    if not items:
        raise missing("the source", "it is an empty list")
    return items


def resolve_each(source: Source, storage_options: Options, filesystem: Any) -> list[Listed]:
    """The files of each name, folder or glob in a source."""
    locations = [
        FileObjectStore(item).file()
        if hasattr(item, "read") and not isinstance(item, os.PathLike)
        else connect(item, storage_options, filesystem)
        for item in source_items(source)
    ]
    names = [location for location in locations if isinstance(location, tuple)]
    listed = _list_crowded_folders(names)

    def expand(location: File | tuple[Store, str]) -> Listed:
        if isinstance(location, File):
            return Listed([location])
        with holding_warnings() as warnings:
            files = [_alone(listed[location])] if location in listed else resolve_in(*location)
        is_folder = files[0].in_folder and files[0].root.rstrip("/") == location[1].rstrip("/")
        return Listed(files, is_folder, warnings)

    waits = len(names) > len(listed) and any(store.concurrent for store, _ in names)
    return map_all(expand, locations, 32 if waits else 1)


def _list_crowded_folders(names: list[tuple[Store, str]]) -> dict[tuple[Store, str], File]:
    """Look up many names in one folder with one listing, instead of one request for each."""
    folders = collections.defaultdict(list)
    for store, path in names:
        if store.concurrent and not is_http(path):
            folders[store, path.rpartition("/")[0]].append(path)
    listed = {}
    for (store, folder), paths in folders.items():
        if folder and len(paths) >= _WORTH_A_LISTING:
            with contextlib.suppress(PermissionError):
                found, below = store.ls(os.path.commonprefix(paths))
                markers = {name[:-1] for name in below}
                listed.update({(store, x.path): x for x in found if x.path not in markers})
    return {name: listed[name] for name in names if name in listed}


def _alone(file: File) -> File:
    """The file as a source of its own, whose root is the folder that holds it."""
    folder = file.path.partition("?")[0] if is_http(file.path) else file.path
    return replace(file, name=file.path[folder.rfind("/") + 1 :])


def resolve_in(store: Store, path: str) -> list[File]:
    """The files of a name, folder or glob. An error says if an unfinished write removed some."""
    try:
        return _find(store, path)
    except (FileNotFoundError, PermissionError) as error:
        # Without the right to list, a shard that was removed is denied like any other name.
        may_be_shard = re.search(r"\d", path.rpartition("/")[2])
        is_missing = isinstance(error, FileNotFoundError) or may_be_shard
        if is_missing and not (is_http(path) and "?" in path):
            check_missing(store, path, can_list=not is_http(path))
        raise


def _find(store: Store, path: str) -> list[File]:
    """The files for one name. A name that exists wins over what its special characters mean."""
    if is_http(path) and ("?" in path or not ("*" in path or path.endswith("/"))):
        return _expand_http(store, path)
    try:
        # An object whose name ends in "/" is a folder's marker.
        file = None if "*" in path or path.endswith("/") else store.stat(path)
    except PermissionError as denial:
        # S3 denies a name that is no object to those who may not list the whole bucket.
        if _is_counted_set(path):
            return _expand_many(store, path)
        with contextlib.suppress(FileNotFoundError, PermissionError):
            return _expand_many(store, path)
        raise denial from None
    if file is None:
        return _expand_many(store, path)
    if file.size == 0 and store is not LOCAL:  # An empty object can be a folder's marker too.
        with contextlib.suppress(FileNotFoundError, PermissionError):
            if files := _matching(store, Pattern(path + "/"), store.label(path)):
                return files
    return [_alone(file)]


def _is_counted_set(path: str) -> bool:
    """Whether a path is `name@N`, which gives the names of its files without a listing."""
    return "*" not in path and bool(SHARD_SET.fullmatch(path))


def _expand_many(store: Store, path: str) -> list[File]:
    """The files of a folder, a set of shards or a glob, tried in that order."""
    label, pattern, shard_set = store.label(path), Pattern.parse(path), SHARD_SET.fullmatch(path)
    as_folder = Pattern(path.rstrip("/") + "/" if path else "")
    with contextlib.suppress(*([PermissionError] if _is_counted_set(path) else [])):
        if "*" not in path and (files := _matching(store, as_folder, label)):
            return files
    if shard_set and not (pattern and "*" in shard_set[1]):
        try:
            listed = store.ls(shard_set[1] + "-")[0]
            refuse_unfinished(label, listed, lambda name: is_of_stem(name, shard_set[1]))
            files = find_set(store, path, listed)
        except PermissionError:
            if not _is_counted_set(path):
                raise
            files = stat_set(store, path)
        return list(map(_alone, files))
    if pattern is None:
        raise missing(label, "no such file, nor a folder with data files in it")
    if files := _matching(store, pattern, label, literal=path):
        return files
    raise missing(label, "no file matches this pattern")


def _matching(store: Store, pattern: Pattern, label: str, literal: str = "") -> list[File]:
    """The data files of a folder or glob, with the warnings about them."""
    selection = select_committed(store, pattern, literal)
    check_pattern(label, pattern, selection.listed)
    if not selection.files:
        if selection.remarks:
            raise missing(label, "no data files; " + "; ".join(selection.remarks))
        return []
    if selection.files[0].path == literal:
        return [_alone(selection.files[0])]
    may_have_schema = schema_test(pattern, selection.listed)
    descriptions: dict[str, tuple[str, ...]] = {}
    for folder, _, name in (file.path.rpartition("/") for file in selection.listed):
        if name in (INFO_FILE, FEATURES_FILE):
            descriptions[folder] = (*descriptions.get(folder, ()), name)
    files = [
        replace(
            file,
            name=file.path[len(pattern.root) :],
            in_folder=not pattern.names_directly(file.path),
            may_have_schema=may_have_schema(file.path),
            descriptions=descriptions.get(file.path.rpartition("/")[0], ()),
        )
        for file in selection.files
    ]
    for remark in selection.remarks:
        warn(f"{label}: {remark}")
    check_sets(label, files, pattern.matches, is_folder=not pattern.parts)
    return files


def _expand_http(store: Store, path: str) -> list[File]:
    """Most servers cannot list, so shards are asked for by name."""
    is_set = _is_counted_set(path)
    with contextlib.suppress(*([PermissionError] if is_set else [])):
        if file := store.stat(path):
            return [_alone(file)]
    if not is_set:
        raise missing(store.label(path))
    return list(map(_alone, stat_set(store, path)))
