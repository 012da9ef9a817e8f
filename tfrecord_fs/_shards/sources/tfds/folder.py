"""Finds the version folder of a TensorFlow Datasets data set, and reads its dataset_info.json."""

import contextlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, TypeAlias

from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.errors import LimitError, TFRecordError
from tfrecord_fs._base.json_fields import json_field
from tfrecord_fs._base.threads import map_all
from tfrecord_fs._storage.naming.roles import FEATURES_FILE as FEATURES_FILE
from tfrecord_fs._storage.naming.roles import INFO_FILE as INFO_FILE
from tfrecord_fs._storage.naming.unfinished import refuse_unfinished
from tfrecord_fs._storage.store import File, Store, missing

DEFAULT_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
VERSION = re.compile(r"\d+\.\d+\.\d+")

# What a reader takes from a data set of several splits, if it is not told. "first" is `train`,
# or else the first that is listed.
UnnamedSplit: TypeAlias = Literal["refuse", "train", "all", "first"]

_MAX_METADATA_BYTES = 64 * MIB
_MAX_SHARDS = 10_000_000
_MAX_NAME_LENGTH = 1024
_SEARCH_DEPTH = 3  # A data directory holds NAME/CONFIG/VERSION.
_SEARCH_WIDTH = 1000
_MALFORMED = (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError)
_FORMAT_NAMES = {"array_record": "ArrayRecord", "riegeli": "Riegeli", "parquet": "Parquet"}


@dataclass(frozen=True)
class Split:
    """What dataset_info.json says of one split. Old folders give no `lengths`."""

    shards: int
    lengths: list[int] | None
    template: str  # in which only the shard's number is left to fill in

    @classmethod
    def of(cls, dataset_name: str, entry: Mapping[str, Any]) -> Self:
        lengths = [int(length) for length in json_field(entry, "shard_lengths") or ()]
        shards = len(lengths) or int(json_field(entry, "num_shards") or 0)
        if min(lengths, default=0) < 0 or sum(lengths) >> 62 or not 0 <= shards <= _MAX_SHARDS:
            raise ValueError("impossible shard lengths")
        total = f"{shards:05d}"
        values = {
            "DATASET": dataset_name,
            "SPLIT": entry["name"],
            "FILEFORMAT": "tfrecord",
            "NUM_SHARDS": total,
            "SHARD_INDEX": "{SHARD_INDEX}",
            "SHARD_X_OF_Y": "{SHARD_INDEX}-of-" + total,
        }
        # `str.format` would let the file look up attributes and ask for any amount of padding.
        template = json_field(entry, "filepath_template") or DEFAULT_TEMPLATE
        if max(len(template), len(dataset_name), len(entry["name"])) > _MAX_NAME_LENGTH:
            raise ValueError("the shards' names are too long")
        template = re.sub(r"\{([^{}]*)\}", lambda match: values[match[1]], template)
        if shards > 1 and "{SHARD_INDEX}" not in template:
            raise ValueError(f"all shards of {entry['name']!r} have the same name")
        return cls(shards, lengths or None, template)

    def shard_name(self, number: int) -> str:
        digits = max(5, len(str(self.shards)))
        return self.template.replace("{SHARD_INDEX}", f"{number:0{digits}d}")


