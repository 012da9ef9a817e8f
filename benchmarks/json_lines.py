"""The table to and from JSON Lines, beside pandas and DuckDB.

The commands run in this process, as their peers do, so no time includes starting Python.
"""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import duckdb
import pandas as pd

import tfrecord_fs as tfr
from benchmarks import data
from benchmarks.harness import Row, check_equal, in_turns
from tfrecord_fs._cli.main import main


def command(output: Path | str, *arguments: object) -> None:
    with open(output, "w") as file, contextlib.redirect_stdout(file):
        main.main(list(map(str, arguments)), standalone_mode=False)


def objects_in(path: Path) -> list[dict]:
    with path.open() as lines:
        return list(map(json.loads, lines))


def rows() -> Iterator[Row]:
    source = data.written(data.table)
    table = tfr.read_table(source, text=True)
    with tempfile.TemporaryDirectory() as name:
        parquet, lines, result = (Path(name) / x for x in ("t.parquet", "t.jsonl", "result"))
        tfr.convert(source, parquet, text=True)
        tfr.convert(source, lines, text=True)
        check_equal("to JSON Lines", objects_in(lines), table.to_pylist())
        ours, theirs = in_turns(
            lambda: tfr.convert(source, result, target_format="jsonl", text=True),
            lambda: pd.read_parquet(parquet).to_json(result, orient="records", lines=True),
            output=result,
        )
        yield Row("convert to JSON Lines", ours, "pandas: read_parquet, to_json", theirs, 2)

        check_equal("from JSON Lines", tfr.read_table(tfr.convert(lines, result), text=True), table)
        ours, theirs = in_turns(
            lambda: tfr.convert(lines, result),
            lambda: pd.read_json(lines, lines=True).to_parquet(result),
            output=result,
        )
        yield Row("convert from JSON Lines", ours, "pandas: read_json, to_parquet", theirs, 3)

        select = "sql", "select * from records", source
        command(result, *select)
        check_equal("sql", result.read_bytes(), lines.read_bytes())
        duckdb.execute("set enable_progress_bar = false")
        copy = f"copy (from '{parquet}') to '{os.devnull}' (format json, use_tmp_file false)"
        selecting, heading, theirs = in_turns(
            lambda: command(os.devnull, *select),
            lambda: command(os.devnull, "head", "-n", len(table), source),
            lambda: duckdb.sql(copy),
        )
        peer = "DuckDB's JSON writer, from Parquet"
        yield Row("sql 'select *' into a pipe", selecting, peer, theirs, 0.67)
        yield Row("head of everything into a pipe", heading, peer, theirs, 0.67)
