"""Carries out a journal, for the writer that made it or for `tfrecord-fs finish`.

Every step can be interrupted and run again.
"""

import contextlib
import re
from collections.abc import Iterable
from dataclasses import replace

from tfrecord_fs._errors import TFRecordError, warn
from tfrecord_fs._index.container import BadIndexError
from tfrecord_fs._index.finding import fresh_index, read_index
from tfrecord_fs._index.format import Summary
from tfrecord_fs._index.locator import FOLDER, SUFFIX, IndexLocator
from tfrecord_fs._storage.journal import JOURNAL, Journal, is_journal
from tfrecord_fs._storage.store import File, Store
from tfrecord_fs._threads import map_all
from tfrecord_fs._writing.output import write_manifest

REQUESTS_AT_ONCE = 32


def finish_at(store: Store, path: str) -> list[str]:
    """Finish the writes at a journal's path, a set's name or a folder, and say what was done."""
    paths = [path]
    if not path.endswith(JOURNAL):
        listed = store.ls(path.rstrip("/") + "/")[0]
        paths = [f"{path.rstrip('/')}-{JOURNAL}", *(x.path for x in listed if is_journal(x))]
    # Each is read only when its turn comes, since finishing a journal removes its pointers.
    outcomes = []
    for candidate in paths:
        if journal := Journal.read(store, candidate):
            outcomes.append(finish(journal))
        elif (pointer := store.stat(candidate)) and is_journal(pointer):
            store.remove(candidate)
    return outcomes


def finish(journal: Journal) -> str:
    """Bring a journal's files to a state that readers accept, and say what was done."""
    if journal.state == "creating":
        kept = keep_if_whole(journal)
        return "kept the new set, which is whole" if kept else "removed an incomplete first write"
    if journal.state == "rolling":
        return _set_earlier_run_aside(journal)
    publish_staged(journal, files_below(journal.store, journal.root, journal.stage))
    return f"published {len(journal.shards):,} files"


def keep_if_whole(journal: Journal) -> bool:
    """End a first write, which replaced nothing: keep all its shards, or else remove them."""
    store, root = journal.store, journal.root
    found = map_all(store.stat, [root + name for name in journal.shards], _at_once(store))
    if not all(found):
        names = [name for name, file in zip(journal.shards, found, strict=True) if file]
        remove_all(store, root, [*names, *(map(index_name, names) if journal.indexed else ())])
    journal.retire()
    return all(found)


def publish_staged(journal: Journal, staged: dict[str, File]) -> None:
    """Replace the old files with the staged ones, given the stage's listing.

    All old files go before the first new one comes. A reader that names the shards one by one
    therefore finds one of them missing, and never a mix.
    """
    store, root, stage = journal.store, journal.root, journal.stage
    _check_nothing_is_lost(journal, staged)
    map_all(journal.write_pointer, journal.pointers, _at_once(store))
    # The file that marks a whole set is empty, unless it is one of the set's own files.
    is_staged_marker = journal.success in journal.shards
    if journal.success and (not is_staged_marker or stage + journal.success in staged):
        _remove_old(journal, journal.success)
    if journal.state == "removing":
        map_all(lambda name: _remove_old(journal, name), journal.old, _at_once(store))
        replace(journal, state="moving").write()
    moves = {root + name: staged[stage + name] for name in journal.shards if stage + name in staged}
    marker = moves.pop(root + journal.success, None)
    map_all(lambda path: store.move(moves[path], path), moves, _at_once(store))
    if marker:
        store.move(marker, root + journal.success)
    if journal.indexed:
        _publish_indexes(journal)
    leftovers = staged.keys() - {stage + name for name in journal.shards}
    remove_all(store, root, [*leftovers, *journal.pointers])
    _prune(store, root, [*journal.old, *(stage + index_name(name) for name in journal.shards)])
    if journal.success and not is_staged_marker:
        store.put(root + journal.success, b"")
    journal.retire()


