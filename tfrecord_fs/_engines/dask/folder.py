"""The folder that a job writes: what is in it, what its shards are called, and the last step."""

import contextlib
import itertools
import re
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from tfrecord_fs._compression.codecs import (
    HEAD_BYTES,
    SUFFIXES,
    Codec,
    decompress,
    detect,
    split_suffix,
)
from tfrecord_fs._errors import LimitError
from tfrecord_fs._framing.cursor import Cursor
from tfrecord_fs._framing.kernels import claimed_length
from tfrecord_fs._framing.layout import HEADER_BYTES
from tfrecord_fs._index.finding import read_index
from tfrecord_fs._index.format import Summary
from tfrecord_fs._index.locator import FOLDER, SUFFIX, IndexLocator
from tfrecord_fs._storage.downloads import ByteRange, downloads
from tfrecord_fs._storage.patterns import Pattern, is_hidden
from tfrecord_fs._storage.shards import ShardName
from tfrecord_fs._storage.store import File, Store, missing
from tfrecord_fs._threads import map_all
from tfrecord_fs._writing.output import write_manifest

_SUCCESS, _STAGE = "_SUCCESS", "_tfrstage/"
_REQUESTS_AT_ONCE = 32
_TFRECORD_NAME = re.compile(r".*\.tfrecords?")
_SHARD_NAME = re.compile(r"(.*/)?part-[-\w]+|.*-\d+-of-\d+")  # of any format
_UNFINISHED = re.compile(r"(.*/)?\.part-[^/]*\.tmp")  # what a killed worker leaves on a disk

Written = tuple[File, Summary | None]


@dataclass(frozen=True, repr=False)
class Folder:
    """Shards that replace others wait in a hidden `stage`, and get names that none of those has.

    So the old data stays whole until the new is, even for a task that is run again.
    """

    store: Store
    root: str  # ends in "/"
    overwrite: bool
    stem: str
    suffix: str
    stage: str  # empty if there is nothing to replace

    @classmethod
    def of(cls, store: Store, path: str, codec: Codec, overwrite: bool) -> Self:
        root, url = path.rstrip("/") + "/", store.label(path)
        if store.stat(path.rstrip("/") or path):
            raise FileExistsError(f"{url} is a file, and shards need a folder")
        files = _listing(store, root)
        old = _shards_among(files)
        if old and not overwrite:
            raise FileExistsError(
                f"{url} already has {len(old):,} shards, like {old[0].url}; "
                "pass overwrite=True to replace them"
            )
        if nested := [file for file in old if not _is_in_layout(file.name)]:
            raise FileExistsError(
                f"{url} holds another data set, with {nested[0].url}, which overwrite=True "
                "does not delete; write to a folder of its own"
            )
        names = {file.name.rpartition("/")[2] for file in old}
        stems = itertools.chain(["part"], (f"part-v{n}" for n in itertools.count(2)))
        stem = next(x for x in stems if not any(re.match(rf"{x}-\d", name) for name in names))
        suffix = ".tfrecord" + next((x for x in SUFFIXES if SUFFIXES[x] == codec), "")
        is_used = old or any(file.name == _SUCCESS for file in files)
        stage = f"{_STAGE}{uuid.uuid4().hex[:12]}/" if is_used else ""
        return cls(store, root, overwrite, stem, suffix, stage)

    def path(self, subfolder: str, number: int, total: int) -> str:
        """Where a task writes. Only a folder that gets every number has the total in its names."""
        whole_set = str(ShardName(self.stem, number, total, self.suffix))
        name = f"{subfolder}{self.stem}-{number:05d}{self.suffix}" if subfolder else whole_set
        return self.root + self.stage + name

    def publish(self, written: Sequence[Written]) -> list[str]:
        """Make these the folder's only shards, and then say so. It is safe to run again."""
        store = self.store
        if self.stage:
            store.remove(self.root + _SUCCESS)
        shards = map_all(self._in_place, written, _REQUESTS_AT_ONCE if self.stage else 1)
        kept = {file.name for file, _ in shards}
        kept |= {_index_name(file.name) for file, summary in shards if summary}
        others = [file for file in _listing(store, self.root) if file.name not in kept]
        stale = [file.name for file in self._stale(others)]
        map_all(lambda name: store.remove(self.root + name), stale, _REQUESTS_AT_ONCE)
        staged = (file.path[len(self.root) :] for file, _ in written if self.stage)
        for folder in sorted(_folders_of([*stale, *staged]), reverse=True):
            store.prune(self.root + folder)
        write_manifest(shards)
        store.put(self.root + _SUCCESS, b"")
        return [store.url(file.path) for file, _ in shards]

    def _in_place(self, written: Written) -> Written:
        """The shard under its final name, with its index bound to it."""
        (file, summary), store = written, self.store
        name = file.path[len(self.root + self.stage) :]
        file = replace(file, store=store, name=name)
        if not self.stage:
            return file, summary
        if staged := store.stat(file.path):
            store.move(staged, self.root + name)
        if (moved := store.stat(self.root + name)) is None:
            raise missing(file.url, "it was written, but is gone; do all workers share this store?")
        moved = replace(moved, name=name)
        index = read_index(IndexLocator().sidecar(file)) if summary else None
        if index and (index_path := IndexLocator().sidecar(moved)):
            index_path.put(index.adopted_by(moved))
        return moved, summary and Summary.of(
            moved, summary.codec, summary.records, summary.plain_size
        )

    def _stale(self, files: Sequence[File]) -> list[File]:
        """Old shards and their indexes, and whatever earlier attempts at a task have left."""
        own = re.compile(rf"(.*/)?{self.stem}-\d+(-of-\d+)?{re.escape(self.suffix)}")
        shards = _shards_among([x for x in files if self.overwrite or own.fullmatch(x.name)])
        return [file for file in shards if _is_in_layout(file.name)] + [
            file
            for file in files
            if file.name.startswith(_STAGE)
            or (_is_in_layout(file.name) and _UNFINISHED.fullmatch(file.name))
            or (FOLDER in file.name and _is_in_layout(file.name.replace(FOLDER, "")))
        ]


