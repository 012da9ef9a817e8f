"""Runs a task that has a filter or stored columns, by the cheapest route for each of its files."""

import contextlib
import enum
import functools
import itertools
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from tfrecord_fs._query.arrow.batches import decode_batches
from tfrecord_fs._query.arrow.schema import ResolvedSchema
from tfrecord_fs._query.filters.filters import TypedFilter
from tfrecord_fs._query.filters.matching import matching_blocks
from tfrecord_fs._query.planner.stored import StoredPart, StoredReader, covers, fetch_matches
from tfrecord_fs._query.planner.stream import count_records, stream_blocks
from tfrecord_fs._query.stored_columns.facts import ColumnFacts
from tfrecord_fs._shards.sources.blocks import ScanBlock
from tfrecord_fs._shards.sources.fileset import ReadOptions
from tfrecord_fs._shards.stream import Fragment
from tfrecord_fs._storage.store import File

Blocks = Generator[ScanBlock, None, None]


class Route(enum.Enum):
    SKIP = "no record matches, so the file is only counted"
    STREAM = "every record is wanted"
    SCAN = "the file is streamed, and the filter's features are decoded first"
    FETCH = "stored columns find the matches, which are then fetched"
    COLUMNS = "stored columns answer alone"


@dataclass(frozen=True, repr=False)
class Pushdown:
    """A task's filter, and what the planner knows about its files.

    Attributes:
        verdicts: True for a file in which every record matches, and False where none does.
        stored: The facts of the files that have stored columns.
        numbered: Whether rows need their true `__index`, so that skipped files must be counted.
    """

    filter: TypedFilter | None
    verdicts: Mapping[File, bool] = field(default_factory=dict)
    stored: Mapping[File, ColumnFacts] = field(default_factory=dict)
    numbered: bool = False

    def keeps(self, fragment: Fragment) -> bool:
        return self.numbered or self.verdicts.get(fragment.file) is not False

    def for_fragments(self, fragments: Sequence[Fragment]) -> "Pushdown":
        """Only what one task needs, so that its pickle does not grow with the data set."""
        files = [fragment.file for fragment in fragments]
        verdicts = {file: self.verdicts[file] for file in files if file in self.verdicts}
        stored = {file: self.stored[file] for file in files if file in self.stored}
        return replace(self, verdicts=verdicts, stored=stored)

    def route(self, fragment: Fragment, schema: ResolvedSchema | None) -> Route:
        """How to get a fragment's rows in a schema or, without one, its records."""
        verdict = True if self.filter is None else self.verdicts.get(fragment.file)
        if verdict is False:
            return Route.SKIP
        facts = self.stored.get(fragment.file)
        # Only a scan reports that a file is not as long as its metadata declares.
        if facts and not (fragment.is_whole and fragment.records not in (None, facts.records)):
            typed = None if verdict else self.filter
            needed = [x for x in (schema, typed and typed.schema) if x]
            if schema and all(covers(facts, x, name) for x in needed for name in x.schema.names):
                return Route.COLUMNS
            if typed and typed.filter.restricted(functools.partial(covers, facts, typed.schema)):
                return Route.FETCH
        return Route.STREAM if verdict else Route.SCAN

    def filtered(self, blocks: Blocks, options: ReadOptions) -> Blocks:
        if self.filter is None:
            return blocks
        return matching_blocks(self.filter, blocks, options.on_damage)


