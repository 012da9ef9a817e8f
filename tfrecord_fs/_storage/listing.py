"""From a `source` argument to the files that it names."""

import collections
import contextlib
import os
from collections.abc import Iterable
from dataclasses import replace
from typing import IO, Any, TypeAlias

from tfrecord_fs._storage.connect import Options, Url, connect
from tfrecord_fs._storage.fileobject import FileObjectStore
from tfrecord_fs._storage.patterns import Pattern
from tfrecord_fs._storage.shards import SHARD_SET, ShardName, find_set, warn_of_odd_sets
from tfrecord_fs._storage.store import File, Store, missing
from tfrecord_fs._threads import map_all

Source: TypeAlias = Url | IO[bytes] | Iterable[Url | IO[bytes]]

_WORTH_A_LISTING = 16


def resolve(source: Source, storage_options: Options = None, filesystem: Any = None) -> list[File]:
    """The files of a source as they are now. There is at least one."""
    single = isinstance(source, str | bytes | os.PathLike) or hasattr(source, "read")
    items: list[Any] = list(source) if isinstance(source, Iterable) and not single else [source]
    if not items:
        raise missing("the source", "it is an empty list")
    places = [
        FileObjectStore(item).file()
        if hasattr(item, "read") and not isinstance(item, os.PathLike)
        else connect(item, storage_options, filesystem)
        for item in items
    ]
    names = [place for place in places if isinstance(place, tuple)]
    listed = _list_crowded_folders(names)

    def expand(place: File | tuple[Store, str]) -> list[File]:
        if isinstance(place, File):
            return [place]
        return [_alone(listed[place])] if place in listed else _expand(*place)

    waits = len(names) > len(listed) and any(store.concurrent for store, _ in names)
    return [file for files in map_all(expand, places, 32 if waits else 1) for file in files]


def _is_http(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def _list_crowded_folders(names: list[tuple[Store, str]]) -> dict[tuple[Store, str], File]:
    """One listing answers for many names in one folder."""
    folders = collections.defaultdict(list)
    for store, path in names:
        if store.concurrent and not _is_http(path):
            folders[store, path.rpartition("/")[0]].append(path)
    listed = {}
    for (store, folder), paths in folders.items():
        if folder and len(paths) >= _WORTH_A_LISTING:
            with contextlib.suppress(PermissionError):
                found = store.ls(os.path.commonprefix(paths))[0]
                listed.update({(store, file.path): file for file in found})
    return {name: listed[name] for name in names if name in listed}


def _alone(file: File) -> File:
    folder = file.path.partition("?")[0] if _is_http(file.path) else file.path
    return replace(file, name=file.path[folder.rfind("/") + 1 :])


def _expand(store: Store, path: str) -> list[File]:
    """The files for one name. A name that exists wins over what its special characters mean."""
    if _is_http(path) and ("?" in path or not ("*" in path or path.endswith("/"))):
        return _expand_http(store, path)
    try:
        if "*" not in path and (file := store.stat(path)):
            return [_alone(file)]
    except PermissionError as denial:
        # S3 denies a name that is no object to those who may list only below a prefix.
        with contextlib.suppress(FileNotFoundError, PermissionError):
            return _expand_many(store, path)
        raise denial from None
    return _expand_many(store, path)


def _expand_many(store: Store, path: str) -> list[File]:
    label, pattern, shard_set = store.label(path), Pattern.parse(path), SHARD_SET.fullmatch(path)
    as_folder = Pattern(path.rstrip("/") + "/" if path else "")
    if "*" not in path and (files := _matching(store, as_folder, label)):
        return files
    if shard_set and not (pattern and "*" in shard_set[1]):
        return list(map(_alone, find_set(store, path, store.ls(shard_set[1] + "-")[0])))
    if pattern is None:
        raise missing(label, "no such file, nor a folder with data files in it")
    if files := _matching(store, pattern, label, literal=path):
        return files
    raise missing(label, "no file matches this pattern")


def _matching(store: Store, pattern: Pattern, label: str, literal: str = "") -> list[File]:
    found = store.walk(pattern.prefix, pattern.may_match_below)
    if exact := [_alone(file) for file in found if file.path == literal]:
        return exact
    files = [
        replace(
            file,
            name=file.path[len(pattern.root) :],
            in_folder=not pattern.names_directly(file.path),
        )
        for file in sorted(found, key=lambda file: file.path)
        if pattern.matches(file.path)
    ]
    if files:
        warn_of_odd_sets(label, files, pattern.matches, is_folder=not pattern.parts)
    return files


def _expand_http(store: Store, path: str) -> list[File]:
    """Most servers cannot list, so shards are asked for by name."""
    shard_set = SHARD_SET.fullmatch(path)
    with contextlib.suppress(*([PermissionError] if shard_set else [])):
        if file := store.stat(path):
            return [_alone(file)]
    if not shard_set:
        raise missing(store.label(path))
    stem, total, suffix = shard_set[1], int(shard_set[2]), shard_set[3]
    names = [str(ShardName(stem, number, total, suffix)) for number in range(total + 1)]
    found = map_all(store.stat, names[:-1], 32)
    if not (found and found[0]):
        found.append(store.stat(names[-1]))
    return list(map(_alone, find_set(store, path, list(filter(None, found)))))
