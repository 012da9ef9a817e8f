import datetime
import math

import duckdb
import pyarrow as pa
import pytest

import tfrecord_fs as tfr
from tfrecord_fs._query.filters.filters import matching_rows, parse_where

TABLE = pa.table(
    {
        "id": range(6),
        "n": [0, 1, 2, None, 2**53 + 1, -(2**63)],
        "x": pa.array([0.1, -0.0, 1e10, None, 2.5, -math.inf], pa.float32()),
        "s": ["a%b", "é", "a\\b", None, "A\nb", ""],
        "image/Class": [1, 2, 3, 1, 2, 3],
        "tags": [[1], [1, 2], [3], None, [1, 2, 3], [4]],
        "day": [datetime.date(2024, 1, day) for day in range(1, 7)],
    }
)
MANY = ", ".join(map(str, range(1, 200)))
CONDITIONS = [
    *("n = 1", "1 < n", "n <> 1", "not n = 1", "n = null", "not (n = null)", "n > id", "1 = 1.0"),
    *("n not in (0, 1)", "n not in (0, null)", "n in (0, null)", "n in (1.0, 2.5)"),
    *(f"n in ({MANY})", f"n not in ({MANY})", f"n not in ({MANY}, null)"),
    *(f"x in (0, {MANY})", "x in (0, 1)"),
    *("n is null", "n is not null", "(n > 1) is not true", "n is distinct from 1"),
    *("n > 1.5", "n = 1.5", "n >= 1.00000001", "n > 9007199254740992", "n = '2'"),
    *("n < 99999999999999999999", "n = -9223372036854775808", "n not between 1 and 2"),
    *("x = 0.1", "0.1 >= x", "x > 0.1", "x in (0, 0.1)", "x < 10000000000", "x between -1 and 0.1"),
    *("x < 1e-60", "x = -1e-60"),
    *("s = 'é'", "s like '_'", "s like 'a%'", "s not like '_\\_'", "s ilike 'a_B'", "s ilike 'É'"),
    *("s like 'a!%_' escape '!'", "starts_with(s, 'a')", "contains(s, '%')", "s < 'a'"),
    *('"image/Class" = 2 or n = 0 and x < 1', "len(tags) > 1", "not isnan(x)", "true", "null"),
    *("day > '2024-01-03'", "day = date '2024-01-02'"),
    *("day = '2024-01-02 10:00'::date", "day < timestamp '2024-01-02 00:00:01'", "n = 1.5::int"),
    *("day >= '2024-01-03 01:00:00+02'::timestamptz", "x = 0.1::double", "x = 0.1::float"),
    *("n = try_cast('one' as int)", "s = 5::varchar", "n > 1.5::double", "n > x", "n = true"),
]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("where") / "rows"
    tfr.write_table(TABLE, path)
    return path


def test_a_condition_keeps_the_rows_that_duckdb_keeps(path):
    with duckdb.connect() as database:
        database.execute("set TimeZone = 'UTC'")
        database.register("arrow_rows", TABLE)
        database.execute("create table native as select * from arrow_rows")
        expected = {
            text: [row[0] for row in database.sql(f"from native where {text}").fetchall()]
            for text in CONDITIONS
        }

    def ids(text):
        options = {"columns": ["id"], "schema": {"day": "date32"}, "filters": text}
        return tfr.read_table(path, **options)["id"].to_pylist()

    assert {text: ids(text) for text in CONDITIONS} == expected


def test_a_blob_literal_matches_bytes_that_are_not_text():
    batch = pa.record_batch({"b": [b"a", b"\xff\x00"]})
    assert matching_rows(r"b = '\xff\x00'::blob", batch, "url").tolist() == [1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "give one SQL condition"),
        ("n = 1; n = 2", "give one SQL condition"),
        ("n = = 1", "syntax error"),
        ("s = 'a", "check its quotes"),
        ("image/Class = 1", "needs double quotes"),
        ("n in (select 1)", "not supported"),
        ("n = 'one'::int", "has no value"),
        ("select 1", "not supported"),
        ('"\udc91" = 1', "not UTF-8"),
        ("s like s", "must be a string"),
        ("s like 'a!' escape '!'", "cannot end with"),
        pytest.param(" or ".join(["n = 1"] * 1100), "at most 1,000", id="long"),
        pytest.param("(" * 2000 + "n" + ")" * 2000, "too deeply|syntax error", id="deep"),
    ],
)
def test_what_has_no_translation_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        parse_where(text)


@pytest.mark.parametrize("text", ["N = 1", "N = null", "n = 'one'", "s > 1", "n like '1'", "n"])
def test_a_wrong_name_or_type_is_an_error_that_names_the_column(path, text):
    with pytest.raises(tfr.SchemaError, match=f"'{text[0]}'"):
        tfr.read_table(path, filters=parse_where(text))
