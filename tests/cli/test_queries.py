import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfrecord_fs as tfr
from tests.support.processes import python
from tests.support.queries import set_with_a_late_feature
from tests.support.samples import flip
from tfrecord_fs._shards.index.locator import COLUMNS_SUFFIX


def lines(result):
    assert (result.exit_code, result.stderr) == (0, "")
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.fixture(params=[None, ["--columns", "id,label"], ["--all-columns"]], ids=str)
def source(request, cli, tmp_path):
    rows = {"id": range(30), "label": [0, 1, None] * 10, "name": [f"n{i}" for i in range(30)]}
    tfr.write_table(rows, tmp_path / "set" / "day=1" / "part", shards=2)
    if request.param:
        assert cli("index", tmp_path / "set", *request.param).exit_code == 0
        assert len(list(tmp_path.rglob(f"*{COLUMNS_SUFFIX}"))) == 2
    return tmp_path / "set"


def test_where_and_columns_choose_rows_and_features(cli, source, tmp_path):
    where = ["--where", "label not in (0) and id > 20.5 and day = 1"]
    assert lines(cli("count", source, *where)) == [3]
    assert lines(cli("head", source, *where, "-n", 1)) == [
        {"id": [22], "label": [1], "name": ["n22"]}
    ]
    assert lines(cli("head", source, "--columns", "name,label", "--where", "id in (1, 2)")) == [
        {"name": ["n1"], "label": [1]},
        {"name": ["n2"], "label": None},
    ]
    assert cli("convert", source, tmp_path / "out.parquet", *where).exit_code == 0
    assert lines(
        cli("head", *tfr.convert(tmp_path / "out.parquet", tmp_path / "back"), "--columns", "id")
    ) == [{"id": [i]} for i in (22, 25, 28)]


def test_a_literal_takes_the_type_of_an_imported_column(cli, tmp_path):
    pq.write_table(pa.table({"id": [1, 2], "x": [0.1, 0.2]}), tmp_path / "a.parquet")
    options = ["--where", "x = 0.1", "--columns", "id"]
    assert cli("convert", tmp_path / "a.parquet", tmp_path / "b", *options).exit_code == 0
    assert lines(cli("head", tmp_path / "b")) == [{"id": [1]}]


def test_sql_prints_json_lines_or_a_table(cli, source):
    query = "select label, sum(id) total, min(name) as name from records group by 1 order by 1"
    assert lines(cli("sql", query, source))[1:] == [
        {"label": 1, "total": 145, "name": "n1"},
        {"label": None, "total": 155, "name": "n11"},
    ]
    assert cli("sql", query, source, "--format", "table").stdout.splitlines()[:3] == [
        "label  total  name",
        "-----  -----  ----",
        "    0    135  n0",
    ]


def test_each_kind_of_failure_has_its_status(cli, tmp_path):
    path = tmp_path / "a"
    tfr.write_table({"id": range(100)}, path)
    assert lines(cli("sql", "select 1 as a, 2 as a", path))[0].keys() == {"a", "a_1"}
    for arguments, status, message in [
        (["count", path, "--where", "id + 1 > 2"], 2, "not supported"),
        (["count", path, "--where", "Id = 2"], 1, "'Id'"),
        (["head", path, "--columns", "id", "--raw"], 2, "--raw"),
        (["sql", "select nothing_here from records", path], 2, "nothing_here"),
        (["sql", "select error('stop') from records", path], 2, "stop"),
    ]:
        result = cli(*arguments)
        assert (result.exit_code, message in result.stderr) == (status, True), result.stderr
    setting = "select current_setting('autoinstall_known_extensions') as installs"
    assert lines(cli("sql", setting, path)) == [{"installs": False}]
    path.write_bytes(flip(path.read_bytes(), 2000))
    result = cli("sql", "select sum(id) from records", path)
    assert (result.exit_code, "checksum" in result.stderr) == (1, True)


