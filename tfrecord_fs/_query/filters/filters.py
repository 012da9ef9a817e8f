"""A `filters` argument as Arrow expressions, which Arrow itself evaluates and simplifies."""

import functools
import operator
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset
import pyarrow.fs
import pyarrow.parquet as pq

from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._formats.example.arrays import Offsets, empty_batch
from tfrecord_fs._query.arrow.schema import ResolvedSchema
from tfrecord_fs._query.filters.advice import advice
from tfrecord_fs._query.filters.expressions import (
    conjuncts,
    fitted_expression,
    function_names,
    has_nan_literal,
    serialized_size,
)
from tfrecord_fs._query.filters.scope import Computation, Derived, Path, Scope, Unfit
from tfrecord_fs._query.schemas.unifying import schema_without_views
from tfrecord_fs._shards.sources.keywords import Filters

if TYPE_CHECKING:  # SQL needs an extra.
    from tfrecord_fs._query.filters.where import SqlTerm

_FORMS = (
    "filters takes an SQL condition, (name, operator, value) tuples, lists of them, or a "
    "pyarrow.compute.Expression"
)
_LARGEST_PRUNED_TERM = 128 << 10  # about 200 comparisons, or a set of 16,000 integers
_ARROW_ERRORS = (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError)


def matching_rows(filters: Filters, batch: pa.RecordBatch, url: str) -> Offsets:
    """The rows of any batch that match. A list that is compared with a value gives its only one."""
    if (parsed := parse_filters(filters)) is None:
        return np.arange(len(batch))
    return parsed.fitted(batch.schema, url, single=None).matching_rows(batch, url)


def filter_names(filters: Filters) -> list[str]:
    """The columns that a `filters` argument names."""
    parsed = parse_filters(filters)
    return parsed.names if parsed else []


@functools.lru_cache(maxsize=16)
def parse_where(text: str) -> "Filter":
    """The filter that keeps the rows for which an SQL condition is true.

    Names keep their case. As in SQL, a comparison with null is unknown, and a literal takes the
    type of the column that it is compared with.

    Raises:
        ValueError: The text is not one condition, or uses something that has no translation.
    """
    from tfrecord_fs._query.filters.where import sql_terms

    try:
        return Filter([Term.of(term, Scope()) for term in sql_terms(text)])
    except (Unfit, *_ARROW_ERRORS) as error:
        raise ValueError(f"{text!r:.200} is not a condition on columns: {error}") from None


def parse_filters(filters: Filters) -> "Filter | None":
    """The filter for a `filters` argument, or None if it keeps every row."""
    if filters is None or isinstance(filters, Filter):
        return filters
    if isinstance(filters, str):
        return parse_where(filters)
    if isinstance(filters, pc.Expression):
        return Filter.of(filters)
    if not isinstance(filters, list | tuple):
        example = "; for example [('label', '=', 3)]" if callable(filters) else ""
        raise TypeError(f"{_FORMS}, not {type(filters).__name__}{example}")
    if not filters:
        return None
    is_one_term = isinstance(filters[0], str)
    try:
        expression = pq.filters_to_expression([filters] if is_one_term else list(filters))
    except OverflowError:
        raise ValueError(
            f"the filter {filters!r:.200} has an integer that is no int64; give it as "
            "pa.scalar(value, pa.uint64()), or several as pa.array(values, pa.uint64())"
        ) from None
    except (TypeError, ValueError, LookupError) as error:
        raise ValueError(f"{_FORMS}, and {filters!r:.200} is none of these: {error}") from None
    return Filter.of(expression)


def all_of(terms: Iterable[pc.Expression | None]) -> pc.Expression | None:
    """The conjunction of the terms that are not None."""
    present = [term for term in terms if term is not None]
    return functools.reduce(operator.and_, present) if present else None


@dataclass(frozen=True, eq=False)
class Term:
    """One of the conditions that a row must satisfy.

    Attributes:
        given: The condition as it was written.
        expression: Its translation. Until the term is fitted, that ignores the columns' types.
        paths: The columns and fields that it names, and `list_paths` those that it uses as lists.
        derived: The further columns that `expression` refers to. They have no bounds.
    """

    given: "pc.Expression | SqlTerm"
    expression: pc.Expression
    paths: Sequence[Path]
    list_paths: Sequence[Path] = ()
    derived: Mapping[str, Derived] = field(default_factory=dict)

    @classmethod
    def of(cls, given: "pc.Expression | SqlTerm", scope: Scope) -> Self:
        is_arrow = isinstance(given, pc.Expression)
        expression = fitted_expression(given, scope) if is_arrow else given.translated(scope)
        return cls(given, expression, list(scope.paths), sorted(scope.list_paths), scope.derived)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(path[0] for path in self.paths))


