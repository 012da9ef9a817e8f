"""Seeded data sets and filters with the values that make pruning go wrong."""

import gzip
import math
import operator

import numpy as np
import pyarrow.compute as pc

import tfrecord_fs as tfr
from tests.support.samples import framed
from tfrecord_fs._query.planner.sample import spread_over

VALUES = {
    "small": [0, 1, 2, 3],
    "large": [2**53, 2**53 + 1, -(2**63), 2**63 - 1, 7],
    "real": [math.nan, -0.0, 0.0, 1.5, -2.25, math.inf],
    "word": [b"", b"a", b"ab", b"\xff\x00", b"z" * 100, b"z" * 101],
}


LITERALS = {**VALUES, "real": [*VALUES["real"], 0.1, 1], "id": range(0, 220, 10), "day": range(4)}
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def random_set(rng, folder, stored):
    """Six shards in `day=` folders. Each has only some of the values, so that bounds can prune."""
    count = 0
    for shard in range(6):
        choices = {
            name: rng.sample([*values, None], rng.randint(1, 3)) for name, values in VALUES.items()
        }
        rows = []
        for _ in range(0 if shard == 4 else rng.randint(30, 50)):
            row = {name: rng.choice(values) for name, values in choices.items()}
            tags = np.arange(rng.randint(0, 3 if shard == 1 else 1))
            rows.append({**row, "id": count, "tags": rng.choice([tags, None]), "blob": bytes(200)})
            count += 1
        if shard == 0:  # Every feature occurs somewhere.
            rows[0] |= {name: values[-1] for name, values in VALUES.items()}
        data = framed(map(tfr.encode_example, rows))
        path = folder / f"day={shard // 2}" / f"part-{shard}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(data) if shard % 2 else data)
    if stored == "some shards":
        tfr.build_index(f"{folder}/day=*/part-[013]", columns=True)
    elif stored != "none":
        tfr.build_index(folder, columns=stored == "all" or ["id", "real", "small"])
    return folder


def random_filter(rng, depth=2):
    if depth and rng.random() < 0.6:
        left, right = random_filter(rng, depth - 1), random_filter(rng, depth - 1)
        return rng.choice([left & right, left & right, left | right, ~left])
    values = {**VALUES, "id": range(0, 220, 10), "day": range(4)}
    name = rng.choice([*values, "tags"])
    column = pc.field(name)
    if name == "tags":
        return rng.choice([column.is_null(), pc.list_value_length(column) > 0])
    value, other = rng.choice(values[name]), rng.choice([*values[name], None])
    comparisons = [column == value, column != value, column < value, column >= value]
    return rng.choice([*comparisons, column.isin([value, other]), column.is_null()])


def comparable(table):
    """The rows as text, in which NaN equals itself and -0.0 differs from 0.0."""
    return repr(table.to_pylist())


def random_condition(rng, column, values, depth=2):
    """A random predicate in the operators that Polars and pandas share with each other."""
    if depth and rng.random() < 0.5:
        left, right = (random_condition(rng, column, values, depth - 1) for _ in range(2))
        return rng.choice([operator.and_, operator.or_, lambda a, _: ~a])(left, right)
    name = rng.choice(list(values))
    value, other = rng.choice(values[name]), rng.choice(values[name])
    series, kind = column(name), rng.randrange(9)
    if kind < len(COMPARISONS):
        return COMPARISONS[kind](series, value)
    methods = [("is_in", "isin"), ("is_between", "between"), ("is_null", "isna")][kind - 6]
    method = next(getattr(series, x) for x in methods if hasattr(series, x))
    return method(*[[[value, other]], [value, other], []][kind - 6])


def random_sql(rng, values, depth=2):
    if depth and rng.random() < 0.5:
        left, right = (random_sql(rng, values, depth - 1) for _ in range(2))
        return rng.choice([f"({left} and {right})", f"({left} or {right})", f"(not {left})"])
    name = rng.choice(list(values))
    value, other = _sql(rng.choice(values[name])), _sql(rng.choice([*values[name], None]))
    tests = [f"{sign} {value}" for sign in ("=", "!=", "<", "<=", ">", ">=")]
    tests += [f"in ({value}, {other})", f"not in ({value}, {other})", "is null"]
    return f'"{name}" {rng.choice([*tests, f"between {value} and {other}"])}'


def _sql(value):
    if isinstance(value, bytes):
        return "'" + "".join(f"\\x{byte:02x}" for byte in value) + "'::blob"
    if isinstance(value, float) and not math.isfinite(value):
        return f"'{value}'"
    return "null" if value is None else repr(value)


def set_with_a_late_feature(folder):
    """Seventeen shards of one record. Only the shard that a sample skips has the feature `late`."""
    folder.mkdir()
    (skipped,) = set(range(17)) - set(spread_over(range(17)))
    for number in range(17):
        row = {"id": number, "label": 1, "late": 5 if number == skipped else None}
        (folder / f"part-{number:02}").write_bytes(framed([tfr.encode_example(row)]))
    return folder
