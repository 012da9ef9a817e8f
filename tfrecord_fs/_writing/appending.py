"""What a job that adds to a folder takes over from its shards, and checks against them."""

import contextlib
import functools
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np
import pyarrow as pa

from tfrecord_fs._base.errors import LimitError, SchemaError, TFRecordError, warn
from tfrecord_fs._base.threads import map_all
from tfrecord_fs._formats.compression.codecs import codec_for_writing
from tfrecord_fs._formats.example.arrays import BINARY_TYPES, STRING_TYPES, numpy_of
from tfrecord_fs._formats.example.decoding import decode_payloads
from tfrecord_fs._formats.example.feature_types import SEQUENCE, FeatureType, Storage
from tfrecord_fs._formats.example.format import EXAMPLES
from tfrecord_fs._formats.example.payloads import Payloads, RecordRef
from tfrecord_fs._formats.payload_format import PayloadFormat
from tfrecord_fs._query.arrow.encode import Findings
from tfrecord_fs._query.schemas.assembling import feature_leaves
from tfrecord_fs._query.schemas.flattening import leaf_values
from tfrecord_fs._query.schemas.hive import is_int64, values_in
from tfrecord_fs._query.schemas.schema_files import find_stored_types
from tfrecord_fs._query.schemas.stored_schema import StoredSchema, TypeNotes, distinct, parse_entry
from tfrecord_fs._query.stored_columns.manifest import find_columns
from tfrecord_fs._query.stored_columns.writer import ColumnChoice
from tfrecord_fs._shards.index.container import BadIndexError
from tfrecord_fs._shards.index.finding import fresh_index
from tfrecord_fs._shards.index.format import KIND, Index
from tfrecord_fs._shards.index.keys import stored_segments, update_segments
from tfrecord_fs._shards.index.locator import IndexLocator, IndexPath
from tfrecord_fs._shards.index.manifest import manifest_summaries
from tfrecord_fs._shards.index.parts import SECTION as PARTS
from tfrecord_fs._shards.index.shard_keys import KeyFeature
from tfrecord_fs._shards.sources.blocks import ScanBlock
from tfrecord_fs._shards.sources.fileset import FileSet
from tfrecord_fs._shards.sources.tfrecords import catalog_of
from tfrecord_fs._storage.naming.journal import Journal, turn_of
from tfrecord_fs._storage.store import File, folder_of
from tfrecord_fs._writing.fitting import required_fields
from tfrecord_fs._writing.indexing import Indexed, Indexing, column_facts, write_manifests
from tfrecord_fs._writing.layouts import blocks_of, has_a_record
from tfrecord_fs._writing.recovery import REQUESTS_AT_ONCE

Mode: TypeAlias = Literal["append", "overwrite_partitions"]
Partition: TypeAlias = tuple[tuple[str, str | None], ...]

_MOST_PROBES = 64  # the most shards that one job enters in the manifests for other jobs
_LARGEST_EMPTY_SHARD = 64  # bytes, in any codec
_RECENT = 3_652, 84_006  # the years 1980 to 2200, in days
_PER_DAY = {pa.date32(): 1} | {
    pa.timestamp(unit): 86_400 * 1000**power for power, unit in enumerate(("s", "ms", "us", "ns"))
}
_NUMBER = re.compile(r"(-?)0*(\d+)(?:\.0*|(\.\d*?[1-9])0*)?")
_TIME = re.compile(r"(?:(\d{4}-\d\d-\d\d)[ T])?(\d\d:\d\d:\d\d)(?:\.(\d*?)0*)?(Z|[-+][\d:]+)?")


def partition_of(name: str, text_keys: Collection[str]) -> Partition:
    """The keys and values of a shard's folders, however its writer escaped and spelled them.

    Only the values of `text_keys` are taken letter for letter.
    """
    return tuple(
        (key, value if value is None or key in text_keys else _one_spelling(value))
        for key, value in values_in(name).items()
    )


