"""What the shards of a set are called, and which existing files a new set replaces."""

import abc
import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

from tfrecord_fs._base.errors import (
    CorruptRecordError,
    LimitError,
    OnDamage,
    TFRecordError,
    TruncatedError,
)
from tfrecord_fs._base.threads import map_all
from tfrecord_fs._formats.compression.codecs import SUFFIXES, Codec, split_suffix
from tfrecord_fs._formats.framing.block import RecordBlock
from tfrecord_fs._formats.framing.kernels import claimed_length
from tfrecord_fs._formats.framing.layout import HEADER_BYTES
from tfrecord_fs._shards.index.locator import FOLDER
from tfrecord_fs._shards.stream import Fragment, FragmentReader
from tfrecord_fs._storage.naming.appends import schema_test
from tfrecord_fs._storage.naming.journal import (
    JOURNAL,
    SCHEMA_PARTS,
    SCHEMA_SUMMARY,
    STAGE,
    is_journal,
    journal_beside,
)
from tfrecord_fs._storage.naming.patterns import Pattern
from tfrecord_fs._storage.naming.roles import is_hidden
from tfrecord_fs._storage.naming.shards import ShardName
from tfrecord_fs._storage.store import File, Store, fingerprint, folder_of
from tfrecord_fs._writing.output import refuse_existing
from tfrecord_fs._writing.recovery import REQUESTS_AT_ONCE, sidecar_names

_TFRECORD_NAME = re.compile(r".*\.tfrecords?")
_SHARD_NAME = re.compile(r"(.*/)?part-[-\w]+|.*-\d+-of-\d+")  # of any format
_TEMPORARY_NAME = re.compile(r"(.*/)?\.part-[^/]*\.tmp")  # what a killed writer leaves on a disk


class Existing(NamedTuple):
    """What is already stored where a set goes. Each file's `name` is relative to the root."""

    shards: list[File]
    journals: list[File]
    companions: Sequence[File] = ()  # indexes and leftovers, if the same listing showed them


@dataclass(frozen=True, repr=False)
class Layout(abc.ABC):
    """The place of one set of shards: the folder `root`, and the names that start with `stem`."""

    store: Store
    root: str  # ends in "/" unless it is empty
    stem: str
    suffix: str

    success: ClassVar[str] = ""  # the file that marks a whole set, if the layout has one
    has_fresh_names: ClassVar[bool] = False  # whether new shards never take an old shard's name
    choices: ClassVar[str] = "pass overwrite=True (--overwrite) to replace them"

    @property
    def url(self) -> str:
        """What messages call the set. One that has a `success` file is its whole folder."""
        return self.store.label(self.root.rstrip("/") if self.success else self.root + self.stem)

    @property
    def journal(self) -> str:
        return f"{self.root}{self.stem}-{JOURNAL}"

    @property
    def stage_prefix(self) -> str:
        """How the stage of every job that writes this set begins."""
        return f"{STAGE}-{fingerprint(self.stem)[:8]}"

    def name(self, number: int, total: int | None, subfolder: str = "") -> str:
        """A shard's name. Only a folder that gets every number has the total in its names."""
        if subfolder or total is None:
            return f"{subfolder}{self.stem}-{number:05d}{self.suffix}"
        return str(ShardName(self.stem, number, total, self.suffix))

    @abc.abstractmethod
    def existing(self) -> Existing:
        """List the place."""

    def beside(self, shards: Sequence[File]) -> Self:
        """The layout in which to write a replacement for these shards."""
        return self

    def replaced(self, existing: Existing, overwrite: bool) -> list[str]:
        """The names that a commit removes. Without `overwrite`, they are only the set's own."""
        shards = [file.name for file in existing.shards if overwrite or self._is_own(file.name)]
        if not shards:
            return []
        indexes = self._list(FOLDER + self.stem + "-")
        sidecars = {name for shard in shards for name in sidecar_names(shard)}
        return shards + [file.name for file in indexes if file.name in sidecars]

    def check_vacant(self) -> None:  # noqa: B027 - `existing` finds all other layouts' files
        """Raise `FileExistsError` for a file that only `overwrite=False` protects."""

    def occupied(self, shards: Sequence[File]) -> FileExistsError:
        """The error for a write that may not replace these shards."""
        return FileExistsError(
            f"{self.url} already has {len(shards):,} shards, like {shards[0].url}; {self.choices}"
        )

    def pointers(self, names: Iterable[str]) -> list[str]:
        """Where readers of these files would look for the journal, other than where it is."""
        return []

    def _is_own(self, name: str) -> bool:
        own = rf"(.*/)?{re.escape(self.stem)}-\d+(-of-\d+)?{re.escape(self.suffix)}"
        return bool(re.fullmatch(own, name))

    def _list(self, prefix: str) -> list[File]:
        return self.with_names(self.store.ls(self.root + prefix)[0])

    def with_names(self, files: Iterable[File]) -> list[File]:
        return [replace(file, name=file.path[len(self.root) :]) for file in files]

    def journals_among(self, files: Iterable[File]) -> list[File]:
        return [file for file in files if file.path == self.journal and is_journal(file)]


