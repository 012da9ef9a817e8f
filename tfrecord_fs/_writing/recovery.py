"""Carries out a journal, for the writer that made it or for `tfrecord-fs finish`.

Every step can be interrupted and run again.
"""

import contextlib
import errno
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from tfrecord_fs._base.errors import TFRecordError, warn
from tfrecord_fs._base.threads import map_all
from tfrecord_fs._shards.index.container import BadIndexError
from tfrecord_fs._shards.index.finding import fresh_index, read_index
from tfrecord_fs._shards.index.format import Index
from tfrecord_fs._shards.index.locator import COLUMNS_SUFFIX, FOLDER, SUFFIX, IndexLocator
from tfrecord_fs._storage.naming.journal import JOURNAL, AppendedName, Journal, is_journal
from tfrecord_fs._storage.naming.patterns import Pattern
from tfrecord_fs._storage.store import File, Store, folder_of
from tfrecord_fs._writing.indexing import Indexed, warn_of_unknown_columns, write_manifests
from tfrecord_fs._writing.jobs import record_job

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
        sidecars = [x for name in names for x in sidecar_names(name) if journal.indexed]
        remove_all(store, root, [*names, *sidecars])
    journal.retire()
    return all(found)


def prepare(journal: Journal) -> None:
    """Before a journal is stored, make sure that it can be carried out, even after a crash.

    Raises:
        PermissionError: The store does not allow one of the steps.
    """
    store, root = journal.store, journal.root
    probe = f"{root}{journal.stage}.probe"
    try:
        store.check_changeable(root + name for name in (*journal.old, *journal.shards))
        store.move(store.put(probe, b"probe"), probe + "-moved")
        store.remove(probe + "-moved")
    except PermissionError as error:
        raise PermissionError(
            errno.EACCES,
            f"{store.label(root)}: nothing was published, because this write needs the rights "
            f"to read, write and delete here ({error})",
        ) from error
    if journal.old:
        store.sync(root + journal.staged(name) for name in journal.shards)


def publish_staged(journal: Journal, staged: dict[str, File]) -> None:
    """Replace the old files with the staged ones, given the stage's listing.

    All old files go before the first new one comes. A reader that names the shards one by one
    therefore finds one of them missing, and never a mix.
    """
    store, root = journal.store, journal.root
    _check_nothing_is_lost(journal, staged)
    if journal.old:
        store.sync([journal.path])
    map_all(journal.write_pointer, journal.pointers, _at_once(store))
    # The file that marks a whole set is empty, unless it is one of the set's own files.
    is_staged_marker = journal.success in journal.shards
    is_marker_old = not is_staged_marker or journal.staged(journal.success) in staged
    if journal.success and is_marker_old and not journal.only_adds:
        _remove_old(journal, journal.success)
    if journal.state == "removing":
        map_all(lambda name: _remove_old(journal, name), journal.old, _at_once(store))
        replace(journal, state="moving").write()
    moves = {
        root + x: staged[source] for x in journal.shards if (source := journal.staged(x)) in staged
    }
    marker = moves.pop(root + journal.success, None)
    store_schemas(journal)
    map_all(lambda path: _move_into_place(journal, moves[path], path), moves, _at_once(store))
    if marker:
        store.move(marker, root + journal.success)
    if journal.indexed:
        _publish_indexes(journal, staged)
    if journal.job_id:
        record_job(journal)
    sources = set(map(journal.staged, journal.shards))
    remove_all(store, root, [*(staged.keys() - sources), *journal.pointers])
    _prune(store, root, [*journal.old, *(sidecar_names(name)[0] for name in sources)])
    if journal.success and not is_staged_marker:
        store.put(root + journal.success, b"")
    if journal.old:
        store.sync(root + name for name in journal.shards)
    journal.retire()


def _move_into_place(journal: Journal, staged: File, path: str) -> None:
    """Move a shard, unless a job that took this slow one for dead has done so."""
    try:
        journal.store.move(staged, path)
    except FileNotFoundError:
        if not (own := AppendedName.parse(path)):
            raise
        # That job may also have replaced the partition since.
        beside = journal.store.ls(folder_of(path) + "part-x")[0]
        names = filter(None, (AppendedName.parse(file.path) for file in beside))
        if not any(x.path == path for x in beside) and all(x <= own for x in names):
            raise


@contextlib.contextmanager
def naming_the_finish_command(command: str) -> Iterator[None]:
    """Add the command that finishes the job to an error that comes after the commit point."""
    advice = f"The write is unfinished, but nothing is lost. Finish it with: {command}"
    try:
        yield
    except OSError as error:
        kind = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
        explained = kind(f"{error}. {advice}")
        explained.errno = error.errno
        raise explained from error
    except KeyboardInterrupt as error:
        error.add_note(advice)
        raise


def store_schemas(journal: Journal) -> None:
    """Store the new shards' schema, and withdraw those of the files that they replace."""
    from tfrecord_fs._query.schemas.schema_files import update_schemas

    removed = [name for name in journal.old if Pattern("").matches(name)]
    update_schemas(
        journal.store,
        journal.root,
        journal.job,
        journal.schema,
        journal.shards,
        removed,
        journal.access,
    )