def _one_spelling(value: str) -> str:
    """The same text for `03`, `3` and `3.0`, for `True` and `true`, and for a time in any unit."""
    if number := _NUMBER.fullmatch(value):
        return "".join(number.groups(""))
    if time := _TIME.fullmatch(value):
        day, clock, fraction, zone = time.groups("")
        is_date = day and (clock, fraction, zone) == ("00:00:00", "", "")
        return day if is_date else f"{day} {clock}.{fraction}{zone}"
    return value.lower() if value in ("True", "False") else value


def newest_first(shards: Iterable[File]) -> list[File]:
    return sorted(shards, key=lambda file: file.name.rpartition("/")[2], reverse=True)


def next_sequence(names: Iterable[str]) -> int:
    """The number that makes a job's shards sort after those of all earlier jobs."""
    return 1 + max(map(turn_of, names), default=0)


def check_partitioning(url: str, shards: Sequence[File], keys: Sequence[str]) -> None:
    for file in shards:
        if (own := list(values_in(file.name))) != list(keys):
            raise ValueError(
                f"{url} is partitioned on {own}, as in {file.url}, but partition_on is "
                f"{list(keys)}; give the folder's own keys"
            )


def folders_of(shards: Iterable[File]) -> list[str]:
    """The names of the partitions that these shards are in, each ending in "/"."""
    return sorted({folder_of(file.name) for file in shards} - {""})


def with_key_types(
    url: str, findings: Findings, shards: Sequence[File], names: Sequence[str]
) -> Findings:
    """Return the new rows' findings, in which the folder's integer keys are not noted as text.

    Raises:
        SchemaError: A new value would change, or would make readers take such a key for text.
    """
    old, new = list(map(values_in, folders_of(shards))), list(map(values_in, names))
    for key in new[0]:
        values, added = ([y for x in z if (y := x.get(key)) is not None] for z in (old, new))
        if key not in findings.digit_keys and all(map(is_int64, added)):
            continue
        if (
            not (values and all(map(is_int64, values)))
            or key in find_stored_types(shards)[1].text_keys
        ):
            continue
        is_padded = any(str(int(x)) != x for x in values)
        if misfits := [x for x in added if not (is_int64(x) and (is_padded or str(int(x)) == x))]:
            raise SchemaError(
                f"{url}: the values of {key!r} are integers, but the new rows have {misfits[0]!r}, "
                f"so nothing was published. Cast the column with schema={{{key!r}: 'int64'}}, or "
                f"first convert the folder onto itself with schema={{{key!r}: 'string'}}"
            )
        findings = replace(findings, digit_keys=tuple(x for x in findings.digit_keys if x != key))
    return findings


def inherited_indexing(
    shards: Sequence[File], asked: Indexing | None, format: PayloadFormat = EXAMPLES
) -> Indexing | None:
    """The indexing that was asked for, plus that of the newest and the oldest shard."""
    ordered = newest_first(shards)
    for file in dict.fromkeys(ordered[:1] + ordered[-1:]):
        with contextlib.suppress(BadIndexError, LimitError):
            sidecar = IndexLocator().sidecar(file)
            if not (container := sidecar and sidecar.open(KIND)):
                continue
            asked = asked or Indexing()
            keys = filter(None, (KeyFeature.of_section(tag, format) for tag in container.tags))
            asked = replace(asked, keys=asked.keys.union(keys))
            facts = column_facts(Index(container))
            if facts and facts.message == format.fingerprint:
                choice = asked.columns or ColumnChoice(format=format)
                asked = replace(asked, columns=choice.including(facts))
            asked = replace(asked, parts=asked.parts or PARTS in container.tags)
    return asked


