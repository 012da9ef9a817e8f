"""Globs, and which paths they match."""

import fnmatch
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tfrecord_fs._storage.naming.roles import (
    Role,
    file_role,
    folder_role,
    has_companion_suffix,
    is_hidden,
)

_WILDCARD = re.compile(r"[*?\[]")
# Takes a part of the glob, the name that it matched, and whether that name is a file's.
_Admission: TypeAlias = Callable[[str, str, bool], bool]


@dataclass(frozen=True, slots=True)
class Pattern:
    """A glob. A folder that it matches is read to any depth, so a folder is one with no parts."""

    root: str  # ends in "/" unless it is empty
    parts: tuple[str, ...] = ()

    @classmethod
    def parse(cls, path: str) -> "Pattern | None":
        """The glob that a path spells, or None if the path has no wildcard."""
        if not (wildcard := _WILDCARD.search(path)):
            return None
        root = path[: path.rfind("/", 0, wildcard.start()) + 1]
        return cls(root, tuple(filter(None, path[len(root) :].split("/"))))

    @property
    def prefix(self) -> str:
        """What every match starts with."""
        return self.root + (_WILDCARD.split(self.parts[0])[0] if self.parts else "")

    def matches(self, path: str) -> bool:
        """Whether a file is matched, and its name is that of data or is spelled out by the glob."""
        names = path[len(self.root) :].split("/")
        return path.startswith(self.root) and _match(self.parts, names, False, self._admits)

    def may_match_below(self, folder: str) -> bool:
        """Whether `matches` can be true of a file in this folder, whose path ends in "/"."""
        return _match(self.parts, folder[len(self.root) : -1].split("/"), True, self._admits)

    def covers(self, path: str) -> bool:
        """Whether a file or folder would be matched or entered if every name were that of data."""
        names = path[len(self.root) :].removesuffix("/").split("/")
        return _match(self.parts, names, path.endswith("/"), lambda *_: True)

    def names_directly(self, path: str) -> bool:
        """Whether the last part stands for the file itself, and not for a folder above it."""
        return "**" in self.parts[:-1] or path.count("/", len(self.root)) == len(self.parts) - 1

    def _admits(self, part: str, name: str, is_file: bool) -> bool:
        """Whether a name is that of data, or the glob asks for names of its role."""
        role_of = file_role if is_file else folder_role
        role = role_of(name)
        if role is Role.DATA or name == part:
            return True
        start = _WILDCARD.split(part)[0]
        if role is Role.COMPANION:
            is_asked_for = bool(self.parts) and has_companion_suffix(self.parts[-1])
            return is_asked_for and (bool(start) or not is_hidden(name))
        if role is Role.HIDDEN:  # As in a shell, the first character has to be spelled out.
            return bool(start)
        return role_of(part) is role or (is_hidden(name) and len(start) > 1)


def _match(parts: Sequence[str], names: Sequence[str], is_folder: bool, admits: _Admission) -> bool:
    if not names:
        return is_folder or not parts
    part, name = parts[0] if parts else "*", names[0]
    if part == "**" and _match(parts[1:], names, is_folder, admits):
        return True
    return (
        (part in ("*", "**", name) or fnmatch.fnmatchcase(name, part))
        and admits(part, name, len(names) == 1 and not is_folder)
        and _match(parts if part == "**" else parts[1:], names[1:], is_folder, admits)
    )