def _check_nothing_is_lost(journal: Journal, staged: dict[str, File]) -> None:
    """Each new shard must be in the stage or, once the moves have begun, in its place."""
    store = journal.store

    def is_there(name: str) -> bool:
        file = staged.get(journal.staged(name))
        if file is None and journal.state == "moving":
            file = store.stat(journal.root + name)
        return file is not None and file.size in (None, journal.shards[name])

    for name, found in zip(
        journal.shards, map_all(is_there, journal.shards, _at_once(store)), strict=True
    ):
        if not found:
            raise TFRecordError(
                f"{store.label(journal.root + journal.staged(name))}: this staged shard is gone "
                "or changed, so the write cannot be finished. Restore it, or delete "
                f"{store.label(journal.path)} and write the set again"
            )


def _remove_old(journal: Journal, name: str) -> None:
    # If another process has finished this journal meanwhile, the name now holds the new shard.
    if name not in journal.shards or journal.store.stat(journal.root + journal.staged(name)):
        journal.store.remove(journal.root + name)


def _publish_indexes(journal: Journal, staged: dict[str, File]) -> None:
    """Bind each staged index to its moved shard. An index is a cache, so a failure only warns."""
    store, root, locator = journal.store, journal.root, IndexLocator()

    def adopt(name: str) -> Indexed | None:
        file = replace(store.stat(root + name) or File(store, root + name), name=name)
        if (sidecar := locator.sidecar(file)) is None:
            return None
        index_name, columns_name = sidecar_names(journal.staged(name))
        if columns_name in staged:
            store.move(staged[columns_name], root + sidecar_names(name)[1])
        with contextlib.suppress(BadIndexError):
            index = read_index(sidecar._replace(path=root + index_name))
            if index and index.summary.size == file.size:
                sidecar.put(data := index.adopted_by(file))
                return Indexed.of(file, Index.from_bytes(data, sidecar.url))
        adopted = fresh_index(file, sidecar)  # An earlier attempt may have come this far.
        return Indexed.of(file, adopted) if adopted else None

    try:
        indexed = map_all(adopt, journal.shards, _at_once(store))
        write_manifests(indexed, lambda name: name not in journal.old)
    except OSError as error:
        warn(f"{store.label(root)} was written, but an index could not be stored ({error})")
        return
    if not journal.mode:  # Appended rows may well lack a column that the folder stores.
        warn_of_unknown_columns(indexed)


def _set_earlier_run_aside(journal: Journal) -> str:
    """End a `ShardedWriter`'s run. Shards after the last one that it replaced are set aside."""
    store, root, names = journal.store, journal.root, list(journal.old)
    files = map_all(store.stat, [root + name for name in names], _at_once(store))
    replaced = [
        number
        for number, (name, file) in enumerate(zip(names, files, strict=True))
        if file and (file.version or "") != journal.old[name]
    ]
    earlier = [file for file in files[replaced[-1] + 1 :] if file] if replaced else []
    outcome = set_aside(store, root, journal.job, earlier) if earlier else None
    journal.retire()
    return outcome or "kept the shards, which are all from one run"


def set_aside(store: Store, root: str, job: str, earlier: Sequence[File]) -> str:
    """Move an earlier run's remaining shards to a hidden folder, and describe the move."""
    aside = f"{root}_tfrreplaced-{job}/"
    map_all(lambda x: store.move(x, aside + x.path[len(root) :]), earlier, _at_once(store))
    return f"moved {len(earlier):,} shards of the earlier run to {store.label(aside)}"


def files_below(store: Store, root: str, prefix: str) -> dict[str, File]:
    """The files at any depth that start with `root + prefix`, by their names below `root`."""
    return {file.path[len(root) :]: file for file in store.walk(root + prefix, lambda _: True)}


def remove_all(store: Store, root: str, names: Iterable[str]) -> None:
    """Delete files below `root`, and the folders that this leaves empty."""
    names = list(names)
    map_all(store.remove, [root + name for name in names], _at_once(store))
    _prune(store, root, names)


def prune_tree(store: Store, folder: str) -> None:
    """Delete a folder that holds only empty folders, as an upload that failed leaves them."""
    for inner in store.ls(folder)[1]:
        prune_tree(store, inner)
    store.prune(folder)


def sidecar_names(name: str) -> tuple[str, str]:
    """The names of a shard's index and of its stored columns."""
    folder, slash, base = name.rpartition("/")
    stem = f"{folder}{slash}{FOLDER}{base}"
    return stem + SUFFIX, stem + COLUMNS_SUFFIX


def _prune(store: Store, root: str, names: Iterable[str]) -> None:
    folders = {name[: slash.end()] for name in names for slash in re.finditer("/", name)}
    for folder in sorted(folders, reverse=True):
        store.prune(root + folder)


def _at_once(store: Store) -> int:
    return REQUESTS_AT_ONCE if store.concurrent else 1
