"""Cuts a file of JSON Lines into chunks, and parses those that are regular with Arrow's reader.

Arrow's reader is many times as fast as Python's. But it names no line in its errors, takes text
for times, rounds long integers and has a column for every key. So it is given only types that
earlier lines have shown, and a chunk that does not fit them is left to Python.
"""

import codecs
import contextlib
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.json

from tfrecord_fs._base.config import KIB, MIB, settings
from tfrecord_fs._base.errors import CorruptRecordError, LimitError
from tfrecord_fs._formats.compression.codecs import HEAD_BYTES, Codec, by_magic, decompress
from tfrecord_fs._formats.example.arrays import is_list, numpy_of
from tfrecord_fs._formats.framing.cursor import Cursor
from tfrecord_fs._operations.convert.json_fields import EXACT_INTEGERS
from tfrecord_fs._query.schemas.assembling import Assembly
from tfrecord_fs._query.schemas.flattening import flatten, leaf_values
from tfrecord_fs._storage.downloads import ByteRange, downloads
from tfrecord_fs._storage.store import File

_FIRST_BYTES, _CHUNK_BYTES = 16 * KIB, 2 * MIB  # Python parses the first chunk, for its types.
_START_BYTES = 4096
_CELLS_PER_BYTE = 2  # Sparser lines would mostly become nulls.
# How files that are often taken for JSON Lines start, and what to tell the user.
_OTHER_LAYOUTS = {
    re.compile(rb"\s*\[\s*(\{|\n)"): (
        "it is a JSON array, not JSON Lines, which has one object on each line; "
        "`jq -c '.[]'` converts it"
    ),
    re.compile(rb'\s*\{\s*\n\s*"'): (
        "it is indented JSON, not JSON Lines, which has one whole object on each line; "
        "`jq -c .` converts it"
    ),
    re.compile(rb"\xff\xfe|\xfe\xff"): "it is UTF-16, not UTF-8, which JSON Lines must be",
}


class Chunk(NamedTuple):
    """Whole lines of a file."""

    file: File
    first: int  # the number of its first line, from 1
    data: bytes
    ends: np.ndarray  # the position of each line's end


class Columns(NamedTuple):
    """A chunk's features, each with a value for every line that is not blank."""

    arrays: dict[str, pa.Array]
    lines: np.ndarray  # the number of each row's line


def chunks_of(file: File, codec: Codec | None) -> Iterator[Chunk]:
    first = 1
    for data in _whole_lines(file, codec):
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
        yield Chunk(file, first, data, ends)
        first += len(ends)


def _whole_lines(file: File, codec: Codec | None) -> Iterator[bytes]:
    held, size = bytearray(), _FIRST_BYTES
    with contextlib.closing(downloads([ByteRange(file)])) as sources:
        stored = Cursor(next(sources), 0)
        text = Cursor(decompress(stored, codec or by_magic(stored.peek(HEAD_BYTES))))
        _refuse_other_layouts(file, bytes(text.peek(_START_BYTES)))
        for piece in text.chunks(1 << 63):
            while piece:
                searched = len(held)
                held += piece[:size]
                piece = piece[size:]
                if end := held.rfind(b"\n", searched) + 1:
                    yield bytes(memoryview(held)[:end])
                    held, size = held[end:], _CHUNK_BYTES
                elif len(held) > settings.max_record_bytes:
                    raise LimitError(f"{file.url}: a line is longer than max_record_bytes")
        if damage := text.take_break():
            raise CorruptRecordError(f"{file.url}: {damage.cause}", file.url)
    if held:
        yield bytes(held) + b"\n"


def _refuse_other_layouts(file: File, head: bytes) -> None:
    """Refuse the file whole: skipping its bad lines would keep a few objects and lose the rest."""
    for layout, cause in _OTHER_LAYOUTS.items():
        if layout.match(head.removeprefix(codecs.BOM_UTF8)):
            raise CorruptRecordError(f"{file.url}: {cause}", file.url)


def widened_schema(schema: pa.Schema | None, documents: list[dict[str, Any]]) -> pa.Schema | None:
    """The schema widened to hold these objects, or unchanged if no plain schema holds them."""
    with contextlib.suppress(pa.ArrowException, TypeError, OverflowError, UnicodeError):
        own = pa.schema(pa.infer_type(documents))
        wider = pa.unify_schemas([schema or own, own], promote_options="permissive")
        return wider if all(_is_plain(x.type) for x in wider) else schema
    return schema


def _is_plain(data_type: pa.DataType) -> bool:
    """Whether a type has no struct that could be JSON's spelling of bytes or of a float."""
    if pa.types.is_struct(data_type):
        names = {x.name for x in data_type}
        return (
            bool(names)
            and not names & {"base64", "float"}
            and all(_is_plain(x.type) for x in data_type)
        )
    return _is_plain(data_type.value_type) if is_list(data_type) else True


def parse_regular(chunk: Chunk, schema: pa.Schema | None) -> Columns | None:
    """Parse a chunk with Arrow. Return None unless Python would give the same values."""
    if not schema or (lines := _object_lines(chunk)) is None:
        return None
    if len(lines) * len(Assembly.of("", pa.struct(schema)).features) > _CELLS_PER_BYTE * len(
        chunk.data
    ):
        return None
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=min(len(chunk.data), 1 << 30))
    parsing = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error")
    try:
        table = pyarrow.json.read_json(pa.BufferReader(chunk.data), reading, parsing)
        table.validate(full=True)  # The reader does not check that text is UTF-8.
    except pa.ArrowException:
        return None
    columns = [x.chunk(0) if x.num_chunks == 1 else x.combine_chunks() for x in table.columns]
    if len(table) != len(lines) or not all(map(_is_beyond_doubt, columns)):
        return None
    named = zip(table.column_names, columns, strict=True)
    features = [x for name, column in named for x in flatten(name, column, exact=False)]
    return Columns(dict(features), lines) if len(dict(features)) == len(features) else None


def _object_lines(chunk: Chunk) -> np.ndarray | None:
    """The numbers of the lines that are not empty, if each is between braces.

    No object can then span two lines, so as many objects as lines means one on each.
    """
    codes, starts = np.frombuffer(chunk.data, np.uint8), np.append(0, chunk.ends[:-1] + 1)
    ends = chunk.ends - (codes[chunk.ends - 1] == ord("\r"))
    rows = np.flatnonzero(ends > starts)
    is_braced = (codes[starts[rows]] == ord("{")) & (codes[ends[rows] - 1] == ord("}"))
    return rows + chunk.first if len(rows) and is_braced.all() else None


def _is_beyond_doubt(array: pa.Array, in_list: bool = False) -> bool:
    """False for a null inside a list, and for a float that may have been a longer integer."""
    if in_list and array.null_count:
        return False
    if pa.types.is_struct(array.type):
        return all(_is_beyond_doubt(child, in_list) for child in array.flatten())
    if is_list(array.type):
        return _is_beyond_doubt(array.flatten(), True)
    if pa.types.is_floating(array.type):
        return bool((np.abs(numpy_of(leaf_values(array))) < EXACT_INTEGERS).all())
    return True
