"""Finds the spec and the ordered data files in the folder of a saved data set.

There are three layouts: those of `Dataset.save`, `Dataset.snapshot` and a distributed save. A *run*
is TensorFlow's name for the subfolder that one call of `save` or `snapshot` writes.
"""

import collections
import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from google.protobuf import text_format

from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.errors import (
    CorruptRecordError,
    LimitError,
    SchemaError,
    TFRecordError,
    TruncatedError,
)
from tfrecord_fs._datasets.tfdata.parts import ComponentSpec
from tfrecord_fs._datasets.tfdata.protos import DistributedSnapshotMetadata, SnapshotMetadataRecord
from tfrecord_fs._datasets.tfdata.specs import decode_spec
from tfrecord_fs._datasets.tfdata.structure import Spec, flatten
from tfrecord_fs._formats.example.shared_protos import parse
from tfrecord_fs._formats.tensors.dtypes import by_number
from tfrecord_fs._storage.naming.unfinished import check_missing
from tfrecord_fs._storage.store import File, Store, missing

METADATA, SPEC = "snapshot.metadata", "dataset_spec.pb"
VERSION = 2

_MOST_METADATA_BYTES = 64 * MIB
_TEXT_METADATA = re.compile(rb"\s*(element_spec|compression)\s*:")
_SHARD_FILE = re.compile(r"([^/]+\.shard)/(\d+)\.snapshot")
_CHUNK = re.compile(r"chunk_(?P<stream>\d+)_(?P<index>\d+)_(?P<count>-?\d+)")


@dataclass(frozen=True, slots=True)
class SavedFolder:
    """The spec and the data files of a completely written data set."""

    url: str
    layout: Literal["save", "snapshot", "distributed"]
    spec: Spec  # A snapshot stores no spec, so it gets a flat tuple of its components' types.
    shards: list[list[File]]
    elements: int | None  # None where the writer did not count them

    @property
    def parts(self) -> list[ComponentSpec]:
        return flatten(self.spec)[0]


def as_folder(path: str) -> str:
    return path.rstrip("/") + "/" if path else ""


def find_saved(store: Store, path: str) -> SavedFolder:
    """Read a folder's metadata and list its data files. No element is read."""
    folder = as_folder(path)
    if (file := store.stat(folder + METADATA)) is None:
        try:
            check_missing(store, folder + METADATA, can_list=True)
        except TFRecordError as error:  # It is the same error as for any other unfinished save.
            raise TruncatedError(str(error), store.label(folder)) from None
        file = _only_snapshot(store, folder)
    folder = file.path.removesuffix(METADATA)
    with _naming(file):
        data = _read_small(file)
    read = _distributed if _TEXT_METADATA.match(data) else _single_writer
    saved = read(folder, file, data)
    if not saved.parts:
        raise CorruptRecordError(f"{saved.url}: its elements have no components", saved.url)
    return saved


def _only_snapshot(store: Store, folder: str) -> File:
    """Find the metadata of the folder's one `snapshot`, in a subfolder named by a graph hash."""
    url = store.label(folder)
    if store.stat(folder + SPEC):
        raise _unfinished(url, f"it has no {METADATA}")
    hashes = [name for name in store.ls(folder)[1] if name[len(folder) : -1].isalnum()]
    found = [file for name in sorted(hashes) if (file := store.stat(name + METADATA))]
    if not found:
        raise missing(url, f"no saved data set is there: it has no {METADATA}")
    if len(found) > 1:
        names = ", ".join(file.path[len(folder) : -len(METADATA)] for file in found)
        raise ValueError(f"{url}: it holds {len(found)} saved data sets; name one of {names}")
    return found[0]


