"""The journal of an unfinished write: its name and its stored form.

docs/index-format.md specifies the format. Readers check for one in `unfinished.py`, and
`_writing/recovery.py` carries one out.
"""

import json
import re
import shlex
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Self, TypeAlias, get_args

from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.errors import LimitError, TFRecordError
from tfrecord_fs._storage.access import Access
from tfrecord_fs._storage.store import File, Store, folder_of

# The name is not hidden, so that the listing which finds the shards also finds their journal.
JOURNAL = "unfinished.tfrjournal"
STAGE = "_tfrstage"
JOBS = "_tfrjobs/"
SCHEMA_SUMMARY, SCHEMA_PARTS = "_tfrschema.json", "_tfrschema/"
VERSION = 1

State: TypeAlias = Literal["creating", "removing", "moving", "rolling"]

_FORMAT = "tfrecord-fs journal"
_MAX_BYTES = 256 * MIB
_SHARD_NUMBER = re.compile(r"(.*-)\d+-of-\d+(?:\D.*)?|(.*?)\d+\D*(?:\.bz2|\.lz4)?", re.DOTALL)
_APPENDED = re.compile(r"(?:.*/)?part-x(\d+)-([0-9a-f]{12})-n(\d+)-\d+\.[^/]*", re.DOTALL)


class AppendedName(NamedTuple):
    """What the name of an appended shard says: its job's turn, token and number of shards."""

    sequence: int
    job: str
    shards: int

    @classmethod
    def parse(cls, path: str) -> Self | None:
        match = _APPENDED.fullmatch(path)
        return cls(int(match[1]), match[2], int(match[3])) if match else None

    @property
    def stem(self) -> str:
        """The "x" sorts after the digits and the "v" in the names of a folder's first shards."""
        return f"part-x{self.sequence:06d}-{self.job}-n{self.shards}"


def turn_of(path: str) -> int:
    """The turn of the job that appended a shard, or 0 for a shard of the folder's first write."""
    return name.sequence if (name := AppendedName.parse(path)) else 0


@dataclass(frozen=True)
class Journal:
    """What a write has left to do. Every name is relative to the journal's folder.

    Attributes:
        state: The step that has begun.
        job: The ID of the write.
        stage: The folder in which the new shards wait, with its "/".
        shards: The size of each new shard.
        old: The version of each file that the write replaces, or "" where that is not needed.
        pointers: The files that lead a reader of another folder or prefix to this journal.
        indexed: Whether the new shards were staged with indexes.
        success: The file that marks a whole set, or "". It is empty unless it is in `shards`.
        sources: Each new shard's name in the stage, where that is not its final name.
        mode, job_id: The writer's arguments, or "".
        kinds: How each feature is stored, for the checks of concurrent jobs.
        schema: The schema to store for the new shards, or nothing.
    """

    store: Store = field(repr=False)
    path: str
    state: State
    job: str
    stage: str = ""
    shards: dict[str, int] = field(default_factory=dict)
    old: dict[str, str] = field(default_factory=dict)
    pointers: list[str] = field(default_factory=list)
    indexed: bool = False
    success: str = ""
    sources: dict[str, str] = field(default_factory=dict)
    mode: str = ""
    job_id: str = ""
    kinds: dict[str, str] = field(default_factory=dict)
    schema: dict[str, Any] = field(default_factory=dict)

    def staged(self, name: str) -> str:
        """Where a new shard waits."""
        return self.stage + self.sources.get(name, name)

    def removing(self, old: list[str], pointers: list[str]) -> Self:
        """This write, which first removes these files, if there are any."""
        state: State = "removing" if old else "moving"
        return replace(self, state=state, old=dict.fromkeys(old, ""), pointers=pointers)

    @property
    def only_adds(self) -> bool:
        """Whether readers get the folder as it was before, if they leave the new shards out."""
        return bool(self.mode) and not self.old

    @property
    def root(self) -> str:
        return folder_of(self.path)

    @property
    def access(self) -> Access | None:
        """What the new shards allow. Their schema has the values of their categories."""
        names = (*self.shards, *map(self.staged, self.shards)) if self.schema else ()
        return self.store.access(self.root + name for name in names)

    @property
    def command(self) -> str:
        return finish_command(self.store, self.path)

    @classmethod
    def read(cls, store: Store, path: str) -> Self | None:
        """The journal that is stored at `path`, or that a pointer there names. None if neither is.

        Raises:
            TFRecordError: The journal is damaged, or is from a later release.
        """
        try:
            document = _load(store, path)
            if document and "journal" in document:
                depth, name = document["depth"], _checked_name(document["journal"])
                if not 0 <= depth < path.count("/"):
                    raise ValueError("it points outside the store")
                path = f"{path.rsplit('/', depth + 1)[0]}/{name}"
                document = _load(store, path)
            return cls(store, path, **_checked_fields(document)) if document else None
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise TFRecordError(
                f"{store.label(path)}: a write is unfinished, and its journal cannot be used "
                f"({error}); the new shards, if any, are in the {STAGE} folder beside it"
            ) from None

    def write(self) -> None:
        fields = {name: getattr(self, name) for name in _FIELD_TYPES}
        fields |= {name: getattr(self, name) for name in _OPTIONAL_TYPES if getattr(self, name)}
        if len(data := stored_document(_FORMAT, VERSION, fields)) > _MAX_BYTES:
            raise LimitError(
                f"{self.store.label(self.root)}: nothing was published, because the write's schema "
                f"and file names take more than {_MAX_BYTES // MIB} MiB; store columns with many "
                "categories as plain values"
            )
        self.store.put(self.path, data, self.access)

    def write_pointer(self, name: str) -> None:
        pointer = {"journal": self.path[len(self.root) :], "depth": name.count("/")}
        self.store.put(self.root + name, stored_document(_FORMAT, VERSION, pointer))

    def retire(self) -> None:
        """Remove the journal. Where deleting is not allowed, an empty file counts as removed."""
        try:
            self.store.remove(self.path)
        except PermissionError:
            self.store.put(self.path, b"")


