"""A query that an engine narrows and runs any number of times, also concurrently."""

import contextlib
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from tfrecord_fs._base.arguments import check_count
from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._query.arrow.batches import first_rows
from tfrecord_fs._query.filters.filters import Filter, all_of
from tfrecord_fs._query.planner.query import Query
from tfrecord_fs._query.schemas.taking import take_rows

Batches = Generator[pa.RecordBatch, None, None]


@dataclass(frozen=True, repr=False, eq=False)
class EngineScan:
    """The first `limit` rows of a query, and of those the ones that match `condition`."""

    query: Query
    limit: int | None = None
    condition: pc.Expression | None = None

    @classmethod
    def of(cls, query: Query, limit: int | None) -> Self:
        check_count("limit", limit, 0)
        if not query.source.is_repeatable:
            raise ValueError("a pipe can be read only once, unlike a scan; save it to a file")
        scan = cls(query, limit)
        # This settles the types and refuses a bad filter, so that no run has to change `query`.
        query.narrowed().table_plan()
        return scan

    @property
    def schema(self) -> pa.Schema:
        return self.query.schema().schema

    @property
    def url(self) -> str:
        return self.query.source.files[0].url

    def names_for_counting(self) -> list[str]:
        """The columns with a stored one first, because engines count by reading the first."""
        stored = self.query.stored.values()

        def cost(field: pa.Field) -> tuple[int, bool]:
            shards = sum(field.name in facts.stored for facts in stored)
            return -shards, bool(shards) and not pa.types.is_primitive(field.type)

        first = [field.name for field in sorted(self.schema, key=cost)[:1]]
        return list(dict.fromkeys([*first, *self.schema.names]))

    def where(self, condition: pc.Expression | None) -> Self:
        if condition is None:
            return self
        if not isinstance(condition, pc.Expression):
            kind = type(condition).__name__
            raise TypeError(f"a scan's filter is a pyarrow.compute.Expression, not {kind}")
        self.check_names(Filter.of(condition).names)
        return replace(self, condition=all_of([self.condition, condition]))

    def check_names(self, names: Iterable[str]) -> None:
        if unknown := sorted(set(names) - set(self.schema.names)):
            raise SchemaError(f"{self.url}: the scan has no column {unknown[0]!r}")

    def batches(self, columns: Sequence[str], limit: int | None = None) -> Batches:
        """Some columns of the first `limit` rows. Nothing is read before the first is asked for."""
        parallel = limit is None and self.limit is None
        if self.limit is None or self.condition is None:
            batches = first_rows(self._read(columns, self.condition, parallel), self.limit)
        else:
            batches = self._filtered_after_limit(columns, Filter.of(self.condition))
        return first_rows(batches, limit)

    def count(self) -> int:
        # Only decoding finds the records that `on_error` skips.
        if self.limit is not None or self.query.source.options.on_damage:
            return sum(map(len, self.batches([])))
        return self.query.narrowed([], self.condition).count()

    def _read(
        self, columns: Sequence[str], condition: pc.Expression | None, parallel: bool
    ) -> Batches:
        plan = self.query.narrowed(list(dict.fromkeys(columns)), condition).table_plan()
        with contextlib.closing(plan.batches(parallel)) as batches:
            for batch in batches:
                yield batch.select(columns)

    def _filtered_after_limit(self, columns: Sequence[str], condition: Filter) -> Batches:
        condition = condition.fitted(self.schema, self.url)
        names = list(dict.fromkeys([*columns, *condition.names]))
        with contextlib.closing(first_rows(self._read(names, None, False), self.limit)) as batches:
            for batch in batches:
                rows = condition.matching_rows(batch, self.url)
                chosen = batch.select(columns)
                yield take_rows(chosen, rows) if columns else chosen[: len(rows)]
