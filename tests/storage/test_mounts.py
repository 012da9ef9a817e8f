"""Mounted buckets, simulated by a mount table and by inode numbers that differ between mounts."""

import os
import pickle
import types

import pytest

import tfrecord_fs as tfr
from tests.support.samples import framed
from tfrecord_fs._storage import local as local_store
from tfrecord_fs._storage import mounts

pytestmark = pytest.mark.skipif(not os.path.exists(mounts.MOUNT_TABLE), reason="needs Linux")


@pytest.fixture
def mount(tmp_path, monkeypatch):
    """A function that mounts the test's disk anew, as the given type and source."""
    device, count = tmp_path.stat().st_dev, iter(range(1, 100))

    def mount(kind):
        number = next(count)
        table = tmp_path / f"mountinfo{number}"
        table.write_text(
            f"7 1 {os.major(device)}:{os.minor(device)} / /mnt/a\\040b rw shared:1 - {kind} rw\n"
        )

        def renumbered(stat):
            def call(target):
                status = stat(target)
                fields = {x: getattr(status, x) for x in dir(status) if x.startswith("st_")}
                return types.SimpleNamespace(**{**fields, "st_ino": status.st_ino + number})

            return call

        system = {**vars(os), "stat": renumbered(os.stat), "fstat": renumbered(os.fstat)}
        monkeypatch.setattr(local_store, "os", types.SimpleNamespace(**system))
        monkeypatch.setattr(mounts, "MOUNT_TABLE", str(table))

    return mount


@pytest.mark.parametrize("kind", ["fuse.gcsfuse bucket", "fuse gcsfuse", "fuse mountpoint-s3"])
def test_an_index_and_a_dataset_from_one_mount_of_a_bucket_serve_another(local, mount, cache, kind):
    mount(kind)
    tfr.build_index(url := local.put("a", framed([b"a", b"b"])))
    pickled = pickle.dumps(tfr.open_dataset(url))
    mount(kind)
    assert tfr.open_dataset(url)[1] == pickle.loads(pickled)[1] == b"b"
    assert not list(cache.glob("*.tfri"))
    local.put("a", framed([b"b", b"a"]))
    with pytest.raises(tfr.StaleIndexError):
        pickle.loads(pickled)[1]


@pytest.mark.parametrize("kind", ["ext4 /dev/sda1", "tmpfs gcsfuse", "fuse.sshfs host:"])
def test_on_any_other_filesystem_another_inode_is_another_file(local, mount, kind):
    mount(kind)
    tfr.build_index(url := local.put("a", framed([b"a", b"b"])))
    mount(kind)
    with pytest.warns(UserWarning, match="another version"):
        assert tfr.open_dataset(url)[1] == b"b"


def test_the_version_on_a_disk_is_the_one_that_stored_indexes_hold(local):
    status = os.stat(url := local.put("a", b""))
    expected = f"file:{status.st_ino}:{status.st_mtime_ns}:{status.st_ctime_ns}"
    assert local_store.LocalStore().stat(url).version == expected