def test_plain_head_and_count_import_no_arrow(tmp_path):
    tfr.write_table({"id": [1]}, tmp_path / "a")
    code = """
        import sys
        from tfrecord_fs._cli.main import main
        for command in ("head", "count"):
            main([command, sys.argv[1]], standalone_mode=False)
        print(sorted({"pyarrow", "sqlglot", "duckdb"} & set(sys.modules)))
    """
    assert python(code, tmp_path / "a").splitlines() == ['{"id": [1]}', "1", "[]"]


def test_head_gives_null_for_a_column_that_only_later_records_have(cli, tmp_path):
    tfr.write_table({"id": [0, 1, 2], "rare": [None, None, 7]}, tmp_path / "a")
    result = cli("head", tmp_path / "a", "--columns", "id,rare", "-n", 1)
    assert lines(result) == [{"id": [0], "rare": None}]
    result = cli("head", tmp_path / "a", "--columns", "id,rear", "-n", 1)
    assert (result.exit_code, "'rear'" in result.stderr) == (1, True)


def test_sql_says_how_to_reach_a_feature_that_the_sample_missed(cli, tmp_path):
    source = set_with_a_late_feature(tmp_path / "set")
    total = "select sum(late) as n from records"
    for query, status in [(total, 2), ("from records order by id", 1)]:
        result = cli("sql", query, source)
        assert (result.exit_code, "--type NAME=TYPE" in result.stderr) == (status, True)
    assert lines(cli("sql", total, source, "--type", "late=int64")) == [{"n": 5}]
    assert cli("index", source, "--all-columns").exit_code == 0
    assert lines(cli("sql", total, source)) == [{"n": 5}]


def test_sql_explains_a_date_that_python_cannot_hold_and_a_source_without_columns(cli, tmp_path):
    tfr.write_table({"ms": [1_700_000_000_000]}, tmp_path / "a")
    result = cli("sql", "select to_timestamp(ms) from records", tmp_path / "a")
    assert (result.exit_code, "varchar" in result.stderr) == (2, True)
    (tmp_path / "empty").write_bytes(b"")
    result = cli("sql", "select count(*) from records", tmp_path / "empty")
    assert (result.exit_code, "at least one column" in result.stderr) == (2, True)


def test_repeated_options_add_up(cli, tmp_path):
    tfr.write_table({"a": [1, 2, 3], "b": [4, 5, 6], "c": [7, 8, 9], "d": [0] * 3}, tmp_path / "in")
    flags = ["--where", "a > 1", "--where", "a < 3", "--columns", "a,b,c"]
    flags += ["--partition-on", "a", "--partition-on", "b"]
    assert "/a=2/b=5/" in cli("convert", tmp_path / "in", tmp_path / "out", *flags).stdout
    assert tfr.read_table(tmp_path / "out").to_pylist() == [{"a": 2, "b": 5, "c": 8}]


def test_index_stores_every_key_that_is_given(cli, tmp_path):
    (url,) = tfr.write_table({"a": [1, 2], "b": [3, 4]}, tmp_path / "in")
    for flags, action in [([], "built"), ([], "kept"), (["--force"], "built")]:
        result = cli("index", url, "--key", "a", "--key", "b", *flags)
        assert result.stdout.endswith(f": 1 {action}\n")
        index = (tmp_path / "_tfrindex/in.tfri").read_bytes()
        assert (b"keys:a" in index, b"keys:b" in index) == (True, True)
        assert len(list(tmp_path.glob("_tfrindex/*.tfrk"))) == 2


def test_repeats_that_cannot_add_up_are_refused(cli, tmp_path):
    (url,) = tfr.write_table({"a": [1, 2], "b": [3, 4]}, tmp_path / "in")
    result = cli("diff", url, url, "--key", "a", "--key", "b")
    assert (result.exit_code, "by one feature" in result.stderr) == (2, True)
    result = cli("convert", url, tmp_path / "out", "--index-columns", "*", "--index-columns", "a")
    assert (result.exit_code, "either '*' or names" in result.stderr) == (2, True)
