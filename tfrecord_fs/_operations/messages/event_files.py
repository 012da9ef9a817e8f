"""Finds the event files of a TensorBoard log, and the run of each."""

import os
import posixpath
from dataclasses import replace
from typing import Any

from tfrecord_fs._formats.message.events import has_event_name
from tfrecord_fs._storage.connect import Options, connect
from tfrecord_fs._storage.naming import listing
from tfrecord_fs._storage.naming.roles import Role, file_role, path_role
from tfrecord_fs._storage.store import File, is_http, missing


def find_runs(source: listing.Source, storage_options: Options, filesystem: Any) -> dict[File, str]:
    """Each event file with its run, in the order of their paths."""
    items = listing.source_items(source)
    files = [file for item in items for file in _event_files(item, storage_options, filesystem)]
    root = os.path.commonprefix([file.root for file in files])
    start = root.rfind("/") + 1
    # An event file only grows. Without its version, a live one is read up to its listed size.
    logs = [replace(file, version=None, digest=None, may_grow=True) for file in files]
    logs.sort(key=lambda file: file.url)
    return {file: posixpath.dirname(file.path[start:]) or "." for file in logs}


def _event_files(item: Any, storage_options: Options, filesystem: Any) -> list[File]:
    """A folder is listed here: its other files, such as checkpoints, deserve no warnings."""
    if isinstance(item, str | os.PathLike):
        store, path = connect(item, storage_options, filesystem)
        if "*" not in path and not is_http(path):
            folder = path.rstrip("/") + "/" if path else ""
            named = None if path == folder else store.stat(path)
            listed = [] if named and named.size else store.walk(folder, lambda _: True)
            if listed:
                named_files = [replace(x, name=x.path[len(folder) :]) for x in listed]
                return _only_events(named_files, store.label(path))
    files = listing.resolve(item, storage_options, filesystem)
    is_pattern = len(files) > 1 or (isinstance(item, str) and "*" in item)
    return _only_events(files, files[0].store.label(files[0].root)) if is_pattern else files


def _only_events(files: list[File], label: str) -> list[File]:
    if events := list(filter(_is_event_file, files)):
        return events
    raise missing(label, "no TensorBoard event files, which have 'tfevents' in their names")


def _is_event_file(file: File) -> bool:
    """Indexes, checksums and unfinished copies of an event file have its name within theirs."""
    name = posixpath.basename(file.name)
    is_other = path_role(file.name) is Role.BOOKKEEPING or file_role(name) is Role.LEFTOVER
    return has_event_name(name) and not (is_other or name.startswith("."))
