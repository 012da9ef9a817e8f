"""A source read as a table: it settles the types, prunes files, and plans the scan."""

import contextlib
import copy
import functools
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Self, TypeVar

import pyarrow as pa

from tfrecord_fs._base.errors import ReportOnce, SchemaError
from tfrecord_fs._formats.example.arrays import empty_table
from tfrecord_fs._formats.example.feature_types import LIST, SCALAR
from tfrecord_fs._formats.example.payloads import joined_needs
from tfrecord_fs._query.arrow.batches import decode_table, first_rows
from tfrecord_fs._query.arrow.schema import ResolvedSchema, SampleError, SeenTypes, resolve_schema
from tfrecord_fs._query.planner.inference import (
    sampled_types,
    scanned_types,
    start_pipe,
    stored_types,
    without_columns,
)
from tfrecord_fs._query.planner.planner import ScanPlan, plan_scan
from tfrecord_fs._query.schemas.described import described_options, with_stored_encodings
from tfrecord_fs._query.schemas.flattening import SEPARATOR, leaf_type
from tfrecord_fs._query.schemas.options import TableOptions
from tfrecord_fs._shards.sources.blocks import ScanBlock
from tfrecord_fs._shards.sources.fileset import FileSet
from tfrecord_fs._shards.sources.keywords import Filters, ReaderOptions
from tfrecord_fs._shards.sources.opening import Source, open_with_filters
from tfrecord_fs._shards.sources.tfds.folder import UnnamedSplit
from tfrecord_fs._storage.store import File

# Arrow's compute, dataset and Parquet modules are slow to import, and a plain read needs none.
if TYPE_CHECKING:
    from tfrecord_fs._query.filters.filters import Filter, TypedFilter
    from tfrecord_fs._query.planner.routes import Pushdown
    from tfrecord_fs._query.planner.stored_view import StoredViewScan
    from tfrecord_fs._query.stored_columns.facts import ColumnFacts
    from tfrecord_fs._shards.sources.views import View

T = TypeVar("T")


def _parsed(filters: Filters) -> "Filter | None":
    if filters is None:
        return None
    from tfrecord_fs._query.filters.filters import parse_filters

    return parse_filters(filters)