class RoutedScan:
    """One run over some fragments. It numbers the records that it skips as well as the others."""

    def __init__(
        self, pushdown: Pushdown, options: ReadOptions, first_index: int, parallel: bool
    ) -> None:
        self._pushdown, self._options, self._parallel = pushdown, options, parallel
        self._index = first_index

    def blocks(self, fragments: Sequence[Fragment]) -> Blocks:
        for route, some in self._by_route(fragments, None):
            yield from self._blocks(route, some)

    def batches(
        self, fragments: Sequence[Fragment], schema: ResolvedSchema
    ) -> Generator[pa.RecordBatch, None, None]:
        decode = functools.partial(decode_batches, schema, on_damage=self._options.on_damage)
        routes = self._by_route(fragments, schema)
        for is_stored, group in itertools.groupby(routes, lambda x: x[0] is Route.COLUMNS):
            if is_stored:
                yield from self._stored_batches(next(group)[1], schema, decode)
            else:
                yield from decode(block for x in group for block in self._blocks(*x))

    def count(self, fragments: Sequence[Fragment], no_columns: ResolvedSchema) -> int:
        """The number of matches. A file in which all match is counted by its index."""
        count = 0
        for route, some in self._by_route(fragments, no_columns):
            if route is Route.STREAM:
                count += self._pass_over(some)
            else:
                count += sum(map(len, self.batches(some, no_columns)))
        return count

    def _by_route(
        self, fragments: Sequence[Fragment], schema: ResolvedSchema | None
    ) -> Iterator[tuple[Route, list[Fragment]]]:
        """Neighbouring fragments that take the same route, and so share their read-ahead."""
        by_route = itertools.groupby(fragments, lambda x: self._pushdown.route(x, schema))
        return ((route, list(some)) for route, some in by_route)

    def _blocks(self, route: Route, fragments: Sequence[Fragment]) -> Blocks:
        pushdown, options = self._pushdown, self._options
        if route is Route.SKIP:
            if pushdown.numbered:
                self._pass_over(fragments, quietly=True)
        elif route is Route.STREAM:
            yield from self._stream(fragments)
        elif route is Route.SCAN:
            yield from pushdown.filtered(self._stream(fragments), options)
        else:
            parts = self._parts(fragments)
            with contextlib.closing(StoredReader(options, pushdown.filter).matches(parts)) as found:
                # Stored columns may decide only some terms, so the records are filtered again.
                yield from pushdown.filtered(fetch_matches(parts, found, options), options)

    def _stream(self, fragments: Sequence[Fragment]) -> Blocks:
        blocks = stream_blocks(fragments, self._options, self._index, self._parallel)
        with contextlib.closing(blocks):
            for block in blocks:
                self._index += len(block)
                yield block

    def _stored_batches(
        self,
        fragments: Sequence[Fragment],
        schema: ResolvedSchema,
        decode: Callable[[Blocks], Iterator[pa.RecordBatch]],
    ) -> Iterator[pa.RecordBatch]:
        pushdown, options, parts = self._pushdown, self._options, self._parts(fragments)
        found = StoredReader(options, pushdown.filter, schema).matches(parts)
        with contextlib.closing(found):
            for is_ready, some in itertools.groupby(found, lambda x: x.batch is not None):
                if is_ready:
                    yield from (matches.batch for matches in some)
                else:
                    yield from decode(
                        pushdown.filtered(fetch_matches(parts, some, options), options)
                    )

    def _parts(self, fragments: Sequence[Fragment]) -> list[StoredPart]:
        parts = []
        for fragment in fragments:
            file, first = fragment.file, fragment.first_record
            facts, all_match = self._pushdown.stored[file], self._pushdown.verdicts.get(file, False)
            count = facts.records if fragment.records is None else fragment.records
            parts.append(
                StoredPart(file, facts, range(first, first + count), self._index, all_match)
            )
            self._index += count
        return parts

    def _pass_over(self, fragments: Sequence[Fragment], quietly: bool = False) -> int:
        """Count some fragments' records, and continue the numbering after them."""
        stored = self._pushdown.stored
        known = [x for x in fragments if x.file in stored and x.is_whole]
        others = [x for x in fragments if x.file not in stored or not x.is_whole]
        count = sum(stored[fragment.file].records for fragment in known)
        count += count_records(others, self._options.quiet() if quietly else self._options)
        self._index += count
        return count
