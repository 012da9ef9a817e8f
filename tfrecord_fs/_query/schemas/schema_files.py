"""Stores and finds the schemas of a folder's shards. docs/index-format.md specifies the files.

Each write stores a part of its own, so that concurrent writes cannot lose each other's schema.
The summary copies all parts, so that a reader needs one request. In it, appends that differ only
in their categories share one schema, so that it does not grow by a dictionary with each append.
"""

import collections
import contextlib
import functools
import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.errors import NotSeekableError, SchemaError, TFRecordError
from tfrecord_fs._base.threads import map_all
from tfrecord_fs._query.schemas.stored_schema import StoredSchema, TypeNotes, parse_entry
from tfrecord_fs._storage.access import Access
from tfrecord_fs._storage.fileobject import FileObjectStore
from tfrecord_fs._storage.naming.journal import (
    SCHEMA_PARTS,
    SCHEMA_SUMMARY,
    stored_document,
    turn_of,
)
from tfrecord_fs._storage.store import File, Store, folder_of, is_http

VERSION = 1
_FORMAT = "tfrecord-fs schema"
_MAX_BYTES = 256 * MIB
_MALFORMED = (ValueError, TypeError, KeyError, IndexError, OverflowError, RecursionError)


class _Part(NamedTuple):
    schema: str  # `StoredSchema.to_json` as text, which most parts of a folder share
    shards: dict[str, int]  # the size of each, by its name below the folder


def find_stored_types(files: Sequence[File]) -> tuple[dict[File, StoredSchema], TypeNotes]:
    """The files' stored schemas, and the type notes of the files that have none.

    A schema holds for a file only if it lists that file with its present size. Files with equal
    schemas share one object. A folder without a schema costs at most one request.
    """
    found: dict[File, StoredSchema | TypeNotes] = {}
    candidates = [x for x in files if x.size is not None and x.may_have_schema and _is_named(x)]
    parse = functools.cache(lambda text: parse_entry(json.loads(text)))

    def look(item: tuple[tuple[Store, str], list[File]], is_own_folder: bool) -> None:
        (store, folder), members = item
        if (parts := _read_if_allowed(store, folder + SCHEMA_SUMMARY)) is None:
            return
        entries = _entries(parts)
        keys = {file: (file.path[len(folder) :], file.size) for file in members}
        if is_own_folder and not all(key in entries for key in keys.values()):
            # A concurrent write may have stored a summary that lacks the newest part.
            with contextlib.suppress(PermissionError, FileNotFoundError, NotImplementedError):
                entries = _entries(_current_parts(store, folder, parts))
        try:
            found.update(
                {file: parse(entries[key]) for file, key in keys.items() if key in entries}
            )
        except ValueError as error:
            raise _unusable(store, folder + SCHEMA_SUMMARY, error) from None

    # The summary of a partitioned folder covers all its partitions, which saves their requests.
    by_root = _grouped(
        (file.root, file) for file in candidates if file.root != folder_of(file.path)
    )
    workers = 32 if files and files[0].store.concurrent else 1
    shared = [x for x in by_root.items() if len({folder_of(file.path) for file in x[1]}) > 1]
    map_all(lambda item: look(item, False), shared, workers)
    by_folder = _grouped((folder_of(file.path), file) for file in candidates if file not in found)
    map_all(lambda item: look(item, True), list(by_folder.items()), workers)
    notes = {id(x): x for x in found.values() if isinstance(x, TypeNotes)}.values()
    schemas = {file: x for file, x in found.items() if isinstance(x, StoredSchema)}
    return schemas, functools.reduce(TypeNotes.merged, notes, TypeNotes())


def update_schemas(
    store: Store,
    root: str,
    job: str,
    schema: Mapping[str, Any],
    shards: Mapping[str, int],
    removed: Collection[str] = (),
    access: Access | None = None,
) -> None:
    """Record a job's shards under its `schema`, or as having none if that is empty.

    Earlier entries for these names and for the `removed` ones go. It can be run again.
    """
    if not schema and _read_if_allowed(store, root + SCHEMA_SUMMARY) is None:
        return
    text, folders = json.dumps(schema, sort_keys=True), collections.defaultdict(list)
    for name in (*shards, *removed):
        for folder in {"", folder_of(name)}:
            folders[folder].append(name)

    def update(folder: str) -> None:
        names = {name[len(folder) :]: name for name in folders[folder]}
        own = {short: shards[name] for short, name in names.items() if schema and name in shards}
        known = _read(store, root + folder + SCHEMA_SUMMARY) or {}
        _update_folder(store, root + folder, known, job, _Part(text, own), names.keys(), access)

    map_all(update, list(folders), 32 if store.concurrent else 1)


def forget_partitions(store: Store, root: str, is_gone: Callable[[str], bool]) -> None:
    """Drop the top folder's entries for shards that were deleted by other means.

    A partition has its own copy of its schema, so one that is moved back still reads right.
    """
    known = _read(store, root + SCHEMA_SUMMARY) or {}
    if gone := {x for part in known.values() for x in part.shards if "/" in x and is_gone(x)}:
        _update_folder(store, root, known, "", _Part("", {}), gone, None)