class NumberedShards(Layout):
    """`stem-00000-of-0000N`, which replace the stem's shards of any total and compression."""

    @classmethod
    def at(cls, store: Store, path: str) -> Self:
        root = folder_of(path)
        return cls(store, root, *split_suffix(path[len(root) :]))

    def existing(self) -> Existing:
        files = self._list(self.stem + "-")
        return Existing([x for x in files if self._is_replaced(x.name)], self.journals_among(files))

    def _is_replaced(self, name: str) -> bool:
        shard = ShardName.parse(split_suffix(name)[0])
        return shard is not None and (shard.stem, shard.suffix) == (self.stem, "")


class SingleFile(NumberedShards):
    """One file, which replaces the shards of its name that have its own compression suffix."""

    def name(self, number: int, total: int | None, subfolder: str = "") -> str:
        return self.stem + self.suffix

    def check_vacant(self) -> None:
        refuse_existing(self.store, self.root + self.name(0, 1))

    def existing(self) -> Existing:
        try:
            return super().existing()
        except PermissionError:  # One file needs only the right to write.
            return Existing([], [])

    def replaced(self, existing: Existing, overwrite: bool) -> list[str]:
        shards = super().replaced(existing, overwrite)
        return [*shards, self.name(0, 1)] if shards else []

    def _is_replaced(self, name: str) -> bool:
        # `name.gz` may well be made from the plain shards `name@N`, which then stay.
        return super()._is_replaced(name) and split_suffix(name)[1] == self.suffix


class PartFiles(NumberedShards):
    """A folder of Parquet or JSON Lines files, `part-00000-of-0000N.extension`."""

    @classmethod
    def in_folder(cls, store: Store, path: str, extension: str) -> Self:
        _refuse_file(store, path)
        return cls(store, path.rstrip("/") + "/", "part", f".{extension}{split_suffix(path)[1]}")

    @property
    def url(self) -> str:
        return self.store.label(self.root)

    def _is_replaced(self, name: str) -> bool:
        return bool(re.fullmatch(r"part-\d+-of-\d+\..*", name))


