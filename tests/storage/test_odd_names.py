import sys

import pytest

import tfrecord_fs as tfr
from tests.support.samples import framed


def test_a_listed_name_with_two_colons_opens(bucket):
    bucket.put("a::b", framed([b"x"]))
    urls = tfr.list_files(bucket.url(), **bucket.options)
    assert list(tfr.read_records(urls, **bucket.options)) == [b"x"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_that_is_not_utf8_is_escaped_in_the_filename_column(tmp_path):
    (tmp_path / "caf\udce9").write_bytes(framed([b""]))
    names = tfr.read_table(tmp_path, columns=["__filename"])["__filename"]
    assert names.to_pylist() == [rf"{tmp_path}/caf\xe9"]
