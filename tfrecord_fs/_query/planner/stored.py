"""The executor for shards with stored columns: it filters there, and fetches only the matches."""

import contextlib
import functools
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfrecord_fs._base.config import settings
from tfrecord_fs._base.dealer import in_groups
from tfrecord_fs._base.errors import warn
from tfrecord_fs._base.threads import MOST_STREAMING_WORKERS, map_ahead
from tfrecord_fs._formats.example.feature_types import SCALAR, Kind
from tfrecord_fs._query.arrow.decode import fit_stored
from tfrecord_fs._query.arrow.schema import ResolvedSchema
from tfrecord_fs._query.filters.filters import TypedFilter
from tfrecord_fs._query.planner.fetch import fetch_blocks
from tfrecord_fs._query.planner.pruning import guarantee
from tfrecord_fs._query.schemas.options import RECORD
from tfrecord_fs._query.stored_columns.facts import ColumnFacts, columns_path
from tfrecord_fs._query.stored_columns.parquet import ColumnFile
from tfrecord_fs._shards.index.container import BadIndexError
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.sources.blocks import Origins, ScanBlock
from tfrecord_fs._shards.sources.fileset import FileSet, ReadOptions
from tfrecord_fs._shards.sources.tfrecords import TFRecords
from tfrecord_fs._shards.sources.views import Selected
from tfrecord_fs._storage.store import File

_FILES_AHEAD, _GROUPS_AHEAD = 32, 16
_GROUP_ROWS = 1 << 16
_NUMBER_BYTES = 8
_FETCHED_AT_ONCE = 1 << 16


def covers(facts: ColumnFacts, schema: ResolvedSchema, name: str) -> bool:
    """Whether a column can be given without reading the shard."""
    return name != RECORD and all(map(facts.has, schema.options.leaves_of(name)))


def _features(schema: ResolvedSchema | None) -> list[str]:
    if schema is None:
        return []
    return list(dict.fromkeys(x for y in schema.schema.names for x in schema.options.leaves_of(y)))


class StoredPart(NamedTuple):
    """Some records of a shard that has stored columns, and the first one's `__index`.

    `chosen` has the rising numbers of those that are wanted, unless all are.
    """

    file: File
    facts: ColumnFacts
    records: range
    first_index: int
    all_match: bool
    chosen: Int64s | None = None

    def wanted_in(self, records: range) -> Int64s:
        if self.chosen is None:
            return np.arange(records.start, records.stop)
        return self.chosen[slice(*np.searchsorted(self.chosen, [records.start, records.stop]))]


class Candidates(NamedTuple):
    """Records of one part that may match, and their batch if stored columns could give it."""

    part: StoredPart
    records: Int64s
    batch: pa.RecordBatch | None = None


class _Group(NamedTuple):
    """Rows to read at once. `columns` is None if no stored column is needed or usable."""

    part: StoredPart
    records: range
    columns: ColumnFile | None = None
    number: int = 0
    fault: BadIndexError | None = None


