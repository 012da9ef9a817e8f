"""Builds the index of one file from its bytes."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from tfrecord_fs._base.errors import NotSeekableError
from tfrecord_fs._base.progress import Advance, no_progress
from tfrecord_fs._formats.compression.codecs import SEEKABLE, Codec, decompress
from tfrecord_fs._formats.compression.survey import Survey
from tfrecord_fs._formats.framing.block import RecordBlock
from tfrecord_fs._formats.framing.cursor import Break, Cursor
from tfrecord_fs._formats.framing.kernels import kernels
from tfrecord_fs._formats.framing.layout import Buffer
from tfrecord_fs._shards.index.format import IndexWriter
from tfrecord_fs._shards.index.hopping import hop
from tfrecord_fs._shards.stream import Fragment, FragmentReader
from tfrecord_fs._storage.store import File, unseekable

_MOST_SCANS = 3


class _Surveyor:
    """A reader's decoder that finds the restart points of gzip and zlib as it inflates them."""

    def __init__(self) -> None:
        self.survey: Survey | None = None

    def __call__(self, file: File, cursor: Cursor, codec: Codec) -> Iterable[Buffer | Break]:
        if codec not in SEEKABLE:
            raise NotSeekableError(
                f"{file.url}: {codec} files can be streamed but not read at random; convert it "
                f"with: tfrecord-fs convert {file.url} TARGET.gz"
            )
        self.survey = None if codec == "none" else Survey(cursor, codec)
        return self.survey or decompress(cursor, codec)


def build(
    file: File,
    codec: Codec | None = None,
    advance: Advance = no_progress,
    concurrent_readers: int = 1,
    checksums: bool = True,
    on_block: Callable[[RecordBlock], object] | None = None,
) -> bytes:
    """The file's index. Damage is raised, because a damaged file has no reliable numbering.

    `concurrent_readers` is the number of builds that run side by side. `on_block` receives every
    record once, in order, so that keys and columns need no pass of their own.
    """
    if not file.seekable:
        raise unseekable(file)
    file.store.settle(file)
    may_hop = checksums and file.version and codec in (None, "none") and not file.store.sequential
    if (
        may_hop
        and on_block is None
        and (lengths := hop(file, advance, concurrent_readers)) is not None
    ):
        writer = IndexWriter()
        writer.add(lengths)
        return writer.finish(file, "none")
    reader = FragmentReader(
        checksums=checksums, advance=advance, concurrent_readers=concurrent_readers
    )
    # Only a header can make the scan run again, and then the records are the same.
    receivers = iter([on_block])
    return build_confirmed(file, lambda: _scan(reader, file, codec, next(receivers, None)))


def build_confirmed(file: File, scan: Callable[[], tuple[bytes, Survey | None]]) -> bytes:
    """The index from `scan`, which runs again if a gzip or zlib header was garbled in transit."""
    read = functools.partial(file.store.read_again, file)
    for _ in range(_MOST_SCANS):
        index, survey = scan()
        if survey is None or not file.store.concurrent or survey.headers_match(read):
            return index
    raise ConnectionError(f"{file.url}: the store keeps sending different bytes for one range")


def _scan(
    reader: FragmentReader,
    file: File,
    codec: Codec | None,
    on_block: Callable[[RecordBlock], object] | None,
) -> tuple[bytes, Survey | None]:
    writer, surveyor = IndexWriter(), _Surveyor()
    # With an explicit end the file is read by ranges, which shows that random access will work.
    end = None if file.store.sequential else file.size
    with replace(reader, decode=surveyor).open(Fragment(file, codec, stored_end=end)) as opened:
        for block in opened.blocks():
            crcs = None if file.version else list(map(kernels.crc32c, block.payloads()))
            writer.add(np.subtract(block.ends, block.starts), crcs)
            if on_block:
                on_block(block)
    survey = surveyor.survey
    return writer.finish(file, opened.codec, survey.points if survey else ()), survey
