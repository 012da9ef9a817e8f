"""Reads a sample of bounded size from across a source's files."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.errors import CorruptRecordError
from tfrecord_fs._base.threads import map_all
from tfrecord_fs._query.planner.stream import read_fragments
from tfrecord_fs._query.planner.task import ScanTask
from tfrecord_fs._shards.sources.blocks import ScanBlock
from tfrecord_fs._shards.sources.fileset import FileSet
from tfrecord_fs._shards.stream import Fragment
from tfrecord_fs._storage.store import File

_SAMPLE_FILES = 16
_SAMPLE_BYTES = 16 * MIB


def spread_over(files: Sequence[File]) -> Sequence[File]:
    """A few of the files, evenly spaced from the first to the last."""
    if len(files) <= _SAMPLE_FILES:
        return files
    return [files[i * (len(files) - 1) // (_SAMPLE_FILES - 1)] for i in range(_SAMPLE_FILES)]


def head(blocks: Iterable[ScanBlock], size: int = _SAMPLE_BYTES) -> Iterator[ScanBlock]:
    """The first blocks, until they hold `size` bytes."""
    for block in blocks:
        yield block
        size -= block.payloads.span + 1
        if size <= 0:
            return


def sample(source: FileSet, small: bool = False) -> list[ScanBlock]:
    """The first records of a few files. It ignores the source's view, so all views share types.

    A `small` sample is one request to each file, for a reader that can start again.
    """
    files, options = spread_over([x for x in source.files if x.size != 0]), source.options
    size, concurrent_readers = (1, 1) if small else (_SAMPLE_BYTES // max(len(files), 1), 32)
    # Damage ends a file's part of the sample, since a search for the next record could be long.
    strict = replace(options, on_damage=None)
    tolerated = (CorruptRecordError,) if options.on_damage else ()

    def first_blocks(file: File) -> list[ScanBlock]:
        found: list[ScanBlock] = []
        blocks = read_fragments([Fragment(file, options.codec)], strict, concurrent_readers)
        with contextlib.closing(blocks), contextlib.suppress(*tolerated):
            numbered = (ScanBlock.of(block, file, 0) for block in filter(len, blocks))
            found += head(numbered, size)
        return found

    if found := list(itertools.chain.from_iterable(map_all(first_blocks, files, _SAMPLE_FILES))):
        return found
    # The sampled files are empty or damaged, so take whichever records come first.
    everything = ScanTask(replace(options, progress=False), source.whole_files())
    with contextlib.closing(everything.blocks()) as blocks:
        return list(head(blocks))