@dataclass(frozen=True, eq=False)
class Filter:
    """Some terms, all of which a row must satisfy. It can be pickled."""

    terms: Sequence[Term]

    @classmethod
    def of(cls, expression: pc.Expression) -> Self:
        try:
            return cls([Term.of(term, Scope()) for term in conjuncts(expression)])
        except pa.ArrowNotImplementedError as error:
            raise ValueError(f"a filter must refer to columns by name: {error}") from None

    def __and__(self, other: "Filter") -> "Filter":
        return Filter([*self.terms, *other.terms])

    @functools.cached_property
    def paths(self) -> list[Path]:
        return list(dict.fromkeys(path for term in self.terms for path in term.paths))

    @functools.cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(path[0] for path in self.paths))

    @property
    def list_paths(self) -> set[Path]:
        return {path for term in self.terms for path in term.list_paths}

    @functools.cached_property
    def names_in_set_lookups(self) -> set[str]:
        """The columns of the terms that look a value up in a set, as `in` does."""
        lookups = (term for term in self.terms if "is_in" in function_names(term.expression))
        return {name for term in lookups for name in term.names}

    @functools.cached_property
    def prunable_terms(self) -> list[pc.Expression]:
        """The terms that Arrow can compare with bounds, correctly and quickly.

        It would order NaN like a number, and its time grows with the square of a term's size.
        """
        terms = (term.expression for term in self.terms if not term.derived)
        small = (term for term in terms if serialized_size(term) <= _LARGEST_PRUNED_TERM)
        return [term for term in small if not has_nan_literal(term)]

    def restricted(self, is_known: Callable[[str], bool]) -> "Filter | None":
        """The terms whose columns are all known. They keep every row that the filter keeps."""
        terms = [term for term in self.terms if all(map(is_known, term.names))]
        return Filter(terms) if terms else None

    def fitted(self, schema: pa.Schema, url: str, single: Container[Path] | None = ()) -> "Filter":
        """This filter for columns of these types. `Scope` says what `single` is."""
        terms, plain = [], schema_without_views(schema)
        for number, term in enumerate(self.terms):
            try:
                terms.append(Term.of(term.given, Scope(plain, single, str(number))))
            except (Unfit, *_ARROW_ERRORS) as error:
                raise _misfit(term, schema, url, error) from None
        return Filter(terms)

    def matching_rows(self, batch: pa.RecordBatch, url: str) -> Offsets:
        """The rows that a fitted filter keeps of a batch from the source that `url` names."""
        table = pa.table(batch if batch.num_columns else {"": pa.nulls(len(batch))})
        if (plain := schema_without_views(table.schema)) != table.schema:
            table = table.cast(plain)  # Most of Arrow's functions take no views.
        derived = {name: x for term in self.terms for name, x in term.derived.items()}
        try:
            mask = Computation(all_of(term.expression for term in self.terms), derived)(table)
            if mask.type not in (pa.bool_(), pa.null()):
                raise Unfit(f"it gives {mask.type}, and not true or false; compare it with a value")
        except (Unfit, ValueError, *_ARROW_ERRORS) as error:
            for term in self.terms if len(self.terms) > 1 else ():
                Filter([term]).matching_rows(batch, url)
            raise _misfit(self.terms[0], batch.schema, url, error) from None
        return np.flatnonzero(mask.cast(pa.bool_()).fill_null(False).to_numpy(zero_copy_only=False))


def _misfit(term: Term, schema: pa.Schema, url: str, error: Exception) -> SchemaError:
    types = dict(zip(schema.names, schema.types, strict=True))
    columns = ", ".join(f"{name!r} is {types.get(name, 'missing')!s:.200}" for name in term.names)
    cause = str(error).splitlines()[0]
    if isinstance(error, pa.ArrowNotImplementedError | pa.ArrowTypeError):
        cause = advice(term.paths, schema)
    shown = " ".join(str(term.given).split())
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
