import pickle
import random

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import tfrecord_fs as tfr
from tfrecord_fs._query.filters.filters import filter_names, matching_rows, parse_where

OPERATORS = ["=", "<>", "<", "<=", ">", ">="]
VALUES = {"int": [-1, 0, 1, 2, 3], "float": [-1.5, 0.0, 0.1, 2.0], "text": ["", "a", "b", "é"]}
TYPES = {"int": pa.int64(), "float": pa.float32(), "text": pa.string()}


def random_table(rng, rows, holes):
    """For each kind: a value, a list, and a list that never has two values."""

    def value(kind, may_be_null=True):
        return None if may_be_null and rng.random() < 0.15 else rng.choice(VALUES[kind])

    def items(kind, most):
        values = [value(kind, holes) for _ in range(rng.randint(0, most))]
        return None if rng.random() < 0.15 else values

    columns = {"id": pa.array(range(rows))}
    for kind, data_type in TYPES.items():
        columns[f"{kind}_value"] = pa.array([value(kind) for _ in range(rows)], data_type)
        for name, most in (("list", 3), ("short", 1)):
            lists = [items(kind, most) for _ in range(rows)]
            columns[f"{kind}_{name}"] = pa.array(lists, pa.list_(data_type))
    if holes:
        point = pa.struct({"x": pa.int64()})
        points = [[{"x": x} for x in items("int", 3) or []] for _ in range(rows)]
        columns["points"] = pa.array(points, pa.list_(point))
        columns["point"] = pa.array([x[0] if x else None for x in points], point)
    return pa.table(columns)


def random_condition(rng, has_structs, depth=2):
    if depth and rng.random() < 0.5:
        left, right = (random_condition(rng, has_structs, depth - 1) for _ in range(2))
        return rng.choice([f"({left} and {right})", f"({left} or {right})", f"not ({left})"])
    kind, compare = rng.choice(list(VALUES)), rng.choice(OPERATORS)
    items, literal = f"{kind}_{rng.choice(['list', 'short'])}", repr(rng.choice(VALUES[kind]))
    value = rng.choice([literal, literal, f"{kind}_value"])
    forms = [
        f"list_contains({items}, {value})",
        f"list_{rng.choice(['min', 'max'])}({items}) {compare} {value}",
        f"{value} {compare} {rng.choice(['any', 'all'])}({items})",
        f"{items}[{rng.randint(-3, 3)}] {compare} {value}",
        f"len({items}) {compare} {rng.randint(0, 2)}",
        f"{kind}_value {compare} {literal}",
    ]
    if has_structs:
        forms += [f"point.x {compare} 1", f"points[2].x {compare} int_value"]
    return rng.choice(forms)