_FIELD_TYPES = {
    "state": str,
    "job": str,
    "stage": str,
    "shards": dict,
    "old": dict,
    "pointers": list,
    "indexed": bool,
    "success": str,
}
_OPTIONAL_TYPES = {"sources": dict, "mode": str, "job_id": str, "kinds": dict, "schema": dict}


def stored_document(kind: str, version: int, fields: dict[str, Any]) -> bytes:
    """A small JSON file that names its own format and version."""
    return json.dumps({"format": kind, "version": version, **fields}, indent=1).encode() + b"\n"


def _load(store: Store, path: str) -> dict[str, Any] | None:
    try:
        data = store.read_all(path, _MAX_BYTES)
    except FileNotFoundError:
        return None
    if not data:
        return None
    document: dict[str, Any] = json.loads(data)
    if document["format"] != _FORMAT:
        raise ValueError("it is a file of another kind")
    if document["version"] != VERSION:
        raise ValueError(f"it has version {document['version']}; upgrade tfrecord-fs")
    return document


def _checked_fields(document: dict[str, Any]) -> dict[str, Any]:
    fields = {name: document[name] for name in _FIELD_TYPES}
    fields |= {name: document.get(name, kind()) for name, kind in _OPTIONAL_TYPES.items()}
    if any(type(fields[x]) is not kind for x, kind in (_FIELD_TYPES | _OPTIONAL_TYPES).items()):
        raise ValueError("a field has the wrong type")
    if fields["state"] not in get_args(State):
        raise ValueError(f"its state is {fields['state']!r}")
    if fields["state"] in ("removing", "moving") and not re.fullmatch(
        rf"{STAGE}[-\w]*/", fields["stage"]
    ):
        raise ValueError(f"its stage is {fields['stage']!r}")
    names = *fields["shards"], *fields["old"], *fields["pointers"], *fields["sources"].values()
    for name in (*names, fields["job"], fields["success"] or "_"):
        _checked_name(name)
    if len({fields["sources"].get(x, x) for x in fields["shards"]}) < len(fields["shards"]):
        raise ValueError("two of its shards come from one staged file")
    return fields


def _checked_name(name: object) -> str:
    """A journal names files to delete, so it must not reach outside its own folder."""
    if not isinstance(name, str) or name[:1] in ("", "/") or ".." in re.split(r"[/\\]", name):
        raise ValueError(f"it names {name!r}, which is not in its folder")
    return name


def finish_command(store: Store, path: str) -> str:
    return f"tfrecord-fs finish {shlex.quote(store.label(path))}"


def is_journal(file: File) -> bool:
    """Whether a file is a journal or a pointer that is still in force."""
    return file.path.endswith(JOURNAL) and file.size != 0


def journal_beside(path: str) -> str:
    """The journal or pointer for a shard: its path up to its number, and then `JOURNAL`."""
    folder, slash, name = path.rpartition("/")
    numbered = _SHARD_NUMBER.fullmatch(name)
    return folder + slash + ((numbered[1] or numbered[2]) if numbered else name) + JOURNAL
