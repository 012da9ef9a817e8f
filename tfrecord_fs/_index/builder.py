"""Building the index of one file from its bytes."""

from collections.abc import Iterable

import numpy as np

from tfrecord_fs._compression.codecs import SEEKABLE, Codec, decompress
from tfrecord_fs._compression.inflate import RestartPoint
from tfrecord_fs._compression.survey import Survey
from tfrecord_fs._errors import NotSeekableError
from tfrecord_fs._framing.cursor import Break, Cursor
from tfrecord_fs._framing.kernels import kernels
from tfrecord_fs._framing.layout import Buffer
from tfrecord_fs._index.format import IndexWriter
from tfrecord_fs._index.hopping import hop
from tfrecord_fs._pipeline import Fragment, FragmentReader
from tfrecord_fs._progress import Advance, no_progress
from tfrecord_fs._storage.store import File, unseekable


class Surveyor:
    """A scan's decoder that also notes the file's codec and restart points."""

    def __init__(self) -> None:
        self.codec: Codec = "none"
        self.points: list[RestartPoint] = []

    def __call__(self, file: File, cursor: Cursor, codec: Codec) -> Iterable[Buffer | Break]:
        self.codec = codec
        if codec not in SEEKABLE:
            raise NotSeekableError(
                f"{file.url}: {codec} files can be streamed but not read at random; convert it "
                f"with: tfrecord-fs convert {file.url} TARGET.gz"
            )
        if codec == "none":
            return decompress(cursor, codec)
        survey = Survey(cursor, codec)
        self.points = survey.points
        return survey


def build(
    file: File,
    codec: Codec | None = None,
    advance: Advance = no_progress,
    concurrent_readers: int = 1,
    checksums: bool = True,
) -> bytes:
    """The file's index. Damage is raised: such a file has no numbering to rely on.

    `concurrent_readers` is the number of builds that run side by side.
    """
    if not file.seekable:
        raise unseekable(file)
    file.store.settle(file)
    writer = IndexWriter()
    may_hop = checksums and file.version and codec in (None, "none") and not file.store.sequential
    if may_hop and (lengths := hop(file, advance, concurrent_readers)) is not None:
        writer.add(lengths)
        return writer.finish(file, "none")
    surveyor = Surveyor()
    scan = FragmentReader(
        checksums=checksums, advance=advance, concurrent_readers=concurrent_readers, decode=surveyor
    )
    # Naming the end keeps the scan to ranges, as random access will be.
    end = None if file.store.sequential else file.size
    for block in scan.blocks([Fragment(file, codec, stored_end=end)]):
        crcs = None if file.version else list(map(kernels.crc32c, block.payloads()))
        writer.add(np.subtract(block.ends, block.starts), crcs)
    return writer.finish(file, surveyor.codec, surveyor.points)