@dataclass(frozen=True)
class TfdsFolder:
    """A version folder. `root` is its path and ends in "/", and `info` is its parsed JSON."""

    store: Store
    root: str
    info: dict[str, Any]
    splits: dict[str, Split]

    @classmethod
    def read(cls, store: Store, root: str) -> Self:
        """Read the dataset_info.json in exactly this folder."""
        text = read_metadata(store, root + INFO_FILE)
        try:
            info = json.loads(text)
            splits = {entry["name"]: Split.of(info["name"], entry) for entry in info["splits"]}
        except _MALFORMED as error:
            url = store.label(root + INFO_FILE)
            raise TFRecordError(f"{url}: not a description of a data set ({error!r})") from None
        return cls(store, root, info, splits)

    @property
    def info_url(self) -> str:
        return self.store.label(self.root + INFO_FILE)

    def split_when_unnamed(self, unnamed: UnnamedSplit) -> str:
        """The split expression for a reader that was given none."""
        if len(self.splits) == 1:
            return next(iter(self.splits))
        if unnamed == "first":
            return "train" if "train" in self.splits else next(iter(self.splits), "train")
        if unnamed == "refuse":
            raise ValueError(
                f"{self.info_url}: the data set has the splits {', '.join(self.splits)}; choose "
                'one with split=, or read them together with split="all"'
            )
        return unnamed

    def check_format(self) -> None:
        """Raise unless the folder has TFRecord shards, alone or beside those of another format."""
        stored = str(json_field(self.info, "file_format") or "tfrecord")
        if "tfrecord" not in (stored, *(json_field(self.info, "alternative_file_formats") or ())):
            raise TFRecordError(
                f"{self.info_url}: its files are {_FORMAT_NAMES.get(stored, 'of another format')} "
                f"({stored}), not TFRecord; read them with tensorflow_datasets, or prepare the "
                "data set again with file_format='tfrecord'"
            )

    def find_shards(self, names: Sequence[str]) -> list[File]:
        """The current version of each named shard."""
        store, root = self.store, self.root
        listed: dict[str, File] = {}
        with contextlib.suppress(PermissionError):  # A bucket may allow reading and not listing.
            listed = {file.path: file for file in store.ls(root + os.path.commonprefix(names))[0]}

        def find(name: str) -> File:
            if file := listed.get(root + name) or store.stat(root + name):
                return replace(file, name=name)
            raise missing(
                store.label(root + name),
                f"no such file, though {INFO_FILE} names it; a glob reads the shards that exist",
            )

        return map_all(find, names, 1 if listed else 32)


def read_metadata(store: Store, path: str) -> bytes:
    """All of one of the small files that describe a data set."""
    data = store.read_all(path, _MAX_METADATA_BYTES + 1)
    if len(data) > _MAX_METADATA_BYTES:
        raise LimitError(f"{store.label(path)}: it is past the limit of 64 MiB for metadata")
    return data


def find_folder(store: Store, path: str) -> TfdsFolder:
    """The version folder at `path`, or else the highest version of the one data set below it."""
    root = path.rstrip("/") + "/"
    try:
        return TfdsFolder.read(store, root)
    except (FileNotFoundError, NotADirectoryError):
        _refuse_unfinished(store, root)
        versions = _versions_below(store, root)
    for version in sorted(versions, key=_version_numbers, reverse=True):
        try:
            return TfdsFolder.read(store, version)
        except FileNotFoundError:  # It is no version yet, unless it is being replaced.
            _refuse_unfinished(store, version)
    raise missing(
        store.label(root + INFO_FILE),
        "not found, here or in a version folder below; this is no TensorFlow Datasets folder",
    )


def _refuse_unfinished(store: Store, root: str) -> None:
    """Raise if dataset_info.json is missing because a write has yet to put it in place."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        listed = store.ls(root)[0]
        refuse_unfinished(store.label(root), listed, lambda path: path == root + INFO_FILE)


def _last_name(folder: str) -> str:
    return folder.rstrip("/").rpartition("/")[2]


def _version_numbers(folder: str) -> list[int]:
    return [int(part) for part in _last_name(folder).split(".")]


def _versions_below(store: Store, root: str) -> list[str]:
    """The version folders of the only data set and config under `root`."""

    def subfolders(folder: str) -> list[str]:
        try:
            found = store.ls(folder)[1]
        except (FileNotFoundError, NotADirectoryError):
            return []
        # TFDS keeps the source files of all data sets in `downloads`, beside them.
        return [x for x in found if not re.fullmatch(r"[._].*|downloads", _last_name(x))]

    versions: dict[str, list[str]] = {}
    level = [root]
    for _ in range(_SEARCH_DEPTH):
        parents, level = level, []
        if len(parents) > _SEARCH_WIDTH:
            raise _ambiguous(store, root, parents, "folders to search")
        for parent, children in zip(parents, map_all(subfolders, parents, 32), strict=True):
            for child in children:
                if VERSION.fullmatch(_last_name(child)):
                    versions.setdefault(parent, []).append(child)
                else:
                    level.append(child)
        if len(versions) > 1:
            choices = [max(found, key=_version_numbers) for found in versions.values()]
            raise _ambiguous(store, root, choices, "configs or data sets")
    return next(iter(versions.values()), [])


def _ambiguous(store: Store, root: str, folders: list[str], kind: str) -> ValueError:
    names = sorted(folder[len(root) :].rstrip("/") for folder in folders)
    shown = ", ".join(names[:100]) + (", ..." if len(names) > 100 else "")
    return ValueError(f"{store.label(root)}: it holds {len(names):,} {kind}; open one of {shown}")