def check_messages(url: str, shards: Sequence[File], format: PayloadFormat) -> None:
    """Refuse to add messages to a folder whose newest records are of another kind."""
    file = next(x for x in newest_first(shards) if not are_empty([x]))
    with blocks_of(file) as blocks:
        if (block := next(blocks, None)) is None:
            return
        parts = [Payloads.of(block)]
        found = format.decode_columns(parts, RecordRef, skip_errors=True)
        is_other = bool(found.errors) or (found.foreign is not None and found.foreign.all())
        with contextlib.suppress(TFRecordError):
            types = EXAMPLES.decode_columns(parts, RecordRef, types_only=True).types
            is_other |= any(feature.kind for feature in types.values())
    if is_other and format.message:
        raise SchemaError(
            f"{url}: the new rows are {format.message.name}, but {file.url} holds other records; "
            "write to another folder"
        )


def check_fit(
    url: str, findings: Findings, shards: Sequence[File], unfinished: Sequence[Journal]
) -> None:
    """Refuse new rows that could not be read in one table with those that the folder keeps."""
    described, notes = find_stored_types(shards)
    schemas = distinct(described.values())
    entries = [_entry_of(journal) for journal in unfinished if journal.schema]
    schemas += (entry for entry in entries if isinstance(entry, StoredSchema))
    try:
        if findings.schema:
            if schemas:
                folder = functools.reduce(StoredSchema.merged, schemas)
                _check_types_stay(folder, folder.merged(findings.schema))
        elif schemas and findings.kinds:
            raise SchemaError("it has a stored schema, and they have none; pass store_schema=True")
        for journal in unfinished:
            kinds = {x: Storage.from_json(y) or y for x, y in journal.kinds.items()}
            _compare(findings.kinds, kinds, "a concurrent job")
        others = [file for file in shards if file not in described]
        for noted in (notes, *(entry for entry in entries if isinstance(entry, TypeNotes))):
            _compare(findings.time_units, noted.time_units, "the folder")
        unnoted = {x: y for x, y in findings.time_units.items() if x not in notes.time_units}
        if stamps := {x: y for x, y in unnoted.items() if y in _PER_DAY}:
            _compare(stamps, _likely_units(stamps, others), "the folder, to judge by its values,")
        for name, kind, place in find_kinds(findings.kinds, others):
            _compare(findings.kinds, {name: kind}, place)
    except SchemaError as error:
        raise SchemaError(
            f"{url}: the new rows do not fit the folder, so nothing was published: {error}. "
            "Cast a column with schema={name: type}, or write to another folder"
        ) from None


def _entry_of(journal: Journal) -> StoredSchema | TypeNotes:
    try:
        return parse_entry(journal.schema)
    except ValueError as error:
        raise TFRecordError(
            f"{journal.store.label(journal.path)}: a write is unfinished, and the schema in its "
            f"journal cannot be used ({error})"
        ) from None


def _compare(new: Mapping[str, object], old: Mapping[str, object], place: str) -> None:
    for name in sorted(new.keys() & old.keys()):
        if new[name] != old[name]:
            raise SchemaError(f"{name!r} is {old[name]} in {place} but {new[name]} in the new rows")


def _likely_units(names: Collection[str], shards: Sequence[File]) -> dict[str, pa.DataType]:
    """For each feature, the unit in which the newest shard's first values are recent times."""
    units = {}
    for file in newest_first(x for x in shards if x.size != 0)[:1]:
        with blocks_of(file) as blocks, contextlib.suppress(TFRecordError):
            for block in itertools.islice(blocks, 1):
                arrays = decode_payloads([Payloads.of(block)], RecordRef, names).arrays
                for name, array in arrays.items():
                    if (values := leaf_values(array)).type == pa.int64() and len(values):
                        middle = np.median(numpy_of(values))
                        for unit, per_day in _PER_DAY.items():
                            if _RECENT[0] <= middle / per_day < _RECENT[1]:
                                units[name] = unit
    return units


