"""A `filters` argument as an Arrow expression, which Arrow itself evaluates and simplifies."""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset
import pyarrow.fs
import pyarrow.parquet as pq
from pyarrow import acero

from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._formats.example.arrays import Offsets
from tfrecord_fs._query.arrow.encode import empty_batch
from tfrecord_fs._query.arrow.schema import ResolvedSchema
from tfrecord_fs._query.filters.expressions import (
    column_names,
    conjuncts,
    function_names,
    has_nan_literal,
    serialized_size,
    with_typed_literals,
)
from tfrecord_fs._query.schemas.unifying import schema_without_views
from tfrecord_fs._shards.sources.keywords import Filters

_FORMS = (
    "filters takes (name, operator, value) tuples, lists of them, or a pyarrow.compute.Expression"
)
_LARGEST_PRUNED_TERM = 128 << 10  # about 200 comparisons, or a set of 16,000 integers
_ARROW_ERRORS = (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError)


def parse_filters(filters: Filters) -> pc.Expression | None:
    """The expression for a `filters` argument, or None if it keeps every row."""
    if filters is None or isinstance(filters, pc.Expression):
        return filters
    if not isinstance(filters, list | tuple):
        example = "; for example [('label', '=', 3)]" if callable(filters) else ""
        raise TypeError(f"{_FORMS}, not {type(filters).__name__}{example}")
    if not filters:
        return None
    is_one_term = isinstance(filters[0], str)
    try:
        return pq.filters_to_expression([filters] if is_one_term else list(filters))
    except OverflowError:
        raise ValueError(
            f"the filter {filters!r:.200} has an integer that is no int64; give it as "
            "pa.scalar(value, pa.uint64()), or several as pa.array(values, pa.uint64())"
        ) from None
    except (TypeError, ValueError, LookupError) as error:
        raise ValueError(f"{_FORMS}, and {filters!r:.200} is none of these: {error}") from None


def all_of(terms: Iterable[pc.Expression | None]) -> pc.Expression | None:
    """The conjunction of the terms that are not None."""
    present = [term for term in terms if term is not None]
    return functools.reduce(operator.and_, present) if present else None


@dataclass(frozen=True, eq=False)
class Filter:
    """An expression, its conjuncts and the columns of each. It can be pickled."""

    expression: pc.Expression
    terms: Sequence[tuple[pc.Expression, Sequence[str]]]

    @classmethod
    def of(cls, expression: pc.Expression) -> Self:
        try:
            return cls(expression, [(term, column_names(term)) for term in conjuncts(expression)])
        except pa.ArrowNotImplementedError as error:
            raise ValueError(f"a filter must refer to columns by name: {error}") from None

    @functools.cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for _, names in self.terms for name in names))

    @functools.cached_property
    def names_in_set_lookups(self) -> set[str]:
        """The columns of the terms that look a value up in a set, as `in` does."""
        lookups = (names for term, names in self.terms if "is_in" in function_names(term))
        return {name for names in lookups for name in names}

    @functools.cached_property
    def prunable_terms(self) -> list[pc.Expression]:
        """The terms that Arrow can compare with bounds, correctly and quickly.

        It would order NaN like a number, and its time grows with the square of a term's size.
        """
        terms = (term for term, _ in self.terms if not has_nan_literal(term))
        return [term for term in terms if serialized_size(term) <= _LARGEST_PRUNED_TERM]

    def restricted(self, is_known: Callable[[str], bool]) -> "Filter | None":
        """The terms whose columns are all known. They keep every row that the filter keeps."""
        terms = [(term, names) for term, names in self.terms if all(map(is_known, names))]
        return Filter(all_of(term for term, _ in terms), terms) if terms else None

    def fitted(self, schema: pa.Schema) -> "Filter":
        """This filter with its SQL literals in the types of their columns."""
        return Filter.of(with_typed_literals(self.expression, schema_without_views(schema)))

    def matching_rows(self, batch: pa.RecordBatch, url: str) -> Offsets:
        """The rows that `Table.filter` keeps of a batch from the source that `url` names."""
        table = pa.table(batch if batch.num_columns else {"": pa.nulls(len(batch))})
        if (plain := schema_without_views(table.schema)) != table.schema:
            table = table.cast(plain)  # Most of Arrow's functions take no views.
        steps = [
            acero.Declaration("table_source", acero.TableSourceNodeOptions(table)),
            acero.Declaration("project", acero.ProjectNodeOptions([self.expression])),
        ]
        try:
            mask = acero.Declaration.from_sequence(steps).to_table(use_threads=False).column(0)
        except _ARROW_ERRORS as error:
            raise self._misfit(batch.schema, url, str(error).splitlines()[0]) from None
        if mask.type not in (pa.bool_(), pa.null()):
            raise self._misfit(batch.schema, url, f"it gives {mask.type}, and not true or false")
        return np.flatnonzero(mask.cast(pa.bool_()).fill_null(False).to_numpy())

    def _misfit(self, schema: pa.Schema, url: str, cause: str) -> SchemaError:
        types = dict(zip(schema.names, schema.types, strict=True))
        columns = ", ".join(f"{name!r} is {types.get(name, 'missing')}" for name in self.names)
        shown = " ".join(str(self.expression).split())
        return SchemaError(f"{url}: the filter {shown:.200} fails where {columns}: {cause}")


@dataclass(frozen=True, eq=False)
class TypedFilter:
    """A filter with the types of its columns. `url` names the source in errors."""

    filter: Filter
    schema: ResolvedSchema
    url: str

    def check(self) -> None:
        """Refuse a filter that does not fit its columns' types."""
        self.rows(empty_batch(self.schema.schema))

    def may_fit_wider_types(self) -> bool:
        """Whether the filter might fit if a scalar turned out to be a list, or a null a value."""
        takes_lists = any(x.startswith("list_") for x in function_names(self.filter.expression))
        return takes_lists or pa.null() in self.schema.schema.types

    def restricted(self, is_known: Callable[[str], bool]) -> "TypedFilter | None":
        part = self.filter.restricted(is_known)
        return TypedFilter(part, self.schema.select(part.names), self.url) if part else None

    def rows(self, batch: pa.RecordBatch) -> Offsets:
        return self.filter.matching_rows(batch, self.url)

    def verdicts(self, guarantees: Sequence[pc.Expression | None]) -> list[bool | None]:
        """For rows that satisfy each guarantee: True if all match, False if none, else None."""
        if (expression := all_of(self.filter.prunable_terms)) is None:
            return [None] * len(guarantees)
        known = {
            str(n): guarantee for n, guarantee in enumerate(guarantees) if guarantee is not None
        }
        # Arrow prunes these imaginary files by their partition expressions, with no I/O.
        files = pyarrow.dataset.FileSystemDataset.from_paths(
            list(known),
            schema=schema_without_views(self.schema.schema),
            format=pyarrow.dataset.IpcFileFormat(),
            filesystem=pyarrow.fs.LocalFileSystem(),
            partitions=list(known.values()),
        )
        tests = [(False, expression)]
        if len(self.filter.prunable_terms) == len(self.filter.terms):
            tests.insert(0, (True, ~expression | expression.is_null()))
        verdicts: list[bool | None] = [None] * len(guarantees)
        for verdict, opposite in tests:
            try:
                possible = {fragment.path for fragment in files.get_fragments(opposite)}
            except _ARROW_ERRORS:  # Reading the rows shows whether the error is theirs too.
                continue
            for path in known.keys() - possible:
                verdicts[int(path)] = verdict
        return verdicts