@dataclass(frozen=True)
class StoredReader:
    """Applies a filter to stored columns. With a `schema`, it also gives the matching rows."""

    options: ReadOptions
    filter: TypedFilter | None
    schema: ResolvedSchema | None = None

    def matches(self, parts: Sequence[StoredPart]) -> Generator[Candidates, None, None]:
        """The candidates of each row group in order. Unusable columns leave all as candidates."""
        is_remote = parts[0].file.store.concurrent
        group_bytes = max(map(self._group_bytes, parts))
        ahead = min(max(settings.read_ahead_bytes // (group_bytes + 1), 2), _GROUPS_AHEAD)
        opened = map_ahead(self._groups, parts, _FILES_AHEAD if is_remote else 1, _FILES_AHEAD)
        groups = (group for groups in opened for group in groups)
        workers = ahead if is_remote else min(settings.threads, MOST_STREAMING_WORKERS)
        results = map_ahead(self._read, groups, workers, ahead)
        warned = False
        with contextlib.closing(opened), contextlib.closing(results):
            for matches, fault in results:
                if fault and not warned:
                    warned = True
                    warn(
                        f"{fault}; the shard is read instead. Store the columns again with "
                        "`tfrecord-fs index --force --columns`"
                    )
                if len(matches.records):
                    yield matches

    def row_bytes(self, facts: ColumnFacts) -> int:
        """About the memory that one row of the schema takes."""
        names = [name for name in _features(self.schema) if name in facts.kinds]
        size = _NUMBER_BYTES * (len(self.schema.schema) if self.schema else 1)
        if all(facts.kinds[x][0] != Kind.BYTES and facts.kinds[x][1] == SCALAR for x in names):
            return size
        return size + max(facts.group_bytes // _GROUP_ROWS, facts.size // (facts.records or 1))

    def _group_bytes(self, part: StoredPart) -> int:
        """About the most memory that the wanted columns of one of a part's row groups take."""
        schemas = [x.schema for x in (self.schema, self.filter and self.filter.schema) if x]
        size = min(len(part.records), _GROUP_ROWS) * sum(map(len, schemas)) * _NUMBER_BYTES
        kinds = (part.facts.kinds[name] for name in self._names(part))
        is_numbers = all(kind != Kind.BYTES and depth == SCALAR for kind, depth, *_ in kinds)
        return size if is_numbers else max(size, part.facts.group_bytes)

    def _filter_for(self, part: StoredPart) -> TypedFilter | None:
        if self.filter is None or part.all_match:
            return None
        return self.filter.restricted(functools.partial(covers, part.facts, self.filter.schema))

    def _names(self, part: StoredPart) -> list[str]:
        """The stored features that the filter or the schema needs."""
        typed = self._filter_for(part)
        wanted = {*_features(typed.schema if typed else None), *_features(self.schema)}
        return [name for name in part.facts.stored if name in wanted]

    def _groups(self, part: StoredPart) -> list[_Group]:
        """Open a part's columns, and leave out the row groups whose bounds rule out a match."""
        fault = None
        if self._names(part):
            try:
                return self._row_groups(part)
            except BadIndexError as error:
                fault = error
        starts = range(0, len(part.records), _GROUP_ROWS)
        return [_Group(part, part.records[n : n + _GROUP_ROWS], fault=fault) for n in starts]

    def _row_groups(self, part: StoredPart) -> list[_Group]:
        index_path = self.options.locator.sidecar(part.file)
        assert index_path
        columns, wanted = ColumnFile(columns_path(index_path), part.facts), part.records
        verdicts: Sequence[bool | None] = [None] * len(columns.groups)
        if len(columns.groups) > 1 and (typed := self._filter_for(part)):
            known = [guarantee(typed, part.file, part.facts, bounds) for bounds in columns.bounds]
            verdicts = typed.verdicts(known)
        groups = []
        for number, (rows, verdict) in enumerate(zip(columns.groups, verdicts, strict=True)):
            shared = range(max(rows.start, wanted.start), min(rows.stop, wanted.stop))
            is_wanted = shared and (part.chosen is None or len(part.wanted_in(shared)))
            if is_wanted and verdict is not False:
                groups.append(_Group(part, shared, columns, number))
        return groups

    def _read(self, group: _Group) -> tuple[Candidates, BadIndexError | None]:
        part, records = group[:2]
        numbers = part.wanted_in(records)
        if group.fault or not len(numbers):
            return Candidates(part, numbers), group.fault
        try:
            arrays = self._arrays(group)
        except BadIndexError as error:
            return Candidates(part, numbers), error
        shift = part.first_index - part.records.start
        origins = Origins(
            [part.file], None, records, range(records.start + shift, records.stop + shift)
        )
        types = part.facts.feature_types(part.file.url)
        if len(numbers) < len(records):
            rows = numbers - records.start
            origins = origins.take(rows)
            arrays = {name: array.take(rows) for name, array in arrays.items()}
        if typed := self._filter_for(part):
            rows = typed.rows(fit_stored(typed.schema, arrays, types, origins))
            numbers, origins = numbers[rows], origins.take(rows)
            arrays = {name: array.take(rows) for name, array in arrays.items()}
        batch = (
            fit_stored(self.schema, arrays, types, origins)
            if self.schema and len(numbers)
            else None
        )
        return Candidates(part, numbers, batch), None

    def _arrays(self, group: _Group) -> dict[str, pa.Array]:
        if group.columns is None:
            return {}
        skipped = group.records.start - group.columns.groups[group.number].start
        arrays = group.columns.read(group.number, self._names(group.part))
        return {name: array.slice(skipped, len(group.records)) for name, array in arrays.items()}


def fetch_matches(
    parts: Sequence[StoredPart], found: Iterable[Candidates], options: ReadOptions
) -> Generator[ScanBlock, None, None]:
    """The records of the candidates found in some parts, from many shards concurrently."""
    files, counts = [part.file for part in parts], [part.facts.records for part in parts]
    records = TFRecords(FileSet(files, replace(options, progress=False), counts))
    starts = dict(zip(map(id, parts), records.numbering.starts(), strict=False))
    shifts = np.array([part.first_index - part.records.start for part in parts])
    for some in in_groups(found, lambda x: len(x.records), _FETCHED_AT_ONCE, 8 * _FILES_AHEAD):
        chosen = Selected(records, np.concatenate([x.records + starts[id(x.part)] for x in some]))
        with contextlib.closing(fetch_blocks(chosen, options.on_damage, options.needed)) as blocks:
            for block in blocks:
                indices = block.origins.records + shifts[block.origins.file_numbers]
                yield replace(block, origins=replace(block.origins, indices=indices))
