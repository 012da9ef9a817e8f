"""The LZ4 frame format. Arrow reads it, because cramjam cannot decompress it step by step."""

from collections.abc import Iterator

from tfrecord_fs._base.config import KIB
from tfrecord_fs._formats.framing.cursor import Break, Cursor
from tfrecord_fs._formats.framing.layout import Buffer

# A call that fails gives none of its output, so each call is given little and asked for little.
_STEP_IN, _STEP_OUT = 16 * KIB, 8 * KIB


def compress(data: Buffer, level: int | None) -> bytes:
    """One LZ4 frame, with a checksum of its content. Frames can be joined end to end."""
    import cramjam

    compressor = cramjam.lz4.Compressor(level=level or 0, content_checksum=True)
    compressor.compress(data)
    return bytes(compressor.finish())


class _Input:
    """A cursor as the file that Arrow reads. It keeps the store's errors apart from Arrow's."""

    closed = False

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self.failure: BaseException | None = None
        self.ended = False

    def read(self, size: int) -> bytes:
        try:
            data = self._cursor.read(min(size, _STEP_IN))
        except BaseException as error:
            self.failure, data = error, b""
        self.ended = not data
        return data

    def close(self) -> None:
        self.closed = True


def steps(cursor: Cursor) -> Iterator[bytes | Break]:
    """The output of all the frames from the cursor on, a few KiB at a time."""
    import pyarrow as pa

    source, complaint = _Input(cursor), None
    with pa.CompressedInputStream(pa.PythonFile(source, "r"), "lz4") as stream:
        try:
            # `read` would leak its buffer when it fails.
            while output := stream.read_buffer(_STEP_OUT).to_pybytes():
                yield output
        except OSError as error:
            complaint = str(error)
    if source.failure:
        raise source.failure
    if complaint and source.ended:
        yield Break.unfinished("lz4")
    elif complaint:
        yield Break.undecodable("lz4", cursor.offset, complaint)
