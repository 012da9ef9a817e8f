"""Nothing that holds a file's values is more readable than that file."""

import os
import stat
import struct
from pathlib import Path

import pytest

import tfrecord_fs as tfr

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs file modes")
ROWS = {"email": ["ann", "bob"], "day": [1, 1]}


@pytest.fixture(autouse=True)
def _usual_umask():
    earlier = os.umask(0o022)
    yield
    os.umask(earlier)


def modes_below(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {stat.S_IMODE(x.stat().st_mode) for x in files if x.name != "_SUCCESS"}


def write_with_mode(local, mode, **options):
    tfr.write_table(ROWS, local.url("t"), shards=2, **options)
    for name in local.names():
        os.chmod(local.url(name), mode)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o644])
def test_indexes_columns_keys_and_views_are_as_readable_as_the_shards(local, mode):
    write_with_mode(local, mode)
    tfr.build_index(local.url(), key="email", columns=True)
    tfr.export_dali_index(local.url("t@2"), local.url("dali"))
    tfr.open_dataset(local.url("t@2"))[:1].save(local.url("some.tfrview"))
    assert modes_below(local.path) == {mode}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {"shards": 3, "overwrite": True}),
        ({}, {"overwrite": True}),
        ({"partition_on": "day"}, {"partition_on": "day", "overwrite": True}),
        ({"partition_on": "day"}, {"partition_on": "day", "mode": "overwrite_partitions"}),
    ],
)
def test_replacing_shards_stay_private(local, first, second):
    write_with_mode(local, 0o600, store_schema=True, **first)
    tfr.write_table(ROWS, local.url("t"), store_schema=True, index_columns=True, **second)
    assert modes_below(local.path) == {0o600}


def test_a_longer_rolling_run_stays_private(local):
    os.chmod(local.put("p-0", b""), 0o600)
    with tfr.ShardedWriter(local.url("p-{shard}"), max_records=1, build_index=True) as writer:
        writer.write_many([b"a", b"b"])
    assert modes_below(local.path) == {0o600}


def test_a_closed_folder_counts_only_for_indexes_outside_it(local):
    tfr.write_table(ROWS, local.url("closed/t"))
    os.chmod(local.url("closed"), 0o700)
    tfr.build_index(local.url("closed/t"), columns=True)
    tfr.build_index(local.url("closed/t"), columns=True, index_url=local.url("open"))
    assert (modes_below(local.url("closed")), modes_below(local.url("open"))) == ({0o644}, {0o600})


def test_an_acl_is_carried_over(local):
    write_with_mode(local, 0o600)
    entries = (1, 6, 0), (2, 4, 12345), (4, 0, 0), (16, 4, 0), (32, 0, 0)  # One more user reads.
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    try:
        for name in local.names():
            os.setxattr(local.url(name), "system.posix_acl_access", acl)
    except (OSError, AttributeError):
        pytest.skip("needs ACLs")
    acl = os.getxattr(local.url(local.names()[0]), "system.posix_acl_access")
    (url,) = tfr.write_table(ROWS, local.url("t"), shards=1, overwrite=True)
    assert os.getxattr(url, "system.posix_acl_access") == acl


def test_caches_are_private(s3, cache, tmp_path):
    cache.mkdir(parents=True)
    tfr.write_table(ROWS, s3.url("t"), **s3.options)
    options = {"key": "email", "data_cache": tmp_path, **s3.options}
    assert tfr.open_dataset(s3.url("t"), **options).lookup("bob")
    assert modes_below(cache) == {0o600}
    assert {stat.S_IMODE(x.stat().st_mode) for x in (cache, *tmp_path.iterdir())} == {0o700}
