"""The manual's examples run, and the tests that it names exist."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(page.read_text())
]


@pytest.fixture
def environment(s3, gcs):
    """Environment variables with which `s3://bucket` and `gs://bucket` reach the test servers."""
    yield {
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "FSSPEC_S3": json.dumps(s3.storage_options),
        "FSSPEC_GS": json.dumps(gcs.storage_options),
        "FSSPEC_GCS": json.dumps(gcs.storage_options),
    }
    for fs in (s3.fs, gcs.fs):
        for path in fs.find("bucket"):
            fs.rm_file(path)


def as_case(page):
    """A page starts up to a dozen processes, so only the README is among the default tests."""
    return pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.parent != ROOT))


@pytest.mark.parametrize("page", list(map(as_case, PAGES)))
def test_the_examples_run(page, environment, tmp_path):
    blocks = BLOCK.findall(page.read_text())
    program, script = (
        "".join(code for kind, code in blocks if kind == k) for k in ("python", "sh")
    )
    script = re.sub(r"(?m)^pip install .*", "", script)  # `nox -s package` covers installing.
    for command in (
        [sys.executable, "-W", "error::UserWarning", "-c", program],
        ["sh", "-ec", script],
    ):
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr


def test_each_guarantee_names_a_test():
    named = re.findall(r"`(\S+\.py)::(\w+)`", (ROOT / "docs/guarantees.md").read_text())
    assert len(named) > 30
    for file, test in named:
        assert f"def {test}(" in (ROOT / "tests" / file).read_text()


def test_the_reference_has_every_public_name():
    import tfrecord_fs

    listed = re.findall(r"(?m)^::: tfrecord_fs\.(\w+)$", (ROOT / "docs/api.md").read_text())
    assert sorted(listed) == sorted(tfrecord_fs.__all__)
