"""Which names are data: globs, and what a folder leaves out."""

import fnmatch
import re
from collections.abc import Sequence
from dataclasses import dataclass

_COMPANIONS = (".json", ".txt", ".pbtxt", ".spec", ".idx", ".tfindex", ".tfri", "_$folder$")
_WILDCARD = re.compile(r"[*?\[]")


def is_hidden(name: str) -> bool:
    # Spark keeps partition folders such as `_day=1`.
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def is_companion(name: str) -> bool:
    return name.lower().endswith(_COMPANIONS)


@dataclass(frozen=True, slots=True)
class Pattern:
    """A glob. A folder that it matches is read to any depth, so a folder is one with no parts."""

    root: str  # ends in "/" unless it is empty
    parts: tuple[str, ...] = ()

    @classmethod
    def parse(cls, path: str) -> "Pattern | None":
        """None if the path has no wildcard."""
        if not (wildcard := _WILDCARD.search(path)):
            return None
        root = path[: path.rfind("/", 0, wildcard.start()) + 1]
        return cls(root, tuple(filter(None, path[len(root) :].split("/"))))

    @property
    def prefix(self) -> str:
        """What every match starts with."""
        return self.root + (_WILDCARD.split(self.parts[0])[0] if self.parts else "")

    def matches(self, path: str) -> bool:
        names = path[len(self.root) :].split("/")
        asked_for = self.parts and is_companion(self.parts[-1])
        return (asked_for or not is_companion(path)) and _match(self.parts, names, False)

    def may_match_below(self, folder: str) -> bool:
        return _match(self.parts, folder[len(self.root) : -1].split("/"), True)

    def names_directly(self, path: str) -> bool:
        """Whether the last part stands for the file itself, and not for a folder above it."""
        return "**" in self.parts[:-1] or path.count("/", len(self.root)) == len(self.parts) - 1


def _match(parts: Sequence[str], names: Sequence[str], partial: bool) -> bool:
    if not parts:
        return not any(map(is_hidden, names))
    if not names:
        return partial
    part, name = parts[0], names[0]
    if part == "**":
        deeper = not is_hidden(name) and _match(parts, names[1:], partial)
        return deeper or _match(parts[1:], names, partial)
    # As in a shell, a hidden name has to be asked for.
    matched = fnmatch.fnmatchcase(name, part) and (not is_hidden(name) or part[0] == name[0])
    return (matched or name == part) and _match(parts[1:], names[1:], partial)
