import os
import subprocess
import sys

import pytest

import tfrecord_fs as tfr


@pytest.mark.skipif(not os.path.exists("/dev/stdout"), reason="needs /dev/stdout")
def test_converting_to_standard_output_prints_only_the_data(tmp_path):
    tfr.write_table({"id": [1]}, tmp_path / "a")
    command = ["-m", "tfrecord_fs", "convert", tmp_path / "a", "/dev/stdout", "--to", "jsonl"]
    assert subprocess.check_output([sys.executable, *command]) == b'{"id": 1}\n'


def test_a_usage_error_has_no_control_characters(cli):
    assert r"c\u001b]0;title" in cli("repair", "a", "b", "c\x1b]0;title\x07").stderr