def duckdb_ids(table, conditions):
    with duckdb.connect() as database:
        database.register("arrow_rows", table)
        database.execute("create table native as select * from arrow_rows")
        found = (database.sql(f"select id from native where {x} order by id") for x in conditions)
        return [[row[0] for row in rows.fetchall()] for rows in found]


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 9))]
)
@pytest.mark.parametrize("route", ["scan", "stored", "batch"])
def test_random_conditions_keep_the_rows_that_duckdb_keeps(tmp_path, seed, route):
    rng = random.Random(f"{route}{seed}")
    table = random_table(rng, 60, holes=route == "batch")
    conditions = [random_condition(rng, route == "batch") for _ in range(120 if seed else 30)]
    if route != "batch":
        tfr.write_table(table, tmp_path / "part", shards=2, index_columns=route == "stored")

    def ids(text):
        if route == "batch":
            return matching_rows(text, table.to_batches()[0], "url").tolist()
        return sorted(tfr.read_table(tmp_path, columns=["id"], filters=text)["id"].to_pylist())

    for text, expected in zip(conditions, duckdb_ids(table, conditions), strict=True):
        assert ids(text) == expected, text


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    path = tmp_path_factory.mktemp("pets") / "pets"
    rows = [
        {"id": n, "label": n % 3, "ok": n % 2, "box": [n, 1, 2, 9], "seen": [n % 3, 0], "name": "x"}
        | {"one": [n][: n % 2], "half": np.float16(n / 10).tobytes()}
        for n in range(4)
    ]
    tfr.write_table(pa.Table.from_pylist(rows), path)
    label = tfr.tfds.ClassLabel(names=["cat", "dog", "eel"])
    features = {
        "label": label,
        "seen": tfr.tfds.Sequence(label),
        "ok": tfr.tfds.Tensor((), "bool"),
        "box": tfr.tfds.Tensor((2, 2), "int64"),
        "half": tfr.tfds.Tensor((), "float16", encoding="bytes"),
    }
    return lambda filters: tfr.read_table(path, features=features, filters=filters)[
        "id"
    ].to_pylist()


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ("label = 'dog'", [1]),
        ("label in ('cat', 2)", [0, 2, 3]),
        ("label in (" + "'eel', " * 70 + "1)", [1, 2]),
        ("list_contains(seen, 'eel') or seen[1] = 'dog'", [1, 2]),
        (("label", "=", "dog"), [1]),
        ([("label", "not in", ["cat", "eel"])], [1]),
        (pc.field("label") != "cat", [1, 2]),
        ("ok = 1 and ok and ok = true", [1, 3]),
        ([("ok", "=", 0), ("ok", "in", [0]), ("ok", "=", False)], [0, 2]),
        (pc.field("ok") > 0, [1, 3]),
        ("list_min(box) = 0 or box[1] = 3 and len(box) = 4", [0, 3]),
        (pc.list_element(pc.field("box"), 0) == 2, [2]),
        ("half = 0.1", [1]),
        ("len(one) = 0", [0, 2]),
        ("len(one) = 1 and one > 1", [3]),
        (pc.list_value_length(pc.field("one")) == 0, [0, 2]),
        ("octet_length(name) = 1 and list_contains(label, 'eel')", [2]),
    ],
)
def test_described_and_single_features(pets, filters, expected):
    assert pets(filters) == expected


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ("label = 'dgo'", "no value is named 'dgo'; did you mean 'dog'"),
        ([("label", "in", ["cow"])], "there are 'cat', 'dog', 'eel'"),
        ("id = 1 and seen = 1", r"list_contains\(seen, 'cat'\)"),
        ([("box", ">", 1)], r"3 < ANY\(box\)"),
        ("name > 1", "compare name with a text"),
        ("list_contains(box, 'a')", "box is a list"),
        ("id.x = 1", "id has no field 'x'"),
    ],
)
def test_a_misfit_says_what_to_write(pets, filters, message):
    with pytest.raises(tfr.SchemaError, match=message) as caught:
        pets(filters)
    assert "kernel" not in str(caught.value)


def test_a_plain_batch_takes_any_filter():
    maps = pa.array([[("k", 1)], [("j", 2)], None], pa.map_(pa.string(), pa.int64()))
    nan = float("nan")
    columns = {"a": [[1], [], [3]], "s": [[{"x": 1}], [{"x": 2}, {"x": 5}], []], "m": maps}
    batch = pa.record_batch(columns | {"f": [[nan, 1.0], [nan], []], "t": ["é", "ab", None]})

    def rows(filters):
        return matching_rows(filters, batch, "url").tolist()

    assert rows([("a", ">", 1)]) == rows("a > 1") == [2]
    assert rows(pickle.loads(pickle.dumps(parse_where("4 < any(s.x)")))) == [1]
    assert rows("m['k'] = 1") == rows("list_max(f) = 1") == rows("len(t) = 1") == [0]
    assert rows("isnan(list_min(f))") == rows("list_contains(m, 2)") == [1]
    assert rows(None) == [0, 1, 2]
    assert filter_names("a = 1 and s.x[1] = null") == ["a", "s"]
    with pytest.raises(tfr.SchemaError, match="a record has 2 values, so use list_contains"):
        rows("s.x = 1")