class Query:
    """Some columns of the rows that match a filter. What it learns of the source, it learns once.

    Types come from a stored schema, else from the stored columns, and otherwise from a sample. A
    record that contradicts a sample is a `SampleError`, after which `retrying` reads every record
    for the exact types and starts again.
    """

    def __init__(
        self, source: FileSet, filters: Filters = None, columns: Iterable[str] | None = None
    ) -> None:
        """`columns` takes the place of those that the source's description has chosen."""
        description = source.description
        options = TableOptions.of(**description.table_shape, format=description.format)
        options = options if columns is None else options.choosing(columns)
        if filters is not None or options.features != frozenset():
            options = described_options(options, source)
        self.source, self.options, self._filter_options = source, options, options
        self.filter = _parsed(filters)
        self._sections: set[str] = set()  # of an index that the search for columns has seen
        self._seen: SeenTypes | None = None
        self._schema: ResolvedSchema | None = None
        self._pipe: Generator[ScanBlock, None, None] | None = None

    @classmethod
    def open(
        cls, source: Source, options: ReaderOptions, unnamed_split: UnnamedSplit = "refuse"
    ) -> Self:
        """From the arguments that every table reader takes."""
        return cls(*open_with_filters(source, options, unnamed_split))

    def with_stored_encodings(self) -> "Query":
        """This query with described features as they are stored. The filter still decodes them."""
        query = copy.copy(self)
        query.options = with_stored_encodings(self.options)
        return query

    def choosing(self, columns: Iterable[str]) -> "Query":
        """This query with other columns."""
        query = copy.copy(self)
        query.options, query._schema = self.options.choosing(columns), None
        return query

    def without_loss(self) -> "Query":
        """This query for a copy, which refuses to drop unknown fields unless `columns` chose."""
        format = self.options.format
        if not format.message or self.options.columns is not None:
            return self
        query = copy.copy(self)
        query.options = replace(self.options, format=replace(format, refuses_unknown=True))  # type: ignore[type-var]
        query.stored, query._schema = {}, None  # Stored columns do not show unknown fields.
        return query

    def filter_without_records(self) -> "TypedFilter | None":
        """The filter with its types, if it looks at added columns alone."""
        added = self._filter_options.added
        if not (added and self.filter and self.filter.names):
            return None
        typed = self._typed(self.filter)
        return typed if set(typed.schema.schema.names) <= set(added.schema.names) else None

    def narrowed(self, columns: Sequence[str] | None = None, filters: Filters = None) -> "Query":
        """This query with fewer of its columns and a further filter on them, as engines push."""
        schema, own, further = self.schema(), self.filter, _parsed(filters)
        query = copy.copy(self)
        query.stored, query.filter = (
            self.stored,
            own & further if own and further else own or further,
        )
        skips = self.source.options.on_damage is not None
        # An engine asks for `select *` by naming every column. That read is not narrowed, so that
        # a feature which the sample missed is an error and is not left out.
        if columns is not None and not (columns and set(columns) == set(schema.schema.names)):
            query._schema = schema.select(columns, skips)
        return query

    def over(self, source: FileSet) -> "Query":
        """This query on another view of the same files."""
        query = copy.copy(self)
        query.source = source
        return query

    @functools.cached_property
    def stored(self) -> Mapping[File, "ColumnFacts"]:
        """The facts of the files that have stored columns which this query may trust."""
        from tfrecord_fs._query.stored_columns.manifest import find_columns
        from tfrecord_fs._shards.index.parts import SECTION as PARTS

        options = self.source.options
        found = find_columns(self.source.files, options.locator, self._sections)
        if any(facts.has_parts for facts in found.values()):
            self._sections.add(PARTS)
        fingerprint = self.options.format.fingerprint
        found = {file: x for file, x in found.items() if x.message == fingerprint}
        return {file: x for file, x in found.items() if x.verified or not options.checksums}

    def schema(self) -> ResolvedSchema:
        """The schema of `batches`, from the stored types or a sample."""
        self._schema = self._schema or self._resolve(self.options, small_sample=False)
        return self._schema

    def exact_schema(self, limit: int | None = None) -> ResolvedSchema:
        """The schema that fits every record, or the first `limit`."""
        is_stored = self.options.has_stored_schema and self.options.schema is not None
        if is_stored or self.options.format.message:
            return self.schema()
        seen = None
        if limit is None and self.source.view is None:
            seen = stored_types(self.source.files, self._inferred, self.stored)
        if seen is None or seen.is_sample:
            seen = scanned_types(self.source, self._inferred, limit)
        return resolve_schema(self.options, self.source.files, seen)

    def plan(self, task_bytes: int | None = None, may_cut: bool = True) -> ScanPlan:
        """The tasks that give the matching records. `table_plan` gives them as batches."""
        return self._plan(task_bytes, may_cut, self.options.needs_numbers)

    def table_plan(self, task_bytes: int | None = None, may_cut: bool = True) -> ScanPlan:
        schema = self.schema()
        plan = self._plan(task_bytes, may_cut, schema.options.needs_numbers, schema)
        return plan.with_schema(schema)

    def stored_scan(self, view: "View", schema: ResolvedSchema) -> "StoredViewScan | None":
        """What reads records of a view from stored columns, if those have the whole schema."""
        if not self.stored:
            return None
        from tfrecord_fs._query.planner.routes import Pushdown, Route
        from tfrecord_fs._query.planner.stored_view import StoredViewScan

        pushdown = Pushdown(None, {}, self.stored)
        routes = {pushdown.route(x, schema) for x in self.source.whole_files() if x.file.size}
        is_stored = routes == {Route.COLUMNS}
        return StoredViewScan(view, pushdown, self.source.options) if is_stored else None

    def batches(self, limit: int | None = None) -> Generator[pa.RecordBatch, None, None]:
        """The first `limit` rows or all, in the types of `schema`."""
        return first_rows(self.table_plan().batches(parallel=limit is None), limit)

    def reader(self) -> pa.RecordBatchReader:
        return pa.RecordBatchReader.from_batches(self.schema().schema, self.batches())

    def table(self, limit: int | None = None) -> pa.Table:
        """The first `limit` rows or all, in types that fit each of them."""
        if limit == 0:
            return empty_table(self.schema().schema)
        return self.retrying(functools.partial(self._table, limit))

    def count(self) -> int:
        return self.retrying(lambda: self._plan(None, True, False, counts=True).count())

    def retrying(self, run: Callable[[], T]) -> T:
        """Call `run`, and once more with the exact types if a sample misled it."""
        options = self.source.options
        once = ReportOnce(options.on_damage) if options.on_damage else None
        self.source = self.source.with_options(on_damage=once)
        try:
            return run()
        except SampleError:
            if not self.source.is_repeatable:
                raise
        if once:
            once.redo()
        self._seen = scanned_types(self.source.quiet(), self._inferred)
        self._schema = None
        return run()

    def _table(self, limit: int | None) -> pa.Table:
        if self.options.format.message:
            self.schema()  # A misspelled field is refused before anything is read.
        may_use_stored = self.filter is not None or self.options.columns is not None
        if may_use_stored and (self.stored or self._has_parts):
            return pa.Table.from_batches(self.batches(limit), self.schema().schema)
        plan, source = self.plan(), self.source
        with contextlib.closing(plan.blocks(parallel=limit is None)) as blocks:
            # A filter's sample also saw records that do not match, and they have types too.
            seen = self._seen or SeenTypes({}, 0, is_sample=self.filter is not None)
            table = decode_table(
                self.options, source.files, blocks, source.options.on_damage, seen, limit
            )
        is_subset = source.view is not None or self.filter is not None
        return table if len(table) or not is_subset else empty_table(self.schema().schema)

    def _plan(
        self,
        task_bytes: int | None,
        may_cut: bool,
        numbered: bool,
        schema: ResolvedSchema | None = None,
        counts: bool = False,
    ) -> ScanPlan:
        """A plan that gives rows in a `schema`, that only `counts`, or else that gives payloads."""
        pushdown, source = None, self.source
        if self.filter is not None or (schema and self.stored):
            pushdown = self._pushdown(numbered)
        typed = pushdown.filter if pushdown else None
        is_choice = schema.options.columns is not None if schema else counts and typed
        if is_choice and self._has_parts:
            needs = [x.needed for x in (schema, typed and typed.schema) if x]
            source = source.with_options(needed=joined_needs(needs))
        return plan_scan(source, task_bytes, may_cut, pushdown, self._pipe)

    @functools.cached_property
    def _has_parts(self) -> bool:
        """Whether some file is known to have parts. It costs no request beyond `stored`."""
        from tfrecord_fs._shards.index.parts import SECTION
        from tfrecord_fs._shards.index.parts_catalog import has_cached_parts

        _ = self.stored  # Finding the stored columns fills in the sections.
        return SECTION in self._sections or has_cached_parts(self.source.files[0])

    def _pushdown(self, numbered: bool) -> "Pushdown":
        from tfrecord_fs._query.planner.pruning import file_verdicts
        from tfrecord_fs._query.planner.routes import Pushdown

        if self.filter is None:
            return Pushdown(None, {}, self.stored, numbered)
        typed = self._typed(self.filter)
        verdicts = file_verdicts(typed, self.source.files, self.stored)
        return Pushdown(
            typed, verdicts, self.stored, numbered or typed.schema.options.needs_numbers
        )

    def _typed(self, filter: "Filter") -> "TypedFilter":
        from tfrecord_fs._query.filters.filters import TypedFilter

        is_message = self.options.format.message is not None
        names = map(".".join, filter.paths) if is_message else filter.names
        options = self._filter_options.choosing(names)
        if {*self._folders, *options.overrides} >= (options.features or set()) and not self._seen:
            schema = resolve_schema(options, self.source.files, SeenTypes({}, 0))
        else:
            schema = self._resolve(options, small_sample=True)
        # An inferred feature that is used as a list is decoded as one, to tell empty from missing.
        types, single, url = dict(schema.types), set(), self.source.files[0].url
        for path in filter.list_paths:
            name = SEPARATOR.join(path)
            if name in types and types[name].depth == SCALAR and not options.lists:
                types[name] = types[name]._replace(depth=LIST)
                single.add(path)
        if single:
            schema = resolve_schema(options, self.source.files, SeenTypes(types, 0))
        try:
            typed = TypedFilter(filter.fitted(schema.schema, url, single), schema, url)
            typed.check()
        except SchemaError as error:
            has_no_type = pa.null() in map(leaf_type, schema.schema.types)
            if self._seen and self._seen.is_sample and has_no_type:
                raise SampleError(
                    f"{error}. The types came from a sample; give them with schema="
                ) from None
            raise
        return typed

    @functools.cached_property
    def _folders(self) -> Mapping[str, pa.DataType]:
        """The keys that are columns whatever features the records have."""
        from tfrecord_fs._query.schemas.hive import folder_types

        return folder_types(self.source.files, is_feature=lambda key: True)

    def _resolve(self, options: TableOptions, small_sample: bool) -> ResolvedSchema:
        is_given = options.schema is not None or options.features == frozenset()
        if self._seen is None and not (is_given or options.format.message):
            self._seen = self._sampled_types(small_sample)
        return resolve_schema(options, self.source.files, self._seen or SeenTypes({}, 0))

    @property
    def _inferred(self) -> TableOptions:
        """The options whose features need types: the table's and the filter's."""
        if self.filter is None or self.options.columns is None:
            return self.options
        return self._filter_options.choosing([*self.options.columns, *self.filter.names])

    def _sampled_types(self, small: bool) -> SeenTypes:
        """The stored types, merged with those of a sample from the other files."""
        known = stored_types(self.source.files, self._inferred, self.stored)
        if not known.is_sample:
            return known
        files = without_columns(self._unpruned_files(), self.stored)
        files = files or without_columns(self.source.files, self.stored)[:1]
        source, blocks = replace(self.source, files=files, counts=None, view=None), None
        if not source.is_repeatable:
            blocks, self._pipe = start_pipe(self.source)
        return sampled_types(source, self._inferred, known, small, blocks)

    def _unpruned_files(self) -> Sequence[File]:
        """The files that the filter's terms on folder names leave."""
        files = self.source.files
        if not (on_folders := self.filter and self.filter.restricted(self._folders.__contains__)):
            return files
        from tfrecord_fs._query.planner.pruning import file_verdicts

        verdicts = file_verdicts(self._typed(on_folders), files, {})
        return [file for file in files if verdicts.get(file) is not False]
