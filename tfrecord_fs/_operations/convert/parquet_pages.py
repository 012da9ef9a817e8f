"""The page headers of a Parquet column chunk, which pyarrow reads but does not expose."""

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from tfrecord_fs._base.config import KIB, MIB
from tfrecord_fs._formats.framing.varints import read_varint
from tfrecord_fs._storage.store import File

_DATA, _DICTIONARY, _DATA_V2 = 0, 2, 3
_DICTIONARY_ENCODINGS = (2, 8)
_CODECS = {"SNAPPY": "snappy", "GZIP": "gzip", "BROTLI": "brotli", "ZSTD": "zstd", "LZ4": "lz4_raw"}
_LENGTH = struct.Struct("<I")


class PageError(Exception):
    """A page header cannot be parsed. Whether the file is damaged is left to pyarrow to say."""


class Page(NamedTuple):
    """One page of a column chunk."""

    is_dictionary: bool
    uses_dictionary: bool  # whether its values are indices into the dictionary page
    values: int  # nulls included
    plain_size: int
    start: int  # of its stored bytes, after the header
    end: int


def pages(file: File, chunk: pq.ColumnChunkMetaData) -> Iterator[Page]:
    """The dictionary and data pages of a column chunk, at the price of one small read each."""
    offsets = (chunk.dictionary_page_offset, chunk.data_page_offset)
    start = min((offset for offset in offsets if offset), default=0)
    end = min(start + chunk.total_compressed_size, file.size or 0)
    while 0 < start < end:
        try:
            header, start = _header(file, start, end)
            kind, plain_size, size = header[1], header[2], header[3]
            if size < 0 or start + size > end:
                raise PageError
            if kind in (_DATA, _DICTIONARY, _DATA_V2):
                details = header[5 + kind]
                is_indexed = details[4 if kind == _DATA_V2 else 2] in _DICTIONARY_ENCODINGS
                is_dictionary = kind == _DICTIONARY
                if not (0 <= details[1] < 2**31 and 0 <= plain_size < 2**31):
                    raise PageError
                yield Page(is_dictionary, is_indexed, details[1], plain_size, start, start + size)
        except (KeyError, TypeError, RecursionError):
            raise PageError from None
        start += size


def longest_entry(file: File, chunk: pq.ColumnChunkMetaData) -> int:
    """An upper bound on the length of the byte strings in a column chunk's dictionary."""
    page = next(pages(file, chunk), None)
    if page is None or not page.is_dictionary or page.start == page.end:
        return 0
    data = file.store.read(file, page.start, page.end)
    longest = position = 0
    try:
        if chunk.compression != "UNCOMPRESSED":
            data = pa.decompress(data, page.plain_size, _CODECS[chunk.compression], asbytes=True)
        for _ in range(page.values):
            (length,) = _LENGTH.unpack_from(data, position)
            position += _LENGTH.size + length
            if length > longest:
                longest = length
    except (KeyError, OSError, ValueError, struct.error):  # Hadoop's LZ4 framing, for example.
        return page.plain_size
    return longest


def _header(file: File, start: int, end: int) -> tuple[dict[int, Any], int]:
    """The fields of the page header at `start`, and the offset after it."""
    for size in (KIB, 16 * KIB, 16 * MIB):  # A header with statistics holds two whole values.
        reader = _Thrift(file.store.read(file, start, min(start + size, end)))
        try:
            return reader.fields(), start + reader.position
        except (IndexError, ValueError):
            continue
    raise PageError


class _Thrift:
    """Reads the part of Thrift's compact protocol that page headers use."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self.position = 0

    def fields(self) -> dict[int, Any]:
        """The integers and structs of a struct, by field number. Booleans and bytes are skipped."""
        fields: dict[int, Any] = {}
        number = 0
        while tag := self._byte():
            number = number + (tag >> 4) if tag >> 4 else self._integer()
            match tag & 15:
                case 1 | 2:  # The tag holds a boolean's value.
                    pass
                case 4 | 5 | 6:
                    fields[number] = self._integer()
                case 8:
                    length = self._varint()
                    self.position += length
                case 12:
                    fields[number] = self.fields()
                case _:
                    raise PageError
        return fields

    def _byte(self) -> int:
        self.position += 1
        return self._data[self.position - 1]

    def _varint(self) -> int:
        value, self.position = read_varint(self._data, self.position, len(self._data))
        return value

    def _integer(self) -> int:
        zigzag = self._varint()
        return (zigzag >> 1) ^ -(zigzag & 1)
