"""Tells which local paths lie in a bucket that is mounted as a disk."""

import functools
import os
import time

MOUNT_TABLE = "/proc/self/mountinfo"
_BUCKET_DRIVERS = {"gcsfuse", "mountpoint-s3", "s3fs", "goofys", "blobfuse2"}
# After an unmount, Linux gives the device number to the next mount, so the table is read again.
_TABLE_SECONDS = 5


def is_bucket_mount(device: int) -> bool:
    """Return whether `device`, a file's `st_dev`, is a mounted bucket. Only Linux tells."""
    return device in _bucket_devices(MOUNT_TABLE, time.monotonic() // _TABLE_SECONDS)


@functools.lru_cache(maxsize=1)
def _bucket_devices(table: str, period: float) -> frozenset[int]:
    try:
        with open(table, errors="replace") as handle:
            lines = handle.readlines()
    except OSError:
        return frozenset()
    devices = set()
    for line in lines:  # ID PARENT MAJOR:MINOR ROOT PATH OPTIONS... - TYPE SOURCE OPTIONS
        mount, _, filesystem = line.partition(" - ")
        kind, _, rest = filesystem.partition(" ")
        # A FUSE driver puts its name either in the type or in the source.
        driver = rest.partition(" ")[0] if kind == "fuse" else kind.partition("fuse.")[2]
        if driver in _BUCKET_DRIVERS:
            devices.add(os.makedev(*map(int, mount.split()[2].split(":"))))
    return frozenset(devices)
