"""A shard is not taken for a tool's own file merely because its name begins like one."""

import pytest

import tfrecord_fs as tfr
from tests.support.samples import framed


@pytest.mark.parametrize("name", ["_tfr.tfrecord", "_tfr9-00000-of-00001", "_started_a.tfrecord"])
def test_a_shard_that_begins_like_bookkeeping_is_read(local, name):
    local.put("set/a.tfrecord", framed([b"a"]))
    local.put(f"set/{name}", framed([b"b"]))
    assert sorted(tfr.read_records(local.url("set"))) == [b"a", b"b"]