def _check_types_stay(old: StoredSchema, new: StoredSchema) -> None:
    """Refuse a merged schema that has lost a required field, an order or the type of text."""
    if optional := sorted({*required_fields(old.schema)} - {*required_fields(new.schema)}):
        raise SchemaError(f"{optional[0]!r} is required in the folder, but the new rows lack it")
    if unordered := sorted(old.ordered - new.ordered):
        raise SchemaError(f"the categories of {unordered[0]!r} have another order in the folder")
    before, after = (feature_leaves((x.name, x.type) for x in y.schema) for y in (old, new))
    for name in sorted(before.keys() & after.keys()):
        if before[name] in STRING_TYPES and after[name] in BINARY_TYPES:
            raise SchemaError(f"{name!r} is text in the folder but bytes in the new rows")


def find_kinds(
    names: Collection[str], shards: Sequence[File]
) -> Iterator[tuple[str, Storage, str]]:
    """Each of these features that the shards have, with its kind and the URL that showed it.

    A feature is found in the stored columns, or else in the first record that has it.
    """
    unseen = set(names)

    def see(types: Mapping[str, FeatureType], url: str) -> Iterator[tuple[str, Storage, str]]:
        for name in sorted(unseen.intersection(types)):
            if (found := types[name]).kind:
                unseen.remove(name)
                yield name, Storage(found.kind, found.depth == SEQUENCE), url

    stored = find_columns(shards, IndexLocator()) if unseen and shards else {}
    for file, facts in {facts.types: (file, facts) for file, facts in stored.items()}.values():
        yield from see(facts.feature_types(file.url), file.url)
    for file in newest_first(x for x in shards if x not in stored and x.size != 0):
        if not unseen:
            return
        with blocks_of(file) as blocks:
            for block in blocks:
                found = ScanBlock.of(block, file, 0)
                decoded = EXAMPLES.decode_columns(
                    [found.payloads],
                    found.origins.reference,
                    unseen,
                    skip_errors=True,
                    types_only=True,
                )
                yield from see(decoded.types, file.url)
                if not unseen:
                    return


def are_empty(shards: Collection[File]) -> bool:
    """Whether no shard has a record. Only those as small as an empty compressed file are read."""

    def is_empty(file: File) -> bool:
        if file.size == 0 or codec_for_writing("infer", file.name) == "none":
            return file.size == 0
        return not has_a_record(file)

    are_small = all(x.size is not None and x.size <= _LARGEST_EMPTY_SHARD for x in shards)
    return are_small and all(map(is_empty, shards))


def refresh_catalog(
    home: IndexPath,
    list_shards: Callable[[], Sequence[File]],
    earlier: Sequence[File],
    indexing: Indexing,
) -> None:
    """Bring the manifests and the key indexes up to date from the shards' own indexes.

    This also restores the rows that one of two concurrent jobs has written over.
    """
    try:
        segments = {key: stored_segments(home, key) for key in sorted(indexing.keys, key=repr)}
        if shards := sorted(list_shards(), key=lambda file: file.path):
            _refresh_manifests(shards)
            for key, stored in segments.items():
                update_segments(catalog_of(FileSet(shards)), key, stored, earlier)
    except (OSError, TFRecordError) as error:
        warn(f"the shards were written, but an index could not be stored ({error})")


def _refresh_manifests(shards: Sequence[File]) -> None:
    locator = IndexLocator()

    def look_up(file: File) -> Indexed | None:
        index = fresh_index(file, locator.sidecar(file))
        return Indexed.of(file, index) if index else None

    summaries = dict(zip(shards, manifest_summaries(shards, locator), strict=True))
    absent = newest_first(file for file in shards if not summaries[file])
    found = list(filter(None, map_all(look_up, absent[:_MOST_PROBES], REQUESTS_AT_ONCE)))
    known = {**summaries, **{indexed.file: indexed.summary for indexed in found}}
    columns = find_columns(newest_first(shards), locator)
    indexed = (Indexed(file, x, columns.get(file)) for file, x in known.items() if x)
    write_manifests(indexed, {file.name for file in shards}.__contains__)
