"""Presents a data set's records as a tree of paths, named by record number or by key."""

import collections
import errno
import functools
import re
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import quote, unquote_to_bytes

import fsspec

from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._shards.index.keys import Entry, Keys
from tfrecord_fs._shards.sources.tfrecords import TFRecords

Info: TypeAlias = dict[str, Any]

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_WORTH_ALL_KEYS = 16  # From this many names on, loading all keys is faster than separate look-ups.


class Record(NamedTuple):
    """The record behind a path: its file's number, its number in that file, and its key."""

    file: int
    number: int
    key: bytes | int | None = None


def _name_of(key: bytes | int) -> str:
    """Convert a key to a path. A key that could escape its folder is percent-encoded whole."""
    if isinstance(key, int):
        return str(key)
    name = key.decode(errors="surrogateescape")
    if {"", ".", ".."}.isdisjoint(name.split("/")) and not re.search(r"[\\\0]", name):
        return name
    return re.sub(r"^\.\.?", lambda dots: "%2E" * len(dots[0]), quote(key, safe="")) or "%"


def _value_of(entry: Entry) -> bytes | int:
    """Decode a stored key, which is `i` and a decimal integer, or `b` and bytes."""
    return int(entry.key[1:]) if entry.key.startswith(b"i") else entry.key[1:]


class NumberNames:
    """Names each record by its number in the data set. All files are in the root folder."""

    def __init__(self, records: TFRecords) -> None:
        self.records = records

    def expect(self, names: int) -> None:
        """Prepare for this many calls of `find`."""

    def find(self, name: str) -> Record | None:
        if not _INTEGER.fullmatch(name) or not 0 <= (
            n := int(name)
        ) < self.records.numbering.length(n + 1):
            return None
        return Record(*self.records.numbering.find(n))

    def is_folder(self, name: str) -> bool:
        return not name

    def is_file(self, name: str) -> bool:
        return self.find(name) is not None

    def children(self, folder: str) -> Iterable[str]:
        return map(str, range(self.records.numbering.length()))


class KeyNames(NumberNames):
    """Names each record by its key feature, in which "/" separates folders.

    A single name is looked up in the key index. Listing loads all keys, once.
    """

    def __init__(self, records: TFRecords) -> None:
        super().__init__(records)
        assert records.keys
        self._keys: Keys = records.keys
        self._files: dict[str, list[Entry]] | None = None

    def _all_files(self) -> dict[str, list[Entry]]:
        if self._files is None:
            files: dict[str, list[Entry]] = {}
            for entry in self._keys.entries():
                files.setdefault(_name_of(_value_of(entry)), []).append(entry)
            self._files = files
        return self._files

    @functools.cached_property
    def _folders(self) -> dict[str, set[str]]:
        """The paths directly inside each folder."""
        files, folders = self._all_files(), collections.defaultdict[str, set[str]](set, {"": set()})
        for name in files:
            while name and name not in (siblings := folders[name.rpartition("/")[0]]):
                siblings.add(name)
                name = name.rpartition("/")[0]
        if both := files.keys() & folders.keys():
            raise SchemaError(
                f"{self.records.files[files[min(both)][0].file].url}: the key {min(both)!r} is "
                "also the folder of other keys, and a path cannot be both"
            )
        return dict(folders)

    def expect(self, names: int) -> None:
        if names >= _WORTH_ALL_KEYS:
            self._all_files()

    def find(self, name: str) -> Record | None:
        if self._files is not None:
            entries = self._files.get(name, [])
            if len(entries) > 1:
                raise self._keys.duplicate(entries)
            return next((Record(x.file, x.record, _value_of(x)) for x in entries), None)
        # Try each key that `_name_of` could have turned into this name.
        spelled = name.encode(errors="surrogateescape")
        keys: list[bytes | int] = [spelled, unquote_to_bytes(spelled), b""]
        for key in dict.fromkeys([*keys, int(name)] if _INTEGER.fullmatch(name) else keys):
            if _name_of(key) == name:
                try:
                    return Record(*self._keys.find(key), key)
                except KeyError:
                    continue
        return None

    def is_folder(self, name: str) -> bool:
        return not name or name in self._folders

    def is_file(self, name: str) -> bool:
        return super().is_file(name) if self._files is None else name in self._files

    def children(self, folder: str) -> Iterable[str]:
        return self._folders[folder]


class RecordPaths(fsspec.AbstractFileSystem):
    """The base of filesystems for the `tfrecord` protocol, whose paths have no leading slash."""

    protocol = "tfrecord"
    cachable = False

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return list(map(cls._strip_protocol, path))
        return super()._strip_protocol(path).lstrip("/")


def record_name(path: Any) -> Any:
    """The path, or each path of a list, without its protocol and its leading slash."""
    return RecordPaths._strip_protocol(path)


class SizelessTree(RecordPaths):
    """The tree of paths with every size given as 0, since a real size can cost a read.

    fsspec's generic `find`, `glob`, `walk` and `get` run against this, so that they fetch no
    record.
    """

    def __init__(self, names: NumberNames) -> None:
        super().__init__()
        self._names = names
        self.copies: list[tuple[str, Any]] = []

    def info(self, path: str, **_: Any) -> Info:
        name = self._strip_protocol(path)
        is_file = bool(name) and self._names.is_file(name)
        if not (is_file or self._names.is_folder(name)):
            raise self.missing(name)
        return {"name": name, "size": 0, "type": "file" if is_file else "directory"}

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Any]:
        info, is_folder = self.info(path), self._names.is_folder
        names = [info["name"]] if info["type"] == "file" else self._names.children(info["name"])
        if not detail:
            return sorted(names)
        kinds = ((name, "directory" if is_folder(name) else "file") for name in sorted(names))
        return [{"name": name, "size": 0, "type": kind} for name, kind in kinds]

    def exists(self, path: str, **_: Any) -> bool:
        return self.isfile(path) or self.isdir(path)

    def isfile(self, path: str) -> bool:
        return self._names.is_file(self._strip_protocol(path))

    def get_file(self, rpath: str, lpath: Any = None, **_: Any) -> None:
        """Add the copy to `copies` instead of making it, so that all can be fetched together."""
        self.copies.append((self._strip_protocol(rpath), lpath))

    def missing(self, name: str) -> FileNotFoundError:
        source = self._names.records.files[0].url
        return FileNotFoundError(errno.ENOENT, f"no such record in the data set of {source}", name)
