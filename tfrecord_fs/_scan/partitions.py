"""Divides a source into partitions of about one size, which workers can read on their own."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tfrecord_fs._compression.codecs import HEAD_BYTES, detect
from tfrecord_fs._errors import CorruptRecordError, NotSeekableError
from tfrecord_fs._index.catalog import Catalog
from tfrecord_fs._index.finding import existing_index
from tfrecord_fs._index.fragments import cut_file
from tfrecord_fs._index.manifest import manifest_summaries
from tfrecord_fs._pipeline import Fragment
from tfrecord_fs._scan.scanning import Scanning, sample_of
from tfrecord_fs._storage.store import File
from tfrecord_fs._threads import map_all

_LIKELY_EXPANSION = 16  # A file that is this many times smaller than a partition is not looked at.


@dataclass(frozen=True, slots=True)
class Partition:
    """Some whole files, or one of the `parts` of a single file."""

    files: Sequence[File]
    size: int  # decompressed where that is known
    part: int = 0
    parts: int = 1


def partition(scanning: Scanning, blocksize: int, may_cut: bool = True) -> list[Partition]:
    """The partitions in order, for the cost of the manifests and a look at a few files."""
    if not scanning.is_repeatable:
        raise ValueError("a pipe can be read only once, and not by workers; save it to a file")
    cuttable = _cuttable_sizes(scanning, blocksize) if may_cut else {}
    partitions: list[Partition] = []
    held: list[File] = []
    weight = 0
    for file in scanning.files:
        size = cuttable.get(file, blocksize if file.size is None else file.size)
        parts = round(size / blocksize) if file in cuttable else 1
        # A file joins the others if that brings them closer to the size aimed at.
        if weight and size and (parts > 1 or weight + size / 2 > blocksize):
            partitions.append(Partition(held, weight))
            held, weight = [], 0
        if parts > 1:
            partitions += (Partition([file], size // parts, i, parts) for i in range(parts))
        else:
            held.append(file)
            weight += size
    return [*partitions, Partition(held, weight)] if weight or not partitions else partitions


def _cuttable_sizes(scanning: Scanning, blocksize: int) -> dict[File, int]:
    """The decompressed size of each file that is plain or indexed.

    Files outside the sample are taken to be like those in it. A wrong guess costs only balance.
    """
    files = [
        file
        for file in scanning.files
        if file.seekable and not file.store.sequential
        if (file.size or 0) * _LIKELY_EXPANSION > blocksize
    ]
    summaries = zip(files, manifest_summaries(files, scanning.locator), strict=True)
    sizes = {file: summary.plain_size for file, summary in summaries if summary}
    unknown = [file for file in files if file not in sizes]
    sample = sample_of(unknown)
    looks = map_all(lambda file: _plain_size(scanning, file), sample, len(sample))
    found = {file: size for file, size in zip(sample, looks, strict=True) if size is not None}
    if 2 * len(found) > len(sample):
        expansion = sum(found.values()) / sum(file.size or 0 for file in found)
        sizes |= {file: int((file.size or 0) * expansion) for file in set(unknown) - set(sample)}
    return sizes | found


def _plain_size(scanning: Scanning, file: File) -> int | None:
    try:
        head = file.store.read(file, 0, min(HEAD_BYTES, file.size or 0))
    except NotSeekableError:
        return None
    if (scanning.codec or detect(head)) == "none":
        return file.size
    index = existing_index(file, scanning.locator)
    return index.summary.plain_size if index else None


def cut(scanning: Scanning, file: File, parts: int) -> list[Fragment]:
    """A file in exactly so many pieces, by its index, which is built if there is none.

    A file that can be streamed but not indexed is all in the first piece.
    """
    is_strict = scanning.checksums and scanning.on_damage is None
    with contextlib.suppress(NotSeekableError, *(() if is_strict else (CorruptRecordError,))):
        catalog = Catalog([file], scanning.locator, scanning.codec, progress=False)
        return catalog.use(0, lambda index: cut_file(file, index, parts, bool(scanning.on_damage)))
    return [Fragment(file, scanning.codec), *[Fragment(file, records=0)] * (parts - 1)]


def narrowed(scanning: Scanning, fragments: Sequence[Fragment]) -> Scanning:
    """The same way of reading, for only these pieces and with no bar."""
    fragments = [fragment for fragment in fragments if fragment.records != 0]
    return replace(
        scanning,
        files=[fragment.file for fragment in fragments],
        fragments=fragments,
        progress=False,
    )
