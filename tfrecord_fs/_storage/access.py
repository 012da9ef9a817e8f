"""Keeps a file on a disk from being more readable than the files whose content it holds."""

import contextlib
import functools
import os
import stat
from collections.abc import Iterable
from pathlib import PurePath
from typing import NamedTuple

_ACL = "system.posix_acl_access"
_GROUP_BITS, _OTHERS_BITS = stat.S_IRWXG, stat.S_IRWXO


class Access(NamedTuple):
    """The most that a new file may allow. An ID of -1 means that its sources differ in it."""

    mode: int
    owner: int = -1
    group: int = -1
    acl: bytes = b""
    # The folders above the sources that others cannot enter, each with the group that can, or -1.
    closed_folders: frozenset[tuple[str, int]] = frozenset()

    def within(self, other: "Access | None") -> "Access":
        """What both allow."""
        if other is None:
            return self
        owner = self.owner if self.owner == other.owner else -1
        closed = self.closed_folders | other.closed_folders
        if (self.group, self.acl) == (other.group, other.acl):
            return Access(self.mode & other.mode, owner, self.group, self.acl, closed)
        return Access(_for_any_group(self) & _for_any_group(other), owner, closed_folders=closed)

    def at(self, path: str) -> "Access":
        """The same for a file at `path`, where the sources' folders may not keep anyone out."""
        access = self._replace(closed_folders=frozenset())
        for folder, group in self.closed_folders:
            if not PurePath(path).is_relative_to(folder):
                admits_group = group == self.group and not self.acl
                lost = _OTHERS_BITS if admits_group else _OTHERS_BITS | _GROUP_BITS
                access = access._replace(mode=access.mode & ~lost, acl=b"")
        return access

    @property
    def is_public(self) -> bool:
        return self.mode & 0o044 == 0o044 and not self.acl


PRIVATE = Access(0o600)


def access_of(paths: Iterable[str]) -> Access | None:
    """What all of these files allow, or None if none exists or the system has no modes."""
    found = None
    closed_above = functools.cache(_closed_folders)
    for path in paths if os.name == "posix" else ():
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            if stat.S_ISREG((status := os.stat(path)).st_mode):
                real = os.path.realpath(path) if os.path.islink(path) else path
                own = stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid, _acl_of(path)
                found = Access(*own, closed_above(os.path.dirname(real))).within(found)
    return found


def create(path: str, mode: int | None, access: Access | None) -> int:
    """Open a new file for writing, with at most `access` and the `mode`, or else the umask's."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
    access = access and access.at(path)
    if mode is None:
        descriptor = os.open(path, flags, 0o666)
        if access is None or access.is_public:
            return descriptor
        # This file only shows what the umask allows. Someone else may have opened it by now.
        mode = stat.S_IMODE(os.fstat(descriptor).st_mode)
        os.close(descriptor)
        os.unlink(path)
    descriptor = os.open(path, flags, 0o600)
    with contextlib.suppress(OSError):  # Not every filesystem has modes.
        os.chmod(path, mode & (_take_over(descriptor, access) | ~0o077) if access else mode)
    return descriptor


def make_private_folder(path: str) -> None:
    """Make a folder that only this user can enter, or close one that this user owns."""
    os.makedirs(path, 0o700, exist_ok=True)
    with contextlib.suppress(OSError):
        if os.stat(path).st_mode & 0o077:
            os.chmod(path, 0o700)


def _take_over(descriptor: int, access: Access) -> int:
    """Give a file the sources' group and ACL, and return the mode that it may then have."""
    try:
        os.fchown(descriptor, access.owner if os.geteuid() == 0 else -1, access.group)
        if access.acl:
            os.setxattr(descriptor, _ACL, access.acl)
        elif _acl_of(descriptor):  # It comes from the folder's default ACL.
            os.removexattr(descriptor, _ACL)
    except OSError:
        return _for_any_group(access)
    return access.mode


def _for_any_group(access: Access) -> int:
    """The mode that is safe under another group or without the ACL."""
    shared = 0 if access.acl else access.mode & (access.mode >> 3) & _OTHERS_BITS
    return access.mode & ~0o077 | shared << 3 | shared


def _acl_of(file: str | int) -> bytes:
    with contextlib.suppress(OSError, AttributeError):  # Only Linux has `getxattr`.
        return os.getxattr(file, _ACL)
    return b""


def _closed_folders(folder: str) -> frozenset[tuple[str, int]]:
    real = PurePath(os.path.realpath(folder))
    statuses = {str(path): os.stat(path) for path in (real, *real.parents)}
    return frozenset(
        (path, status.st_gid if status.st_mode & stat.S_IXGRP else -1)
        for path, status in statuses.items()
        if not status.st_mode & stat.S_IXOTH
    )
