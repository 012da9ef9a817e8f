"""A verdict from bounds agrees with the rows, for any mix of column and literal types."""

import math
import operator
import random

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from tfrecord_fs._formats.example.feature_types import Kind
from tfrecord_fs._query.arrow.schema import ResolvedSchema
from tfrecord_fs._query.filters.filters import Filter, TypedFilter
from tfrecord_fs._query.schemas.options import TableOptions
from tfrecord_fs._query.stored_columns.bounds import bounds_of, guarantee_of

NUMBERS = [0, 1, -1, 2, 2**24, 2**24 + 1, 2**53, 2**53 + 1, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 0.1, 1.0, 1.5, 2.0**24, 2.0**53, math.nan, math.inf]
WORDS = [b"", b"a", b"a\0", b"b", "é".encode()]
COLUMNS = [
    (Kind.INT64, pa.int64(), NUMBERS, NUMBERS + FLOATS),
    (Kind.FLOAT, pa.float32(), FLOATS, NUMBERS + FLOATS),
    (Kind.BYTES, pa.binary(), [*WORDS, b"\xff"], [*WORDS, "a", "é"]),
    (Kind.BYTES, pa.string(), WORDS, [*WORDS, "a", "é"]),
]
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def term(rng, literals):
    column, values = pc.field("x"), [rng.choice([*literals, None])]
    if rng.random() < 0.6:
        return rng.choice(COMPARISONS)(column, rng.choice(literals))
    values += [x for x in rng.sample(literals, 2) if type(x) is type(values[0])]
    return rng.choice([column.isin(values), column.is_null(), column.is_null(nan_is_null=True)])


def rows_kept(tables, expression):
    """How many rows of each numbered table pass. A table that Arrow refuses is left out."""
    try:
        kept = pa.concat_tables(tables.values()).filter(expression)["number"].to_pylist()
    except pa.ArrowException:  # Arrow refuses to compare these types or values.
        alone = [rows_kept({n: x}, expression) for n, x in tables.items() if len(tables) > 1]
        return {number: count for counts in alone for number, count in counts.items()}
    return {number: kept.count(number) for number in tables}


@pytest.mark.parametrize("turns", [60, pytest.param(1500, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("kind", "data_type", "values", "literals"), COLUMNS, ids=[str(x[1]) for x in COLUMNS]
)
@pytest.mark.sweep
def test_a_verdict_holds_for_every_row(kind, data_type, values, literals, turns):
    rng, field, decided = random.Random(turns), pa.field("x", data_type), 0
    arrays = [
        pa.array(rng.sample([*values, None], rng.randint(1, 2)), kind.arrow_type) for _ in range(25)
    ]
    bounds = [{"x": found} if (found := bounds_of(array)) else {} for array in arrays]
    guarantees = [guarantee_of(field, kind, known) for known in bounds]
    schema = ResolvedSchema(TableOptions(("x",)), pa.schema([field]), {}, frozenset())
    tables = [
        pa.table({"x": array.cast(data_type), "number": [number] * len(array)})
        for number, array in enumerate(arrays)
    ]
    for _ in range(turns):
        a, b = term(rng, literals), term(rng, literals)
        expression = rng.choice([a, ~a, a & b, a | b, ~(a & b), ~a | b])
        verdicts = TypedFilter(Filter.of(expression), schema, "").verdicts(guarantees)
        assert len(verdicts) == len(tables)
        judged = {n: tables[n] for n, verdict in enumerate(verdicts) if verdict is not None}
        for number, kept in rows_kept(judged, expression).items():
            array, verdict = arrays[number], verdicts[number]
            decided += 1
            assert kept == (len(array) if verdict else 0), (str(expression), array.to_pylist())
    assert decided > turns


def test_a_term_too_large_to_prune_by_leaves_the_others_in_use():
    column, field = pc.field("x"), pa.field("x", pa.int64())
    schema = ResolvedSchema(TableOptions(("x",)), pa.schema([field]), {}, frozenset())
    large = Filter.of(column.isin(range(0, 100_000, 2)) & (column < 10))
    guarantees = [guarantee_of(field, Kind.INT64, {"x": (n, n, False)}) for n in (1, 2, 50)]
    assert TypedFilter(large, schema, "").verdicts(guarantees) == [None, None, False]