def _update_folder(
    store: Store,
    folder: str,
    known: dict[str, _Part],
    job: str,
    own: _Part,
    superseded: Collection[str],
    access: Access | None,
) -> None:
    summary = folder + SCHEMA_SUMMARY
    if own.shards:
        store.put(_part_path(folder, job), _dump({job: own}), access)
    # A shared schema may have categories that go with the superseded shards.
    losing = {x.schema for x in known.values() if any(name in superseded for name in x.shards)}
    doubtful = set(filter(_has_categories, losing - {own.schema}))
    parts = _current_parts(
        store, folder, {n: x for n, x in known.items() if x.schema not in doubtful}
    )
    for name, part in list(parts.items()):
        kept = {shard: size for shard, size in part.shards.items() if shard not in superseded}
        if name != job and len(kept) < len(part.shards):
            if kept:
                parts[name] = part._replace(shards=kept)
                store.put(_part_path(folder, name), _dump({name: parts[name]}))
            else:
                del parts[name]
                store.remove(_part_path(folder, name))
    # Whichever of several concurrent writers stores the summary last has seen all their parts.
    while True:
        if parts:
            store.put(summary, _dump(_sharing_categories(parts)), access)
        else:
            store.remove(summary)
            store.prune(folder + SCHEMA_PARTS)
        stored, parts = parts, _current_parts(store, folder, parts)
        if parts == stored:
            return


def _has_categories(schema: str) -> bool:
    return bool(json.loads(schema).get("categories"))


def _sharing_categories(parts: Mapping[str, _Part]) -> dict[str, _Part]:
    """The parts, where appends whose schemas differ only in categories have the merged schema."""
    appends = [x for x in parts.values() if all(map(turn_of, x.shards))]
    appends.sort(key=lambda part: min(map(turn_of, part.shards), default=0))
    texts = list(dict.fromkeys(part.schema for part in appends))
    merged: list[StoredSchema] = []
    filling: dict[object, int] = {}  # for each form of schema, the one of `merged` that has room
    groups: dict[str, int] = {}
    for text in filter(_has_categories, texts if len(texts) > 1 else ()):
        with contextlib.suppress(ValueError, SchemaError):  # Then the part keeps its own.
            stored = StoredSchema.from_json(json.loads(text))
            form = tuple(stored.schema), stored.markers, stored.keys, frozenset(stored.categories)
            if form in filling and (both := merged[filling[form]].merged(stored)).keeps_categories:
                merged[filling[form]] = both
            else:
                filling[form] = len(merged)
                merged.append(stored)
            groups[text] = filling[form]
    shared = [json.dumps(stored.to_json(), sort_keys=True) for stored in merged]
    return {
        job: x._replace(schema=shared[groups[x.schema]])
        if x.schema in groups and all(map(turn_of, x.shards))
        else x
        for job, x in parts.items()
    }


def _current_parts(store: Store, folder: str, known: Mapping[str, _Part]) -> dict[str, _Part]:
    """The parts that exist now. Only those that are not `known` are read."""
    paths = [x.path for x in store.ls(folder + SCHEMA_PARTS)[0] if x.path.endswith(".json")]

    def load(path: str) -> dict[str, _Part]:
        name = path.rpartition("/")[2].removesuffix(".json")
        return {name: known[name]} if name in known else _read(store, path) or {}

    loaded = map_all(load, paths, 8 if store.concurrent and len(paths) > len(known) + 1 else 1)
    return {name: part for some in loaded for name, part in some.items()}


def _part_path(folder: str, job: str) -> str:
    return f"{folder}{SCHEMA_PARTS}{job}.json"


def _entries(parts: Mapping[str, _Part]) -> dict[tuple[str, int | None], str]:
    return {shard: part.schema for part in parts.values() for shard in part.shards.items()}


def _dump(parts: Mapping[str, _Part]) -> bytes:
    numbers = {text: n for n, text in enumerate(dict.fromkeys(x.schema for x in parts.values()))}
    document = {
        "schemas": list(map(json.loads, numbers)),
        "parts": {
            job: {"schema": numbers[x.schema], "shards": x.shards} for job, x in parts.items()
        },
    }
    return stored_document(_FORMAT, VERSION, document)


def _read_if_allowed(store: Store, path: str) -> dict[str, _Part] | None:
    """A refusal counts as absent, because S3 denies a missing name to those who may not list."""
    try:
        return _read(store, path)
    except (ConnectionError, TimeoutError):
        raise
    except (OSError, NotSeekableError):
        return None


def _read(store: Store, path: str) -> dict[str, _Part] | None:
    try:
        data = store.read_all(path, _MAX_BYTES)
    except FileNotFoundError:
        return None
    if len(data) == _MAX_BYTES and path.endswith(SCHEMA_SUMMARY):
        return {}  # A summary that is too large is passed over for the parts that it copies.
    if is_http(path) and _FORMAT.encode() not in data[:100]:
        return None  # Some servers answer any name with a page.
    try:
        document = json.loads(data)
        if document["format"] != _FORMAT or document["version"] != VERSION:
            raise ValueError(f"it has version {document['version']}; upgrade tfrecord-fs")
        texts = [json.dumps({**schema}, sort_keys=True) for schema in document["schemas"]]
        return {
            job: _Part(texts[part["schema"]], {x: int(n) for x, n in {**part["shards"]}.items()})
            for job, part in {**document["parts"]}.items()
        }
    except _MALFORMED as error:
        raise _unusable(store, path, error) from None


def _unusable(store: Store, path: str, cause: Exception) -> TFRecordError:
    return TFRecordError(
        f"{store.label(path)}: this stored schema cannot be used ({cause}); restore it, or move "
        "it away to read the features in their inferred types"
    )


def _is_named(file: File) -> bool:
    """False for an open file object and for a signed URL, which have no folder to look in."""
    is_signed = is_http(file.path) and "?" in file.path
    return not (is_signed or isinstance(file.store, FileObjectStore))


def _grouped(pairs: Iterable[tuple[str, File]]) -> dict[tuple[Store, str], list[File]]:
    groups = collections.defaultdict(list)
    for folder, file in pairs:
        groups[file.store, folder].append(file)
    return groups