def _single_writer(folder: str, file: File, data: bytes) -> SavedFolder:
    """Read the layout of `Dataset.save` or `Dataset.snapshot`, whose metadata is binary."""
    store, url = file.store, file.store.label(folder)
    with _naming(file):
        metadata = parse(SnapshotMetadataRecord, data)
        if not re.fullmatch(r"\w[\w.-]*", metadata.run_id):
            raise CorruptRecordError(f"its run is {metadata.run_id!r}, which is no folder's name")
        if metadata.version != VERSION:
            raise SchemaError(
                f"snapshot version {metadata.version} is not supported, only version {VERSION}; "
                "have TensorFlow read it, and write it again with Dataset.save"
            )
    if not metadata.finalized:
        raise _unfinished(url, f"its {METADATA} is not marked as finalized")
    if (spec_file := store.stat(folder + SPEC)) is None:
        check_missing(store, folder + METADATA, can_list=True)  # A save may be replacing both.
    with _naming(spec_file or file):
        spec = decode_spec(_read_small(spec_file)) if spec_file else _flat_spec(metadata)
    shards = _shards(store, f"{folder}{metadata.run_id}/")
    if metadata.num_elements and not shards:
        raise missing(
            store.label(folder + metadata.run_id),
            f"this run should hold {metadata.num_elements:,} elements, but it has no files",
        )
    # Protobuf reads an absent count as 0, so 0 means "unknown" unless there are no shards.
    elements = metadata.num_elements or (None if shards else 0)
    return SavedFolder(url, "save" if spec_file else "snapshot", spec, shards, elements)


def _flat_spec(metadata: Any) -> Spec:
    return tuple(ComponentSpec("dense", by_number(number)) for number in metadata.dtype)


def _shards(store: Store, run: str) -> list[list[File]]:
    """List the files of each shard in a run's folder, in the order in which they were written."""
    shards = collections.defaultdict[str, dict[int, File]](dict)
    for file in store.walk(run, lambda folder: folder.endswith(".shard/")):
        if name := _SHARD_FILE.fullmatch(file.path[len(run) :]):
            shards[name[1]][int(name[2])] = file
    return [[files[n] for n in sorted(files)] for _, files in sorted(shards.items())]


def _distributed(folder: str, file: File, data: bytes) -> SavedFolder:
    """Read the layout of a distributed save, whose metadata is text. Each chunk is a shard."""
    store, url = file.store, file.store.label(folder)
    if failure := store.stat(folder + "ERROR"):
        with _naming(failure):
            reason = " ".join(_read_small(failure).decode(errors="replace").split())
        raise TruncatedError(f"{url}: the save failed; its ERROR file says {reason[:500]!r}", url)
    if not store.stat(folder + "DONE"):
        raise _unfinished(url, "it has no DONE file")
    with _naming(file):
        try:
            metadata = text_format.Parse(
                data, DistributedSnapshotMetadata(), allow_unknown_field=True
            )
        except (text_format.ParseError, ValueError):
            raise CorruptRecordError("its text is damaged") from None
        spec = decode_spec(metadata.element_spec)
    chunks = {}
    for chunk in store.ls(folder + "chunks/")[0]:
        if name := _CHUNK.fullmatch(chunk.path.rpartition("/")[2]):
            chunks[int(name["index"]), int(name["stream"]), int(name["count"])] = chunk
    counts = [count for _, _, count in chunks]
    elements = None if min(counts, default=0) < 0 else sum(counts)
    return SavedFolder(
        url, "distributed", spec, [[chunks[key]] for key in sorted(chunks)], elements
    )


def _read_small(file: File) -> bytes:
    if (file.size or 0) > _MOST_METADATA_BYTES:
        raise CorruptRecordError(f"{file.size:,} bytes are too many for a data set's metadata")
    return b"".join(file.store.stream(file))


def _unfinished(url: str, evidence: str) -> TruncatedError:
    return TruncatedError(f"{url}: the save is unfinished, or still running: {evidence}", url)


@contextlib.contextmanager
def _naming(file: File) -> Iterator[None]:
    """Add the file's URL to the errors that are raised inside the block."""
    try:
        yield
    except CorruptRecordError as error:
        raise CorruptRecordError(f"{file.url}: {error}", file.url) from None
    except (SchemaError, LimitError) as error:
        raise type(error)(f"{file.url}: {error}") from None
