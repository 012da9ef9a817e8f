"""Inflate that stops at each block boundary, which only zlib's C interface offers."""

import ctypes
import functools
from typing import Any

from zlib_ng import zlib_ng

from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.errors import NotSeekableError
from tfrecord_fs._formats.compression.inflate import WBITS, WINDOW_BYTES

_Z_STREAM_END, _Z_BLOCK, _Z_BUF_ERROR = 1, 5, -5
_AT_BOUNDARY, _IN_LAST_BLOCK = 128, 64


def _stream_type(total: Any, adler: Any) -> Any:
    pointer, count = ctypes.c_void_p, ctypes.c_uint
    fields = {
        "next_in": pointer,
        "avail_in": count,
        "total_in": total,
        "next_out": pointer,
        "avail_out": count,
        "total_out": total,
        "msg": ctypes.c_char_p,
        **dict.fromkeys(["state", "zalloc", "zfree", "opaque"], pointer),
        "data_type": ctypes.c_int,
        "adler": adler,
        "reserved": ctypes.c_ulong,
    }
    return type("Stream", (ctypes.Structure,), {"_fields_": list(fields.items())})


@functools.cache
def _library() -> tuple[ctypes.CDLL, str, bytes, Any]:
    """The library, its names' prefix, its version and its stream type.

    The zlib-ng inside its Python binding is three times as fast as the system's zlib, but not
    every build exports it.
    """
    bundled = ctypes.CDLL(zlib_ng.__file__)
    if hasattr(bundled, "zng_inflateGetDictionary") and hasattr(bundled, "zng_inflateInit2_"):
        version = zlib_ng.ZLIBNG_VERSION.encode()
        return bundled, "zng_", version, _stream_type(ctypes.c_size_t, ctypes.c_uint32)
    return _system_library()


def _system_library() -> tuple[ctypes.CDLL, str, bytes, Any]:
    from ctypes.util import find_library  # It is slow to import, and seldom needed.

    for name in filter(None, map(find_library, ("z", "zlib1", "zlib"))):
        return ctypes.CDLL(name), "", b"1.2.8", _stream_type(ctypes.c_ulong, ctypes.c_ulong)
    raise NotSeekableError(
        "indexing gzip and zlib files needs the zlib shared library, which was not found; "
        "install it, or index the files on another machine"
    )


class BlockInflater:
    """Inflates one member after another. Call `close` when done."""

    def __init__(self, codec: str) -> None:
        self._library, self._prefix, version, stream_type = _library()
        self._stream = stream_type()
        self._output = ctypes.create_string_buffer(MIB)
        self._input = b""
        self.ended = False
        if self._call("inflateInit2_", WBITS[codec], version, ctypes.sizeof(stream_type)):
            raise MemoryError("zlib could not start")

    def feed(self, data: bytes) -> None:
        self._input = data  # zlib keeps a pointer into it
        self._stream.next_in = ctypes.cast(ctypes.c_char_p(data), ctypes.c_void_p)
        self._stream.avail_in = len(data)

    @property
    def unread(self) -> int:
        """How many of the bytes fed are not yet taken."""
        return self._stream.avail_in

    @property
    def spare_bits(self) -> int | None:
        """At the start of a block, the bits of the last byte taken that belong to it."""
        state = self._stream.data_type
        return state & 63 if state & (_AT_BOUNDARY | _IN_LAST_BLOCK) == _AT_BOUNDARY else None

    def step(self) -> bytes:
        """Inflate up to the next boundary, or as far as the buffers allow."""
        stream = self._stream
        stream.next_out, stream.avail_out = ctypes.addressof(self._output), len(self._output)
        status = self._call("inflate", _Z_BLOCK)
        if status not in (0, _Z_STREAM_END, _Z_BUF_ERROR):
            raise ValueError((stream.msg or b"it needs a dictionary").decode())
        self.ended = status == _Z_STREAM_END
        return ctypes.string_at(self._output, len(self._output) - stream.avail_out)

    def window(self) -> bytes:
        """The member's last 32 KiB of output, or all of it if that is less."""
        window, size = ctypes.create_string_buffer(WINDOW_BYTES), ctypes.c_uint()
        self._call("inflateGetDictionary", window, ctypes.byref(size))
        return window.raw[: size.value]

    def next_member(self) -> None:
        self._call("inflateReset")
        self.ended = False

    def close(self) -> None:
        self._call("inflateEnd")

    def _call(self, name: str, *arguments: object) -> int:
        return getattr(self._library, self._prefix + name)(ctypes.byref(self._stream), *arguments)
