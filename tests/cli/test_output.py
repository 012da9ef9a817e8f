import os
import subprocess
import sys

import pyarrow as pa
import pytest

import tfrecord_fs as tfr
from tfrecord_fs._cli.rows import print_table


@pytest.mark.skipif(not os.path.exists("/dev/stdout"), reason="needs /dev/stdout")
def test_converting_to_standard_output_prints_only_the_data(tmp_path):
    tfr.write_table({"id": [1]}, tmp_path / "a")
    command = ["-m", "tfrecord_fs", "convert", tmp_path / "a", "/dev/stdout", "--to", "jsonl"]
    assert subprocess.check_output([sys.executable, *command]) == b'{"id": 1}\n'


def test_a_usage_error_has_no_control_characters(cli):
    assert r"c\u001b]0;title" in cli("repair", "a", "b", "c\x1b]0;title\x07").stderr


def test_the_last_columns_option_of_head_counts(cli, tmp_path):
    (url,) = tfr.write_table({"a": [1], "b": [2], "c": [3], "d": [4]}, tmp_path / "a")
    shown = cli("head", url, "--columns", "d", "--columns", "a,b").stdout
    assert shown == '{"a": [1], "b": [2]}\n'


@pytest.mark.parametrize("command", ["schema", "info", "stats"])
def test_a_letter_that_the_output_cannot_encode_is_escaped(command, tmp_path):
    (url,) = tfr.write_table({"größe": [1, 2]}, tmp_path / "a")
    environment = {**os.environ, "PYTHONIOENCODING": "ascii"}
    shown = subprocess.check_output(
        [sys.executable, "-m", "tfrecord_fs", command, url], env=environment
    )
    assert rb"gr\xf6\xdfe" in shown


def test_a_table_aligns_wide_letters(capsys):
    print_table(["名", "n"], [pa.record_batch({"名": ["東京都", "ab"], "n": [1, 2]})])
    assert capsys.readouterr().out == "名      n\n------  -\n東京都  1\nab      2\n"
