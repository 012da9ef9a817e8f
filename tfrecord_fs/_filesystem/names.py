"""A data set's records as a tree of paths, named by number or by key."""

import collections
import errno
import functools
import re
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import quote, unquote_to_bytes

import fsspec

from tfrecord_fs._dataset.tfrecords import TFRecords
from tfrecord_fs._errors import SchemaError
from tfrecord_fs._index.keys import Entry, Keys

Info: TypeAlias = dict[str, Any]

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_WORTH_ALL_KEYS = 16  # So many names are found sooner by reading every key.


class Record(NamedTuple):
    file: int
    number: int  # in that file
    key: bytes | int | None = None


def _name_of(key: bytes | int) -> str:
    """A key as a path. One that could leave its folder becomes a single, percent-encoded name."""
    if isinstance(key, int):
        return str(key)
    name = key.decode(errors="surrogateescape")
    if {"", ".", ".."}.isdisjoint(name.split("/")) and not re.search(r"[\\\0]", name):
        return name
    return re.sub(r"^\.\.?", lambda dots: "%2E" * len(dots[0]), quote(key, safe="")) or "%"


def _value_of(entry: Entry) -> bytes | int:
    return int(entry.key[1:]) if entry.key.startswith(b"i") else entry.key[1:]


class Numbers:
    """Names records by their numbers, all in the root."""

    def __init__(self, records: TFRecords) -> None:
        self.records = records

    def expect(self, names: int) -> None:
        """Prepare to be asked for so many names."""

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


class KeyNames(Numbers):
    """Names records by a feature, in which "/" makes folders. One name needs no listing."""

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


class Outline(fsspec.AbstractFileSystem):
    """The tree without the files' sizes, which can cost a read of each record."""

    protocol = "tfrecord"
    cachable = False

    def __init__(self, names: Numbers) -> None:
        super().__init__()
        self._names = names
        self.copies: list[tuple[str, Any]] = []

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return list(map(cls._strip_protocol, path))
        return super()._strip_protocol(path).lstrip("/")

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
        """Only notes what `get` would copy, so that the records can be fetched together."""
        self.copies.append((self._strip_protocol(rpath), lpath))

    def missing(self, name: str) -> FileNotFoundError:
        source = self._names.records.files[0].url
        return FileNotFoundError(errno.ENOENT, f"no such record in the data set of {source}", name)
