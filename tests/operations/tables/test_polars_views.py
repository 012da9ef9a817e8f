"""The stored schema of a Polars frame has string views, which few of Arrow's functions take."""

import duckdb
import polars as pl
import pyarrow.compute as pc
import pytest

import tfrecord_fs as tfr


@pytest.mark.parametrize("options", [{}, {"index_columns": True}, {"partition_on": ["s", "c"]}])
def test_strings_and_categories_from_polars_can_be_filtered(local, options):
    words = ["a", "b"]
    frame = pl.DataFrame({"id": [1, 2], "s": words, "c": pl.Series(words, dtype=pl.Categorical)})
    tfr.write_table(frame, local.url("t"), store_schema=True, **options)
    url = local.url("t")
    for name in "sc":
        for filters in ([(name, "=", "b")], [(name, "in", ["b"])], pc.field(name) > "a"):
            assert tfr.read_table(url, filters=filters).to_pylist() == frame[1:].to_dicts()
        assert tfr.scan_polars(url).filter(pl.col(name) == "b").collect()["id"].to_list() == [2]
        with duckdb.connect() as connection:
            connection.register("t", tfr.scan_arrow(url))
            assert connection.sql(f"select id from t where {name} = 'b'").fetchall() == [(2,)]
