"""Turning frames into a file's stored bytes."""

import collections
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from zlib_ng import zlib_ng

from tfrecord_fs._base.config import KIB, settings
from tfrecord_fs._base.threads import wait
from tfrecord_fs._formats.compression import lz4, snappy, streams
from tfrecord_fs._formats.compression.codecs import Codec
from tfrecord_fs._formats.compression.inflate import RestartPoint
from tfrecord_fs._formats.framing.kernels import kernels
from tfrecord_fs._formats.framing.layout import ANY_LENGTH, CHECK_NONE, HEADER, OVERHEAD, Buffer

SPAN_BYTES = 256 * KIB
DEFAULT_LEVEL = 3
_LEVELS = {
    "gzip": range(10),
    "zlib": range(10),
    "bz2": range(1, 10),
    "xz": range(10),
    "zstd": range(-7, 23),
    "lz4": range(13),
}
_HEADERS = {"gzip": bytes.fromhex("1f8b08000000000000ff"), "zlib": bytes.fromhex("789c")}
_LAST_BLOCK = b"\x03\x00"


def check_level(codec: Codec, level: int | None) -> None:
    levels = _LEVELS.get(codec)
    if level is not None and levels and not (isinstance(level, int) and level in levels):
        raise ValueError(f"level must be {levels[0]} to {levels[-1]} for {codec}, not {level!r}")


class Compressor:
    """Takes whole frames and hands stored bytes to `emit`. This base class stores them as is."""

    def __init__(self, emit: Callable[[Buffer], object]) -> None:
        self.points: list[RestartPoint] = []  # of gzip and zlib; the last is the file's end
        self._emit = emit

    def write(self, frames: bytes) -> None:
        self._emit(frames)

    def finish(self) -> None:
        """Emit all that is held back, and the end of the stream."""

    def close(self) -> None:
        """End any threads, whether or not the stream was finished."""


class _Snappy(Compressor):
    def write(self, frames: bytes) -> None:
        self._emit(snappy.compress(frames))


class _Lz4(Compressor):
    def __init__(self, emit: Callable[[Buffer], object], level: int | None) -> None:
        super().__init__(emit)
        self._level = level
        self._is_empty = True

    def write(self, frames: bytes) -> None:
        self._is_empty = False
        self._emit(lz4.compress(frames, self._level))

    def finish(self) -> None:
        if self._is_empty:
            self.write(b"")


class _Stream(Compressor):
    def __init__(self, emit: Callable[[Buffer], object], codec: Codec, level: int | None) -> None:
        super().__init__(emit)
        self._compressor = streams.compressor(codec, level)

    def write(self, frames: bytes) -> None:
        self._emit(self._compressor.compress(frames))

    def finish(self) -> None:
        self._emit(self._compressor.flush())


class _Deflater(Compressor):
    """One gzip or zlib stream of spans that each end in a full flush.

    No span refers to another, so they deflate on all cores, and a reader can start at any.
    """

    def __init__(self, emit: Callable[[Buffer], object], codec: Codec, level: int | None) -> None:
        super().__init__(emit)
        self._gzip = codec == "gzip"
        self._level = DEFAULT_LEVEL if level is None else level
        self._sum = zlib_ng.crc32 if self._gzip else zlib_ng.adler32
        self._checksum = self._sum(b"")
        self._span: list[memoryview] = []
        self._room = SPAN_BYTES
        self._pool = ThreadPoolExecutor(settings.threads, "tfrecord-fs")
        self._pending: collections.deque[tuple[int, Future[bytes]]] = collections.deque()
        self._pending_bytes = 0
        self._plain = self._stored = self._stored_crc = 0
        self._store(_HEADERS[codec])

    def write(self, frames: bytes) -> None:
        self._checksum = self._sum(frames, self._checksum)
        rest = memoryview(frames)
        while rest:
            fits = kernels.scan(rest[: self._room], 0, ANY_LENGTH, CHECK_NONE)[2]
            if not fits and not self._span:
                fits = HEADER.unpack_from(rest)[0] + OVERHEAD
            if fits:
                self._span.append(rest[:fits])
                self._room -= fits
                rest = rest[fits:]
            if rest or self._room <= 0:
                self._end_span()

    def finish(self) -> None:
        self._end_span()
        self._drain(0)
        if self._gzip:
            trailer = (self._checksum | self._plain % 2**32 << 32).to_bytes(8, "little")
        else:
            trailer = self._checksum.to_bytes(4)
        self._store(_LAST_BLOCK + trailer)
        self._note_point()

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _end_span(self) -> None:
        if self._span:
            size = SPAN_BYTES - self._room
            self._pending.append((size, self._pool.submit(_deflate, self._span, self._level)))
            self._pending_bytes += size
            self._span, self._room = [], SPAN_BYTES
        self._drain(16 * settings.threads * SPAN_BYTES)

    def _drain(self, most_bytes: int) -> None:
        while self._pending_bytes > most_bytes:
            size, future = self._pending.popleft()
            deflated = wait(future)
            self._note_point()
            self._pending_bytes -= size
            self._plain += size
            self._store(deflated)

    def _note_point(self) -> None:
        crc = self._stored_crc
        self.points.append(RestartPoint(8 * self._stored, self._plain, b"", crc, crc))

    def _store(self, data: bytes) -> None:
        self._stored += len(data)
        self._stored_crc = kernels.crc32c(data, self._stored_crc)
        self._emit(data)


def _deflate(span: list[memoryview], level: int) -> bytes:
    deflater = zlib_ng.compressobj(level, wbits=-15)
    return b"".join([*map(deflater.compress, span), deflater.flush(zlib_ng.Z_FULL_FLUSH)])


def compressor(emit: Callable[[Buffer], object], codec: Codec, level: int | None) -> Compressor:
    if codec in ("gzip", "zlib"):
        return _Deflater(emit, codec, level)
    if codec in ("none", "snappy"):
        return Compressor(emit) if codec == "none" else _Snappy(emit)
    return _Lz4(emit, level) if codec == "lz4" else _Stream(emit, codec, level)
