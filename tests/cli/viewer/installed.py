"""Checks, for `nox -s package`, that an installed package without extras serves its page."""

import contextlib
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

PACKAGE = Path(__file__).parents[3] / "tfrecord_fs"


@contextlib.contextmanager
def running(*arguments):
    """The process of `tfrecord-fs view`, and the address that it printed."""
    command = [sys.executable, "-m", "tfrecord_fs", "view", "--no-browser", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            yield process, process.stdout.readline().decode().strip()
        finally:
            process.kill()


def get(url):
    try:
        with urllib.request.urlopen(url) as response:
            return response.read()
    except urllib.error.HTTPError as error:
        return error.read()


def main():
    import tfrecord_fs as tfr

    assert not Path(tfr.__file__).is_relative_to(PACKAGE), "this is the checkout, not a wheel"
    tfr.write_table({"name": ["viewed"]}, "viewed.tfrecord")
    files = [*PACKAGE.glob("_cli/viewer/page/*"), PACKAGE / "_datasets/html/records.css"]
    assert len(files) > 10
    with running("viewed.tfrecord") as (_, url):
        for file in files:
            assert get(f"{url}page/{file.name}") == file.read_bytes(), file.name
        assert b"viewed" in get(f"{url}api/records")
        assert b"tfrecord-fs[sql]" in get(f"{url}api/records?where=name+is+null")
    assert "<table>" in tfr.open_dataset("viewed.tfrecord")._repr_html_()


if __name__ == "__main__":
    main()
