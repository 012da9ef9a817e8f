"""Which files of a folder or glob are read, and the warnings about the others.

A file that holds records is never left out in silence, and a leftover is never read in silence.
Names decide what is read. Content decides only whether leaving a file out deserves a warning.
"""

import collections
import posixpath
import re
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tfrecord_fs._base.errors import StaleIndexError
from tfrecord_fs._base.threads import map_all
from tfrecord_fs._formats.framing.kernels import claimed_length
from tfrecord_fs._formats.framing.layout import HEADER_BYTES, OVERHEAD
from tfrecord_fs._storage.naming.patterns import Pattern
from tfrecord_fs._storage.naming.roles import (
    FEATURES_FILE,
    INFO_FILE,
    Role,
    file_role,
    folder_role,
    has_temporary_suffix,
    is_named_as_shard,
    path_role,
)
from tfrecord_fs._storage.store import File, Store, folder_of

_HEAD_BYTES = 4096
_PROBES_PER_FOLDER = 64  # A hidden folder with more files than this is reported unread.
_PROBES_PER_SIDECAR_SUFFIX = 4
_KNOWN_COMPANIONS = (INFO_FILE, FEATURES_FILE, "schema.pbtxt")
# The first bytes of bz2, xz, zstd and LZ4 streams, and of TensorFlow's and Hadoop's Snappy blocks.
_OTHER_CODECS = re.compile(
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18|\x04\x22\x4d\x18|\x00"
)
# What browsers, file managers, wget and editors add to the name of a second copy.
_COPY_MARK = re.compile(r" ?\(\d+\)(?=\.|$)|( -)? [Cc]opy(?=\.|$)|(\.(\d+|bak|old|orig)|~)$")
_RANDOM_SUFFIX = re.compile(r"\.[0-9a-fA-F]{8}$")


@dataclass(frozen=True, slots=True)
class Selection:
    """The files to read, sorted by path, and what the user has to be told about the choice."""

    files: list[File]
    remarks: list[str]
    listed: Sequence[File] = ()  # all that the listing showed, chosen or not


def select(store: Store, pattern: Pattern, literal: str = "") -> Selection:
    """List a folder or glob. If a file has the path `literal`, it alone is selected."""
    found, refused = _walk(store, pattern)
    if exact := [file for file in found if file.path == literal]:
        return Selection(exact, [])
    files: list[File] = []
    omitted = collections.defaultdict[Role, list[File]](list)
    for file in sorted(found, key=lambda file: file.path):
        if pattern.matches(file.path):
            files.append(file)
        elif pattern.covers(file.path):
            omitted[path_role(file.path[len(pattern.root) :])].append(file)

    leftovers, doubtful = omitted[Role.LEFTOVER], _possible_copies(files)
    if not files and all(_may_be_finished(file.path[len(pattern.root) :]) for file in leftovers):
        files, doubtful, leftovers = leftovers, leftovers, []
    suspects = _hidden_with_records(omitted[Role.HIDDEN], files, pattern.root)
    suspects += _companions_with_records(omitted[Role.COMPANION], files)
    remarks = {
        "left out what an unfinished job or download seems to have left, so the data may be "
        "incomplete": [file.path for file in leftovers],
        "left out hidden or companion files that seem to hold records (to read them, name them "
        "in a list)": [file.path for file in suspects],
        "left out hidden folders that cannot be listed": refused,
        "reading files that are named like copies or unfinished downloads (to leave them out, "
        "use a narrower glob)": [file.path for file in doubtful],
    }
    return Selection(
        files,
        [f"{text}: {name_some(store, paths)}" for text, paths in remarks.items() if paths],
        found,
    )


def name_some(store: Store, paths: Sequence[str], count: int = 0) -> str:
    """The first three paths for a message, and how many more there are, of `count` in all."""
    more = max(count, len(paths)) - 3
    return ", ".join(map(store.label, paths[:3])) + (f" and {more:,} more" if more > 0 else "")


def _walk(store: Store, pattern: Pattern) -> tuple[list[File], list[str]]:
    """The files that the pattern may cover, and the hidden folders that could not be listed."""
    skipped: list[str] = []

    def is_of_interest(folder: str) -> bool:
        role = path_role(folder[len(pattern.root) :])
        return role is not Role.BOOKKEEPING and pattern.covers(folder)

    def enter(folder: str) -> bool:
        if not (is_wanted := pattern.may_match_below(folder)) and is_of_interest(folder):
            skipped.append(folder)
        return is_wanted

    found = store.walk(pattern.prefix, enter)
    parents = _parents(found)  # A flat listing of a bucket includes the folders that were skipped.
    refused = []
    for folder in sorted(set(skipped) - parents):
        try:
            found += store.walk(folder, is_of_interest)
        except OSError:  # A folder that is not read must not make the source fail.
            refused.append(folder)
    # Some tools mark a folder in an object store with an empty object of the folder's name.
    return [file for file in found if file.size or file.path + "/" not in parents], refused


