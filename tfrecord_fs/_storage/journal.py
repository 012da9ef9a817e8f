"""The journal of an unfinished write: its name and its stored form.

docs/publishing.md specifies the format. Readers check for one in `unfinished.py`, and
`_writing/recovery.py` carries one out.
"""

import json
import re
import shlex
from dataclasses import dataclass, field
from typing import Any, Literal, Self, TypeAlias, get_args

from tfrecord_fs._config import MIB
from tfrecord_fs._errors import TFRecordError
from tfrecord_fs._storage.store import File, Store

# The name is not hidden, so that the listing which finds the shards also finds their journal.
JOURNAL = "unfinished.tfrjournal"
STAGE = "_tfrstage"
VERSION = 1

State: TypeAlias = Literal["creating", "removing", "moving", "rolling"]

_FORMAT = "tfrecord-fs journal"
_MAX_BYTES = 256 * MIB
_SHARD_NUMBER = re.compile(r"(.*-)\d+-of-\d+(?:\D.*)?|(.*?)\d+\D*(?:\.bz2|\.lz4)?", re.DOTALL)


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

    @property
    def root(self) -> str:
        return self.path[: self.path.rfind("/") + 1]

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
        self.store.put(self.path, _dump(fields))

    def write_pointer(self, name: str) -> None:
        pointer = {"journal": self.path[len(self.root) :], "depth": name.count("/")}
        self.store.put(self.root + name, _dump(pointer))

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


def _dump(fields: dict[str, Any]) -> bytes:
    return json.dumps({"format": _FORMAT, "version": VERSION, **fields}, indent=1).encode() + b"\n"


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
    if any(type(fields[name]) is not kind for name, kind in _FIELD_TYPES.items()):
        raise ValueError("a field has the wrong type")
    if fields["state"] not in get_args(State):
        raise ValueError(f"its state is {fields['state']!r}")
    if fields["state"] in ("removing", "moving") and not re.fullmatch(
        rf"{STAGE}[-\w]*/", fields["stage"]
    ):
        raise ValueError(f"its stage is {fields['stage']!r}")
    for name in (*fields["shards"], *fields["old"], *fields["pointers"], fields["success"] or "_"):
        _checked_name(name)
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