class ShardFolder(Layout):
    """A folder that is one data set, with its `key=value` folders and its `_SUCCESS`."""

    success = "_SUCCESS"
    has_fresh_names = True
    choices = (
        "pass mode='append' (--mode) to add to them, mode='overwrite_partitions' to replace only "
        "the partitions that the new rows are in, or overwrite=True (--overwrite) to delete all"
    )

    @classmethod
    def at(cls, store: Store, path: str, codec: Codec) -> Self:
        _refuse_file(store, path)
        suffix = ".tfrecord" + next((x for x in SUFFIXES if SUFFIXES[x] == codec), "")
        return cls(store, path.rstrip("/") + "/", "part", suffix)

    def beside(self, shards: Sequence[File]) -> Self:
        """This layout with a stem that none of the old shards has."""
        self.check_replaceable(shards, "overwrite=True")
        names = {file.name.rpartition("/")[2] for file in shards}
        stems = itertools.chain(["part"], (f"part-v{n}" for n in itertools.count(2)))
        free = (stem for stem in stems if not any(re.match(rf"{stem}-\d", x) for x in names))
        return replace(self, stem=next(free))

    def check_replaceable(self, shards: Iterable[File], option: str) -> None:
        """Refuse to delete shards in a subfolder that is not `key=value`."""
        if nested := [file for file in shards if not _is_in_layout(file.name)]:
            raise FileExistsError(
                f"{self.url} holds another data set, with {nested[0].url}, which {option} "
                "does not delete; write to a folder of its own"
            )

    @property
    def stage_prefix(self) -> str:
        return STAGE

    def existing(self, is_sampled: bool = False) -> Existing:
        """List the folder. `is_sampled` checks one of the files whose names differ in digits."""

        def enter(folder: str) -> bool:
            name = folder[:-1].rpartition("/")[2]
            return f"{name}/" in (FOLDER, SCHEMA_PARTS) or not is_hidden(name)

        files = self.with_names(self.store.walk(self.root, enter))
        may_have_schema = schema_test(Pattern(self.root), files)
        data = [
            replace(file, may_have_schema=may_have_schema(file.path))
            for file in files
            if Pattern("").matches(file.name)
        ]
        companions = [file for file in files if _is_companion(file.name)]
        return Existing(
            only_shards(data, is_sampled),
            [file for file in files if is_journal(file) and _is_in_layout(file.name)],
            companions,
        )

    def replaced(self, existing: Existing, overwrite: bool) -> list[str]:
        shards = (x.name for x in existing.shards if overwrite or self._is_own(x.name))
        return [*filter(_is_in_layout, shards), *(file.name for file in existing.companions)]

    def pointers(self, names: Iterable[str]) -> list[str]:
        shards = (name for name in names if Pattern("").matches(name))
        return sorted(set(map(journal_beside, shards)) - {self.journal[len(self.root) :]})


def _refuse_file(store: Store, path: str) -> None:
    if store.stat(path.rstrip("/") or path):
        raise FileExistsError(f"{store.label(path)} is a file, and shards need a folder")


def only_shards(files: Sequence[File], is_sampled: bool = False) -> list[File]:
    """The files that are shards, as opposed to other things that a folder holds."""

    def family(file: File) -> object:
        return re.sub(r"\d+", "0", file.name.rpartition("/")[2]) if is_sampled else file

    samples = {family(file): file for file in files}
    verdicts = dict(
        zip(samples, map_all(_is_shard, samples.values(), REQUESTS_AT_ONCE), strict=True)
    )
    rest = [x for x in files if not verdicts[family(x)] and samples[family(x)] != x]
    found = set(only_shards(rest)) if rest else set()
    return [file for file in files if verdicts[family(file)] or file in found]


def _is_shard(file: File) -> bool:
    """Whether a file is named as TFRecord, starts with a record, or is an empty shard."""
    name = split_suffix(file.name)[0]
    if _TFRECORD_NAME.fullmatch(name):
        return True
    has_header = (file.size or 0) >= HEADER_BYTES and file.seekable
    if has_header and claimed_length(file.store.read(file, 0, HEADER_BYTES)) is not None:
        return True
    try:
        return has_a_record(file) or bool(_SHARD_NAME.fullmatch(name))
    except TruncatedError:
        # A file of a few bytes is reported so too. A shard has a whole header before its end.
        damage: list[TFRecordError] = []
        has_a_record(file, damage.append)
        sizes = (error.size or 0 for error in damage if isinstance(error, CorruptRecordError))
        return sum(sizes) >= HEADER_BYTES
    except (CorruptRecordError, LimitError):
        return False


def has_a_record(file: File, on_damage: OnDamage | None = None) -> bool:
    with blocks_of(file, on_damage) as blocks:
        return any(map(len, blocks))


def blocks_of(
    file: File, on_damage: OnDamage | None = None
) -> contextlib.AbstractContextManager[Iterator[RecordBlock]]:
    """A shard's records, with little read ahead, as the caller may need only the first."""
    reader = FragmentReader(on_damage, concurrent_readers=REQUESTS_AT_ONCE)
    return contextlib.closing(reader.blocks([Fragment(file)]))


def _is_companion(name: str) -> bool:
    """Whether a file is an index, a stored schema or a leftover of the folder's own shards."""
    plain = name.replace(FOLDER, "").replace(SCHEMA_PARTS, "")
    is_ours = plain != name or name.endswith(SCHEMA_SUMMARY) or _TEMPORARY_NAME.fullmatch(name)
    return bool(is_ours) and _is_in_layout(plain)


def _is_in_layout(name: str) -> bool:
    """Whether a file is in the folder itself or in its `key=value` folders."""
    return all("=" in folder for folder in name.split("/")[:-1])