def _check_nothing_is_lost(journal: Journal, staged: dict[str, File]) -> None:
    """Each new shard must be in the stage or, once the moves have begun, in its place."""
    store = journal.store

    def is_there(name: str) -> bool:
        file = staged.get(journal.stage + name)
        if file is None and journal.state == "moving":
            file = store.stat(journal.root + name)
        return file is not None and file.size in (None, journal.shards[name])

    for name, found in zip(
        journal.shards, map_all(is_there, journal.shards, _at_once(store)), strict=True
    ):
        if not found:
            raise TFRecordError(
                f"{store.label(journal.root + journal.stage + name)}: this staged shard is gone "
                "or changed, so the write cannot be finished. Restore it, or delete "
                f"{store.label(journal.path)} and write the set again"
            )


def _remove_old(journal: Journal, name: str) -> None:
    # If another process has finished this journal meanwhile, the name now holds the new shard.
    if name not in journal.shards or journal.store.stat(journal.root + journal.stage + name):
        journal.store.remove(journal.root + name)


def _publish_indexes(journal: Journal) -> None:
    """Bind each staged index to its moved shard. An index is a cache, so a failure only warns."""
    store, locator = journal.store, IndexLocator()

    def adopt(name: str) -> tuple[File, Summary | None]:
        found = store.stat(journal.root + name)
        file = replace(found or File(store, journal.root + name), name=name)
        if (sidecar := locator.sidecar(file)) is None:
            return file, None
        with contextlib.suppress(BadIndexError):
            path = journal.root + journal.stage + index_name(name)
            if (index := read_index(sidecar._replace(path=path))) and (
                (old := index.summary).size == file.size
            ):
                sidecar.put(index.adopted_by(file))
                return file, Summary.of(file, old.codec, old.records, old.plain_size)
        adopted = fresh_index(file, sidecar)  # An earlier attempt may have come this far.
        return file, adopted.summary if adopted else None

    try:
        write_manifest(map_all(adopt, journal.shards, _at_once(store)))
    except OSError as error:
        warn(f"{store.label(journal.root)} was written, but an index could not be stored ({error})")


def _set_earlier_run_aside(journal: Journal) -> str:
    """End a `ShardedWriter`'s run: the shards after the last one that it replaced are not its."""
    store, root, names = journal.store, journal.root, list(journal.old)
    files = map_all(store.stat, [root + name for name in names], _at_once(store))
    replaced = [
        number
        for number, (name, file) in enumerate(zip(names, files, strict=True))
        if file and (file.version or "") != journal.old[name]
    ]
    earlier = [file for file in files[replaced[-1] + 1 :] if file] if replaced else []
    aside = f"{root}_tfrreplaced-{journal.job}/"
    for file in earlier:
        store.move(file, aside + file.path[len(root) :])
    journal.retire()
    if not earlier:
        return "kept the shards, which are all from one run"
    return f"moved {len(earlier):,} shards of the earlier run to {store.label(aside)}"


def files_below(store: Store, root: str, prefix: str) -> dict[str, File]:
    """The files at any depth that start with `root + prefix`, by their names below `root`."""
    return {file.path[len(root) :]: file for file in store.walk(root + prefix, lambda _: True)}


def remove_all(store: Store, root: str, names: Iterable[str]) -> None:
    """Delete files below `root`, and the folders that this leaves empty."""
    names = list(names)
    map_all(store.remove, [root + name for name in names], _at_once(store))
    _prune(store, root, names)


def index_name(name: str) -> str:
    folder, slash, base = name.rpartition("/")
    return f"{folder}{slash}{FOLDER}{base}{SUFFIX}"


def _prune(store: Store, root: str, names: Iterable[str]) -> None:
    folders = {name[: slash.end()] for name in names for slash in re.finditer("/", name)}
    for folder in sorted(folders, reverse=True):
        store.prune(root + folder)


def _at_once(store: Store) -> int:
    return REQUESTS_AT_ONCE if store.concurrent else 1