def _parents(files: Iterable[File]) -> set[str]:
    """Every folder above the files."""
    folders = {folder_of(file.path) for file in files}
    return {folder[: slash.end()] for folder in folders for slash in re.finditer("/", folder)}


def _may_be_finished(path: str) -> bool:
    """Whether only a suffix such as `.part` speaks against a file, as in a folder of `0.part`."""
    folder, slash, name = path.rpartition("/")
    stem = posixpath.splitext(name)[0]
    return (
        has_temporary_suffix(name)
        and path_role(folder + slash + stem) is Role.DATA
        and not is_named_as_shard(stem)
    )


def _possible_copies(files: Sequence[File]) -> list[File]:
    """The files named as a copy of another, or with a random suffix that the others lack."""
    paths = {file.path for file in files}
    suffixed = {path for path in paths if _RANDOM_SUFFIX.search(path) and not path[-8:].isdigit()}
    if len(suffixed) == len(paths) > 1:  # The data set names all of its files by their hashes.
        suffixed.clear()

    def is_copy(path: str) -> bool:
        folder, slash, name = path.rpartition("/")
        original = _COPY_MARK.sub("", name)
        return original != name and folder + slash + original in paths

    return [file for file in files if file.path in suffixed or is_copy(file.path)]


def _hidden_with_records(hidden: Sequence[File], data: Sequence[File], root: str) -> list[File]:
    """The hidden files that are named like the data, or that start like a TFRecord file."""
    suffixes = {posixpath.splitext(file.path)[1] for file in data} - {""} if hidden else set()
    named, unknown = [], []
    probes = collections.Counter[str]()
    for file in hidden:
        if file.size is not None and file.size < OVERHEAD:
            continue
        *folders, name = file.path[len(root) :].split("/")
        depth = next((i for i, x in enumerate(folders) if folder_role(x) is Role.HIDDEN), None)
        top = file.path if depth is None else "/".join(folders[: depth + 1])
        probes[top] += 1
        is_like_data = is_named_as_shard(name) or posixpath.splitext(name)[1] in suffixes
        if (is_like_data and file_role(name) is not Role.COMPANION) or (
            probes[top] > _PROBES_PER_FOLDER
        ):
            named.append(file)
        else:
            unknown.append(file)
    return named + _with_records(unknown)


def _companions_with_records(companions: Sequence[File], data: Sequence[File]) -> list[File]:
    """The companions that start like a TFRecord file.

    Where each shard has a sidecar of its own name, a few of them answer for all.
    """
    if not companions:
        return []
    stems = {stem for file in data for stem in (file.path, posixpath.splitext(file.path)[0])}
    sidecars = collections.Counter[str]()
    probed = []
    for file in companions:
        stem, suffix = posixpath.splitext(file.path)
        if stem in stems:
            sidecars[suffix] += 1
            if sidecars[suffix] > _PROBES_PER_SIDECAR_SUFFIX:
                continue
        if posixpath.basename(file.path) not in _KNOWN_COMPANIONS:
            probed.append(file)
    return _with_records(probed)


def _with_records(files: Sequence[File]) -> list[File]:
    threads = 32 if files and files[0].store.concurrent else 1
    verdicts = map_all(_may_hold_records, files, threads)
    return [file for file, verdict in zip(files, verdicts, strict=True) if verdict]


def _may_hold_records(file: File) -> bool:
    """Whether a file starts with a frame's header, or is such that one read cannot rule it out."""
    if file.size is None or file.size < OVERHEAD:  # Reading a pipe would block or consume it.
        return False
    try:
        head = file.store.read(file, 0, min(file.size, _HEAD_BYTES))
    except (FileNotFoundError, StaleIndexError):  # Logs and locks come and go.
        return False
    except PermissionError:
        return True
    if claimed_length(head) is not None or _OTHER_CODECS.match(head):
        return True
    try:
        plain = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(head, HEADER_BYTES)
    except zlib.error:
        return False
    return claimed_length(plain) is not None