def _listing(store: Store, root: str) -> list[File]:
    def enter(folder: str) -> bool:
        name = folder[:-1].rpartition("/")[2]
        return f"{name}/" in (FOLDER, _STAGE) or not is_hidden(name)

    return [replace(file, name=file.path[len(root) :]) for file in store.walk(root, enter)]


def _shards_among(files: Iterable[File]) -> list[File]:
    """The TFRecord files that a reader of the folder would take."""
    data = [file for file in files if Pattern("").matches(file.name)]
    verdicts = map_all(_is_shard, data, _REQUESTS_AT_ONCE)
    return list(itertools.compress(data, verdicts))


def _is_shard(file: File) -> bool:
    """Whether it is named as TFRecord, starts with a record's header, or is an empty shard."""
    name = split_suffix(file.name)[0]
    if _TFRECORD_NAME.fullmatch(name):
        return True
    with (
        contextlib.closing(
            downloads([ByteRange(file)], concurrent_readers=_REQUESTS_AT_ONCE)
        ) as sources,
        contextlib.suppress(LimitError),
    ):
        stored = Cursor(next(sources))
        plain = Cursor(decompress(stored, detect(stored.peek(HEAD_BYTES))))
        if head := plain.peek(HEADER_BYTES):
            return claimed_length(head) is not None
        return plain.take_break() is None and bool(_SHARD_NAME.fullmatch(name))
    return False


def _is_in_layout(name: str) -> bool:
    """Whether a file is in the folder itself or in its `key=value` folders."""
    return all("=" in folder for folder in name.split("/")[:-1])


def _index_name(name: str) -> str:
    folder, slash, base = name.rpartition("/")
    return f"{folder}{slash}{FOLDER}{base}{SUFFIX}"


def _folders_of(names: Iterable[str]) -> set[str]:
    return {name[: slash.end()] for name in names for slash in re.finditer("/", name)}
